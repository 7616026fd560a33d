"""`evaluate --groups`: reading the groups as people save them, and reporting on them."""

import gzip
import json
import re

import pandas as pd
import polars as pl
import pytest

import renown_streams as renown
from renown_models.errors import RenownError
from renown_streams.engine.datasets.groups import read_group_file, read_group_frame
from renown_streams.ingest.mapping import Mapping
from tests.models.evaluation.grouped_market import simulate_grouped_market
from tests.streams.ingest.helpers import run_command

WORKER_IDS = pl.Series(["1", "2", "3"])
EXPECTED = {"worker_id": ["1", "2", "3"], "région": ["NA", "São", None], "band": ["1", "2", "1"]}
CSV = "worker_id,région,band\n1,NA,1\n2,São,2\n3,,1\n"
RECORDS = [
    {"worker_id": 1, "région": "NA", "band": 1},
    {"worker_id": 2, "région": "São", "band": 2.0},
    {"worker_id": 3, "band": 1},
]


def read_groups(path, content=None, **settings):
    """Write `content` to `path`, and return its groups, rejected rows and warnings."""
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    chunks = []
    groups = read_group_file(path, Mapping(**settings), WORKER_IDS, chunks.append)
    rejections = [str(row) for chunk in chunks for row in chunk.rejected_rows]
    warnings = " ".join(warning for chunk in chunks for warning in chunk.warnings)
    return groups.to_dict(as_series=False), rejections, warnings


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("plain.csv", CSV, {"delimiter": ";"}),
        ("excel.csv", "\ufeffsep=;\r\n" + CSV.replace(",", " ; ").replace("\n", "\r\n"), {}),
        ("header.tsv", CSV.replace("worker_id", "Worker ID").replace(",", "\t"), {}),
        ("mapped.csv", CSV.replace("worker_id", "seller"), {"fields": {"worker_id": "seller"}}),
        ("unmapped.csv", CSV, {"fields": {"worker_id": "seller"}}),
        ("floats.csv", re.sub(r"\n(\d)", r"\n\1.0", CSV), {}),
        ("legacy.csv", CSV.encode("cp1252"), {"encoding": "cp1252"}),
        ("aliased.csv", CSV.replace("\n3", "\nold"), {"value_maps": {"worker_id": {"old": "3"}}}),
        ("null.csv.gz", gzip.compress(CSV.replace(",,", ",NULL,").encode(), mtime=0), {}),
        ("lines.jsonl", "\n".join(map(json.dumps, RECORDS)), {}),
        ("list.json", json.dumps(RECORDS, indent=1), {}),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_text_formats_give_the_same_groups(tmp_path, name, content, settings):
    assert read_groups(tmp_path / name, content, **settings) == (EXPECTED, [], "")


def test_parquet_directories_and_frames_give_the_same_groups(tmp_path):
    frame = pl.DataFrame(RECORDS)
    frame.write_parquet(tmp_path / "groups.parquet")
    (tmp_path / "parts").mkdir()
    frame.drop("band").write_csv(tmp_path / "parts/a.csv")
    frame.drop("région").write_ndjson(tmp_path / "parts/b.jsonl")
    assert read_groups(tmp_path / "groups.parquet")[0] == EXPECTED
    assert read_groups(tmp_path / "parts")[0] == EXPECTED
    for table in (frame, pd.DataFrame(RECORDS).set_index("worker_id")):
        groups = read_group_frame(table, Mapping(), WORKER_IDS, lambda chunk: None)
        assert groups.to_dict(as_series=False) == EXPECTED


