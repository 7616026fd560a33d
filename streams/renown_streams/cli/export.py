"""`renown export --all` and `--employer`."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from renown_models.errors import RenownError
from renown_models.escaping import escape_json_controls
from renown_streams.cli.console import print_summary, print_to_stderr, show_progress
from renown_streams.cli.options import open_metadata
from renown_streams.engine.datasets.store_export import read_event_frames
from renown_streams.engine.personal_data import find_employer_events
from renown_streams.events.subjects import DEFAULT_SUBJECT
from renown_streams.ingest.erasure_tokens import get_default_secret_path
from renown_streams.ingest.files.log_writer import write_export
from renown_streams.ingest.mapping import WORKER_HASH
from renown_streams.publish.canonical_encoder import encode_canonical_json


def export_employer(store: str, employer_id: str) -> None:
    """Print every event of `employer_id` in `store` as JSON Lines."""
    if not employer_id.strip():
        raise RenownError("--employer is empty")
    with open_metadata(store) as metadata:
        events = find_employer_events(metadata.store, employer_id.strip())
    log = b"".join(line + b"\n" for line in encode_canonical_json(events)).decode()
    sys.stdout.buffer.write(escape_json_controls(log).encode())
    if not log:
        print_to_stderr(f"no events are stored for employer {employer_id!r}")


def export_all(store: str, out: Path) -> None:
    """Write every event and erasure in `store` to the log file `out`."""
    counts = Counter[str]()
    with open_metadata(store) as metadata, show_progress() as report_progress:
        model = metadata.model

        def iterate_frames() -> Iterator[pl.DataFrame]:
            for frame in read_event_frames(metadata.store, metadata.subject):
                counts["events"] += frame.height - frame[WORKER_HASH].count()
                counts["erasures"] += frame[WORKER_HASH].count()
                report_progress(f"wrote {counts['events']:,} events", None)
                yield frame

        write_export(iterate_frames(), out)
    private_option = f" --private-scale {model.private_scale}" if model.private_scale else ""
    policy_option = ", and the store's policy as --policy" if model.policy else ""
    subject_option = "" if metadata.subject == DEFAULT_SUBJECT else f" --subject {metadata.subject}"
    print_summary(
        f"wrote {counts['events']} events and {counts['erasures']} erasures to {out}: "
        f"read it with --scale {model.scale}{private_option}{subject_option}{policy_option}",
        out,
    )
    if counts["erasures"] and (secret_path := get_default_secret_path()):
        print_to_stderr(
            f"The erasures are encrypted with the secret in {secret_path}. `renown replay` needs "
            "it: back it up, apart from the export."
        )
