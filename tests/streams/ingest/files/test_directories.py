"""Directories of part files, tables with a transaction log, and archives."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from compression import zstd

import polars as pl
import pytest

from renown_models.errors import RenownError
from tests.streams.examples import build_task
from tests.streams.ingest.helpers import read_log, run_command

HEADER = "worker_id,completed_at,rating\n"
ROW = "w,2024-03-05,5\n"
CONTENT = (HEADER + ROW).encode()


def write_file(path, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def build_zip(name):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(name, CONTENT)
    return content.getvalue()


def build_tar():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("tasks.csv")
        member.size = len(CONTENT)
        archive.addfile(member, io.BytesIO(CONTENT))
    return content.getvalue()


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/00001-ab.metadata.json", "Iceberg"),
        ("metadata/v2.metadata.json.gz", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
    ],
)
@pytest.mark.parametrize("argument", ["", "t", "t/data", "t/data/year=2024/a.parquet", "link"])
def test_a_table_with_a_transaction_log_is_named(tmp_path, marker, name, argument):
    write_file(tmp_path / "t" / marker, "{}")
    pl.DataFrame([build_task()]).write_parquet(write_file(tmp_path / "t/data/year=2024/a.parquet"))
    (tmp_path / "link").symlink_to(tmp_path / "t/data")
    with pytest.raises(RenownError, match=f"/t is an? {name} table"):
        read_log(tmp_path / argument)


def test_a_directory_named_metadata_is_not_a_table(tmp_path):
    write_file(tmp_path / "metadata/tasks.csv", CONTENT)
    assert len(read_log(tmp_path)[0]) == 1


def test_the_files_of_a_directory_have_the_ids_of_their_concatenation(tmp_path):
    write_file(tmp_path / "parts/part-0.csv", HEADER + ROW * 2 + "v,2024-03-06,1\n")
    write_file(tmp_path / "parts/part-1.csv")
    write_file(tmp_path / "parts/shard=1/part-2.csv.gz", gzip.compress((HEADER + ROW * 3).encode()))
    whole = write_file(tmp_path / "whole.csv", HEADER + ROW * 5 + "v,2024-03-06,1\n")
    assert sorted(map(str, read_log(tmp_path / "parts")[0])) == sorted(map(str, read_log(whole)[0]))


def test_a_store_of_separate_files_gains_only_the_rows_that_it_lacked(tmp_path):
    files = [write_file(tmp_path / f"parts/{n}.csv", HEADER + ROW * n) for n in (2, 3)]
    options = ("--scale", "1:5", "--store", tmp_path / "store.db")
    separate = run_command("replay", *files, *options)
    assert separate.out.startswith("3 applied, 2 duplicate") and "overlap" not in separate.err
    joined = run_command("replay", tmp_path / "parts", *options)
    assert joined.out.startswith("2 applied, 3 duplicate") and "overlapping exports" in joined.err
    assert run_command("replay", tmp_path / "parts", *options).out.startswith("0 applied, 5 dup")


@pytest.mark.parametrize(
    ("name", "content", "description"),
    [
        ("a.zip", build_zip("tasks.csv"), "ZIP archive"),
        ("a.csv", build_zip("tasks.csv"), "ZIP archive"),
        ("a.csv", build_zip("[Content_Types].xml"), "workbook"),
        ("a.csv", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "workbook"),
        ("a.tar", build_tar(), "tar archive"),
        ("a.tgz", gzip.compress(build_tar()), "tar archive"),
        ("a.csv.bz2", bz2.compress(CONTENT), "bzip2 archive"),
        ("a.csv.xz", lzma.compress(CONTENT), "xz archive"),
        ("a.csv.zst", zstd.compress(CONTENT), "zstd archive"),
        ("a.csv.gz", gzip.compress(gzip.compress(CONTENT)), "gzip archive inside"),
        ("a.avro", b"Obj\x01\x04\x14avro.codec", "Avro container"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_archive_or_a_workbook_is_named(tmp_path, name, content, description):
    for settings in ({}, {"log_format": "csv", "encoding": "latin-1"}):
        with pytest.raises(RenownError, match=f"{name}: is an? .*{description}"):
            read_log(write_file(tmp_path / name, content), **settings)


def test_a_hive_directory_with_invalid_utf_8_is_rejected(tmp_path):
    write_file(tmp_path / "worker_id=a%FF/a.csv", "completed_at,rating\n2024-03-05,5\n")
    with pytest.raises(RenownError, match="invalid UTF-8"):
        read_log(tmp_path)
