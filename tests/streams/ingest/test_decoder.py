import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from renown_streams.events.headers import CANONICAL_HEADERS
from renown_streams.events.id_periods import IdPeriods, Period
from renown_streams.events.rejections import RejectionCode
from renown_streams.ingest.envelopes.json_parser import parse_json
from renown_streams.publish.canonical_encoder import encode_canonical_json
from tests.streams.examples import (
    DECODER,
    NOW_MS,
    START,
    build_erasure,
    build_record,
    build_task,
    build_void,
)
from tests.streams.ingest.helpers import decode_events

PLAIN = {
    "type": "task.completed",
    "worker_id": "w",
    "task_id": "t",
    "completed_at": "2023-11-14T22:13:20Z",
    "rating": 4.0,
}
# It changes nothing.
MAPPED = {"fields": {"rating": "rating"}}
plain_and_mapped = pytest.mark.parametrize("settings", [{}, MAPPED], ids=["plain", "mapped"])


@plain_and_mapped
@pytest.mark.parametrize(
    ("fields", "stored"),
    [
        ({"worker_id": 0, "task_id": "007"}, {"worker_id": "0", "task_id": "007"}),
        ({"worker_id": 10**30, "task_id": -7}, {"worker_id": str(10**30), "task_id": "-7"}),
        ({"completed_at": START * 1000}, {}),
        ({"completed_at": "2023-11-15T03:43:20+05:30"}, {}),
        ({"completed_at": "2023-11-14 22:13:20"}, {}),
        ({"completed_at": "1971-01-01T00:00:00.000001Z"}, None),
        ({"task_id": 7.0, "category": 3.0, "revision": 0.0}, {"task_id": "7", "category": "3"}),
        ({"skills": ["sql", None, 7.0]}, {"skills": ["7", "sql"]}),
        ({"skills": '["Caf\\u00c9", "a, b", null]'}, {"skills": ["a, b", "café"]}),
        ({"skills": '{sql,NULL,"a, b"}'}, {"skills": ["a, b", "sql"]}),
        ({"rating": "4", "unknown": [1]}, {}),
        ({"rating": None, "ratings": {"a": 3, "b": 5, "c": None}}, {"ratings": {"a": 3, "b": 5}}),
        ({"skills": [], "category": "", "amount": ""}, {}),
        ({"amount": 0}, None),
        ({"skills": "python"}, {"skills": ["python"]}),
        ({"skills": ["Python", " python ", "python.", "C"]}, {"skills": ["c", "python"]}),
        ({"skills": ["cafe\u0301", "CAF\xc9", "\uff33QL"]}, {"skills": ["café", "sql"]}),
        ({"category": " Logo\xa0Design"}, {"category": "logo design"}),
    ],
)
def test_an_event_is_normalized(fields, stored, settings):
    expected = PLAIN | (fields if stored is None else stored)
    assert decode_events([build_task() | fields], **settings) == ([expected], {})


