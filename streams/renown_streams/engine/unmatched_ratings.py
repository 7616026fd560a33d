"""Reporting the ratings whose task id no worker has."""

from collections.abc import Sequence

from renown_streams.events.entries import unpack_entries
from renown_streams.native.byte_column import ByteColumn
from renown_streams.routing.join_records import JoinRecords
from renown_streams.store.base import Store
from renown_streams.store.keys import JOIN_PREFIX


def describe_unmatched(count: int, task_ids: Sequence[str] = ()) -> str:
    """Describe `count` unmatched ratings, with the example `task_ids`."""
    subject = "1 rating is" if count == 1 else f"{count:,} ratings are"
    examples = f", such as {', '.join(map(repr, task_ids))}" if task_ids else ""
    return f"{subject} unmatched and in no score, as no task has the same task_id{examples}"


def sample_unmatched_task_ids(store: Store, max_count: int) -> list[str]:
    """Return up to `max_count` task ids that have unmatched ratings in `store`."""
    task_ids: set[str] = set()
    for shard in range(store.shard_count):
        for keys, values in store.scan(shard, JOIN_PREFIX):
            records = JoinRecords.unpack(ByteColumn.from_bytes(values), keys)
            is_unmatched = records.fixed["unmatched_count"][records.ratings.record] > 0
            ratings = unpack_entries(records.ratings.values.take(is_unmatched))
            task_ids.update(ratings.task_id.to_texts())
            if len(task_ids) >= max_count:
                return sorted(task_ids)[:max_count]
    return sorted(task_ids)
