"""The routes for probes and Prometheus. They reveal nothing of any worker, and need no token."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from renown_models.errors import RenownError
from renown_streams.queries.reputations import Reputations


def create_monitoring_router(reputations: Reputations, registry: CollectorRegistry) -> APIRouter:
    """Return /ready, /live and /metrics. Only /ready reads the store or waits for a thread."""
    router = APIRouter(tags=["monitoring"], default_response_class=PlainTextResponse)

    @router.get("/ready", responses={503: {"description": "The store cannot be read."}})
    def check_readiness() -> Response:
        """200 while the store can be read, and otherwise 503."""
        try:
            reputations.read_active_model()
        except RenownError:
            return PlainTextResponse("the store cannot be read\n", 503)
        return PlainTextResponse("ok\n")

    @router.get("/live")
    async def check_liveness() -> Response:
        """200 while the server responds, even during an outage of the store or of Kafka."""
        return PlainTextResponse("ok\n")

    @router.get("/metrics")
    async def get_metrics() -> Response:
        """The server's metrics, in Prometheus's text format."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return router
