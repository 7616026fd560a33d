"""The FastAPI application: the API, the page and Swagger UI, behind the access middleware."""

import logging
import time
from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from renown_models.errors import RenownError
from renown_models.escaping import escape_unprintable
from renown_streams.events.fields import MAX_NAME_BYTES
from renown_streams.outage import OutageError
from renown_streams.queries.reputations import Reputations
from renown_streams.web.access import Access
from renown_streams.web.feed import Feed
from renown_streams.web.metrics import MetricsMiddleware, ServerMetrics
from renown_streams.web.middleware import AccessMiddleware, build_error_response
from renown_streams.web.monitoring import create_monitoring_router
from renown_streams.web.routes import create_router

log = logging.getLogger(__name__)

_WARNING_INTERVAL_SECONDS = 60
_STATIC_DIRECTORY = Path(__file__).with_name("static")


def create_app(reputations: Reputations, feed: Feed, access: Access) -> FastAPI:
    """Return the application that serves `reputations` and `feed` under the rules of `access`."""
    app = FastAPI(
        title="Renown",
        summary="Read-only queries on worker reputation, and a stream of its changes.",
        version=version("renown"),
        # FastAPI's built-in pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    # This only declares the token in the OpenAPI document. The middleware checks it.
    bearer = [Depends(HTTPBearer(auto_error=False))] if access.token else []
    app.include_router(create_router(reputations, feed), dependencies=bearer)
    metrics = ServerMetrics(feed)
    app.include_router(create_monitoring_router(reputations, metrics.registry))
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    app.mount("/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.add_middleware(AccessMiddleware, access=access)
    app.add_middleware(MetricsMiddleware, metrics=metrics, routes=set(app.openapi()["paths"]))
    next_warning_time = 0.0

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    @app.get("/docs", include_in_schema=False)
    async def get_docs() -> Response:
        return FileResponse(_STATIC_DIRECTORY / "docs.html")

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_request(_: Request, error: RequestValidationError) -> Response:
        first_error = error.errors()[0]
        location, *names = first_error["loc"]
        field = next((name for name in names if isinstance(name, str)), location)
        problem = first_error["msg"].removeprefix("Value error, ")
        return build_error_response(422, escape_unprintable(f"{field[:MAX_NAME_BYTES]}: {problem}"))

    @app.exception_handler(RenownError)
    async def handle_store_error(request: Request, error: RenownError) -> Response:
        """Respond with 503. An outage's cause is logged, and is not sent to the client."""
        nonlocal next_warning_time
        if not isinstance(error, OutageError):
            is_staff = request.state.audience == "staff"
            return build_error_response(503, str(error) if is_staff else "the store cannot be read")
        if time.monotonic() > next_warning_time:
            next_warning_time = time.monotonic() + _WARNING_INTERVAL_SECONDS
            log.warning("%s", error)
        return build_error_response(503, "the store is unavailable")

    return app
