"""Making the brokers apply retention or compaction to the changes topic now."""

import json
import time

from renown_streams.kafka.topic_settings import CHANGES_SETTINGS, DAY_MS
from renown_streams.store.shard_metadata import ShardMetadata
from scripts.chaos.kafka_admin import AdministeredMarket
from scripts.harness.servers import wait_until

_DEFAULT_SETTINGS = CHANGES_SETTINGS[0] | {"segment.ms": str(7 * DAY_MS)}
_IMMEDIATE_COMPACTION = {
    "min.compaction.lag.ms": "0",
    "min.cleanable.dirty.ratio": "0",
    "segment.ms": "1",
}


def expire_records(market: AdministeredMarket) -> None:
    """Delete every record, as on a topic that an earlier release created."""
    ends = market.fetch_end_offsets(market.changes_topic)
    market.configure_changes_topic({"cleanup.policy": "delete"})
    market.delete_records(ends)
    market.configure_changes_topic(_DEFAULT_SETTINGS)


def is_safe_to_compact(market: AdministeredMarket, shard: ShardMetadata) -> bool:
    """Return whether the leader has checked every last record, as it does well within the lag."""
    ends = market.fetch_end_offsets(market.changes_topic)
    offsets = json.loads(shard.last_records_position or "{}").get("offsets")
    return offsets == [ends[partition] for partition in sorted(ends)]


def compact_records(market: AdministeredMarket) -> None:
    """Wait until each key has one record, apart from a repeat of each partition's last."""
    market.configure_changes_topic(_IMMEDIATE_COMPACTION)
    producer = market.get_producer()

    def is_compacted() -> bool:
        keys = []
        last_records = {}
        for record in market.read_records(market.changes_topic):
            keys.append(record.key())
            last_records[record.partition()] = record
        if len(keys) <= len(set(keys)) + len(last_records):
            return True
        # Only a new record closes the active segment, which is never compacted.
        for partition, record in last_records.items():
            producer.produce(record.topic(), record.value(), record.key(), partition)
        assert producer.flush(120) == 0
        time.sleep(2)
        return False

    wait_until(is_compacted, "the compaction", 300)
    market.configure_changes_topic(_DEFAULT_SETTINGS)
