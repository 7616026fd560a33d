"""The demo's terminal table: published scores beside plain averages and true quality."""

import polars as pl
from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from renown_models.scale import Scale
from renown_streams.events.output_schema import Change

# True quality varies by category and skills, so it is averaged over a worker's latest tasks.
TRUE_QUALITY_WINDOW = 5
_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 12


class Scoreboard:
    """Tracks the published scores of the workers in `log`, which is rated on `scale`."""

    def __init__(self, log: pl.DataFrame, scale: Scale) -> None:
        self._scale = scale
        self._rows = log.select(
            "worker_id",
            "completed_at",
            average=(pl.col("rating").cum_sum() / pl.col("rating").cum_count()).over("worker_id"),
            truth=pl.col("true_quality")
            .rolling_mean(TRUE_QUALITY_WINDOW, min_samples=1)
            .over("worker_id"),
        )
        self.featured_workers = _select_featured_workers(self._rows)
        self._latest: dict[str, Change] = {}
        self._score_histories: dict[str, list[float]] = {
            worker: [] for worker in self.featured_workers
        }
        self._change_count = 0

    def record_changes(self, changes: list[bytes]) -> None:
        """Update the scores from `changes`, which are JSON records of the changes topic."""
        for change in map(Change.model_validate_json, changes):
            self._latest[change.worker_id] = change
            if change.worker_id in self._score_histories and change.score is not None:
                self._score_histories[change.worker_id].append(change.score)
        self._change_count += len(changes)

    def render_frame(self, sent_count: int) -> Group:
        """Render the state after the first `sent_count` tasks of the log."""
        latest_rows = self._rows.head(sent_count).unique(
            "worker_id", keep="last", maintain_order=True
        )
        scores = [self._latest[worker].score for worker in latest_rows["worker_id"]]
        score_error, average_error = latest_rows.select(
            score=(pl.Series(scores) - pl.col("truth")).abs().mean(),
            average=(pl.col("average") - pl.col("truth")).abs().mean(),
        ).row(0)
        day = self._rows["completed_at"][sent_count - 1].date()
        return Group(
            Text(f"\n{day}: {sent_count:,} tasks in, {self._change_count:,} changes out", "bold"),
            self._render_table(latest_rows),
            Text.assemble(
                f"Mean miss from the truth over all {len(latest_rows):,} workers: ",
                (f"score {score_error:.3f}", "bold cyan"),
                f", average {average_error:.3f}",
            ),
        )

    def _render_table(self, latest_rows: pl.DataFrame) -> Table:
        table = Table("Worker", "Story", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for heading in ("Tasks", "Average", "Score", "90% range", "Truth"):
            table.add_column(heading, justify="right", style="bold cyan" * (heading == "Score"))
        table.add_column("Score so far", style="cyan")
        for worker, label in self.featured_workers.items():
            cells = []
            change = self._latest.get(worker)
            if change:
                _, _, average, truth = latest_rows.row(by_predicate=pl.col("worker_id") == worker)
                cells = [str(change.tasks), f"{average:.2f}", f"{change.score:.2f}"]
                cells += [f"{change.low:.2f}-{change.high:.2f}", f"{truth:.2f}"]
                cells.append(self._render_sparkline(self._score_histories[worker]))
            table.add_row(worker, label, *cells)
        return table

    def _render_sparkline(self, scores: list[float]) -> str:
        width = min(len(scores), _SPARKLINE_WIDTH)
        sampled = (scores[(i + 1) * len(scores) // width - 1] for i in range(width))
        heights = (int(self._scale.to_unit(score) * len(_BARS)) for score in sampled)
        return "".join(_BARS[min(height, len(_BARS) - 1)] for height in heights)


def _select_featured_workers(rows: pl.DataFrame) -> dict[str, str]:
    """Map a worker of each career pattern to its label. Selection uses true quality only."""
    truth = pl.col("truth")
    careers = rows.group_by("worker_id", maintain_order=True).agg(
        tasks=pl.len(),
        level=truth.mean(),
        trend=truth.tail(pl.len() // 4 + 1).mean() - truth.head(pl.len() // 4 + 1).mean(),
        joined=pl.col("completed_at").first().dt.epoch(),
    )
    busy = careers.filter(pl.col("tasks") >= pl.col("tasks").quantile(0.8))
    trend, level = pl.col("trend"), pl.col("level")
    patterns = {
        "turns bad": (busy.filter(trend < -0.5), -trend),
        "gets better": (busy.filter(trend > 0.2), trend),
        "always good": (busy.filter(level > 4.5), level),
        "struggles": (busy.filter(level < 4), -level),
        "very busy": (careers, pl.col("tasks")),
        "newcomer": (careers, pl.col("joined")),
    }
    featured: dict[str, str] = {}
    for label, (candidates, sort_key) in patterns.items():
        unselected = candidates.filter(~pl.col("worker_id").is_in(list(featured)))
        for worker in unselected.sort(sort_key, maintain_order=True)["worker_id"].tail(1):
            featured[worker] = label
    return featured
