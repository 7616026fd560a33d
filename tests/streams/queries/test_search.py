"""Filters, percentiles and unknown names, checked against plain Python over the events."""

import csv
import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from renown_models import model_file
from renown_models.fitting import fit
from renown_models.history import History
from renown_models.kinds import PACKAGES
from renown_models.scale import RatingScales
from renown_streams import Reputations
from renown_streams.cli.main import app
from tests.models.logs import fit_variant, simulate_frame
from tests.streams.examples import (
    SCALE,
    START,
    build_erasure,
    build_task,
    build_void,
    create_store_metadata,
    generate_tasks,
    write_log,
)
from tests.streams.queries.helpers import build_reputations

EVENTS = generate_tasks(400, workers=60)
QUERIES = [
    {},
    {"category": "code"},
    {"skills": ["sql"]},
    {"category": "design", "skills": ["seo", "sql"]},
]


def is_matching(event, category=None, skills=()):
    has_name = event["category"] == category or set(skills) & set(event["skills"])
    return bool(has_name or not (category or skills))


def run_command(store, *arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--store", str(store)])
    assert result.exit_code == 0, result.exception
    return result


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("at", [None, START + 3 * 86_400])
def test_top_filters_and_pages_by_counted_tasks(query, at):
    voids = [build_void(event["worker_id"], event["task_id"]) for event in EVENTS[::7]]
    reputations = build_reputations(EVENTS + voids)
    since = START + int(2.6 * 86_400)
    counted = [e for n, e in enumerate(EVENTS) if n % 7 and e["completed_at"] <= (at or 2 * START)]
    ranked = reputations.rank({e["worker_id"] for e in counted}, at=at, **query).workers
    for worker in ranked:
        worker_events = [event for event in counted if event["worker_id"] == worker.worker_id]
        assert worker.matching_tasks == sum(is_matching(event, **query) for event in worker_events)
    explanation = reputations.explain(ranked[0].worker_id, at=at, **query)
    assert ranked[0].model_dump().items() <= explanation.model_dump().items()
    active = {event["worker_id"] for event in counted if event["completed_at"] >= since}
    for filters, expected in (
        ({}, [w for w in ranked if w.matching_tasks]),
        ({"min_matching": 0}, ranked),
        ({"min_matching": 3}, [w for w in ranked if w.matching_tasks >= 3]),
        (
            {"active_since": since},
            [w for w in ranked if w.matching_tasks and w.worker_id in active],
        ),
    ):
        listed = []
        offset = 0
        while offset is not None:
            page = reputations.top(at=at, limit=20, offset=offset, **query, **filters)
            assert page.workers
            listed += page.workers
            offset = page.next_offset
        assert listed == expected


def test_top_reports_names_that_no_worker_has():
    reputations = build_reputations(
        [*EVENTS, build_task("erased", skills=["cobol"]), build_erasure("erased")]
    )
    ranking = reputations.top(category="sql", skills=["pyhton", "cobol", "seo"])
    assert (ranking.unknown, ranking.nearest) == (["sql", "cobol", "pyhton"], {"pyhton": "python"})
    assert reputations.top(skills="pyhton").workers == []
    assert reputations.top(skills="python", min_tasks=999).unknown == []


def test_known_names_come_from_the_fitted_model_and_the_store():
    events = [build_task("w", skills=["new"]), build_task("other", category="code")]
    unfitted = build_reputations(events)
    trained = build_reputations(events, fit_variant("lds"))
    assert [unfitted.score("w", skills=s).unknown for s in ("new", "pyhton")] == [[], ["pyhton"]]
    assert unfitted.score("w").percentile is None
    for run_query in (trained.score, trained.explain, trained.explain_for_worker):
        result = run_query("w", category="writting", skills=["new", "pyhton", "sql"])
        assert result.unknown == ["writting", "pyhton"]
        assert result.nearest == {"writting": "writing", "pyhton": "python"}


@pytest.mark.parametrize("kind", PACKAGES)
def test_percentile_is_the_fraction_of_matching_workers_with_a_lower_score(kind):
    model = model_file.loads(model_file.dumps(fit_variant(kind)), "the file")
    log = simulate_frame().with_columns(pl.col("completed_at").dt.to_string("iso:strict"))
    reputations = build_reputations(log.drop("true_quality").to_dicts(), model)
    for query, tolerance in (
        ({}, 1.5),
        ({"category": "data-science"}, 1.5),
        ({"skills": ["python"]}, 2),
        ({"category": "data-science", "skills": ["python", "sql"]}, 6),
        ({"skills": ["python", "sql"]}, 6),
    ):
        workers = reputations.top(limit=1000, **query).workers
        scores = np.array([worker.score for worker in workers])
        lower_fraction = (scores < scores[:, None]).mean(axis=1)
        tied_fraction = (scores == scores[:, None]).mean(axis=1)
        expected = 100 * (lower_fraction + tied_fraction / 2)
        percentiles = [worker.percentile for worker in workers]
        assert np.abs(percentiles - expected).mean() < tolerance, query
        assert percentiles == sorted(percentiles, reverse=True)


def test_tied_workers_get_the_50th_percentile():
    events = [build_task(n, rating=5) for n in range(3)]
    frame = pl.DataFrame(events).with_columns(
        pl.from_epoch("completed_at"), pl.col("worker_id").cast(str)
    )
    reputations = build_reputations(
        [*events, build_task("low", rating=1)], fit(History.from_frame(frame, RatingScales(SCALE)))
    )
    assert [worker.percentile for worker in reputations.top().workers] == [50, 50, 50, 0]


def test_top_command_prints_matching_tasks_percentiles_and_suggestions(tmp_path):
    store = tmp_path / "s.db"
    reputations = build_reputations(EVENTS, fit_variant("joint"), store)
    arguments = ("top", "--skills", "sql,pyhton", "--min-matching", 2, "--offset", 3, "--limit", 2)
    arguments += ("--active-since", "2023-11-18")
    options = {"min_matching": 2, "offset": 3, "limit": 2, "active_since": "2023-11-18"}
    expected = reputations.top(skills="sql,pyhton", **options)
    assert json.loads(run_command(store, *arguments, "--json").stdout) == expected.model_dump(
        mode="json"
    )
    warning, _, _, header, first_row, _, footer = run_command(store, *arguments).stdout.splitlines()
    assert warning.endswith('"pyhton". Did you mean "python"?') and footer.endswith("--offset 5")
    values = first_row.removesuffix("provisional").split()
    cells = dict(zip(header.split()[::-1], values[::-1], strict=False))
    worker = expected.workers[0]
    assert first_row.endswith("provisional") == (worker.matching_tasks < 5)
    assert first_row.split()[:2] == ["4", worker.worker_id]
    assert int(cells["Matching"]) == worker.matching_tasks
    assert float(cells["Percentile"]) == worker.percentile


@pytest.mark.parametrize("arguments", [(), ("--by-competency",), ("--skills", "=sql,seo")])
def test_scores_command_preserves_ids_and_warns_when_csv_escapes_one(tmp_path, arguments):
    ids = ["+w2", "-7", "-w1", "007", "7.0", "NULL", 'a,"b"\n c', "名前"]
    events = [build_task(worker, rating=1 + n / 2, skills=["=sql"]) for n, worker in enumerate(ids)]
    store = tmp_path / "s.db"
    log = write_log(tmp_path / "tasks.jsonl", events)
    run_command(store, "replay", log, "--scale", "1:5", "--id-type", "worker_id=text")
    reputations = Reputations.open(store)
    for extension in ("csv", "jsonl", "parquet"):
        result = run_command(store, "scores", *arguments, "--out", tmp_path / f"out.{extension}")
        assert ("2 worker ids, such as +w2" in result.stderr) == (extension == "csv")
        assert ('"seo"' in result.stderr) == ("--skills" in arguments)
    rows = pl.read_parquet(tmp_path / "out.parquet").to_dicts()
    assert rows == list(map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines()))
    assert [row["worker_id"] for row in rows] == ids
    skills = {(): "", ("--by-competency",): "=sql"}.get(arguments, "=sql,seo")
    for row in rows:
        score = reputations.score(row["worker_id"], skills=skills).model_dump()
        assert row.items() <= (score | {"kind": "skill", "name": "=sql"}).items()
    stdout = run_command(store, "scores", *arguments).stdout
    assert stdout == (tmp_path / "out.csv").read_text()
    header, *lines = csv.reader(stdout.splitlines(keepends=True))
    assert header == list(rows[0])
    assert [line[0] for line in lines] == ["'+w2", "-7", "'-w1", *ids[3:]]


def test_scores_command_rejects_an_unknown_extension_and_conflicting_options(tmp_path):
    store = tmp_path / "s.db"
    create_store_metadata(store)
    for arguments, message in (
        (["--out", "x.xlsx"], "must end in"),
        (["--by-competency", "--skills", "sql"], "drop --category and --skills"),
    ):
        result = CliRunner().invoke(app, ["scores", "--store", str(store), *arguments])
        assert message in str(result.exception)
    output_path = tmp_path / "empty.parquet"
    run_command(store, "scores", "--category", "code", "--out", output_path)
    assert pl.read_parquet(output_path).shape == (0, 7)
