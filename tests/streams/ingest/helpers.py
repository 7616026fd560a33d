"""Running the `renown` command in this process, and decoding logs and records to dicts."""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from renown_models.scale import RatingScales
from renown_streams.cli.main import main
from renown_streams.ingest.decoder import Decoder
from renown_streams.ingest.frame_reader import read_frame
from renown_streams.ingest.log_reader import read_logs
from renown_streams.ingest.mapping import Mapping
from renown_streams.publish.canonical_encoder import encode_canonical_json
from scripts.harness.market import build_environment
from tests.streams.examples import SCALE, build_record


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


def run_command(*arguments, **variables):
    out = io.StringIO()
    err = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["renown", *map(str, arguments)]),
        mock.patch.dict(os.environ, build_environment(**variables), clear=True),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code
    message = code if isinstance(code, str) else ""
    return CommandResult(1 if message else code, out.getvalue(), err.getvalue() + message)


def to_dicts(events):
    """Return the content of `events`, which is without their order on a topic."""
    decoded = map(json.loads, encode_canonical_json(events))
    return [{name: e[name] for name in e if name != "record_order"} for e in decoded]


def decode_events(events, **settings):
    """Return the valid `events` and rejection texts by index. Each is a dict, bytes or a record."""
    records = [event if hasattr(event, "headers") else build_record(event) for event in events]
    valid, rejections = Decoder(RatingScales(SCALE), Mapping(**settings)).decode(records)
    return to_dicts(valid), {index: str(rejection) for index, rejection in rejections.items()}


def read_log(path, **settings):
    """Return the valid events at `path`, and rejection texts by line number."""
    return _collect_chunks(list(read_logs([path], RatingScales(SCALE), Mapping(**settings))))


def read_frame_events(frame, **settings):
    """Return the valid events of `frame`, and rejection texts by row index."""
    return _collect_chunks(list(read_frame(frame, RatingScales(SCALE), Mapping(**settings))))


def _collect_chunks(chunks):
    rejections = {
        int(index.split()[-1]): str(reason) for p in chunks for index, reason in p.rejected_rows
    }
    return [event for chunk in chunks for event in to_dicts(chunk.events)], rejections
