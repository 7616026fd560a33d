"""One party never becomes two, or two parties one, without a message."""

import json
import uuid

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from renown_models.errors import RenownError
from renown_models.scale import RatingScales
from renown_streams.doctor.record_checks import RecordChecker
from renown_streams.events.headers import CANONICAL_HEADERS
from renown_streams.ingest.mapping import PLAIN
from renown_streams.ingest.validation.name_normalization import normalize_query_names
from renown_streams.ingest.validation.uuids import format_uuid, parse_uuids
from renown_streams.native.byte_column import ByteColumn
from tests.streams.examples import (
    SCALE,
    apply_events,
    build_record,
    build_task,
    create_store_metadata,
    write_log,
)
from tests.streams.ingest.every_format import (
    ALL_FORMATS,
    FILE_FORMATS,
    LOG_FORMATS,
    build_rows,
    read_field,
    write_rows,
)
from tests.streams.ingest.helpers import decode_events, read_frame_events, read_log, run_command

LOWER = "3f2b8c1e-7a4d-4e9b-a6c5-0d1e2f3a4b5c"
UPPER = LOWER.upper()
OTHER_UPPER = "9D8C7B6A-1111-4222-8333-ABCDEFABCDEF"


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def replay_events(events, *options):
        return run_command(
            "replay", write_log(tmp_path / "a.jsonl", events), "--scale=1:5", *options
        )

    return replay_events


def list_workers():
    return [line.partition(",")[0] for line in run_command("scores").out.splitlines()[1:]]


@pytest.mark.parametrize("log_format", ALL_FORMATS)
def test_reformatted_number_stops_a_log_and_rejects_a_record(tmp_path, log_format):
    for text in ("8,25134E+11", "8.25134E+11", "8E+11", "54,321", "54.321", "54\xa0321", "54321,0"):
        rows = build_rows("worker_id", ["w", text])
        if log_format == "topic":
            workers, [rejection] = read_field(tmp_path, log_format, rows, "worker_id")
            assert workers == ["w"] and "--id-type worker_id=" in rejection
        else:
            with pytest.raises(RenownError, match=r"worker_id '.*--id-type worker_id=text"):
                read_field(tmp_path, log_format, rows, "worker_id")
        result = read_field(tmp_path, log_format, rows, "worker_id", id_types={"worker_id": "text"})
        assert result == (["w", text], [])


@pytest.mark.parametrize("log_format", ALL_FORMATS)
def test_id_type_number_reads_the_digits(tmp_path, log_format):
    rows = build_rows("employer_id", ["54,321", "54 321", "54'321", "54321.0", "1.054.321", "7,00"])
    result = read_field(
        tmp_path, log_format, rows, "employer_id", id_types={"employer_id": "number"}
    )
    assert result == (["54321"] * 4 + ["1054321", "7"], [])


@pytest.mark.parametrize(("mark", "expected"), [(",", "54000"), (".", "54")])
def test_three_zeros_after_a_point_need_the_decimal_mark(tmp_path, mark, expected):
    rows = build_rows("worker_id", ["54.000"])
    with pytest.raises(RenownError, match="--decimal-mark"):
        read_field(tmp_path, "csv", rows, "worker_id")
    assert read_field(tmp_path, "csv", rows, "worker_id", decimal_mark=mark) == ([expected], [])


@pytest.mark.parametrize("log_format", ALL_FORMATS)
def test_ordinary_ids_are_unchanged(tmp_path, log_format):
    ids = ["007", "1e3", "2024.17", "10.0.0.1", "12-345", "Nan", "none", "7李", "a.b@c.de", UPPER]
    assert read_field(tmp_path, log_format, build_rows("worker_id", ids), "worker_id") == (ids, [])


@pytest.mark.parametrize("log_format", ["jsonl", "parquet", "frame"])
def test_float_with_only_a_spreadsheets_digits_stops_a_log(tmp_path, log_format):
    exact, rounded = (build_rows("worker_id", [n]) for n in (825134000123.0, 8.25134e11))
    assert read_field(tmp_path, log_format, exact, "worker_id") == (["825134000123"], [])
    with pytest.raises(RenownError, match="rounded the id"):
        read_field(tmp_path, log_format, rounded, "worker_id")


