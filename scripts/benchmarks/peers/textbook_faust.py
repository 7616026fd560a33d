"""Faust as its tutorial uses it: an agent that does GET, step, SET and send for each event."""

import sys

import faust
import redis.asyncio

from scripts.benchmarks.peers.step import make_step, parse_arguments

options = parse_arguments()
app = faust.App(
    options.group,
    broker=f"kafka://{options.kafka}",
    key_serializer="raw",
    value_serializer="raw",
    web_enabled=False,
    topic_disable_leader=True,
    broker_session_timeout=60,
    consumer_auto_offset_reset="earliest",
)
changes = app.topic(options.changes_topic)


@app.agent(app.topic(options.topic))
async def apply_events(events):
    store = redis.asyncio.from_url(options.store)
    step = make_step(options.model)
    async for worker, event in events.items():
        state, change = step(await store.get(worker) or b"", event)
        await store.set(worker, state)
        await changes.send(key=worker, value=change)


if __name__ == "__main__":
    sys.argv[1:] = ["worker", "--loglevel", "warn"]
    app.main()
