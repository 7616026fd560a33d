"""Small compressed files cannot make a reader hold much memory."""

import gzip
import json
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from renown_models.errors import RenownError
from renown_streams.ingest.files import csv_reader, json_records, log_files, parquet_batches
from renown_streams.ingest.files.parquet_batches import ParquetBatchReader
from tests.streams.examples import START, build_task
from tests.streams.ingest.helpers import read_log

HEADER = "worker_id,task_id,completed_at,rating,text\n"
TEXT = "x" * 2000
ROW_COUNT = 5000


def write_gzip(path, *parts):
    path.write_bytes(b"".join(gzip.compress(text.encode()) * count for text, count in parts))
    return path


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (pa.array([TEXT] * ROW_COUNT), {}),
        (pa.array([None] + [TEXT] * ROW_COUNT), {}),
        (pa.array([TEXT] * ROW_COUNT).dictionary_encode(), {}),
        (pa.array([TEXT] * ROW_COUNT, pa.string_view()), {}),
        (pa.array([TEXT] * ROW_COUNT, pa.json_()), {}),
        (pa.array([TEXT.encode()] * ROW_COUNT, pa.binary(len(TEXT))), {}),
        (pa.array([[]] + [[TEXT]] * ROW_COUNT), {}),
        (pa.array([[1] * 250] * ROW_COUNT), {}),
        (pa.array([{"a": 1, "b": TEXT}] * ROW_COUNT), {}),
        (pa.array([[("a", TEXT)]] * ROW_COUNT, pa.map_(pa.string(), pa.string())), {}),
        (pa.array([""] * 20 * ROW_COUNT + [TEXT] * ROW_COUNT), {"use_dictionary": False}),
        (pa.array([TEXT] * ROW_COUNT), {"row_group_size": 70}),
        (
            pa.array([TEXT] * ROW_COUNT),
            {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
        ),
    ],
)
def test_parquet_batches_are_bounded_by_decoded_bytes(tmp_path, monkeypatch, column, options):
    monkeypatch.setattr(parquet_batches, "BATCH_BYTES", 500_000)
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet", **options)
    with (tmp_path / "a.parquet").open("rb") as file:
        batches = [
            b[0].to_pylist() for b in ParquetBatchReader(file, 100_000).read_batches(["text"])
        ]
    assert [value for batch in batches for value in batch] == column.to_pylist()
    assert max(sum(map(bool, batch)) for batch in batches) <= 600
    assert len(batches) < 40


def test_an_oversized_parquet_value_stops_only_if_its_column_is_read(tmp_path):
    table = pa.Table.from_pylist([build_task(text="x" * (parquet_batches.MAX_ROW_BYTES + 1))])
    pq.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(RenownError, match=r"'text' .* 8,388,608 bytes"):
        read_log(tmp_path / "a.parquet")
    assert len(read_log(tmp_path / "a.parquet", fields={"text": ""})[0]) == 1


@pytest.mark.parametrize(
    ("name", "parts", "message"),
    [
        ("a.csv.gz", [(HEADER, 1), ("," * 10**6, 60)], "a line of over 8,388,608"),
        ("a.csv.gz", [("," * 10**6, 60)], "a line of over 8,388,608"),
        ("a.jsonl.gz", [("x" * 10**6, 4000)], "a line of over 67,108,864"),
        ("a.json.gz", [("[", 1), ("{}," * 10**6, 3), ("{}]", 1)], "over 2,000,000 values"),
        ("a.json.gz", [("[\n", 1), (" " * 10**6 + "\n", 4000)], "value of over 67,108,864"),
        ("a.json.gz", [('{"a":[', 1), ("{}," * 10**6, 3), ("{}]}", 1)], "over 1,000,000 bytes"),
    ],
)
def test_oversized_text_is_rejected_in_bounded_memory(tmp_path, name, parts, message):
    path = write_gzip(tmp_path / name, *parts)
    tracemalloc.start()
    try:
        with pytest.raises(RenownError, match=message):
            read_log(path)
        assert tracemalloc.get_traced_memory()[1] < 250_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("line", "settings"), [('" ,"x\n', {}), ("a" * 50 + "\\\n", {"escape": "backslash"})]
)
def test_a_csv_row_of_many_lines_has_the_same_limit(tmp_path, monkeypatch, line, settings):
    monkeypatch.setattr(log_files, "BLOCK_CHARACTERS", 100)
    monkeypatch.setattr(csv_reader, "MAX_ROW_CHARACTERS", 1000)
    path = write_gzip(tmp_path / "a.csv.gz", (HEADER + 'w,t,2024-01-01,4,"a\\\n' + line * 999, 1))
    with pytest.raises(RenownError, match="a row of over 1,000 characters"):
        read_log(path, **settings)


def test_columns_of_sub_scores_are_limited(tmp_path):
    names = ",".join(f"ratings.s{index}" for index in range(101))
    path = write_gzip(tmp_path / "a.csv.gz", (f"worker_id,completed_at,{names}\nw,{START}\n", 1))
    with pytest.raises(RenownError, match="more than 100 columns of sub-scores"):
        read_log(path)


def test_the_items_of_an_array_come_in_blocks_of_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(log_files, "BLOCK_CHARACTERS", 20_000)
    path = tmp_path / "a.json"
    path.write_text(json.dumps([build_task(text=TEXT)] * 100))
    with path.open() as text:
        blocks = list(json_records.read_json_records(text, None))
    assert [number for block in blocks for number in block.numbers] == list(range(1, 101))
    assert max(len(block.values) for block in blocks) <= 11
