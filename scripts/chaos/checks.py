"""Comparing the store with a clean replay, and the changes topic with the store."""

import re
import time
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Self

from renown_models import model_file
from renown_models.scale import RatingScales, Scale
from renown_streams.engine.replay import recompute_outdated_workers, replay_spool
from renown_streams.ingest.decoder import Decoder
from renown_streams.ingest.spool import Spool
from renown_streams.outage import OutageError
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.store.shard_metadata import (
    PROFILES_PREFIX,
    ShardMetadata,
    is_repair_due,
    read_shards,
)
from renown_streams.updater.profiles import ProfilePosition
from scripts.chaos.operator import SCALE_OPTIONS, Operator
from scripts.harness.audit import DownstreamConsumer, Scores
from scripts.harness.market import Market, run_cli
from scripts.harness.servers import wait_until
from scripts.harness.stored_scores import find_erased_workers_in_joins, read_stored_scores
from scripts.harness.traffic import write_log

STALL_TIMEOUT_SECONDS = 120  # since the last progress


class Checks:
    """Keeps an incremental reference replay in memory. `finish` replays everything again."""

    def __init__(self, market: Market, operator: Operator) -> None:
        self._market = market
        self._operator = operator
        self._reference = StoreMetadata.open(
            connect(":memory:", create=True), StoreSeed(scale=Scale(1, 5))
        )
        self._built_in = self._reference.model
        self._decoder = Decoder(RatingScales(Scale(1, 5)))
        self._downstream = DownstreamConsumer()
        self._changes = market.open_reader(market.changes_topic)

    def wait_for_agreement(self, new_events: list[bytes], model: Path | None) -> None:
        expected = self._replay(new_events, model)
        last_state = None
        deadline = 0.0
        while True:
            self._operator.restart_stopped_updaters()
            started_at = time.monotonic()
            problems = self._find_problems(expected)
            if not problems:
                return
            # Following a stop's instructions is progress: its replays can outlast the timeout.
            state = (problems, self._downstream.record_count, self._operator.stop_count)
            if state != last_state:
                last_state = state
                deadline = time.monotonic() + STALL_TIMEOUT_SECONDS
            assert time.monotonic() < deadline, "\n".join([*problems[:9], f"of {len(problems)}"])
            time.sleep(0.3 + time.monotonic() - started_at)

    def finish(self, events: list[bytes], model: Path | None) -> tuple[int, int]:
        """Check `events` under `model` through the CLI. Return the worker and record counts."""
        market = self._market
        reference_path = self._market.directory / "clean.db"
        seed = ("--model", model) if model else SCALE_OPTIONS
        run_cli(
            "replay",
            write_log(market.directory / "all.jsonl", events),
            "--store",
            reference_path,
            *seed,
        )
        scores = market.read_scores_csv()
        assert scores == run_cli("scores", "--store", reference_path).stdout, (
            "differs from a clean replay"
        )
        assert not list(market.read_records(market.dead_letter_topic)), "there are dead letters"
        self.verify()
        return scores.count("\n") - 1, self._downstream.record_count

    def verify(self) -> None:
        """Assert that `renown verify` passes after any repair. Confirm a purge that it asks for.

        Every loss was replayed, so the consumer has no lost worker to delete.
        """
        market = self._market
        wait_until(self._are_outputs_complete, "the repair and the profiles", 300)
        command = ("verify", "--kafka", market.kafka, "--changes-topic", market.changes_topic)
        command += (*self._operator.profile_options, "--store", market.store)
        result = run_cli(*command, check=False)
        if purge := re.search(r"--confirm-purge \d+", result.stdout):
            result = run_cli(*command, *purge[0].split(), check=False)
        assert result.returncode == 0, result.stdout + result.stderr

    def read_shards(self) -> list[ShardMetadata]:
        with closing(connect(self._market.store)) as store:
            return read_shards(store)

    def rewind_consumer(self) -> None:
        """Read the changes topic from its start, as its offsets have been reused."""
        self._changes.close()
        self._changes = self._market.open_reader(self._market.changes_topic)

    def _are_outputs_complete(self) -> bool:
        shards = self.read_shards()
        ends = self._market.fetch_end_offsets(self._market.changes_topic)
        [topic_id] = shards[0].list_keys(PROFILES_PREFIX) or [""]
        offsets = ProfilePosition.read(shards, topic_id).offsets
        return not is_repair_due(shards) and offsets == [ends[p] for p in sorted(ends)]

    def _replay(self, events: list[bytes], path: Path | None) -> Scores:
        model = model_file.load(path) if path else self._built_in
        if model_file.compute_model_id(model) != self._reference.model_id:
            self._reference = self._reference.switch_model(model, [])
            recompute_outdated_workers(self._reference, lambda _: None)
        records = [
            SimpleNamespace(value=e, key=None, offset=0, timestamp=-1, headers=()) for e in events
        ]
        with closing(Spool()) as spool:
            spool.add(self._decoder.decode(records).events)
            replay_spool(self._reference, spool, "reference")
        self._reference = StoreMetadata.read(self._reference.store, model)
        return read_stored_scores(self._reference)

    def _find_problems(self, expected: Scores) -> list[str]:
        market = self._market
        self._downstream.read(self._changes.poll_records())
        assert not self._downstream.violations, self._downstream.violations[:9]
        if not self._operator.are_all_ready:
            return ["an updater has not started"]
        committed = market.fetch_committed_offsets()
        ends = market.fetch_end_offsets(market.topic)
        if committed != ends:
            return [f"the group is at {committed} of {ends}"]
        with suppress(OutageError), closing(connect(market.store)) as store:
            if not all(shard.model_id for shard in read_shards(store)):
                return ["the store is empty"]
            stored = read_stored_scores(StoreMetadata.read(store, self._reference.model))
            problems = [
                f"{worker} has {stored.get(worker)}, but {expected.get(worker)} in a clean replay"
                for worker in sorted(stored.keys() | expected.keys())
                if stored.get(worker) != expected.get(worker)
            ] or self._downstream.find_differences(stored)
            return problems or [
                f"{worker} is erased, and in a join record"
                for worker in find_erased_workers_in_joins(store)
            ]
        return ["the store is unavailable"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._changes.close()
        self._reference.store.close()