@pytest.mark.parametrize(("dtype", "number"), [(pl.Float32, 123456789), (pl.Float64, 2**53 + 2)])
def test_float_past_its_precision_stops_a_log(dtype, number):
    frame = pl.DataFrame(build_rows("worker_id", [7, number])).cast({"worker_id": dtype})
    with pytest.raises(RenownError, match="rounded the id"):
        read_frame_events(frame)


@pytest.mark.parametrize("log_format", ALL_FORMATS)
def test_null_word_is_no_id(tmp_path, log_format):
    words = ["NULL", r"\N", "NA", "nan", "None", "undefined", "#N/A"]
    for field in ("worker_id", "task_id"):
        rows = build_rows(field, words)
        values, rejections = read_field(tmp_path, log_format, rows, field)
        assert not values and [f"--id-type {field}=text" in r for r in rejections] == [True] * 7
        result = read_field(tmp_path, log_format, rows, field, id_types={field: "text"})
        assert result == (words, [])
    for field in ("employer_id", "category", "skills"):
        assert read_field(tmp_path, log_format, build_rows(field, words), field) == ([None] * 7, [])


def test_detected_id_type_does_not_disable_the_checks(tmp_path):
    rows = build_rows("employer_id", ["12.0", "NA", "13.0"])
    assert read_field(tmp_path, "csv", rows, "employer_id") == (["12", None, "13"], [])
    with pytest.raises(RenownError, match="rounded the id"):
        read_field(tmp_path, "csv", build_rows("task_id", ["1.1", "1.2E+11"]), "task_id")


def test_stored_id_that_looks_like_a_null_can_be_read_and_erased(replay):
    assert replay([build_task("NA")], "--id-type", "worker_id=text").code == 0
    assert normalize_query_names("worker_id", ["NA"]) == list_workers() == ["NA"]
    assert decode_events([build_record(build_task("NA"), headers=CANONICAL_HEADERS)])[0]
    assert run_command("erase", "NA").code == 0 and not list_workers()


def test_id_with_invalid_text_is_rejected():
    records = [
        build_record(build_task(), headers=[("seller", b"w" + b)]) for b in (b"\xff", b"\xfe")
    ]
    events, rejections = decode_events(records, fields={"worker_id": "headers.seller"})
    assert not events and len(rejections) == 2
    events, rejections = decode_events(build_rows("worker_id", ["w\ud83d", "w\ufffd", "w😀"]))
    assert [event["worker_id"] for event in events] == ["w😀"] and len(rejections) == 2


def test_nested_binary_id_must_be_utf8(tmp_path):
    for value, path in (({"id": b"w\xff"}, "seller.id"), ([{"id": b"w\xff"}], "seller.0.id")):
        log = write_rows(tmp_path, "parquet", build_rows("seller", [value]))
        with pytest.raises(RenownError, match="must be UTF-8"):
            read_log(log, fields={"worker_id": path})


def test_byte_order_mark_and_half_an_emoji_are_read():
    plain = build_task(text="\\ud83d 😀")
    values = [
        b"\xef\xbb\xbf" + json.dumps(plain).encode(),
        plain | {"preview": "cut \ud83d", "\udc00": 1},
    ]
    assert decode_events(values) == decode_events([plain] * 2)
    embedded = build_task(review=json.dumps({"stars": 2, "preview": "\ud83d"}))
    assert decode_events([embedded], fields={"rating": "review.stars"})[0][0]["rating"] == 2


@given(st.uuids(), st.integers(0, 8), st.text("0aA-{}g", min_size=30, max_size=40))
def test_uuid_kernel_agrees_with_the_standard_library(value, spelling, other):
    text = format_uuid(value.bytes, spelling)
    rows, records = parse_uuids(ByteColumn.from_texts([text, text[:-2] + "g" + text[-1], other]))
    assert rows[0] == 0 and 1 not in rows and records["value"].tolist()[0] == value.bytes
    assert spelling % 3 == 2 or format_uuid(*records.tolist()[0]) == text
    assert 2 not in rows or records["value"].tolist()[1] == uuid.UUID(other).bytes


