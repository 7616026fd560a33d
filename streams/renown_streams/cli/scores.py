"""`renown scores`: a table of every worker, on standard output or in a file."""

import sys
from pathlib import Path

import polars as pl

from renown_models.errors import RenownError
from renown_models.escaping import UNSAFE_CELL_PATTERN, escape_cell
from renown_models.model import DECIMALS
from renown_streams.cli.console import print_summary, print_to_stderr
from renown_streams.cli.options import open_metadata
from renown_streams.ingest.files.cell_escaping import escape_cells
from renown_streams.ingest.files.log_writer import get_log_format, split_frame, write_table
from renown_streams.queries.requests import ScoreQuery
from renown_streams.queries.score_table import build_competency_table, build_score_table
from renown_streams.queries.text_output import describe_unknown_names


def write_scores(store: str, query: ScoreQuery, by_competency: bool, out: Path | None) -> None:
    """Write every worker's score for `query` from `store` to `out`, or to standard output.

    With `by_competency`, write a row for each worker and competency instead.
    """
    if by_competency and query.has_names:
        raise RenownError(
            "--by-competency lists every category and skill: drop --category and --skills"
        )
    is_csv = out is None or get_log_format(out) == "csv"
    with open_metadata(store) as metadata:
        if by_competency:
            table = build_competency_table(metadata)
        else:
            table, unknown = build_score_table(metadata, query)
            for sentence in describe_unknown_names(**unknown):
                print_to_stderr(f"Warning: {sentence}")
    if is_csv:
        _warn_of_escaped_cells(table)
    if out:
        write_table(split_frame(table), out, DECIMALS)
        print_summary(f"wrote {len(table)} rows to {out}", out)
        return
    for index, part in enumerate(map(escape_cells, split_frame(table))):
        sys.stdout.write(part.write_csv(include_header=not index, float_precision=DECIMALS))


def _warn_of_escaped_cells(table: pl.DataFrame) -> None:
    for name, label in (("worker_id", "worker id"), ("name", "name")):
        if name not in table.columns:
            continue
        candidates = table[name].filter(table[name].str.contains(UNSAFE_CELL_PATTERN)).unique()
        if escaped := [text for text in candidates if escape_cell(text) != text]:
            print_to_stderr(
                f"Warning: {len(escaped):,} {label}{'s' * (len(escaped) > 1)}, such as "
                f"{min(escaped)}, got a leading ' so that a spreadsheet or a terminal "
                "cannot run it. For exact text, give --out with a file that ends in .jsonl or "
                ".parquet."
            )
