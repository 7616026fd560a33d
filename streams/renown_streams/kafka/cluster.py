"""Reading a cluster's settings, replication and group coordinators."""

import asyncio
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from renown_streams.kafka.connection import raise_for_error_code, translate_kafka_errors
from renown_streams.kafka.interface import KafkaUnavailableError
from renown_streams.kafka.topic_ids import TopicIdsRequest

# A new cluster creates the offsets topic on the first request for a coordinator.
COORDINATOR_TIMEOUT_SECONDS = 10
_OFFSETS_TOPIC = "__consumer_offsets"
_OFFSETS_REPLICATION = "offsets.topic.replication.factor"
_AUTHORIZATION_CODES = (
    errors.TopicAuthorizationFailedError.errno,
    errors.ClusterAuthorizationFailedError.errno,
)


class Replication(NamedTuple):
    """The lowest replica counts among a topic's partitions, and the number of live brokers."""

    replica_count: int
    in_sync_count: int
    broker_count: int


class Cluster:
    """Read-only requests through aiokafka's `admin` client. `context` starts each error message."""

    def __init__(self, admin: Any, context: str) -> None:
        self._admin = admin
        self._context = context

    async def get_topic_settings(self, topic: str) -> dict[str, str]:
        """Return the settings of `topic`, or none without DescribeConfigs permission."""
        return await self._get_settings(ConfigResourceType.TOPIC, topic)

    async def get_replication(self, topic: str) -> Replication:
        """Return the replication of `topic`. A missing topic has no replicas."""
        with translate_kafka_errors(self._context):
            response = await self._admin._send_request(TopicIdsRequest([topic]))
        [(_, _, _, _, _, partitions, *_)] = response.topics
        return Replication(
            min((len(replicas) for _, _, _, _, replicas, *_ in partitions), default=0),
            min((len(in_sync) for _, _, _, _, _, in_sync, *_ in partitions), default=0),
            len(response.brokers),
        )

    async def find_coordinator(self, group: str) -> int:
        """Return the node id of the coordinator of `group`, or raise with why there is none."""
        deadline = asyncio.get_running_loop().time() + COORDINATOR_TIMEOUT_SECONDS
        while True:
            with translate_kafka_errors(self._context):
                try:
                    node_id: int = await self._admin.find_coordinator(group)
                    return node_id
                except errors.GroupCoordinatorNotAvailableError:
                    cause = await self._explain_missing_offsets_topic()
            if cause or asyncio.get_running_loop().time() > deadline:
                cause = cause or (
                    f"{_OFFSETS_TOPIC} is unavailable; check that its brokers are running, "
                    f"and that {_OFFSETS_REPLICATION} does not exceed their number"
                )
                raise KafkaUnavailableError(
                    f"{self._context} has no coordinator for the group {group}: {cause}"
                )
            await asyncio.sleep(0.25)

    async def _explain_missing_offsets_topic(self) -> str:
        """Return why the brokers cannot create the offsets topic, or "" if that is not known."""
        replica_count, _, broker_count = await self.get_replication(_OFFSETS_TOPIC)
        node_id = str(self._admin._client.get_random_node())
        settings = await self._get_settings(ConfigResourceType.BROKER, node_id)
        required_count = int(settings.get(_OFFSETS_REPLICATION, 0))
        if replica_count or required_count <= broker_count:
            return ""
        return (
            f"its {_OFFSETS_REPLICATION} is {required_count}, and it has {broker_count} broker(s); "
            f"start more brokers, or set {_OFFSETS_REPLICATION}={broker_count}"
        )

    async def _get_settings(self, resource_type: Any, name: str) -> dict[str, str]:
        with translate_kafka_errors(self._context):
            [response] = await self._admin.describe_configs([ConfigResource(resource_type, name)])
        [(code, *_, entries)] = response.resources
        if code not in _AUTHORIZATION_CODES:
            context = f"cannot read the settings of the {resource_type.name.lower()} {name!r}"
            raise_for_error_code(code, context)
        return {key: value for key, value, *_ in entries if value is not None}
