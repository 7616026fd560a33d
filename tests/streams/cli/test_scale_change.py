"""`fit` and `evaluate` name the date at which a log's rating scale changes."""

import random

import pytest

from renown_models.policy import NO_POLICY
from renown_models.scale import RatingScales, Scale
from renown_streams.cli.training_data import read_history
from renown_streams.ingest.mapping import PLAIN
from tests.streams.examples import build_task, write_log
from tests.streams.ingest.helpers import run_command

FIVE_POINT = [1, 3, 4, 4, 5, 5, 5]
TEN_POINT = [2, 5, 7, 8, 9, 10, 10]


def write_periods(directory, *periods):
    """Each period has 300 ratings over 100 days. The second starts on 2024-02-22."""
    rng = random.Random(1)
    ratings = [r for p in periods for r in (max(p), *rng.choices(p, k=298), max(p))]
    tasks = [build_task(f"w{n % 40}", n, rating, n // 3) for n, rating in enumerate(ratings)]
    return write_log(directory / "log.jsonl", tasks)


@pytest.mark.parametrize(
    ("periods", "expected"),
    [
        ((FIVE_POINT, TEN_POINT), "on 2024-02-22: almost no rating before that date is above 5,"),
        ((TEN_POINT, FIVE_POINT), "on 2024-02-22: almost no rating from that date is above 5,"),
        ((FIVE_POINT, FIVE_POINT, TEN_POINT), "on 2024-06-01"),
        ((TEN_POINT, TEN_POINT), ""),
        ((TEN_POINT, [9, 10, 10, 10, 10]), ""),
    ],
)
def test_only_a_change_of_range_is_reported(tmp_path, capsys, periods, expected):
    log = write_periods(tmp_path, *periods)
    read_history([log], RatingScales(Scale(1, 10)), NO_POLICY, PLAIN, lambda *_: None)
    warning = capsys.readouterr().err
    assert expected in warning and bool(warning) == bool(expected)


def test_fit_names_the_date(tmp_path):
    log = write_periods(tmp_path, FIVE_POINT, TEN_POINT)
    result = run_command(
        "fit", log, "--scale=1:10", "--kind=binomial", "--out", tmp_path / "m.json"
    )
    assert result.code == 0 and "scale seems to change on 2024-02-22" in result.err
