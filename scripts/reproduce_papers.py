"""Repeat the experiments of both papers, and print the results as Markdown.

    python scripts/reproduce_papers.py [LOG...] [--paper first|second|hiring]

The second paper's comparisons run on a simulated marketplace, and on each log that is given.
Its hiring studies run on a simulated one, and on the first log if --applications is given.
"""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import mean

import numpy as np
import polars as pl
from sklearn.linear_model import LinearRegression

from renown_models.applications import Applications
from renown_models.arrays import Floats
from renown_models.evaluation import bootstrap, registry, splits
from renown_models.evaluation.backtest import Backtest, Run, run_backtest
from renown_models.evaluation.market import summarize_competencies
from renown_models.evaluation.registry import BASELINE, MEDIAN
from renown_models.evaluation.report.verdict import classify_gain
from renown_models.evaluation.results import Estimate
from renown_models.evaluation.study import Plan, evaluate_log
from renown_models.history import History
from renown_models.kinds.hmm.insight import competency_weights
from renown_models.scale import RatingScales, Scale
from renown_models.simulation.applications import simulate_applications
from renown_models.simulation.inflated import simulate_inflated_market
from renown_models.simulation.marketplace import FIVE_STARS, simulate_market
from renown_models.simulation.scenarios import SCENARIOS, simulate_scenario
from renown_streams.cli.read_progress import ReadReporter
from renown_streams.engine.datasets.applications import read_applications
from renown_streams.engine.datasets.log_history import load_history
from renown_streams.ingest.mapping import PLAIN

KINDS = ("binomial", "multinomial", "lds")
MIN_HISTORY_LENGTHS = (3, 19)
LAGS = (1, 2, 3, 4)
MIN_WORKERS_FOR_HOLDOUT = 100
METRICS = {
    "Spearman": "spearman",
    "among imperfect": "imperfect_spearman",
    "from normal": "normal_variation",
}

