"""The server's Prometheus metrics. No label has a value that a client chooses."""

import time
from collections.abc import Collection
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from renown_streams.web.feed import Feed

_REQUEST_SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)


class ServerMetrics:
    """Counts of requests, and the state of `feed`."""

    def __init__(self, feed: Feed) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        gauge = partial(Gauge, namespace="renown", registry=self.registry)
        gauge("feed_live", "1 while the changes topic is being read.").set_function(
            lambda: feed.status.live
        )
        gauge("feed_listeners", "Clients of /api/changes.").set_function(
            lambda: feed.listener_count
        )
        self._requests = Counter(
            "renown_http_requests",
            "Responses, by route and status.",
            ["route", "status"],
            registry=self.registry,
        )
        self._request_seconds = Histogram(
            "renown_http_request_seconds",
            "Time until the response's headers are sent.",
            ["route"],
            buckets=_REQUEST_SECONDS_BUCKETS,
            registry=self.registry,
        )

    def record_request(self, route: str, status: int, seconds: float) -> None:
        """Record that a request for `route` got `status` after `seconds`."""
        self._requests.labels(route, status).inc()
        self._request_seconds.labels(route).observe(seconds)


class MetricsMiddleware:
    """ASGI middleware that records each request. A path not in `routes` is labelled "other"."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics, routes: Collection[str]) -> None:
        self._app = app
        self._metrics = metrics
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        route = scope["path"] if scope["path"] in self._routes else "other"
        started_at = time.perf_counter()
        is_recorded = False

        def record_status(status: int) -> None:
            nonlocal is_recorded
            is_recorded = True
            self._metrics.record_request(route, status, time.perf_counter() - started_at)

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                record_status(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, send_and_record)
        except Exception:
            # Starlette sends the 500 response from outside all added middleware.
            if not is_recorded:
                record_status(500)
            raise
