"""Read a topic from its start, without joining a consumer group."""

from collections.abc import Iterator

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition


class Reader:
    """Reads `partitions` of `topic` with the librdkafka settings `client_settings`."""

    def __init__(self, client_settings: dict, topic: str, partitions: list[int]) -> None:
        settings = {"group.id": "reader", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        self._consumer = Consumer(client_settings | settings | {"enable.partition.eof": True})
        self._consumer.assign(
            [TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions]
        )
        self._unfinished_partitions = set(partitions)

    def poll_records(self) -> Iterator[Message]:
        """Yield the records fetched since the last call."""
        while records := self._consumer.consume(10_000, 0.05):
            for record in records:
                if not record.error():
                    yield record
                elif record.error().code() == KafkaError._PARTITION_EOF:
                    self._unfinished_partitions.discard(record.partition())

    def read_to_end(self) -> Iterator[Message]:
        """Yield records until the end of every partition has been reached."""
        while self._unfinished_partitions:
            yield from self.poll_records()

    def close(self) -> None:
        self._consumer.close()
