import csv
import gzip
import io
import json
import random
import shlex
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from renown_models.errors import RenownError
from renown_models.scale import RatingScales
from renown_streams.ingest.files import arrow_reader, log_files
from renown_streams.ingest.log_reader import read_logs
from tests.streams.examples import SCALE, build_task, write_log
from tests.streams.ingest.helpers import decode_events, read_log, run_command

HEADER = "worker_id,task_id,completed_at,rating,amount,skills,text\n"
ROWS = '007,t1,2024-01-31 09:30:00,4.5,1234.5,sql|c,"Good, fast"\n李,t2,2024-02-03 00:00:00,,80,,\n'
CLEAN = HEADER + ROWS
EVENTS = [
    {
        "type": "task.completed",
        "worker_id": "007",
        "task_id": "t1",
        "completed_at": "2024-01-31T09:30:00Z",
        "rating": 4.5,
        "skills": ["c", "sql"],
        "text": "Good, fast",
        "amount": 1234.5,
    },
    {
        "type": "task.completed",
        "worker_id": "李",
        "task_id": "t2",
        "completed_at": "2024-02-03T00:00:00Z",
        "amount": 80.0,
    },
]


def replace_delimiter(delimiter):
    return CLEAN.replace(",", delimiter).replace(f"Good{delimiter}", "Good,")


def replace_times(first, second):
    return CLEAN.replace("2024-01-31 09:30:00", first).replace("2024-02-03 00:00:00", second)


VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": replace_delimiter("\t"),
    "semicolons": replace_delimiter(";"),
    "decimal commas": replace_delimiter(";").replace("4.5", "4,5").replace("1234", "1.234"),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1 234,5"').replace("4.5", '"4,5"'),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "spaces": replace_delimiter(", "),
    "header in words": "Worker ID, taskId ,COMPLETED AT,Rating,Amount,Skills,Text\n" + ROWS,
    "title": "Ratings, 2024\nrating,by worker\n\n" + CLEAN,
    "sep line": "sep=;\n" + replace_delimiter(";"),
    "empty rows": HEADER + "\n  \n" + ROWS + ",,,,,,\n\n",
    "trailing delimiter": HEADER + ROWS.replace("\n", ",\n"),
    "database nulls": CLEAN.replace(",,80,,", r",NULL,80,\N,NULL"),
    "skills as JSON": CLEAN.replace("sql|c", '"[""sql"", ""c""]"'),
    "skills from PostgreSQL": CLEAN.replace("sql|c", '"{sql,c}"'),
    "day first": replace_times("31/01/2024 09:30", "03/02/2024"),
    "month first": replace_times("1/31/2024 9:30 AM", "2/3/2024 12:00 AM"),
    "short years": replace_times("31/01/24 09:30", "03/02/24"),
    "dots": replace_times("31.01.2024 09:30:00", "03.02.2024"),
    "month names": replace_times("31 Jan 2024 09:30", '"February 3, 2024"'),
    "zones": replace_times("2024-01-31 10:30:00+01", "2024-02-03 00:00:00 UTC"),
    "zones after a space": replace_times("2024-01-31 15:00:00 +0530", "2024-02-02T19:00:00-05:00"),
    "as browsers print": replace_times(
        "Wed Jan 31 2024 10:30:00 GMT+0100 (CET)", "Sat Feb 03 2024"
    ),
    "as Go and Java print": replace_times(
        "2024-01-31 09:30:00 +0000 UTC", "2024-02-03T00:00Z[UTC]"
    ),
    "digits only": replace_times("20240131093000", "20240203000000"),
    "epoch": replace_times("1706693400", "1706918400000"),
}


@pytest.fixture
def log(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(params=[log_files.BLOCK_CHARACTERS, 70], ids=["one block", "many blocks"])
def block_size(request, monkeypatch):
    monkeypatch.setattr(log_files, "BLOCK_CHARACTERS", request.param)


@pytest.mark.parametrize("name", VARIANTS)
def test_each_csv_variant_gives_the_clean_events(log, name):
    assert read_log(log(VARIANTS[name])) == (EVENTS, {})


@pytest.mark.parametrize(
    ("content", "option", "settings"),
    [
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN.encode("gbk"), "--encoding", {"encoding": "gbk"}),
        (replace_delimiter("::"), "--delimiter", {"delimiter": "::"}),
        (ROWS, "--columns", {"columns": tuple(HEADER.strip().split(","))}),
        (CLEAN.replace("rating", "stars"), "--field rating=", {"fields": {"rating": "stars"}}),
        (CLEAN.replace("sql|c", "sql;c"), "--skill-separator ';'", {"skill_separator": ";"}),
        (replace_times("45322.3958333", "45325"), "--time-format", {"time_format": "spreadsheet"}),
    ],
    ids=lambda value: value if str(value).startswith("--") else "",
)
def test_where_a_file_needs_an_option_the_message_names_it(log, content, option, settings):
    with pytest.raises(RenownError, match=f"log.csv: .*{option}"):
        read_log(log(content))
    assert read_log(log(content), **settings) == (EVENTS, {})