@plain_and_mapped
@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"{", "is not valid JSON"),
        (b"", "is not valid JSON"),
        (b'{"worker_id":"\xff"}', "is not valid JSON"),
        (b'{"a":' + b"[" * 5000 + b"]" * 5000 + b"}", "is not valid JSON"),
        (json.dumps(build_task()).encode() * 2, "is not valid JSON"),
        (b"[1]", "is not a JSON object"),
        (build_task(text="x" * 1_000_000), "is larger than 1,000,000 bytes"),
        (build_task(text="x" * 100_001), "text: is longer than 100,000 bytes"),
        (build_task(rating=float("nan")), "rating: must be a finite number"),
        (
            json.dumps(build_task(rating=7)).replace(": 7", ": 1e999").encode(),
            "rating: must be a finite",
        ),
        (build_task(rating=10**400), "rating: must be a finite number"),
        (build_task(rating=True), "rating: must be a finite number"),
        (build_task(amount=-0.01), "amount: must be 0 or more"),
        (build_task(rating=0), "rating: is outside the scale 1:5"),
        (
            build_task(rating=None, ratings={"a": 6, "b": 1}),
            "ratings: one is outside the scale 1:5",
        ),
        (build_task(worker=1.5), "worker_id: must be a string or an integer"),
        (build_task(worker=2.0**53 + 2), "worker_id: must be a string or an integer"),
        *(
            (build_task(completed_at=time), "completed_at: is before 1971")
            for time in (0, 2019, "202401", 20240131, -1, "0001-01-01T00:00:00Z", "1899-12-30")
        ),
        (build_task(worker=" "), "worker_id: is missing"),
        (build_task(worker="é" * 128), "worker_id: is longer than 255 bytes"),
        (build_void(task_id=None), "task_id: is missing"),
        (build_task(completed_at="yesterday"), "completed_at: must be RFC 3339"),
        (build_task(completed_at=True), "completed_at: must be RFC 3339"),
        (build_task(completed_at=NOW_MS + 86_400_001), "completed_at: is more than a day ahead"),
        (build_task(skills=[str(n) for n in range(101)]), "skills: there are more than 100"),
        (build_task(revision=-1), "revision: must be a whole number"),
        (build_task(type="task.started"), "type: must be one of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_rejected_alone(value, reason, settings):
    events, rejections = decode_events([build_task(), None, value, build_task()], **settings)
    assert events == [PLAIN, PLAIN]
    assert list(rejections) == [2] and rejections[2].startswith(reason)


def test_a_field_that_first_appears_late_in_a_batch_stays_with_its_event():
    events, rejections = decode_events(
        [build_task()] * 600 + [b"{", build_task(hours=2)] + [build_task()] * 600
    )
    assert list(rejections) == [600]
    assert [row for row, event in enumerate(events) if "hours" in event] == [600]


def test_a_field_that_is_not_read_may_hold_what_only_python_writes():
    assert decode_events([build_task(), build_task(unused=float("nan"), big=10**30)]) == (
        [PLAIN] * 2,
        {},
    )


@pytest.mark.parametrize("depth", range(400, 1100, 15))
def test_no_depth_of_nesting_stops_the_decoder(depth):
    nested = b"[" * depth + b"]" * depth
    values = [b'{"kind":%b}' % nested, b'{"kind":"a","completed_at":%b}' % nested]
    events, rejections = decode_events(values, only={"kind": ("a",)}, time_format="seconds")
    assert not events and 1 in rejections


@pytest.mark.parametrize(
    "text",
    [
        '{"schema":{"a":1},"payload":{"b":[2]}}',
        '{"schema":{"a":1,"payload":2},"payload":3}',
        '{"schema":null,"payload":1,"worker_id":"w"}',
        '{"schema":"x","worker_id":"w"}',
    ],
)
def test_a_value_that_starts_with_a_schema_is_read_as_any_other(text):
    assert parse_json(text.encode()) == json.loads(text)


@plain_and_mapped
def test_a_batch_may_hold_nothing(settings):
    assert decode_events([], **settings) == decode_events([None], **settings) == ([], {})


def test_a_mapping_renames_filters_and_converts():
    def source_event(kind, **extra):
        review = {"stars": {"work": 5, "talk": 3}, "on": "14.11.2023 23:13:20", "tags": "SQL, c"}
        return {"kind": kind, "people": [{"id": "w"}], "job.id": "t", "review": review, **extra}

    events, rejections = decode_events(
        [
            source_event("rated", rating=1),
            source_event("paid"),
            source_event("removed"),
            source_event("rated", review=7),
        ],
        fields={
            "type": "kind",
            "worker_id": "people.0.id",
            "task_id": "job.id",
            "completed_at": "review.on",
            "skills": "review.tags",
        },
        sub_scores=("review.stars.work", "review.stars.talk"),
        types={"rated": "task.completed", "removed": "task.voided"},
        only={"kind": ("rated", "removed")},
        time_format="%d.%m.%Y %H:%M:%S",
        time_zone="Europe/Berlin",
        skill_separator=",",
    )
    sub_scores = {"review.stars.talk": 3, "review.stars.work": 5}
    assert events == [PLAIN | {"skills": ["c", "sql"], "ratings": sub_scores}, build_void()]
    assert rejections == {3: "completed_at: is missing"}


@pytest.mark.parametrize(
    ("time_format", "time"),
    [
        ("seconds", START),
        ("milliseconds", str(START * 10**3)),
        ("microseconds", START * 10**6),
        ("nanoseconds", START * 10**9 + 999),
        ("days", START / 86_400),
        ("spreadsheet", 45244.925925926),
        ("%m/%d/%Y %I:%M:%S.%f %p %z", "11/14/2023 05:13:20.000 PM -0500"),
        ("java", [2023, 11, 14, 22, 13, 20, 999]),
        ("java", "2023-11-14T23:13:20+01:00[Europe/Paris]"),
        ("%d/%m/%Y", "2023-11-14T22:13:20Z"),
    ],
)
def test_time_formats(time_format, time):
    assert decode_events([build_task(completed_at=time)], time_format=time_format) == ([PLAIN], {})


@pytest.mark.parametrize(
    ("time_format", "time"), [("%Y%m%d", 20231199), ("%d/%m/%Y", "03/04/24"), ("seconds", 1e300)]
)
def test_a_time_that_misses_its_format_is_not_read_some_other_way(time_format, time):
    events, rejections = decode_events([build_task(completed_at=time)], time_format=time_format)
    assert not events and rejections[0].startswith("completed_at: must be")


@pytest.mark.parametrize("time", [START, str(START), "2023-11-14T23:13:20"])
def test_a_zone_moves_no_unix_time(time):
    assert decode_events([build_task(completed_at=time)], time_zone="Europe/Berlin") == (
        [PLAIN],
        {},
    )


def test_a_filter_can_read_a_header():
    records = [
        build_record(build_task(), headers=[("kind", kind)]) for kind in (b"review", b"other", None)
    ]
    assert decode_events(records, only={"headers.kind": ("review",)}) == ([PLAIN], {})


def test_a_marked_record_bypasses_the_mapping():
    canonical_records = [
        build_record(event, headers=CANONICAL_HEADERS)
        for event in (build_erasure(), build_task(rating=9))
    ]
    events, rejections = decode_events([build_erasure(), *canonical_records], envelope="debezium")
    assert events == [build_erasure()] and sorted(rejections) == [0, 2]


def test_real_and_synthetic_ids_stay_out_of_each_others_periods():
    periods = IdPeriods(
        real=Period(0, (START + 5) * 10**6),
        synthetic=Period((START + 10) * 10**6, (START + 20) * 10**6),
    )
    ids_and_times = [("t", 15), ("t", 21), ("row~1", 15), ("row~2", 3)]
    events = [build_task(task_id=name, completed_at=START + at) for name, at in ids_and_times]
    _, rejections = DECODER.decode(
        [build_record(event) for event in (*events, build_void())], periods=periods
    )
    assert sorted(rejections) == [0, 3] and "without task ids" in rejections[0].message


names = st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=6)
numbers = st.none() | st.floats(allow_nan=False, allow_infinity=False)
times = st.datetimes(datetime(1971, 1, 1), datetime(2026, 1, 1), timezones=st.just(UTC))
any_event = st.fixed_dictionaries(
    {"worker_id": names | st.integers(), "task_id": names, "completed_at": times.map(str)},
    optional={
        "type": st.sampled_from(["task.completed", "task.voided", "worker.erased"]),
        "rating": st.floats(1, 5),
        "ratings": st.dictionaries(names, st.floats(1, 5), max_size=3),
        "skills": names | st.lists(names, max_size=3),
        "revision": st.integers(0, 2**63 - 2),
        **dict.fromkeys(("employer_id", "category", "text"), names),
        **dict.fromkeys(("amount", "hours", "hourly_rate"), numbers),
    },
)


