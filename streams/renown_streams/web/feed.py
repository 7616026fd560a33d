"""Fan-out of score changes to listeners, as server-sent events.

All listeners read one bounded backlog, each at its own position. Publishing therefore never blocks,
and a slow listener uses no extra memory: it skips ahead and receives a `gap` event.
"""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from pydantic import BaseModel, Field

from renown_streams.ranking.top_index import TopIndex

MAX_BACKLOG_BYTES = 16_000_000
BLOCK_BYTES = 32_000
HEARTBEAT_SECONDS = 15

_NEWLINES_TO_SPACES = bytes.maketrans(b"\r\n", b"  ")


class FeedStatus(BaseModel):
    live: bool = Field(description="Whether changes are being received.")
    reason: str = Field(description="Where they come from, or why there are none.")


class _Block(NamedTuple):
    first_sequence: int  # the number of changes published before this block
    change_count: int
    events: bytes


class Feed:
    """Broadcasts changes to listeners and to `index`. Use it on the event loop's thread."""

    def __init__(self, index: TopIndex | None = None) -> None:
        self._index = index
        self.status = FeedStatus(
            live=False, reason="start `renown serve` with --kafka to see changes as they happen"
        )
        self.listener_count = self.backlog_bytes = 0
        self._blocks: deque[_Block] = deque()
        self._dropped_block_count = self._published_count = 0
        self._update_event = asyncio.Event()
        self._is_closed = False

    def publish(self, changes: Sequence[bytes]) -> None:
        """Broadcast `changes`, which are JSON records. Empty ones (tombstones) are skipped."""
        if self._index:
            self._index.notify_changes(changes)
        events = []
        size = 0
        for change in filter(None, changes if self.listener_count else ()):
            events.append(b"event: change\ndata: %b\n\n" % change.translate(_NEWLINES_TO_SPACES))
            size += len(change)
            if size >= BLOCK_BYTES:
                self._append_block(events)
                events = []
                size = 0
        if events:
            self._append_block(events)

    def set_status(self, live: bool, reason: str) -> None:
        """Set whether changes are `live`, and the `reason` that listeners are shown."""
        self.status = FeedStatus(live=live, reason=reason)
        if self._index:
            self._index.set_following(live)
        self._notify_listeners()

    def close(self) -> None:
        """End the stream of every listener."""
        self._is_closed = True
        self._notify_listeners()

    async def listen(self) -> AsyncIterator[bytes]:
        """Yield the current status, then every change, gap, status update and heartbeat."""
        block_number = self._next_block_number
        next_sequence = self._published_count
        status = None
        self.listener_count += 1
        try:
            while not self._is_closed:
                if status != self.status:
                    status = self.status
                    yield _encode_event("status", status.model_dump_json())
                elif block_number < self._next_block_number:
                    block_number = max(block_number, self._dropped_block_count)
                    block = self._blocks[block_number - self._dropped_block_count]
                    missed = block.first_sequence - next_sequence
                    next_sequence = block.first_sequence + block.change_count
                    block_number += 1
                    gap = _encode_event("gap", json.dumps({"missed": missed})) if missed else b""
                    yield gap + block.events
                elif not await self._wait_for_update(HEARTBEAT_SECONDS):
                    yield b": still here\n\n"
        finally:
            self.listener_count -= 1

    @property
    def _next_block_number(self) -> int:
        return self._dropped_block_count + len(self._blocks)

    def _append_block(self, events: list[bytes]) -> None:
        block = _Block(self._published_count, len(events), b"".join(events))
        self._blocks.append(block)
        self._published_count += block.change_count
        self.backlog_bytes += len(block.events)
        while self.backlog_bytes > MAX_BACKLOG_BYTES and len(self._blocks) > 1:
            self.backlog_bytes -= len(self._blocks.popleft().events)
            self._dropped_block_count += 1
        self._notify_listeners()

    def _notify_listeners(self) -> None:
        self._update_event.set()
        self._update_event = asyncio.Event()

    async def _wait_for_update(self, timeout_seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                return await self._update_event.wait()
        return False


# Publishes to a feed until it is cancelled.
Source = Callable[[Feed], Awaitable[None]]


def _encode_event(name: str, data: str) -> bytes:
    return f"event: {name}\ndata: {data}\n\n".encode()
