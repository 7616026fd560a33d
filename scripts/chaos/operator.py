"""Keeping two updaters running, and following the instructions of one that stops."""

import re
import sys

from scripts.chaos.sender import Sender
from scripts.harness.market import Market, Updater, run_cli
from scripts.harness.traffic import write_log

SCALE_OPTIONS = ("--scale", "1:5")

_BACKFILL = re.compile(r"the backfill of \S+ \((\S+)\): run `renown replay` on it again")
_OFFSETS = re.compile(
    r"offsets (\d+) to (\d+) of \S+ partition (\d+), [^:]+: `renown replay` a log"
)
_OUTAGE = re.compile(r"is unavailable|Kafka at")


class Operator:
    """A stop fails the run unless `allows_data_loss`. `--accept-loss` stays set once used."""

    def __init__(self, market: Market, sender: Sender) -> None:
        self.market = market
        self.sender = sender
        self.allows_data_loss = False
        self.stop_count = 0
        self._accept_loss_options: tuple[str, ...] = ()
        self.profile_options = ("--profiles-topic", f"{market.group}.profiles")
        self._log_count = 0
        self.updaters = [self._launch() for _ in range(2)]

    @property
    def are_all_ready(self) -> bool:
        return all(updater.running and updater.is_ready() for updater in self.updaters)

    def stop_updaters(self) -> None:
        for updater in self.updaters:
            updater.stop()

    def kill_updaters(self) -> None:
        for updater in self.updaters:
            updater.kill()

    def start_updaters(self) -> None:
        self.updaters = [
            updater if updater.running else self._launch() for updater in self.updaters
        ]

    def restart_stopped_updaters(self) -> None:
        """Restart updaters that reported a data loss, or were started during an outage."""
        for updater in self.updaters:
            if not updater.running:
                message = updater.output.splitlines()[-1]
                if self.allows_data_loss and " is missing " in message:
                    return self._follow_instructions(message)
                assert _OUTAGE.search(message), f"{updater.log}:\n{updater.output[-3000:]}"
        self.start_updaters()

    def build_replay_command(self, events: list[bytes]) -> tuple[object, ...]:
        self._log_count += 1
        return self._build_replay_arguments(
            write_log(self.market.directory / f"{self._log_count}.jsonl", events).name
        )

    def _follow_instructions(self, message: str) -> None:
        print(f"\n    {message[:300]}\n   ", end="", file=sys.stderr)
        self.stop_count += 1
        self.kill_updaters()
        logs = _BACKFILL.findall(message)
        spans = _OFFSETS.findall(message)
        assert len(logs) + len(spans) == message.count("; and ") + 1, f"cannot follow: {message}"
        for name in logs:
            run_cli(*self._build_replay_arguments(name))
        if spans:
            get_delivered = self.sender.get_delivered
            lost = [event for a, b, p in spans for event in get_delivered(int(p), int(a), int(b))]
            run_cli(*self.build_replay_command(lost))
            self._accept_loss_options = tuple(
                re.search(r"--accept-loss --loss-id \w+", message)[0].split()
            )
        self.start_updaters()

    def _build_replay_arguments(self, name: str) -> tuple[object, ...]:
        market = self.market
        kafka_options = ("--kafka", market.kafka, "--changes-topic", market.changes_topic)
        return (
            "replay",
            market.directory / name,
            "--store",
            market.store,
            *kafka_options,
            *SCALE_OPTIONS,
        )

    def _launch(self) -> Updater:
        return self.market.launch_updater(
            *SCALE_OPTIONS, *self.profile_options, *self._accept_loss_options
        )
