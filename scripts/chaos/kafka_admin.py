"""Administrative operations on a market's topics and consumer group."""

from contextlib import suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from scripts.harness.market import Market, retry_on_kafka_error
from scripts.harness.servers import wait_until


class AdministeredMarket(Market):
    def change_group(self) -> None:
        self._offset_consumer.close()
        self.group += "x"
        self._offset_consumer = Consumer(self.client_settings | {"group.id": self.group})

    @retry_on_kafka_error
    def reset_offsets(self, offsets: dict[tuple[str, int], int]) -> None:
        """Commit `offsets`. The broker rejects this until the group is empty."""
        partition_offsets = [
            TopicPartition(*partition, offset) for partition, offset in offsets.items()
        ]
        self._offset_consumer.commit(offsets=partition_offsets, asynchronous=False)

    def recreate_topic(self) -> None:
        partitions = len(self.list_partitions(self.topic))
        self.admin.delete_topics([self.topic])[self.topic].result()
        self.discard_producers()
        with suppress(KafkaException):  # an updater may have created it first
            self.create_topic(self.topic, partitions)
        wait_until(lambda: set(self.fetch_end_offsets(self.topic).values()) == {0}, "the new topic")

    @retry_on_kafka_error
    def delete_records(self, ends: dict[tuple[str, int], int]) -> None:
        """Delete the records below `ends`, as if their retention had expired."""
        partitions = [TopicPartition(*partition, end) for partition, end in ends.items()]
        for deleted in self.admin.delete_records(partitions).values():
            deleted.result()

    @retry_on_kafka_error
    def configure_changes_topic(self, settings: dict[str, str]) -> None:
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in settings.items()
        ]
        resource = ConfigResource("topic", self.changes_topic, incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result()

    def discard_producers(self) -> None:
        """Their sequence numbers do not fit a recreated or truncated partition."""
        self._producers.clear()

    def delete_topics(self, prefix: str) -> None:
        names = [name for name in self._list_topics() if name.startswith(prefix)]
        for deleted in self.admin.delete_topics(names).values():
            deleted.result()

    def get_leader(self, topic: str) -> int:
        return self._list_topics()[topic].partitions[0].leader

    def are_replicas_in_sync(self) -> bool:
        partitions = (
            p for topic in self._list_topics().values() for p in topic.partitions.values()
        )
        return all(len(p.isrs) == len(p.replicas) for p in partitions)

    @retry_on_kafka_error
    def _list_topics(self) -> dict:
        return self.admin.list_topics(timeout=30).topics