@pytest.mark.parametrize("log_format", LOG_FORMATS)
@pytest.mark.parametrize("field", ["worker_id", "task_id", "employer_id"])
def test_uuid_in_two_spellings_stops_a_log(tmp_path, log_format, field):
    for other in (UPPER, LOWER.replace("-", ""), f"{{{UPPER}}}"):
        rows = build_rows(field, [LOWER, other])
        with pytest.raises(RenownError) as error:
            read_field(tmp_path, log_format, rows, field)
        assert f"{LOWER} and {other}: give --id-type {field}=uuid" in str(error.value)
        result = read_field(tmp_path, log_format, rows, field, id_types={field: "uuid"})
        assert result == ([LOWER] * 2, [])


@pytest.mark.parametrize("field", ["worker_id", "task_id", "employer_id"])
def test_replay_stops_at_a_uuid_that_the_store_spells_differently(replay, field):
    # The upper-case id is accepted, and the store remembers that it has both cases.
    assert replay(build_rows(field, [LOWER])).code == 0
    assert replay([build_task(task_id="u") | {field: OTHER_UPPER}]).code == 0
    before = run_command("scores").out
    for given_id, stored_id in ((UPPER, LOWER), (OTHER_UPPER.lower(), OTHER_UPPER)):
        result = replay([build_task(task_id="v", day=1) | {field: given_id}])
        assert (
            result.code == 1
            and f"{given_id} is a UUID that the store has as {stored_id}" in result.err
        )
    assert run_command("scores").out == before


def test_store_without_recorded_spellings_keeps_its_ids_and_erases_each(replay):
    metadata = create_store_metadata("renown.db")
    apply_events(metadata, [build_task(w) for w in (LOWER, UPPER, OTHER_UPPER)], publish=False)
    metadata.store.close()
    assert replay([build_task(UPPER, "u")]).code == 0
    assert replay([build_task(OTHER_UPPER.lower(), "u")]).code == 1
    result = run_command("erase", LOWER)
    assert result.code == 0 and f"{LOWER!r} and {UPPER!r}" in result.out
    assert list_workers() == [OTHER_UPPER]
    assert run_command("erase", OTHER_UPPER.lower()).code == 0 and not list_workers()


@pytest.mark.parametrize("log_format", FILE_FORMATS)
def test_employer_with_a_large_share_is_reported(tmp_path, log_format):
    def get_warnings(employers, *options):
        log = write_rows(tmp_path, log_format, build_rows("employer_id", employers))
        return run_command("predict", log, "--scale=1:5", *options).err

    named = [f"e{number}" for number in range(90)]
    assert "'-1' gave 25%" in (warning := get_warnings(named + ["-1"] * 30))
    assert "[value_maps.employer_id]" in warning
    assert not get_warnings(named + ["-1"] * 30, "--id-type", "employer_id=text")
    assert not get_warnings(["a", "b", "c", "d"] * 30)


@pytest.mark.parametrize(
    ("rows", "setting"),
    [
        (build_rows("employer_id", ["guest"] * 30 + ["e1"]), "[value_maps.employer_id]"),
        (build_rows("worker_id", [LOWER, UPPER]), "--id-type worker_id=uuid"),
    ],
)
def test_doctor_applies_the_checks_to_a_topics_records(rows, setting):
    checker = RecordChecker(RatingScales(SCALE), PLAIN, "worker")
    list(checker.check_topic("tasks", list(map(build_record, rows))))
    assert setting in str(list(checker.check_ids()))


def test_raters_lists_a_worker_rated_under_their_own_id(replay):
    own = [build_task("ann", f"s{n}", 5, n, employer_id="ann") for n in range(3)]
    others = [
        build_task(w, f"t{n}", 2, n, employer_id=f"e{n}") for w in ("ann", "bo") for n in (1, 2)
    ]
    replay(own + others)
    [finding] = json.loads(run_command("raters", "--json").out)["self_ratings"]
    assert (finding["tasks"], finding["rating"], finding["others"]) == (3, 5, 2)
    assert finding["move"]["if_voided"] < finding["move"]["score"]
    assert "'ann' is the employer of 3 of their own tasks" in run_command("raters").out
