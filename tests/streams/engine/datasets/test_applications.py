"""Applications logs, as files and through the commands."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from renown_models import model_file
from renown_models.applications import Applications
from renown_models.errors import RenownError
from renown_models.kinds.hmm.parameters import HIRING_RATE
from renown_models.simulation.applications import simulate_applications
from renown_streams.engine.datasets.applications import read_applications
from renown_streams.ingest.files.log_writer import write_log
from renown_streams.ingest.mapping import PLAIN
from tests.models.logs import simulate_frame
from tests.streams.ingest import helpers


def read_with_rejections(path, **fields):
    rejections = []
    return read_applications(
        path, fields, PLAIN, lambda p: rejections.extend(p.rejected_rows)
    ), rejections


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.jsonl", "a.parquet"])
def test_every_format_gives_the_same_applications(tmp_path, name):
    frame = simulate_applications(simulate_frame(300), 0)
    write_log(frame, tmp_path / name)
    actual, rejections = read_with_rejections(tmp_path / name)
    tidy = pl.col("skills").list.sort()
    assert not rejections
    assert_frame_equal(
        *(a.rows.with_columns(tidy) for a in (actual, Applications.from_frame(frame)))
    )


def test_a_spreadsheets_file_is_read_and_its_bad_rows_are_named(tmp_path):
    lines = [
        "Applications in May",
        "Job;Worker ID;Applied At;Outcome;Category;Bid",
        "1;w1;25/05/2024 10:00;Hired;Design;12,5",
        "",
        "1;w2;03/05/2024 11:00; IGNORED ;Design;",
        "1;w3;03/05/2024 11:00;ghosted;Design;1",
        ";w4;03/05/2024 11:00;hired;Design;1",
        "2;w5;;hired;Design;1",
        "2;w6;03/05/2024 11:00;hired;Design;-1",
        "2;w7;03/05/2024 11:00;hired;Design;lots",
    ]
    (path := tmp_path / "a.csv").write_text("\n".join(lines), encoding="utf-8")
    actual, rejections = read_with_rejections(path, opening_id="Job")
    assert actual.rows["worker_id", "outcome", "category", "bid"].rows() == [
        ("w1", 5, "design", 12.5),
        ("w2", 2, "design", None),
    ]
    assert actual.rows["day"].diff()[1] == pytest.approx(1 / 24 - 22)
    causes = {int(index.split()[-1]): str(reason).split(": ")[1] for index, reason in rejections}
    assert causes == {6: "outcome", 7: "opening_id", 8: "applied_at", 9: "bid", 10: "bid"}
    with pytest.raises(RenownError, match="--application-field opening_id=NAME"):
        read_with_rejections(path)


def test_simulate_fit_and_evaluate_take_applications(tmp_path, monkeypatch):
    def run(command):
        return helpers.run_command(*command.split(), "--applications", "a.csv")

    monkeypatch.chdir(tmp_path)
    run("simulate --market inflated --tasks 500 --workers 40 --out t.csv")
    run("evaluate t.csv --scale 1:5 --compare workerrank --json found.json")
    hiring = json.loads((tmp_path / "found.json").read_text(encoding="utf-8"))["hiring"]
    assert hiring["openings"] > 100 and len(hiring["classifiers"]) == 5
    fit = "fit t.csv --scale 1:5 --out m.json"
    assert "--kind hmm" in run(fit).err
    run(f"{fit} --kind hmm --option iterations=3 --option restarts=1 --option competencies=1")
    assert model_file.load(tmp_path / "m.json").parameters.inverse_spread[HIRING_RATE] > 0
