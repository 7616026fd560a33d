"""A Kafka cluster that tolerates the loss of one broker."""

from pathlib import Path
from typing import Self

from scripts.harness.servers import Kafka


class KafkaCluster:
    """Three brokers with a replication factor of 3, and one dedicated controller."""

    def __init__(self, directory: Path, **settings: object) -> None:
        properties = {name.replace("_", "."): value for name, value in settings.items()}
        properties |= {"offsets.topic.replication.factor": 3, "default.replication.factor": 3}
        self.controller = Kafka(directory / "controller", properties, broker=False)
        self.brokers = [
            Kafka(directory / f"broker{index}", properties, controller=self.controller)
            for index in range(3)
        ]
        self.address = ",".join(broker.address for broker in self.brokers)

    def get_broker(self, node_id: int) -> Kafka:
        """Return the broker with `node_id`."""
        return next(broker for broker in self.brokers if broker.node_id == node_id)

    def __enter__(self) -> Self:
        for node in (self.controller, *self.brokers):
            node.launch()
        try:
            for broker in self.brokers:
                broker.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in (*self.brokers, self.controller):
            node.kill()
