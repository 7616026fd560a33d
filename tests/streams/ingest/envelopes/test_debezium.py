"""A store that follows a database's changes ends up equal to its table."""

import base64
import json
import random

import polars as pl
import pytest

from tests.streams.examples import START, build_task, build_void, compute_replayed_scores, write_log
from tests.streams.ingest.helpers import decode_events, read_log, run_command

CONNECTORS = ["postgresql", "mysql", "mariadb", "sqlserver", "mongodb"]
PLACEHOLDER = "__debezium_unavailable_value"


def make_change(operation, lsn, before=None, after=None, **source):
    origin = {"connector": "postgresql", "lsn": lsn, "table": "reviews"} | source
    return {"op": operation, "before": before, "after": after, "source": origin}


def decode_changes(changes, **settings):
    """Return the events without their order fields, and the rejections."""
    events, rejections = decode_events(changes, envelope="debezium", **settings)
    order = ("revision", "log_position")
    return [{k: v for k, v in event.items() if k not in order} for event in events], rejections


def compute_scores(changes, stored=(), **settings):
    events, rejections = decode_events(changes, **{"envelope": "debezium"} | settings)
    assert not rejections
    return compute_replayed_scores([*stored, *events])


class SimulatedDatabase:
    """A table, and the changes that a connector sends of it, with `source` as it fills that in."""

    def __init__(self, connector, seed):
        self.connector = connector
        self.rng = random.Random(seed)
        self.table = {}
        self.sent = []
        self.failover_index = 0
        self.clock = self.now = 1_750_000_000 * 10**6
        self.file = 400
        self.lsn = 10**6
        self.commit = 10**6

    def send(self, operation, before, after, **source):
        self.clock += self.rng.randrange(1, 3000)
        if self.connector == "mongodb":
            before, after = (row and json.dumps(row) for row in (before, after))
        source = {"connector": self.connector, "ts_ms": self.now // 10**6 * 1000} | source
        sent = {"op": operation, "before": before, "after": after, "source": source}
        self.sent.append(sent | {"ts_ms": self.clock // 1000, "ts_us": self.clock})

    def get_position(self, lsn, serial=1):
        return {
            "postgresql": {"lsn": lsn, "sequence": f'["{self.commit}","{lsn}"]'},
            "sqlserver": {
                "commit_lsn": f"00000027:{self.commit:08x}:0001",
                "change_lsn": f"00000027:{lsn:08x}:0001",
                "event_serial_no": serial,
            },
            "mongodb": {"ord": self.commit % 10**6},
        }.get(self.connector, {"file": f"bin.{self.file:06}", "pos": lsn, "row": 0})

    def commit_transaction(self):
        # It may have begun, and written, before others that have since committed.
        lsn = self.lsn - self.rng.choice([0, 500]) * (self.connector == "postgresql")
        self.now += self.rng.choice([-(10**6), 0, 0, 10**6])
        for _ in range(self.rng.randint(1, 4)):
            key = self.rng.randrange(6)
            lsn = lsn + 10
            old = self.table.pop(key, None)
            new = build_task(self.rng.choice("ab"), key, self.rng.randint(1, 5), key)
            action = self.rng.choice(["update", "delete", "rekey"]) if old else "insert"
            if action in ("delete", "rekey"):
                self.send("d", old, None, **self.get_position(lsn))
            if action != "delete":
                self.table[key] = new
                kind, before = ("u", old) if action == "update" else ("c", None)
                self.send(kind, before, new, **self.get_position(lsn, 2))
        self.commit = self.lsn = self.lsn + 100

    def take_snapshot(self):
        """An incremental one: at a watermark's position, and by the connector's clock."""
        position = self.get_position(self.lsn) | {
            "snapshot": "incremental",
            "ts_ms": self.now // 1000 + 90_000,
        }
        for row in self.table.values():
            self.send("r", None, row, **position | {"lsn": None} if "lsn" in position else position)
        self.commit = self.lsn = self.lsn + 100

    def fail_over(self):
        self.file = self.file - 7
        self.clock = self.clock + 3600 * 10**6
        self.commit = self.lsn = 10**4
        self.failover_index = len(self.sent)

    def restart(self):
        """The connector sends again all that followed its last stored offset."""
        for repeated in self.sent[self.failover_index :][-self.rng.randrange(1, 9) :]:
            self.clock += 1000
            self.sent.append(repeated | {"ts_ms": self.clock // 1000, "ts_us": self.clock})

    def run(self):
        steps = (
            [self.commit_transaction] * 25
            + [self.take_snapshot] * 4
            + [self.restart, self.fail_over]
        )
        for step in self.rng.sample(steps, len(steps)):
            step()
        return self


@pytest.mark.parametrize("connector", CONNECTORS)
def test_the_store_equals_the_table_in_any_order_of_arrival(connector):
    for seed in range(15):
        database = SimulatedDatabase(connector, seed).run()
        shuffled = database.rng.sample(database.sent * 2, 2 * len(database.sent))
        assert compute_scores(shuffled) == compute_replayed_scores(list(database.table.values())), (
            seed
        )


@pytest.mark.parametrize("connector", ["postgresql", "sqlserver"])
def test_a_change_that_is_sent_again_is_the_same_event(connector):
    database = SimulatedDatabase(connector, 0)
    database.commit_transaction()
    later = [sent | {"ts_us": sent["ts_us"] + 10**7} for sent in database.sent]
    assert decode_events(later, envelope="debezium") == decode_events(
        database.sent, envelope="debezium"
    )


@pytest.mark.parametrize("connector", CONNECTORS)
@pytest.mark.parametrize("stored", [2**45, 999_999 * 2**36, 1_790_000_000 * 10**6])
def test_later_changes_override_the_revisions_that_the_first_release_stored(connector, stored):
    database = SimulatedDatabase(connector, 0)
    database.send("u", None, build_task(rating=1), **database.get_position(5))
    assert compute_scores(
        database.sent, [build_task(rating=5, revision=stored)]
    ) == compute_replayed_scores([build_task(rating=1)])


def test_a_binlog_without_times_of_sending_goes_by_the_sources_time_and_then_its_position():
    positions = [(1, "bin.000099", 900, 0), (2, "bin.000002", 4, 0), (2, "bin.000002", 4, 1)]
    changes = [
        {
            "op": "u",
            "after": build_task(rating=5 - n),
            "source": {"ts_ms": t, "file": f, "pos": p, "row": r},
        }
        for n, (t, f, p, r) in enumerate(positions)
    ]
    assert compute_scores(changes) == compute_replayed_scores([build_task(rating=3)])


def test_a_connector_whose_order_is_unknown_is_rejected_by_name():
    changes = [{"op": "c", "after": build_task(), "source": {"connector": "oracle", "scn": "12"}}]
    assert (
        "oracle" in decode_changes(changes)[1][0]
        and "--field revision=" in decode_changes(changes)[1][0]
    )
    [event], _ = decode_events(changes, envelope="debezium", fields={"revision": "source.scn"})
    assert event["revision"] == 12


def test_a_mapped_revision_survives_a_change_of_key():
    row = build_task(version=3)
    changes = [
        make_change("c", 1, after=row),
        make_change("d", 2, row),
        make_change("c", 2, after=row),
    ]
    assert compute_scores(changes, fields={"revision": "version"}) == compute_replayed_scores(
        [build_task()]
    )
    assert compute_scores(changes[:2], fields={"revision": "version"}) == {}


@pytest.mark.parametrize(
    ("cells", "field", "value"),
    [
        ({"completed_at": 1529507596945104}, "completed_at", "2018-06-20T15:13:16.945104Z"),
        ({"completed_at": 1529507596945104000}, "completed_at", "2018-06-20T15:13:16.945104Z"),
        ({"completed_at": START * 1000}, "completed_at", "2023-11-14T22:13:20Z"),
        ({"completed_at": 17702}, "completed_at", "2018-06-20T00:00:00Z"),
        ({"rating": {"scale": 2, "value": "AcI="}}, "rating", 4.5),
        ({"task_id": {"scale": 2, "value": "Arw="}}, "task_id", "7"),
        ({"unused": {"scale": 2, "value": "NaN"}, "note": PLACEHOLDER}, "rating", 4),
        ({"skills": '["SQL", "c"]'}, "skills", ["c", "sql"]),
    ],
)
def test_a_columns_type(cells, field, value):
    [event], _ = decode_changes([make_change("c", 1, after=build_task() | cells)])
    assert event[field] == value


def test_mongodbs_extended_json():
    document = {
        "_id": {"$oid": "65b9f0c2a1"},
        "worker_id": {"$binary": base64.b64encode(bytes(range(16))).decode(), "$type": "04"},
        "employer_id": {"$numberLong": "9007199254740993"},
        "completed_at": {"$date": START * 1000},
        "rating": {"$numberDecimal": "4.50"},
        "expires": {"$date": {"$numberLong": str(2**62)}},
    }
    source = {"connector": "mongodb", "ord": 1, "ts_ms": 1}
    changes = [{"op": "c", "after": json.dumps(document), "source": source}]
    changes += [{"op": operation, "after": None, "source": source} for operation in "ud"]
    events, rejections = decode_changes(changes, fields={"task_id": "_id"})
    worker = "00010203-0405-0607-0809-0a0b0c0d0e0f"
    assert (
        events == decode_events([build_task(worker, "65b9f0c2a1", 4.5, employer_id=2**53 + 1)])[0]
    )
    assert "capture.mode" in rejections[1] and "capture.mode" in rejections[2]


@pytest.mark.parametrize(
    ("field", "placeholder"), [("text", PLACEHOLDER), ("skills", [PLACEHOLDER])]
)
def test_a_placeholder_is_not_data(field, placeholder):
    old, new = build_task(**{field: "long"}), build_task(rating=2, **{field: placeholder})
    events, rejections = decode_changes(
        [make_change("u", 1, old, new), make_change("u", 2, None, new), make_change("d", 3, new)]
    )
    assert events == decode_events([old | {"rating": 2}, build_void()])[0]
    assert rejections[1].startswith(field) and "REPLICA IDENTITY FULL" in rejections[1]


@pytest.mark.parametrize(
    "before", [build_task(removed=None), None, {"task_id": "t", "worker_id": None}]
)
def test_a_row_that_leaves_the_filter_is_voided(before):
    removed_row = build_task(removed=START)
    only = {"removed": ("",), "source.table": ("reviews",)}
    changes = [
        make_change("c", 1, after=removed_row),
        make_change("u", 2, before, removed_row),
        make_change("d", 3, removed_row),
    ]
    changes += [make_change("u", 4, before, removed_row, table="drafts")]
    assert decode_changes(changes, only=only) == ([build_void()], {})


def test_a_row_that_moves_to_another_worker_is_voided_for_the_first():
    (added, withdrawn), rejections = decode_changes(
        [make_change("u", 2, build_task("wrong"), build_task("right"))]
    )
    assert (added["worker_id"], withdrawn, rejections) == ("right", build_void("wrong"), {})


def test_a_rows_own_columns_hide_nothing_of_the_envelope():
    row = build_task(type="hourly", source="web", payload="x", op="y", amount="faulty")
    changes = [make_change("c", 1, after=row | {"amount": None}), make_change("d", 2, row)]
    actual = decode_changes(
        changes, fields={"type": "", "category": "source"}, only={"source.table": ("reviews",)}
    )
    assert actual == decode_events([build_task(category="web"), build_void()])


def test_changes_that_cannot_be_applied_report_the_cause():
    key_only = [{"task_id": 1}, {"task_id": 1, "worker_id": 0, "completed_at": 0}]
    changes = [
        *(make_change("d", 1, row) for row in key_only),
        make_change("t", 2),
        build_task(),
        make_change("m", 3),
    ]
    events, rejections = decode_changes([*changes, b"null", {"schema": None, "payload": None}])
    assert not events and sorted(rejections) == [0, 1, 2, 3]
    assert "REPLICA IDENTITY FULL" in rejections[0] and rejections[1] == rejections[0]
    assert "truncation" in rejections[2] and "not a Debezium change" in rejections[3]


@pytest.mark.parametrize("envelope", ["plain", "debezium"])
@pytest.mark.parametrize("added", ["__lsn", "__source_ts_ms", "__ts_ns"])
def test_flattened_rows_on_a_topic_and_in_any_log(tmp_path, envelope, added):
    history = [("a", 5, False), ("a", 1, False), ("b", 5, False), ("b", 5, True)]
    history += [("c", 5, False), ("c", 5, True), ("c", 2, False)]
    rows = [
        build_task(task_id=name, rating=rating, __deleted=str(deleted).lower(), **{added: index})
        for index, (name, rating, deleted) in enumerate(history, 1)
    ]
    expected = compute_replayed_scores(
        [build_task(task_id="a", rating=1), build_task(task_id="c", rating=2)]
    )
    assert compute_scores(rows, envelope=envelope) == expected
    pl.DataFrame(rows).write_csv(tmp_path / "a.csv")
    pl.DataFrame(rows).write_parquet(tmp_path / "a.parquet")
    for path in (write_log(tmp_path / "a.jsonl", rows), tmp_path / "a.csv", tmp_path / "a.parquet"):
        assert compute_replayed_scores(read_log(path, envelope=envelope)[0]) == expected
        assert run_command("predict", path, "--scale", "1:5", "--envelope", envelope).err == ""


def test_ids_are_not_synthesized_for_a_databases_changes(tmp_path):
    row = {"id": 1, "worker_id": "w", "completed_at": START, "rating": 4}
    log = write_log(
        tmp_path / "a.jsonl", [make_change("c", 1, after=row), make_change("u", 2, row, row)]
    )
    result = run_command("predict", log, "--scale", "1:5", "--envelope", "debezium")
    assert result.code == 1 and "--field task_id=NAME" in result.err


def test_flattened_rows_with_no_order_are_deleted_permanently_with_a_warning(tmp_path):
    rows = [build_task(__deleted=True), build_task(__deleted="false")]
    assert compute_scores(rows, envelope="plain") == {}
    result = run_command("predict", write_log(tmp_path / "a.jsonl", rows), "--scale", "1:5")
    assert "add.fields=op,ts_ns" in result.err
