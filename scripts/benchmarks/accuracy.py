"""Print each model's cut in RMSE against the running mean, on each log in a directory.

    python scripts/benchmarks/accuracy.py DIRECTORY [--truth LOG COLUMN] [--only NAME ...]

It reads each CSV log that has the columns `worker_id` and `rating`. It then compares scores and
intervals with the known truth of the simulated markets, and of a `--truth` log.
"""

import argparse
import gzip
import sys
from pathlib import Path
from statistics import mean

import numpy as np
import polars as pl
from scipy.stats import spearmanr

from renown_models.arrays import Floats
from renown_models.evaluation import registry, splits
from renown_models.evaluation.backtest import run_backtest
from renown_models.evaluation.predictor import compute_mean_squared_error
from renown_models.evaluation.queries import build_task_index, build_task_queries
from renown_models.evaluation.registry import BASELINE, BAYESIAN
from renown_models.fitting import fit
from renown_models.history import History
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.scale import RatingScales, Scale
from renown_models.simulation.inflated import simulate_inflated_market
from renown_models.simulation.marketplace import FIVE_STARS, simulate_market
from renown_models.simulation.scenarios import SCENARIOS, simulate_scenario
from renown_streams.engine.datasets.log_history import load_history

PAPERS_LDS = "lds:regression=logits"
REQUIRED_MODELS = ("joint", "built-in", "lightgbm", BAYESIAN, BASELINE)
NAMED_TASK_SUFFIX = ", told the task"
TRUTH_TASK_COUNT = 10
PRIVATE_SCALE = Scale(0, 10)
SEEDS = (21, 22)