@pytest.mark.parametrize(
    "times", [("03/04/2024", "05/04/2024"), ("03/04/2024", "13/04/2024", "04/13/2024")]
)
def test_day_and_month_are_never_guessed(log, times):
    path = log(HEADER + "".join(f"w,t,{time},4\n" for time in times))
    with pytest.raises(RenownError, match=r"03/04/2024: give --time-format"):
        read_log(path)
    assert read_log(path, time_format="%d/%m/%Y")[0][0]["completed_at"] == "2024-04-03T00:00:00Z"


def test_what_the_first_rows_determine_holds_for_the_rest(log, block_size):
    rows = "w;t;13/04/2024;4,5\n" + "w;t;03/04/2024;4;1.234\n" * 20
    events, _ = read_log(log(HEADER.replace(",", ";") + rows))
    assert (events[-1]["completed_at"], events[-1]["amount"]) == ("2024-04-03T00:00:00Z", 1234)


@pytest.mark.parametrize(("mark", "amount"), [(",", 1.234), (".", 1234)])
def test_a_decimal_mark_is_never_guessed(log, mark, amount):
    path = log(HEADER + 'w,t,2024-01-01,4,"1,234"\n')
    with pytest.raises(RenownError, match=r"1,234 .*--decimal-mark"):
        read_log(path)
    assert read_log(path, decimal_mark=mark)[0][0]["amount"] == amount


@pytest.mark.parametrize("time", ["2021", "0", "202403", "0001-01-01 00:00:00", "1.71234E+12"])
def test_a_time_that_cannot_be_a_tasks_is_named(log, time):
    events, rejections = read_log(log(replace_times("2024-01-31 09:30:00", time)))
    assert events == EVENTS[:1] and rejections[3].startswith("completed_at: ")


def test_a_zone_applies_to_times_without_one(log):
    path = log(replace_times("2024-07-01 12:00", "2024-07-01T12:00:00Z"))
    events, _ = read_log(path, time_zone="America/New_York")
    assert [event["completed_at"][11:] for event in events] == ["16:00:00Z", "12:00:00Z"]


def test_ids_stay_text_unless_a_program_made_floats_of_them(log):
    def workers(*ids):
        events, _ = read_log(log(HEADER + "".join(f"{name},t,2024-01-01,4\n" for name in ids)))
        return [event["worker_id"] for event in events]

    assert workers("1.0", "1.10", "1e3", "NULL") == ["1.0", "1.10", "1e3"]
    assert workers("12.0", "7.00", "-3.0", "8") == ["12", "7", "-3", "8"]
    with pytest.raises(RenownError, match="rounded the id"):
        workers("5", "1.23457E+11")


@pytest.mark.parametrize("cell_text", ["plain", '5" disk', ' "spaced, quoted"'])
def test_a_rejected_row_is_named_by_its_true_line(log, block_size, cell_text):
    lines = [
        "Title",
        HEADER.strip(),
        'w,t1,2024-01-01,4,,,"three',
        "",
        'lines"',
        "w,t2,2024-01-01,9",
        "",
        f"w,t3,2024-01-01,4,,,{cell_text}",
        "w,t4,2024-01-01,4,,,good, fast",
        *['w,t5,2024-01-01,4,,,"two', 'lines"'] * 5,
        "w,t6,soon,4",
    ]
    events, rejections = read_log(log("\r\n".join(lines)))
    assert [event["task_id"] for event in events] == ["t1", "t3", *["t5"] * 5]
    assert events[0]["text"] == "three\n\nlines" and events[1]["text"] == cell_text.strip(' "')
    assert list(rejections) == [6, 9, 20]
    assert "outside the scale" in rejections[6] and "more cells" in rejections[9]


def test_an_unclosed_quote_encloses_no_other_row(log, block_size):
    events, rejections = read_log(log(HEADER + 'w,t,2024-01-01,4,,,"oops\n' + ROWS * 3))
    assert events == EVENTS * 3 and list(rejections) == [2]


