"""Print the precision and recall of `renown raters` on planted rings and spiteful raters.

python scripts/benchmarks/raters.py
"""

from collections import Counter

import polars as pl

from renown_models.raters.outliers import find_outliers
from renown_models.raters.rings import find_rings
from renown_models.simulation.abuse import RING, SPITE
from renown_models.simulation.inflated import simulate_inflated_market
from renown_models.tasks import MICROSECONDS_PER_DAY

SEEDS = (11, 12, 13)
MIN_ACTIVE_TASKS = 10


def prepare_tasks(log: pl.DataFrame) -> pl.DataFrame:
    """Return `log` as the detectors take it: ratings on [0, 1], and a `day` column."""
    day = pl.col("completed_at").dt.epoch("us") / MICROSECONDS_PER_DAY
    return log.with_columns(rating=(pl.col("rating") - 1) / 4, day=day)


def run_detectors(log: pl.DataFrame) -> dict[str, tuple[set[str], set[str]]]:
    """Run each detector on `log`. Return the ids that it flags and the ids that were planted."""
    tasks = prepare_tasks(log)
    spite, ring = (tasks.filter(planted=kind) for kind in (SPITE, RING))
    outlier_ids = set(find_outliers(tasks)["employer_id"])
    detected_rings = find_rings(tasks)
    active_ids = set(tasks.filter(pl.len().over("employer_id") >= MIN_ACTIVE_TASKS)["employer_id"])
    rings_without_amounts = find_rings(tasks.with_columns(amount=pl.lit(None, pl.Float64)))
    accounts = {employer for ids in detected_rings["employer_ids"] for employer in ids}
    return {
        "Spiteful raters": (outlier_ids, set(spite["employer_id"])),
        f"Those with {MIN_ACTIVE_TASKS} tasks or more": (
            outlier_ids & active_ids,
            set(spite["employer_id"]) & active_ids,
        ),
        "Workers with a ring": (set(detected_rings["worker_id"]), set(ring["worker_id"])),
        "The rings' accounts": (accounts, set(ring["employer_id"])),
        "Workers with a ring, in a log without amounts": (
            set(rings_without_amounts["worker_id"]),
            set(ring["worker_id"]),
        ),
    }


def main() -> None:
    totals: dict[str, Counter[str]] = {}
    for seed in SEEDS:
        clean_log = simulate_inflated_market(80_000, 10_000, seed).with_columns(planted=pl.lit(""))
        false_positives = run_detectors(clean_log)
        planted = run_detectors(
            simulate_inflated_market(80_000, 10_000, seed, ring_count=100, spiteful_count=100)
        )
        for name, (flagged, planted_ids) in planted.items():
            totals.setdefault(name, Counter()).update(
                flagged=len(flagged),
                planted=len(planted_ids),
                both=len(flagged & planted_ids),
                alarms=len(false_positives[name][0]),
            )
    print("| | Planted | Precision | Recall | Flagged when none is planted |\n|---|" + "--:|" * 4)
    for name, counts in totals.items():
        precision = counts["both"] / max(counts["flagged"], 1)
        recall = counts["both"] / counts["planted"]
        cells = f"{counts['planted']:,} | {precision:.0%} | {recall:.0%} | {counts['alarms']}"
        print(f"| {name} | {cells} |")


if __name__ == "__main__":
    main()
