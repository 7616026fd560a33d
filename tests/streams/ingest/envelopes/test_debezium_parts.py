"""A store that follows the changes of several tables equals their join."""

import random

import pytest

from renown_streams.ingest.decoder import Decoder
from renown_streams.ingest.sources import build_mapping
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import DECODER, START, apply_events, build_record
from tests.streams.ingest.envelopes.test_debezium import decode_changes, make_change
from tests.streams.ingest.helpers import decode_events, read_log, to_dicts
from tests.streams.ledger.test_parts import DAY, compute_scores, create_store, join_tables
from tests.streams.shop import write_csv

TYPES = {"order": "task.described", "review": "task.rated", "private": "task.rated_privately"}
REVIEW = {"task_id": 7, "rated_at": START, "rating": 4}
ORDER = {"worker_id": "w", "task_id": 7, "completed_at": START}


def generate_row(rng, table):
    """Times are in microseconds. Some rows are open, hidden or have no private rating."""
    row = {"task_id": rng.randrange(4), "status": rng.choice(["shown"] * 5 + ["hidden"])}
    time = (START + rng.randrange(3) * DAY) * 10**6
    if table == "order":
        row |= {"worker_id": rng.choice("ab"), "amount": 10 ** rng.randrange(4)}
        return row | {"completed_at": rng.choice([time, time, None])}
    if table == "review":
        return row | {"rated_at": time, "rating": rng.randint(1, 5)}
    return row | {"rated_at": time, "private_rating": rng.choice([None, 2, 9])}


def generate_changes(rng, can_change_key):
    """Return each table's changes, and its final rows by key."""
    changes = {table: [] for table in TYPES}
    tables = {table: {} for table in TYPES}
    for lsn in range(1, 80):
        table = rng.choice(list(TYPES))
        rows, row = tables[table], generate_row(rng, table)
        key = (row["task_id"], row.get("worker_id") or row["rated_at"])
        can_move = can_change_key and rows and key not in rows and rng.random() < 0.4
        before = rows.pop(rng.choice(list(rows)) if can_move else key, None)
        if before and rng.random() < 0.3:
            changes[table].append(make_change("d", lsn, before))
        else:
            rows[key] = row
            changes[table].append(make_change("u" if before else "c", lsn, before, row))
    return changes, tables


def flatten_change(change):
    metadata = {"__op": change["op"], "__lsn": change["source"]["lsn"]}
    return (change["after"] or change["before"]) | metadata | {"__deleted": change["op"] == "d"}


def select_visible_rows(rows):
    return {
        key: {
            name: value // 10**6 if name.endswith("_at") else value for name, value in row.items()
        }
        for key, row in rows.items()
        if row["status"] == "shown" and None not in row.values()
    }


@pytest.mark.parametrize("is_flattened", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_edits_and_deletes_of_three_tables_give_the_scores_of_their_join(seed, is_flattened):
    rng = random.Random(seed)
    changes, tables = generate_changes(rng, not is_flattened)
    sources = {table: {"type": name, "topics": [table]} for table, name in TYPES.items()}
    settings = {"envelope": "debezium", "only": {"status": "shown"}, "sources": sources}
    decoder = Decoder(DECODER.scales, build_mapping(settings))
    events = []
    for table, values in changes.items():
        records = map(build_record, map(flatten_change, values) if is_flattened else values)
        decoded, rejections = decoder.decode(list(records), table)
        assert not rejections
        events += to_dicts(decoded)
    rng.shuffle(events)
    metadata = create_store()
    apply_events(metadata, events)
    visible = {table: select_visible_rows(rows) for table, rows in tables.items()}
    assert read_stored_scores(metadata) == compute_scores(join_tables(visible, ""))


def test_an_open_order_gives_neither_an_event_nor_a_rejection():
    unassigned = ORDER | {"completed_at": None, "worker_id": None}
    assigned = unassigned | {"worker_id": "w"}
    changes = [make_change("c", 1, None, unassigned), make_change("u", 2, unassigned, assigned)]
    assert decode_changes(changes, type="task.described") == ([], {})
    absent = make_change("c", 1, None, {"worker_id": "w", "task_id": 7})
    assert "absent from a change" in decode_changes([absent], type="task.described")[1][0]


@pytest.mark.parametrize(
    ("before", "field"),
    [
        ({"id": 1}, "task_id"),
        ({"id": 1, "task_id": 0, "rated_at": 0}, "rated_at"),
        ({"task_id": 7, "rated_at": "1970-01-01T00:00:00.000000Z"}, "rated_at"),
    ],
)
def test_a_reviews_delete_without_its_columns_names_the_remedy(before, field):
    assert decode_changes([make_change("d", 1, before)], type="task.rated") == (
        [],
        {0: f"{field}: is missing from a delete: set REPLICA IDENTITY FULL"},
    )


def test_a_withdrawal_has_the_local_time_of_its_review():
    row = REVIEW | {"rated_at": START * 10**6}
    changes = [make_change("c", 1, None, row), make_change("u", 2, row, row | {"task_id": 8})]
    changes.append(make_change("d", 3, row))
    events, _ = decode_changes(changes, type="task.rated", time_zone="Asia/Tokyo")
    assert len(events) == 4 and len({event["rated_at"] for event in events}) == 1


def test_a_review_that_gains_a_worker_still_counts():
    before, after = REVIEW | {"worker_id": None}, REVIEW | {"worker_id": "w"}
    changes = [make_change("c", 1, None, before), make_change("u", 2, before, after)]
    events, _ = decode_events(changes, type="task.rated", envelope="debezium")
    orders = [ORDER | {"type": "task.described", "worker_id": worker} for worker in "wx"]
    assert list(compute_scores(orders + events)) == ["w"]


def test_a_table_of_flattened_rows_is_read_by_its_type(tmp_path):
    changes = [make_change("c", 1, None, REVIEW), make_change("d", 2, REVIEW)]
    path = write_csv(tmp_path / "reviews.csv", list(map(flatten_change, changes)))
    events, rejections = read_log(path, type="task.rated")
    assert [event["type"] for event in events] == ["task.rated", "task.rating_withdrawn"]
    assert not rejections and events[0]["rated_at"] == events[1]["rated_at"]
