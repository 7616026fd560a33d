"""Listing the columns of a file whose fields are not known in advance."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from renown_streams.ingest.files.csv_reader import read_header
from renown_streams.ingest.files.json_records import read_json_records
from renown_streams.ingest.files.log_files import open_log
from renown_streams.ingest.mapping import Mapping


def read_column_names(path: Path, mapping: Mapping) -> list[str]:
    """Return the names of the columns in `path`, read under `mapping`. Nested keys are dotted."""
    with open_log(path, mapping) as file:
        if file.format == "parquet":
            from renown_streams.ingest.files.arrow_reader import read_parquet_column_names

            names = read_parquet_column_names(file)
        elif file.format == "csv":
            names = read_header(file.open_text(mapping), mapping)[0]
        else:
            keys: dict[str, None] = {}
            for records in read_json_records(file.open_text(mapping), mapping.records_path):
                for value in records.values:
                    with suppress(ValueError):  # reading the rows rejects it
                        keys |= dict.fromkeys(_iter_leaf_paths(from_json(value)))
            names = list(keys)
        return [name.strip() for name in names] + [n for n in file.partition if n not in names]


def _iter_leaf_paths(body: Any) -> Iterator[str]:
    for key, value in body.items() if isinstance(body, dict) else ():
        subpaths = [f"{key}.{path}" for path in _iter_leaf_paths(value)]
        yield from subpaths or [key]
