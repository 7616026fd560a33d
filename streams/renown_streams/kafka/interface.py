"""The Kafka interfaces: a `Broker`, and a `GroupConsumer` for the updater's input.

Their methods raise the errors in this module, never those of a client library.
"""

from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol, Self

from renown_models.errors import RenownError
from renown_streams.events.input_schema import MAX_RECORD_BYTES
from renown_streams.events.messages import Messages
from renown_streams.outage import OutageError

Headers = Sequence[tuple[str, bytes]]

DEFAULT_PARTITION_COUNT = 6  # the partition count of a topic that Renown creates


class KafkaUnavailableError(OutageError):
    """The cluster is unreachable, or returned a retriable error."""


class KafkaRejectedError(KafkaUnavailableError):
    """A request fails until an operator changes a permission or a setting."""


class RecordTooLargeError(KafkaRejectedError):
    """A record exceeds its topic's `max.message.bytes`."""


class KafkaReadOnlyError(KafkaUnavailableError):
    """The cluster responds, but lacks the replicas or the storage to accept a write."""


class PositionLostError(RenownError):
    """The group is rebalancing, or the next offset is out of range. Seek before fetching."""


class OmittedValue(bytes):
    """Replaces the value of a record of `record_size` bytes, which is too large to decompress.

    Its own length exceeds the limit of an event, so that the record is rejected as too large.
    """

    record_size: int

    def __new__(cls, record_size: int) -> Self:
        value = super().__new__(cls, MAX_RECORD_BYTES + 1)
        value.record_size = record_size
        return value


class Record(Protocol):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes]]


class Partition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic} partition {self.partition}"


Offsets = dict[Partition, int]


class Topic(NamedTuple):
    id: str  # changes when the topic is recreated
    partition_count: int
    leader_epochs: tuple[int, ...] = ()  # by partition; each rises when its leader changes


def list_partitions(topics: Mapping[str, Topic]) -> list[Partition]:
    """Return every partition of `topics`."""
    return [
        Partition(name, index)
        for name, topic in topics.items()
        for index in range(topic.partition_count)
    ]


class OutgoingRecord(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Headers


class SentRecord(NamedTuple):
    offset: int
    key: bytes
    value: bytes | None


SentRecords = dict[Partition, SentRecord]


class RecordPage(NamedTuple):
    """Records from `Broker.read`, the offsets reached, and the fraction of the range read.

    Each record is a `Record` that also has `topic` and `partition`.
    """

    records: list[Any]
    positions: Offsets
    fraction_done: float


class FetchResult(NamedTuple):
    """Fetched records. `positions` has the next offset of each partition that advanced."""

    records: dict[Partition, list[Record]]
    positions: Offsets
    has_more: bool


class Broker(Protocol):
    async def describe_topics(self, names: Iterable[str]) -> dict[str, Topic]:
        """Return the topics among `names` that exist. This never creates a topic."""

    async def list_topics(self) -> list[str]:
        """Return the names of the topics that the client may describe."""

    async def ensure_topic(
        self, name: str, partition_count: int, *settings: Mapping[str, str]
    ) -> Topic:
        """Return the topic `name`. If missing, create it with `partition_count` partitions.

        `settings` are alternative configurations. The first that the broker accepts is used.
        """

    async def set_topic_settings(self, name: str, *settings: Mapping[str, str]) -> None:
        """Apply to the topic `name` the first of the alternative `settings` that is accepted."""

    async def get_cleanup_policy(self, topic: str) -> str | None:
        """Return the `cleanup.policy` of `topic`, or None without DescribeConfigs permission."""

    async def get_start_offsets(self, partitions: Sequence[Partition]) -> Offsets:
        """Return the first retained offset of each of `partitions`."""

    async def get_end_offsets(self, partitions: Sequence[Partition]) -> Offsets:
        """Return the last stable offset of each of `partitions`."""

    async def get_committed_offsets(self, group: str) -> dict[Partition, tuple[int, str]]:
        """Return each committed offset of `group`, with its commit metadata."""

    async def count_group_members(self, group: str) -> int:
        """Return how many members the consumer `group` has, without joining it."""

    def read(self, start: Offsets, end: Offsets) -> AsyncGenerator[RecordPage]:
        """Yield the committed records from `start` up to `end`, without joining a group."""

    async def send(self, topic: str, messages: Messages, headers: Headers = ()) -> SentRecords:
        """Send `messages` with `headers` to `topic`, in order per key. Wait for `acks=all`.

        Return the last record that each partition received.
        """

    async def send_records(self, topic: str, records: Sequence[OutgoingRecord]) -> list[int]:
        """Send `records` to `topic`. Return the indices of those that were too large."""


class GroupConsumer(Protocol):
    async def wait_for_assignment(self) -> frozenset[Partition]:
        """Wait until the group is stable, and return this member's partitions, if any."""

    async def raise_when_revoked(self) -> NoReturn:
        """Wait until the assignment is revoked, then raise `PositionLostError`."""

    async def seek(self, offsets: Offsets) -> None:
        """Set the fetch position of each assigned partition to its entry in `offsets`."""

    async def fetch(self) -> FetchResult:
        """Return the next committed records, or an empty result after a short timeout."""

    async def get_open_transactions(self) -> Offsets:
        """Return the last stable offset of each partition that has an open transaction."""

    async def commit(self, offsets: Offsets) -> None:
        """Commit `offsets` for the group."""