def test_sub_scores_a_filter_and_types_in_a_table(log):
    path = log(
        "worker_id;task_id;completed_at;Work;Talk;event\n"
        "w;t;2024-01-01;4,5;3,5;rated\nw;t;;;;removed\nw;u;2024-01-01;junk;;paid\n"
    )
    events, rejections = read_log(
        path,
        sub_scores=("work", "talk"),
        fields={"type": "event"},
        types={"rated": "task.completed", "removed": "task.voided"},
        only={"event": ("rated", "removed")},
    )
    assert [(e["type"], e.get("rating")) for e in events] == [
        ("task.completed", 4),
        ("task.voided", None),
    ]
    assert not rejections


def test_json_lines_with_invalid_lines_and_as_one_array(log, block_size):
    first, second = map(json.dumps, EVENTS)
    path = log(f"\ufeff{first}\r\n\n{{\n{second}\n{json.dumps(build_task(rating=9))}", "log.jsonl")
    assert read_log(path) == (
        EVENTS,
        {3: "is not valid JSON", 5: "rating: is outside the scale 1:5"},
    )
    assert read_log(log(json.dumps(EVENTS, indent=2), "log.json")) == (EVENTS, {})


@pytest.mark.parametrize(("name", "content"), [("a.csv", CLEAN), ("a.json", json.dumps(EVENTS))])
def test_ids_are_not_synthesized_for_a_mistyped_column(log, name, content):
    with pytest.raises(RenownError, match="has no 'job'"):
        read_log(log(content, name), fields={"task_id": "job"})


@pytest.mark.parametrize("name", ["log.parquet", "log.parquet.gz", "log"])
def test_parquet_with_its_own_types(log, name, monkeypatch):
    monkeypatch.setattr(arrow_reader, "BATCH_ROWS", 1)
    frame = pl.DataFrame(
        {
            "worker": [{"id": 7}, {"id": None}],
            "task_id": [1.0, 2.0],
            "completed_at": [datetime(2024, 1, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))] * 2,
            "ratings": [{"work": Decimal("4.50"), "talk": 3.5}] * 2,
            "skills": [["SQL", "c"], []],
            "unused": [b"\xff", b""],
        }
    )
    frame.write_parquet(content := io.BytesIO())
    path = log(gzip.compress(content.getvalue()) if "gz" in name else content.getvalue(), name)
    expected = build_task("7", "1", completed_at="2024-01-01", skills="c|sql")
    expected["ratings"] = {"talk": 3.5, "work": 4.5}
    assert read_log(path, fields={"worker_id": "worker.id"}) == (
        decode_events([expected])[0],
        {2: "worker_id: is missing"},
    )


def test_a_directory_stands_for_its_logs(log, tmp_path):
    (tmp_path / "more [1]").mkdir()
    log(gzip.compress(CLEAN.encode()), "a.CSV.gz")
    write_log(tmp_path / "more [1]" / "b.ndjson", EVENTS)
    for name in ("README.md", "._a.csv", "_manifest.json"):
        log("not a log", name)
    assert read_log(tmp_path) == (EVENTS * 2, {})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", b"", "is empty"),
        ("log.csv.gz", gzip.compress(CLEAN.encode())[:-9], "truncated"),
        ("log.parquet", b"PAR1 and no more", "cannot be read as Parquet"),
        ("log.xlsx", b"PK", "save its sheet as CSV"),
        ("log.csv", "worker_id,rating,completed_at,rating\n", "2 columns named 'rating'"),
        ("log.json", '{"worker_id": {"0": "w"}, "rating": {"0": 5}}', "by columns.*orient="),
        ("log.json", '{\n"reviews": [{"worker_id": "w"}]\n}', "in one object, at 'reviews'"),
        ("log.jsonl", '{"worker_id": 1, "completed_at": 0, "stars": 5}', "--field rating="),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_reports_the_cause(log, name, content, message):
    with pytest.raises(RenownError, match=f"{name}: .*{message}"):
        read_log(log(content, name))


words = st.text(' \t\xa0"|,\nAé7_', max_size=4)
numbers = st.sampled_from(["", "4", "+4.50", "1e0", ".5", "5.", "nan", "inf", "true", "0x4", "1_0"])
time_texts = st.sampled_from(
    ["", "2024-01-01", "2024-02-30", "1700000000.5", "2024-01-01T01:02:03Z"]
)
rows = st.fixed_dictionaries(
    dict.fromkeys(("worker_id", "task_id", "employer_id", "category", "skills", "text"), words)
    | dict.fromkeys(("rating", "amount", "revision"), numbers)
    | {"completed_at": time_texts, "type": st.just("task.completed")}
)


