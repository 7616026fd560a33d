"""The updater's readiness and liveness, both derived from its progress.

It is ready while it advances or has nothing to read. It stops being live after a long stall that
nothing external explains, because a restart may then end it. Store and registry clients reconnect
after each error, so their errors are external. Kafka's clients keep state, so a Kafka fault is
external only if a new client has it too.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from math import inf

from renown_models.errors import RenownError
from renown_streams.kafka.interface import (
    KafkaReadOnlyError,
    KafkaUnavailableError,
    Offsets,
    Partition,
)
from renown_streams.outage import OutageError

log = logging.getLogger(__name__)

READY_TIMEOUT_SECONDS = 15
LIVE_TIMEOUT_SECONDS = 120
TRANSACTION_TIMEOUT_SECONDS = 60  # a producer's default `transaction.timeout.ms`
DIAGNOSIS_INTERVAL_SECONDS = 3
MAX_LOGGED_CAUSES = 20  # in one pause


class Health:
    """`probe_kafka` uses new clients, and raises if a restarted updater could not use Kafka."""

    def __init__(self, probe_kafka: Callable[[], Awaitable[object]]) -> None:
        self._probe_kafka = probe_kafka
        self._get_time = asyncio.get_running_loop().time
        self._cause = "starting"
        self._kafka_fault = ""
        self._logged_causes: set[str] = set()
        # False from a fault, or a session's start, until a session has shown progress.
        self._is_confirmed = True
        self._is_paused = False
        self._step_started_at = inf
        self._published: Offsets = {}
        self._ends: Offsets = {}
        self._stalled_since: dict[Partition, float] = {}
        self._transaction_open_since: dict[tuple[Partition, int], float] = {}
        self._checked_at = self._explained_at = self._get_time()

    def check_readiness(self) -> str:
        """Return why the updater is not advancing, or "" if it is."""
        return self._kafka_fault or self._cause or self._describe_stall()

    def check_liveness(self) -> str:
        """Describe a stall that a restart may end, or return ""."""
        unexplained_since = max(self._get_stall_start(), self._explained_at)
        is_overdue = self._get_time() - unexplained_since > LIVE_TIMEOUT_SECONDS
        if not is_overdue or self._is_in_long_step():
            return ""
        return (
            f"the updater has not advanced for {LIVE_TIMEOUT_SECONDS} s: {self.check_readiness()}"
        )

    def record_activity(self, description: str) -> None:
        """Make `description` the cause of being unready, unless an earlier fault still is."""
        if self._is_confirmed:
            self._cause = description

    @contextmanager
    def track_step(self, description: str) -> Iterator[None]:
        """Mark a step whose requests each have a timeout, so that a long one is not a stall."""
        self.record_activity(description)
        self._step_started_at = self._get_time()
        try:
            yield
        finally:
            if self._is_in_long_step():
                self._explained_at = self._get_time()
            self._step_started_at = inf

    def record_session_start(self, checkpoints: Offsets) -> None:
        """Record a session at `checkpoints`. After a fault, it must advance to become ready."""
        self._published = dict(checkpoints)
        self._ends = {}
        if self._is_confirmed:
            self._mark_ready()
            self._checked_at = self._get_time()
            self._stalled_since = {}
        self._is_confirmed = False

    def record_progress(self, published: Offsets, ends: Offsets) -> None:
        """Record the session's `published` offsets, and its partitions' `ends`."""
        now = self._get_time()
        advanced = {p for p in ends if published[p] != self._published[p]}
        lagging = {p for p in ends if published[p] < ends[p]}
        is_blocked = bool(lagging) and not advanced
        if self._cause and is_blocked:
            return
        # One partition's backlog can fill every fetch, so the others wait their turn.
        is_saturated = any(published[p] < self._ends.get(p, 0) for p in advanced)
        stalled = set() if is_saturated or self._cause else lagging - advanced
        self._stalled_since = {p: self._stalled_since.get(p, self._checked_at) for p in stalled}
        self._published, self._ends, self._checked_at = dict(published), ends, now
        self._is_confirmed |= not is_blocked
        self._cause = self._kafka_fault = ""
        if not self._describe_stall():
            self._mark_ready()

    def record_open_transactions(self, offsets: Offsets) -> None:
        """Record the `offsets` at which transactions are open. Later records are not lag."""
        since = self._transaction_open_since
        self._transaction_open_since = {k: since.get(k, self._get_time()) for k in offsets.items()}

    def record_restart(self, error: RenownError) -> None:
        """Record that the session ended with `error`, which needs no pause."""
        self._cause = f"restarting from the store's checkpoints: {error}"
        if self._is_new_cause(self._cause):
            log.info("%s", self._cause)

    def record_outage(self, error: OutageError) -> None:
        """Record that `error` pauses the updater."""
        self._cause = str(error)
        self._is_confirmed = False
        if isinstance(error, KafkaReadOnlyError) or not isinstance(error, KafkaUnavailableError):
            self._explained_at = self._get_time()
            self._kafka_fault = ""
        self._log_pause(self._cause)

    async def diagnose(self) -> None:
        """If the updater is not ready, look for an external cause, and log the cause."""
        if not self.check_readiness():
            return
        try:
            await self._probe_kafka()
            self._kafka_fault = ""
        except RenownError as error:
            self._explained_at = self._get_time()
            self._kafka_fault = str(error) if self.check_readiness() else ""
        if self._kafka_fault or self._describe_stall():
            self._log_pause(self.check_readiness())

    def _describe_stall(self) -> str:
        now = self._get_time()
        if now - self._get_stall_start() > READY_TIMEOUT_SECONDS:
            if not self._stalled_since:
                return "a request to Kafka or the store has had no response"
            partition = min(self._stalled_since, key=self._stalled_since.__getitem__)
            return f"{partition} has unread records, and is not advancing"
        for (partition, offset), since in self._transaction_open_since.items():
            if now - since > TRANSACTION_TIMEOUT_SECONDS:
                return (
                    f"{partition} is blocked at offset {offset} by a producer's open transaction: "
                    "end it, or see kafka-transactions.sh find-hanging"
                )
        return ""

    def _get_stall_start(self) -> float:
        return min(self._stalled_since.values(), default=self._checked_at)

    def _is_in_long_step(self) -> bool:
        return self._get_time() - self._step_started_at > LIVE_TIMEOUT_SECONDS / 2

    def _mark_ready(self) -> None:
        if self._is_paused:
            log.info("resumed")
        self._cause = self._kafka_fault = ""
        self._is_paused = False
        self._logged_causes.clear()

    def _log_pause(self, cause: str) -> None:
        self._is_paused = True
        if self._is_new_cause(f"paused: {cause}"):
            log.warning("paused: %s", cause)

    def _is_new_cause(self, cause: str) -> bool:
        """Return whether `cause` is still to be logged in this pause, and mark it as logged."""
        if cause in self._logged_causes or len(self._logged_causes) >= MAX_LOGGED_CAUSES:
            return False
        self._logged_causes.add(cause)
        return True
