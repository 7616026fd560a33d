"""Helpers for tests that run an updater process."""

import csv
import io
import sys
import urllib.error
import urllib.request

from scripts.harness.audit import audit_changes
from scripts.harness.servers import HOST, wait_until
from tests.streams.examples import compute_replayed_scores

SCALE_OPTIONS = ("--scale", "1:5")


def start_updater(market, *options, **keywords):
    return market.launch_updater(*SCALE_OPTIONS, *options, **keywords).start()


def parse_scores(scores):
    _, *rows = csv.reader(io.StringIO(scores))
    return {worker: (*map(float, numbers), int(tasks)) for worker, *numbers, tasks in rows}


def assert_converges_to(market, events, model=None):
    """Assert that the store equals a replay of `events`, and every version was published."""
    market.drain()
    scores = market.read_scores_csv()
    problems = []
    assert parse_scores(scores) == compute_replayed_scores(events, model)

    def is_consistent():
        problems[:] = audit_changes(market.read_records(market.changes_topic), scores)
        return not problems

    try:
        wait_until(is_consistent, "the changes topic", 20)
    except TimeoutError:
        raise AssertionError(problems[:5]) from None


def wait_for_log(updater, text):
    wait_until(lambda: text in updater.output, f"{text!r} in {updater.log}")


def get_probe(port, path):
    try:
        with urllib.request.urlopen(f"http://{HOST}:{port}/{path}", timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def build_patched_command(code):
    """Return a `renown` command line that runs the Python `code` first."""
    return [sys.executable, "-c", f"{code}\nfrom renown_streams.cli.main import main\nmain()"]