# One start and fewer steps than by default, to keep twenty fits a log within minutes.
HMM = "hmm:restarts=1:iterations=60"
DESIGNS = {
    "C.1 doc2vec": f"{HMM}:embedding=doc2vec",
    "C.1 Gaussian mixture": f"{HMM}:embedding=gmm",
    "C.1 word2vec on text": f"{HMM}:embedding=text-word2vec",
    "C.2 linear regression": "linear",
    "C.2 support vectors": "svr",
    "C.2 gradient boosting": "lightgbm",
    "C.3 linear aggregation": f"{HMM}:aggregation=linear",
    "C.3 largest weight": f"{HMM}:aggregation=largest",
    **{f"C.4 competencies: {n}": f"{HMM}:competencies={n}" for n in (1, 2, 5, 15, 20, 25)},
    "I ordered logit": f"{HMM}:transition=ordered",
    "I constrained ordered logit": f"{HMM}:transition=constrained",
    "The running mean": BASELINE,
    "`joint`": "joint",
}
HIRING_MODELS = ("joint", "hmm", "workerrank", "hire-rate", "lightgbm")
HIRING_MODELS += ("collaborative", "factorisation", "slope-one")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path, metavar="LOG")
    parser.add_argument("--scale", type=Scale.parse, default="0:1", help="the logs'; 0:1")
    parser.add_argument("--paper", choices=("first", "second", "hiring"), help="by default all")
    parser.add_argument("--applications", type=Path, metavar="LOG", help="of the first log")
    parser.add_argument("--repeats", type=int, default=3, help="of each synthetic scenario")
    parser.add_argument("--folds", type=int, help="folds of workers; by default one 70/30 split")
    parser.add_argument("--most-tasks", type=int, default=20_000, help="of each log")
    parser.add_argument("--lstm", action="store_true", help="needs the lstm extra")
    arguments = parser.parse_args()
    if arguments.applications and not arguments.logs:
        parser.error("--applications needs the log of its tasks")
    if arguments.paper in (None, "first"):
        reproduce_first_paper(arguments.repeats)
    if arguments.paper in (None, "second"):
        market = simulate_market(arguments.most_tasks, arguments.most_tasks // 15, seed=0)
        logs = {"simulated": History.from_frame(market, RatingScales(FIVE_STARS))}
        for log in arguments.logs:
            history = load_history([log], RatingScales(arguments.scale))
            logs[log.name.partition(".")[0]] = splits.sample_workers(
                history, arguments.most_tasks, 0
            )
        reproduce_second_paper(
            logs, DESIGNS | ({"C.2 LSTM": "lstm"} if arguments.lstm else {}), arguments.folds
        )
    if arguments.paper in (None, "hiring"):
        market = simulate_inflated_market(30_000, 2000, seed=0)
        applications = Applications.from_frame(simulate_applications(market, seed=0))
        logs = {
            "simulated": History.from_frame(market, RatingScales(FIVE_STARS)).with_applications(
                applications
            )
        }
        if arguments.applications:
            applications = read_applications(arguments.applications, {}, PLAIN, ReadReporter())
            history = load_history(
                arguments.logs[:1], RatingScales(arguments.scale)
            ).with_applications(applications)
            logs[arguments.logs[0].name.partition(".")[0]] = history
        reproduce_hiring_studies(
            logs, [*HIRING_MODELS, *(["lstm", "cnn"] if arguments.lstm else [])]
        )


def reproduce_first_paper(repeats: int) -> None:
    """Print each scenario's gain in MAE by minimum history length, over `repeats` seeds."""
    variants = {
        **{
            f"{kind}, {transfer}": format_paper_variant(kind, transfer)
            for transfer in ("basic", "extended")
            for kind in KINDS
        },
        "lds, basic, sampled": format_paper_variant("lds", "basic") + ":estimate=sampling",
        "lds, no transfer": format_paper_variant("lds", "none"),
        "collaborative filtering": "collaborative",
        "the constant median": MEDIAN,
        "`lds`, Renown's defaults": "lds",
        "`joint`": "joint",
    }
    columns = {}
    for name in SCENARIOS:
        logs = (
            History.from_frame(simulate_scenario(name, 1000, seed), RatingScales(FIVE_STARS))
            for seed in range(repeats)
        )
        results = [backtest_by_worker(history, variants.values(), None) for history in logs]
        for min_history in MIN_HISTORY_LENGTHS:
            column = {}
            for label, variant in variants.items():
                gain = mean(compute_mae_gain(result, variant, min_history) for result in results)
                column[label] = f"{gain:z.1f}"
            columns[f"{name}, {min_history}+"] = column
    print_table("First paper: percentage cut in MAE against the running mean", columns)


def format_paper_variant(kind: str, transfer: str) -> str:
    """Return the candidate name of `kind` with `transfer` and the paper's other settings."""
    bucket_option = "" if kind == "lds" else ":worth=paper"
    return f"{kind}:transfer={transfer}:regression=logits:spread=1000{bucket_option}"


def compute_mae_gain(result: Backtest, name: str, min_history: int) -> float:
    """Return the MAE gain of `name` on tasks with at least `min_history` earlier ones."""
    mask = result.history.earlier_task_counts[result.rows] >= min_history
    errors, baseline_errors = (
        np.abs(get_task_predictions(result.runs[candidate]) - result.ratings)[mask]
        for candidate in (name, BASELINE)
    )
    return float(100 * (1 - errors.mean() / baseline_errors.mean()))


def reproduce_second_paper(
    logs: dict[str, History], designs: dict[str, str], fold_count: int | None
) -> None:
    """Print the effect of each of `designs` on each of `logs`, and the state dynamics."""
    comparisons = {}
    dynamics_by_log = {}
    for log, history in logs.items():
        usable = {label: name for label, name in designs.items() if is_applicable(name, history)}
        # With few workers, 30% of them are too few to test on.
        log_fold_count = fold_count or (
            3 if len(history.worker_ids) < MIN_WORKERS_FOR_HOLDOUT else None
        )
        result = backtest_by_worker(history, [HMM, *usable.values()], log_fold_count)
        spearman = {
            name: bootstrap.resample_metrics(
                get_task_predictions(run), result.ratings, result.workers, 0
            )["spearman"]
            for name, run in result.runs.items()
        }
        comparisons[log] = {"The paper's design": f"{spearman[HMM][0]:.3f}"}
        for label, name in designs.items():
            difference = name in spearman and bootstrap.compute_estimate(
                spearman[name] - spearman[HMM]
            )
            comparisons[log][label] = format_with_significance(difference or None, "+.3f")
        dynamics_by_log[log] = analyze_dynamics(result)
    print_table("Second paper: Spearman correlation, and each change's effect on it", comparisons)
    print_table(
        "Second paper: moves down, and percentage cut in MAE from more memory", dynamics_by_log
    )
    print("A star marks a paired 95% interval that leaves out zero.")


def is_applicable(name: str, history: History) -> bool:
    """Return whether `history` has the text or skills that candidate `name` needs."""
    if "embedding=text" in name:
        return len(history.tasks.text) > 0
    return "embedding=" not in name or len(history.tasks.skills) > 0


def analyze_dynamics(result: Backtest) -> dict[str, str]:
    """Reproduce appendices I and J. J regresses a rating on lags in its dominant competency."""
    history = result.history
    model = result.runs[HMM].first_predictor.model
    summaries = summarize_competencies(model, history)
    decreases = sum(summary.moves_down for summary in summaries)
    changes = sum(summary.state_changes for summary in summaries)
    dominant = competency_weights(model, history.tasks).argmax(axis=1)
    lags = [pl.col("rating").shift(n).over("worker", "leading").alias(f"{n}") for n in LAGS]
    frame = pl.DataFrame({"worker": history.worker, "leading": dominant})
    frame = frame.with_columns(rating=history.tasks.rating).with_columns(lags).drop_nulls()
    worker = frame["worker"].to_numpy()
    rating = frame["rating"].to_numpy()
    past = frame.select(map(str, LAGS)).to_numpy()
    is_test = np.unique(worker, return_inverse=True)[1] % 2 == 1
    predicted = [
        LinearRegression().fit(past[~is_test, :n], rating[~is_test]).predict(past[is_test, :n])
        for n in LAGS
    ]
    mae = bootstrap.resample_means(np.abs(predicted - rating[is_test]), worker[is_test], 0)
    share = f"{decreases / changes:.0%} of {changes:,}" if changes else "no changes"
    return {"I changes of state that go down": share} | {
        f"J last {n} ratings against the last one": format_with_significance(
            bootstrap.compute_gain(errors, mae[0]), "+.1f"
        )
        for n, errors in zip(LAGS[1:], mae[1:], strict=True)
    }


def reproduce_hiring_studies(logs: dict[str, History], names: list[str]) -> None:
    """Print sections 5.2 to 5.4 for models `names` on `logs`, task-aware where possible."""
    ranks, hires, classifiers = {}, {}, {}
    for log, history in logs.items():
        evaluation = evaluate_log(
            history, Plan(names), lambda stage, fraction: print(stage, file=sys.stderr)
        )
        models = evaluation.overall.models | evaluation.named_task.models
        rankers = {
            entry.name: entry
            for entry in sorted(evaluation.hiring.rankers, key=lambda ranker: ranker.told)
        }
        rows = {f"`{name}`": (models[name], rankers[name]) for name in [*names, BASELINE]}
        for title, metric in METRICS.items():
            ranks[f"{log}: {title}"] = {
                label: f"{getattr(model, metric).value:.3f}" for label, (model, _) in rows.items()
            }
        hires[f"{log}: hire first, %"] = {
            label: f"{100 * ranker.hire_first.value:.1f}"
            + "*" * (classify_gain(ranker.lead_over) != "unclear")
            for label, (_, ranker) in rows.items()
        } | {"chance": f"{100 * evaluation.hiring.chance:.1f}"}
        for n in (1, 3, 5) if rankers[BASELINE].top_ratings else ():
            hires[f"{log}: rating, top {n}"] = {
                label: f"{ranker.top_ratings[n - 1].value:.3f}"
                for label, (_, ranker) in rows.items()
            } | {"chance": ""}
        for title, gain in {
            "for the average": "gain_for_average",
            "added": "gain_when_added",
        }.items():
            classifiers[f"{log}: {title}"] = {
                name: format_with_significance(getattr(entry, gain), "+.1f")
                for name, entry in evaluation.hiring.classifiers.items()
            }
    print_table("Second paper: other reputation systems", ranks)
    print_table("Second paper: ranking applicants. A star marks a clear gap from `joint`", hires)
    print_table("Second paper: percentage gain in AUC from the score of `joint`", classifiers)


def backtest_by_worker(history: History, names: Iterable[str], fold_count: int | None) -> Backtest:
    """Backtest `names` on `history`, in `fold_count` folds or else one split by worker."""
    return run_backtest(
        history,
        splits.build_folds(history, "folds" if fold_count else "workers", fold_count or 1, seed=0),
        [registry.get_candidate(name) for name in dict.fromkeys([*names, BASELINE])],
        lambda stage, fraction: print(stage, file=sys.stderr),
    )


def get_task_predictions(run: Run) -> Floats:
    """Return the task-aware predictions of `run`, which both papers evaluate."""
    return run.predicted if run.task_predictions is None else run.task_predictions


def format_with_significance(difference: Estimate | None, format_spec: str) -> str:
    """Format `difference` with `format_spec`, and a star if its interval excludes zero."""
    if difference is None:
        return "n/a"
    return f"{difference.value:{format_spec}}" + "*" * (classify_gain(difference) != "unclear")


def print_table(title: str, columns: dict[str, dict[str, str]]) -> None:
    """Print `columns`, each a mapping from row label to cell, as a Markdown table."""
    print(f"{title}\n\n| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for label in next(iter(columns.values())):
        print(f"| {label} | {' | '.join(column[label] for column in columns.values())} |")
    print(flush=True)


if __name__ == "__main__":
    main()
