"""Sending each dead letter once, although a new session reads uncommitted records again."""

from collections.abc import Iterable

from renown_streams.events.rejections import Rejection
from renown_streams.kafka.interface import Broker, Offsets, Partition, Record
from renown_streams.publish.dead_letters import build_dead_letter, send_dead_letters


class DeadLetterSender:
    """Sends to `topic` on `broker`, and caches what it has sent until a checkpoint passes it."""

    def __init__(self, broker: Broker, topic: str) -> None:
        self._broker = broker
        self._topic = topic
        # With a hash of the content, since a recreated or truncated partition reuses offsets.
        self._sent: set[tuple[Partition, int, int]] = set()

    async def send(self, rejected: Iterable[tuple[Partition, Record, Rejection]]) -> None:
        """Send the dead letter of each of the `rejected` records that is not in the cache."""
        letters = {}
        for partition, record, reason in rejected:
            key = (partition, record.offset, hash((record.timestamp, record.key, record.value)))
            if key not in self._sent:
                letters[key] = build_dead_letter(*partition, record, reason)
        if letters:
            await send_dead_letters(self._broker, self._topic, list(letters.values()))
            self._sent.update(letters)

    def evict_committed(self, checkpoints: Offsets) -> None:
        """Remove the records below `checkpoints`, and those of other partitions, from the cache."""
        self._sent = {
            (partition, offset, content_hash)
            for partition, offset, content_hash in self._sent
            if partition in checkpoints and offset >= checkpoints[partition]
        }