@given(st.lists(rows, min_size=1, max_size=6))
def test_a_log_and_a_topic_accept_the_same_events(tmp_path_factory, events):
    directory = tmp_path_factory.mktemp("same")
    with (directory / "log.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, events[0])
        writer.writeheader()
        writer.writerows(events)
    sent = [{field: value or None for field, value in event.items()} for event in events]
    expected, reasons = decode_events(sent, skill_separator="|")
    for path in (directory / "log.csv", write_log(directory / "log.jsonl", sent)):
        actual, rejections = read_log(path, skill_separator="|")
        assert actual == expected
        assert list(rejections.values()) == [reasons[index] for index in sorted(reasons)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("clean", ""),
        ("title", "--header-line 4"),
        ("tabs", r"--delimiter '\t'"),
        ("decimal commas", "--delimiter ';' --decimal-mark ,"),
        ("month first", "--date-order month-first"),
        ("digits only", "--time-format %Y%m%d%H%M%S"),
    ],
)
def test_what_is_detected_is_printed_as_options_that_do_the_same(log, name, options):
    path = log(VARIANTS[name])
    result = run_command("predict", path, "--scale", "1:5")
    assert result.err == (f"{path}: read with {options}\n" if options else "")
    assert run_command("predict", path, "--scale", "1:5", *shlex.split(options)) == (
        0,
        result.out,
        "",
    )


def test_an_ids_type_holds_for_the_whole_file_and_can_be_given(log, block_size):
    def tasks(ids, **settings):
        path = log(HEADER + "".join(f"w,{name},2024-01-01,4\n" for name in ids))
        return [event["task_id"] for event in read_log(path, **settings)[0]]

    lines = ["1.1", *(f"{order}.0" for order in range(20))]
    assert tasks(lines) == lines
    assert tasks(["1.0", "1.2E+11"], id_types={"task_id": "text"}) == ["1.0", "1.2E+11"]
    for rounded in ("1.2e+17", "9007199254740994.0"):
        with pytest.raises(RenownError, match="rounded the id"):
            tasks([rounded])


def test_an_invalid_optional_field_suggests_ignoring_it(log):
    path = log(HEADER + "w,t,2024-01-01,4,€80\n")
    assert "--field amount= " in run_command("predict", path, "--scale", "1:5").err
    assert read_log(path, fields={"amount": ""})[0][0]["rating"] == 4


def test_javas_times_need_no_option_in_a_log(tmp_path):
    times = [[2023, 11, 14, 22, 13, 20], "2023-11-14T17:13:20-05:00[America/New_York]"]
    path = write_log(tmp_path / "a.jsonl", [build_task(completed_at=time) for time in times])
    assert read_log(path) == decode_events([build_task()] * 2)


def test_a_file_of_tiny_rows_is_read_in_bounded_blocks(log, monkeypatch):
    monkeypatch.setattr(log_files, "BLOCK_ROWS", 10_000)
    for content, name in ((HEADER + "x\n" * 150_000, "a.csv"), (str([0] * 50_000), "a.json")):
        sizes = [
            len(chunk.rejected_rows)
            for chunk in read_logs([log(content, name)], RatingScales(SCALE))
        ]
        assert sum(sizes) in (150_000, 50_000) and max(sizes) < 45_000


def test_no_damage_to_a_file_ends_in_anything_but_an_error(log, capfd):
    pl.DataFrame(EVENTS).write_parquet(parquet := io.BytesIO(), compression="uncompressed")
    lines = "".join(json.dumps(event) + "\n" for event in EVENTS)
    rng = random.Random(0)
    errors = 0
    for name, content in {
        "a.parquet": parquet.getvalue(),
        "a.csv": CLEAN.encode(),
        "a.jsonl": lines.encode(),
    }.items():
        for _ in range(60):
            damaged = bytearray(content)
            for _ in range(rng.randint(1, 3)):
                damaged[rng.randrange(len(content))] = rng.choice(b'\0\1\x7f"\\\n,9[{')
            try:
                read_log(log(bytes(damaged), name))
            except RenownError:
                errors += 1
    assert errors > 10 and not capfd.readouterr().err


def test_an_id_with_decomposed_accents_is_kept_and_pointed_out(log, block_size):
    path = log(HEADER + "Zoe\u0308,t,2024-01-01,4\n" * 9)
    assert read_log(path)[0][0]["worker_id"] == "Zoe\u0308"
    assert (
        run_command("predict", path, "--scale", "1:5").err.count("accents as separate characters")
        == 1
    )
