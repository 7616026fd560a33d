"""The Uvicorn server, with request timeouts and the lifecycle of the feed."""

import asyncio
import signal
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import h11
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from renown_streams.queries.reputations import Reputations
from renown_streams.web.access import Access
from renown_streams.web.app import create_app
from renown_streams.web.feed import Feed, Source

SHUTDOWN_TIMEOUT_SECONDS = 3
# Longer than the 60 s idle timeout of common load balancers.
KEEP_ALIVE_SECONDS = 75
REQUEST_TIMEOUT_SECONDS = 30


class _Connection(H11Protocol):
    """Aborts if a request is incomplete REQUEST_TIMEOUT_SECONDS after its first byte."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._set_deadline()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._update_deadline()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._update_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_deadline()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """Abort after a timeout, since a client that stops reading would block the shutdown."""
        super().shutdown()
        self.loop.call_later(SHUTDOWN_TIMEOUT_SECONDS, self.transport.abort)

    def _update_deadline(self) -> None:
        state = self.conn.their_state
        unparsed, _ = self.conn.trailing_data
        if state is h11.SEND_BODY or (state is h11.IDLE and unparsed):
            self._set_deadline()
        else:
            self._cancel_deadline()

    def _set_deadline(self) -> None:
        if not self._deadline:
            self._deadline = self.loop.call_later(REQUEST_TIMEOUT_SECONDS, self.transport.abort)

    def _cancel_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None


class Server(uvicorn.Server):
    """Serves `reputations` under `access`, with changes from `source`.

    With `indexed`, `top` uses an in-memory index. The access log is off, since queries contain
    worker ids.
    """

    def __init__(
        self, reputations: Reputations, access: Access, source: Source | None, indexed: bool = True
    ) -> None:
        self._index = reputations.keep_index() if indexed else None
        self.feed = Feed(self._index)
        self._source = source
        self.background_jobs: list[Callable[[], Coroutine[Any, Any, None]]] = [self._run_source]
        config = uvicorn.Config(
            create_app(reputations, self.feed, access),
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            http=_Connection,
            ws="none",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=2 * SHUTDOWN_TIMEOUT_SECONDS,
        )
        super().__init__(config)
        # Load or compile the kernels before the first request.
        reputations.explain("nobody", skills=["any"])

    def run_until_signalled(self, listener: socket.socket) -> None:
        """Serve on `listener` until SIGINT or SIGTERM."""
        # Uvicorn raises SIGINT or SIGTERM again once it has stopped.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            self.run([listener])

    async def main_loop(self) -> None:
        """Run `background_jobs` beside the server. A failure of one also stops the server."""
        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(job()) for job in self.background_jobs]
            await super().main_loop()
            for task in running:
                task.cancel()
            self.feed.close()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Close `sockets`, then the index."""
        await super().shutdown(sockets)
        if self._index:
            await asyncio.to_thread(self._index.close)

    async def _run_source(self) -> None:
        if self._source:
            self.feed.set_status(False, "connecting")
            await self._source(self.feed)
