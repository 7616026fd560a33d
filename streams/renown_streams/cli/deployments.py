"""Reading the deployments on a Kafka cluster, for commands that check their settings first."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from renown_streams.updater.deployments import Deployment


def fetch_deployments(kafka: str) -> list[Deployment]:
    """Return the deployments on the cluster at `kafka`."""
    import asyncio

    from renown_streams.kafka.broker import open_broker
    from renown_streams.kafka.connection import Connection
    from renown_streams.updater.deployments import find_deployments

    async def fetch() -> list[Deployment]:
        async with open_broker(Connection(kafka)) as broker:
            return await find_deployments(broker)

    return asyncio.run(fetch())
