"""The updater's HTTP endpoints: /metrics, and one for each health check."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from renown_models.errors import RenownError


@asynccontextmanager
async def serve_probes(
    address: str, registry: CollectorRegistry, checks: Mapping[str, Callable[[], str]]
) -> AsyncIterator[None]:
    """Serve `registry` and `checks` at `address`, which is `[HOST:]PORT` (default: loopback).

    Each check returns a description of the problem, or "" if it passes. The check "ready" is also
    the gauge `renown_ready`.
    """
    ready = Gauge("renown_ready", "1 while /ready passes.", registry=registry)
    ready.set_function(lambda: not checks["ready"]())

    async def handle_request(request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if name == "metrics":
            headers = {"Content-Type": CONTENT_TYPE_LATEST}
            return web.Response(body=generate_latest(registry), headers=headers)
        if name not in checks:
            raise web.HTTPNotFound
        problem = checks[name]()
        return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)

    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65_535:
        raise RenownError(f"--metrics takes PORT or HOST:PORT, not {address!r}")
    app = web.Application()
    app.router.add_get("/{name}", handle_request)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, host.strip("[]") or "127.0.0.1", int(port)).start()
        yield
    finally:
        await runner.cleanup()
