"""Changes as Kafka messages."""

from typing import NamedTuple

from renown_models.arrays import Ints
from renown_streams.events.output_schema import Change
from renown_streams.native.byte_column import ByteColumn, stack_columns


class Messages(NamedTuple):
    """Keys and values. An empty value is a tombstone."""

    keys: ByteColumn
    values: ByteColumn

    @staticmethod
    def from_lines(worker_ids: ByteColumn, lines: ByteColumn) -> Messages:
        """Return a message for each of `lines`, without its newline, keyed by `worker_ids`."""
        return Messages(worker_ids, lines._replace(end=lines.end - 1))

    @staticmethod
    def create_tombstones(worker_ids: ByteColumn) -> Messages:
        """Return a tombstone for each of `worker_ids`."""
        return Messages(worker_ids, worker_ids._replace(end=worker_ids.first))

    @staticmethod
    def from_outbox(entry: bytes) -> Messages:
        """Parse the JSON lines of an outbox `entry`, and append a tombstone for each erasure."""
        lines = entry.split(b"\n")[:-1]
        changes = [Change.model_validate_json(line) for line in lines]
        erased = [change.worker_id for change in changes if change.cause == "erased"]
        keys = ByteColumn.from_texts([change.worker_id for change in changes] + erased)
        return Messages(keys, ByteColumn.from_bytes(lines + [b""] * len(erased)))

    @staticmethod
    def concatenate(parts: list[Messages]) -> Messages:
        """Concatenate `parts`."""
        if len(parts) == 1:
            return parts[0]
        keys = [part.keys for part in parts]
        values = [part.values for part in parts]
        return Messages(stack_columns(*keys), stack_columns(*values))

    def take(self, rows: Ints) -> Messages:
        """Return the messages at `rows`."""
        return Messages(self.keys.take(rows), self.values.take(rows))