@given(st.lists(any_event, max_size=5))
def test_canonical_json_decodes_to_the_same_bytes(input_events):
    first = DECODER.decode([build_record(event) for event in input_events]).events
    repeated, rejections = DECODER.decode(
        [build_record(value) for value in encode_canonical_json(first)]
    )
    assert not rejections
    assert [column.to_bytes_list() for column in repeated] == [
        column.to_bytes_list() for column in first
    ]


@given(times)
def test_no_time_loses_a_microsecond(time):
    [event], _ = decode_events([build_task(completed_at=time.isoformat())])
    assert datetime.fromisoformat(event["completed_at"]) - time == timedelta(0)


def test_a_rejection_has_a_field_and_a_code():
    result = DECODER.decode(
        [
            build_record(b"{"),
            build_record(build_task(rating=9)),
            build_record(build_task(worker=None)),
        ]
    )
    assert {index: (item.field, item.code) for index, item in result.rejections.items()} == {
        0: (None, RejectionCode.MALFORMED_RECORD),
        1: ("rating", RejectionCode.OUTSIDE_SCALE),
        2: ("worker_id", RejectionCode.MISSING_FIELD),
    }


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("id", {"fields": {"worker_id": "headers.id"}}),
        ("ce_subject", {"fields": {"worker_id": "ce_subject"}, "envelope": "cloudevents"}),
    ],
)
def test_an_id_in_a_header_must_be_utf8(key, settings):
    records = [build_record(build_task(), headers=[(key, value)]) for value in (b"w", b"w\xff")]
    expected = ([PLAIN], {1: "worker_id: must be a string or an integer"})
    assert decode_events(records, **settings) == expected


def test_invalid_utf8_in_an_unused_key_is_rejected():
    value = json.dumps(build_task(unused="?")).encode().replace(b"?", b"\xff")
    assert decode_events([build_task(), value]) == ([PLAIN], {1: "is not valid JSON"})


def test_a_key_may_contain_a_quote():
    event = build_task(rating=None) | {'5" rating': 4}
    events, rejections = decode_events([event] * 600, fields={"rating": '5" rating'})
    assert events == [PLAIN] * 600 and not rejections