# Values by column and then by row.
type Table = dict[str, dict[str, float]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--scale", type=Scale.parse, default="0:1", help="by default 0:1")
    parser.add_argument("--truth", nargs=2, metavar=("LOG", "COLUMN"), help="a CSV log on 1:5")
    parser.add_argument("--private", metavar="COLUMN", help="of the --truth log, on 0:10")
    parser.add_argument(
        "--only", nargs="*", metavar="NAME", help="and " + ", ".join(REQUIRED_MODELS)
    )
    arguments = parser.parse_args()
    logs = [path for path in sorted(arguments.directory.glob("*.csv*")) if is_rating_log(path)]
    if not logs:
        sys.exit(f"{arguments.directory} has no CSV file with the columns worker_id and rating")
    print_cuts({get_stem(log): measure_cuts(log, arguments.scale, arguments.only) for log in logs})

    inflated = simulate_inflated_market(80_000, 10_000, SEEDS[0], private_scale=PRIVATE_SCALE)
    correlations = {
        "simulated inflated": measure_rank_correlations(inflated, "true_merit"),
        "simulated plain": measure_rank_correlations(
            simulate_market(30_000, 2000, SEEDS[0]), "true_quality"
        ),
    }
    if arguments.truth:
        path, column = arguments.truth
        log = pl.read_csv(path, try_parse_dates=True).with_columns(pl.col("skills").str.split("|"))
        log = log.rename({arguments.private: "private_rating"} if arguments.private else {})
        correlations[get_stem(Path(path))] = measure_rank_correlations(log, column)
    print_table("Rank correlation", correlations, list(correlations["simulated inflated"]), ".3f")
    print_coverage()


def get_stem(path: Path) -> str:
    return path.name.partition(".")[0]


def is_rating_log(path: Path) -> bool:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return {"worker_id", "rating"} <= set(lines.readline().strip().split(","))


def measure_cuts(log: Path, scale: Scale, only: list[str] | None) -> dict[str, float]:
    """Return each model's percentage cut in RMSE on the later tasks of `log`."""
    history = load_history([log], RatingScales(scale))
    default_names = [*registry.get_default_names(history), PAPERS_LDS]
    names = default_names if only is None else [*REQUIRED_MODELS, *only]
    result = run_backtest(
        history,
        splits.build_folds(history, "time", 1, 0),
        [registry.get_candidate(name) for name in dict.fromkeys(names)],
        lambda stage, done: print(f"{log.name}: {stage}", file=sys.stderr),
    )
    predictions = {}
    for name, run in result.runs.items():
        predictions[f"`{name}`{NAMED_TASK_SUFFIX * run.candidate.is_task_aware}"] = run.predicted
        if run.task_predictions is not None:
            predictions[f"`{name}`{NAMED_TASK_SUFFIX}"] = run.task_predictions
    rmse = {
        label: compute_mean_squared_error(p, result.ratings) ** 0.5
        for label, p in predictions.items()
    }
    baseline_rmse = rmse.pop(f"`{BASELINE}`")
    return {label: 100 * (1 - rmse[label] / baseline_rmse) for label in rmse}


def get_column(history: History, log: pl.DataFrame, column: str) -> Floats:
    """Return a column of `log`, in the row order of `history`."""
    joined = build_task_index(history).join(log, ["worker_id", "task_id"], maintain_order="left")
    return joined[column].cast(pl.Float64).to_numpy()


def measure_rank_correlations(log: pl.DataFrame, truth_column: str) -> dict[str, float]:
    """Correlate each worker's last score with their mean truth over their last ten tasks.

    Models are fitted on the whole log, as `renown fit` would be.
    """
    history = History.from_frame(log, RatingScales(FIVE_STARS))
    ends = history.worker_start[1:]
    is_recent = np.arange(len(history)) >= ends[history.worker] - TRUTH_TASK_COUNT
    truth_sums = np.bincount(history.worker, get_column(history, log, truth_column) * is_recent)
    truth = truth_sums / np.bincount(history.worker, is_recent)
    queries = build_task_queries(history, ends - 1)._replace(last_rows=ends - 1)
    training = splits.Training(history, history.time_rank >= 0.75 * len(history), 0)
    scores = {
        f"`{name}`": registry.get_candidate(name).train(training).predict(history, queries)
        for name in ("joint", "built-in", BAYESIAN, BASELINE)
    }
    if "private_rating" in log:
        history = History.from_frame(log, RatingScales(FIVE_STARS, PRIVATE_SCALE))
        model = fit(history)
        states = model.fold(history.tasks, history.worker_start)
        scores["`joint`, with private ratings"] = model.score(states)[:, 0, 0]
    return {label: spearmanr(values, truth).statistic for label, values in scores.items()}


def print_coverage() -> None:
    """Print how often a later task's true quality is in the 90% interval predicted for it."""
    table: Table = {}
    for seed in SEEDS:
        logs = {
            f"Marketplace, {n} tasks a worker": simulate_market(30_000, 30_000 // n, seed)
            for n in (4, 10, 100)
        }
        logs["Inflated market"] = simulate_inflated_market(30_000, 3750, seed)
        logs |= {f"`{name}`": simulate_scenario(name, 1500, seed) for name in SCENARIOS}
        for label, log in logs.items():
            history = History.from_frame(log, RatingScales(FIVE_STARS))
            is_later = history.time_rank >= 0.6 * len(history)
            truth = get_column(history, log, "true_quality")
            models = {
                "Fitted": fit(history.filter_rows(~is_later)),
                "Built in": create_built_in_model(RatingScales(FIVE_STARS)),
            }
            for name, model in models.items():
                _, low, high = model.predict(history.tasks, history.worker_start).T
                is_covered = (low <= truth) & (truth <= high)
                table.setdefault(f"{name}, {seed}", {})[label] = 100 * is_covered[is_later].mean()
    print_table("Coverage", table, list(logs), ".1f")


def print_cuts(cuts: Table) -> None:
    """Print `cuts` and their means, in which a model that does not apply counts as 0."""
    labels = {label for column in cuts.values() for label in column}
    means = {label: mean(column.get(label, 0.0) for column in cuts.values()) for label in labels}
    print_table("Model", cuts | {"Mean": means}, sorted(means, key=lambda n: -means[n]), "z.2f")


def print_table(title: str, table: Table, labels: list[str], number_format: str) -> None:
    print(f"\n| {title} | {' | '.join(table)} |\n|---|{'--:|' * len(table)}")
    for label in labels:
        cells = (format(c[label], number_format) if label in c else "n/a" for c in table.values())
        print(f"| {label} | {' | '.join(cells)} |")
    print(flush=True)


if __name__ == "__main__":
    main()
