"""Reading the same rows from each format."""

import csv
import json

import polars as pl

from tests.streams.examples import build_task
from tests.streams.ingest.helpers import decode_events, read_frame_events, read_log

FILE_FORMATS = ("csv", "jsonl", "json", "parquet")
LOG_FORMATS = (*FILE_FORMATS, "frame")
ALL_FORMATS = (*LOG_FORMATS, "topic")


def build_rows(field, values):
    """Return one task for each of the `values` of `field`."""
    return [build_task(task_id=f"t{index}") | {field: v} for index, v in enumerate(values)]


def write_rows(directory, log_format, rows):
    """A key that a row lacks is an empty cell or a null in a table."""
    path = directory / f"log.{log_format}"
    if log_format == "csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, {key: None for row in rows for key in row})
            writer.writeheader()
            writer.writerows(rows)
    elif log_format == "parquet":
        pl.DataFrame(rows).write_parquet(path)
    else:
        lines = "\n".join(map(json.dumps, rows))
        path.write_text(json.dumps(rows) if log_format == "json" else lines, encoding="utf-8")
    return path


def read_field(directory, log_format, rows, field, **settings):
    """Return the `field` of each valid row, and the texts of the rejections."""
    if log_format == "topic":
        events, rejections = decode_events(rows, **settings)
    elif log_format == "frame":
        events, rejections = read_frame_events(pl.DataFrame(rows), **settings)
    else:
        events, rejections = read_log(write_rows(directory, log_format, rows), **settings)
    return [event.get(field) for event in events], list(rejections.values())