def test_repeats_unknown_ids_and_bad_rows_are_reported(tmp_path):
    content = ",worker_id,type\n0,1,a\n1,1,a\n2,9,b\n3,,b\n4,NULL,b\n5,2,b,extra\n"
    groups, rejections, warnings = read_groups(tmp_path / "groups.csv", content)
    assert groups == {"worker_id": ["1", "9"], "type": ["a", "b"]}
    assert [re.search(r"line (\d)", rejection)[1] for rejection in rejections] == ["5", "6", "7"]
    assert "each counts once: '1'" in warnings and "rated task: '9'" in warnings
    assert "a column with no name" in warnings


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "worker_id,sex\n1,f\n1,m\n", "worker '1' with different values of 'sex'"),
        ("a.csv", "worker_id,sex\nw1,f\n", "It has 'w1', and the log has '1', '2', '3'"),
        ("a.csv", "worker_id\n1\n", "0 columns besides 'worker_id'"),
        ("a.csv", "worker_id,a,a\n1,x,y\n", "2 columns named 'a'"),
        ("a.csv", "worker_id," + ",".join(f"c{i}" for i in range(21)), "21 columns besides"),
        ("a.csv", "worker_id,sex\n", "no row that can be read"),
        ("a.csv", "id,sex\n1,f\n", "no header with a column 'worker_id'"),
        ("a.jsonl", '{"id": 1, "sex": "f"}', "has no 'worker_id'.* 'id', 'sex'"),
        ("a.csv", None, "must be an existing file"),
    ],
)
def test_unusable_groups_are_refused(tmp_path, name, content, message):
    with pytest.raises(RenownError, match=message):
        read_groups(tmp_path / name, content)


def test_groups_appear_in_every_output_and_their_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "<img src=x>[red]\x1b[2J"
    tasks, groups = simulate_grouped_market(600, 0, late_decline=2)
    tasks.write_csv("log.csv")
    groups = groups.select("worker_id", pl.col("region").replace("south", name).alias("<u>area"))
    groups.with_columns(pl.col("worker_id").str.replace(r"^w\d$", "old$0")).write_csv("groups.csv")
    options = "--scale 1:5 --compare built-in --groups groups.csv --json out.json --report out.html"
    result = run_command("evaluate", "log.csv", *options.split())
    document, page = ((tmp_path / f"out.{kind}").read_text("utf-8") for kind in ("json", "html"))
    south, north, others = json.loads(document)["fairness"]["groupings"][0]["groups"]
    assert result.code == 0 and "'oldw0', 'oldw1', 'oldw2' and 7 more" in result.err
    assert (south["value"], north["value"], others["value"]) == (name, "north", None)
    assert others["workers"] == 10 and others["models"]["built-in"]["bias"] is None
    printed = " ".join(result.out.split())
    for text in (printed, page):
        assert f"{south['models']['running-mean']['bias']['value']:+.3f}" in text
        assert "'north' are underrated by built-in" in text
    for text in (printed, page, document):
        assert "omit 10 of the log's 600 workers" in text and "no figure: 10 of 600" in text
        assert "\x1b[2J" not in text and "oldw" not in text
    assert r"<img src=x>[red]\x1b[2J" in printed and r"\xa0" not in printed
    assert "&lt;img src=x&gt;" in page and not re.search("<img src=x|<u>", page)


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_python_api_returns_a_row_for_each_group_and_model(library):
    tasks, groups = simulate_grouped_market(400, 0, late_decline=2)
    groups = groups.drop("team").vstack(pl.DataFrame({"worker_id": [None], "region": "south"}))
    frames = [frame.to_pandas() if library == "pandas" else frame for frame in (tasks, groups)]
    options = {"compare": ["bayesian"], "groups": frames[1]}
    with pytest.raises(RenownError, match=r"groups row 400: .*worker_id"):
        renown.evaluate(frames[0], "1:5", **options)
    with pytest.warns(UserWarning, match="1 refused|are .*rated by bayesian|'region'") as caught:
        result = renown.evaluate(frames[0], "1:5", skip_refused=True, **options)
    assert "'north' are underrated" in " ".join(str(warning.message) for warning in caught)
    assert type(result) is type(frames[0])
    result = pl.DataFrame(result)
    assert result["grouping"].to_list() == [None] * 4 + ["region"] * 4
    lead = result.filter(model="bayesian", grouping="region")
    assert lead["group"].to_list() == ["north", "south"] and lead["workers"].sum() == 400
    assert lead["top_40_share"].sum() == pytest.approx(1)
    assert lead["bias_gap_high"][0] < 0 < lead["bias_gap_low"][1]
