"""Runs the real server on a thread of the test process."""

import asyncio
import json
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import httpx

from renown_streams import Reputations
from renown_streams.web.access import Access, format_url
from renown_streams.web.server import Server
from scripts.harness.servers import HOST, wait_until
from tests.streams.examples import apply_events


async def run_idle_source(feed):
    feed.set_status(True, "from the test")


@contextmanager
def run_server(store, token=None, source=run_idle_source, public_token=None, port=0):
    """Serve `store`, and yield the URL, a client, the feed and a `publish` function."""
    loops = []

    async def run_recording_source(feed):
        loops.append(asyncio.get_running_loop())
        await source(feed)

    def publish(changes):
        loops[0].call_soon_threadsafe(server.feed.publish, changes)

    access = Access(HOST, port, token, public_token)
    server = Server(Reputations(store), access, source and run_recording_source)
    with (
        access.open_listener() as listener,
        httpx.Client(base_url=format_url(listener), timeout=60) as client,
    ):
        url = format_url(listener)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            wait_until(lambda: server.started and (loops or not source), "the server")
            yield SimpleNamespace(url=url, client=client, feed=server.feed, publish=publish)
        finally:
            server.should_exit = True
            thread.join()


def parse_events(response):
    """Yield the name and data of each server-sent event in `response`."""
    for line in response.iter_lines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield name, json.loads(line.removeprefix("data: "))


def apply_and_publish(server, metadata, events):
    """Apply `events`, and publish their changes to `server` as an updater and its topic would."""
    for messages in apply_events(metadata, events).messages:
        server.publish(messages.values.to_bytes_list())
