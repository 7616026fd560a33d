"""Quix Streams: RocksDB state with its changelog, exactly once, and bytes from end to end."""

import gc

from quixstreams import Application

from scripts.benchmarks.peers.step import make_step, parse_arguments

options = parse_arguments()
step = make_step(options.model)
app = Application(
    options.kafka,
    consumer_group=options.group,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=options.commit_interval,
    loglevel="WARNING",
    consumer_poll_timeout=min(options.commit_interval, 0.1),
    consumer_extra_config={"session.timeout.ms": 60_000, "fetch.queue.backoff.ms": 10},
    producer_extra_config={"linger.ms": 20 * options.commit_interval, "retry.backoff.ms": 1},
)
byte_codecs = {
    f"{part}_{codec}": "bytes"
    for part in ("key", "value")
    for codec in ("serializer", "deserializer")
}


def apply_event(event, state):
    new_state, change = step(state.get_bytes("state", b""), event)
    state.set_bytes("state", new_state)
    return change


events = app.dataframe(app.topic(options.topic, **byte_codecs))
events.apply(apply_event, stateful=True).to_topic(app.topic(options.changes_topic, **byte_codecs))
gc.freeze()
gc.set_threshold(100_000)
app.run()
