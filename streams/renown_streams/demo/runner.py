"""Setup of the demo, and its terminal and browser modes."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl
from numba.core import event
from rich.console import Console
from rich.live import Live

from renown_models.fitting import fit
from renown_models.history import History
from renown_models.scale import RatingScales
from renown_models.simulation.inflated import simulate_inflated_market
from renown_models.simulation.marketplace import FIVE_STARS
from renown_streams.demo.scoreboard import Scoreboard
from renown_streams.demo.simulated_market import SimulatedMarket
from renown_streams.queries.reputations import Reputations
from renown_streams.store.sqlite_store import SqliteStore
from renown_streams.web.access import Access, format_url
from renown_streams.web.feed import Feed

FRAME_COUNT = 60
FRAME_INTERVAL_SECONDS = 0.1
PRELOADED_SHARE = 0.7
LIVE_TASK_INTERVAL_SECONDS = 0.4
MAX_BATCH_SIZE = 20_000


class Demo(NamedTuple):
    log: pl.DataFrame
    store: SqliteStore
    market: SimulatedMarket
    board: Scoreboard


def _create_stderr_console() -> Console:
    return Console(stderr=True, highlight=False, markup=False, soft_wrap=True)


class _CompilingNotice(event.Listener):  # type: ignore[misc]
    has_printed = False

    def on_start(self, _: object) -> None:
        if not self.has_printed:
            _create_stderr_console().print(
                "Compiling the filter, which takes a minute or so, and only the first time."
            )
        self.has_printed = True

    def on_end(self, _: object) -> None:
        pass


@contextmanager
def set_up_demo(task_count: int, worker_count: int, seed: int) -> Iterator[Demo]:
    """Yield a simulated log, and a temporary store with a model fitted to its first half."""
    with (
        event.install_listener("numba:compile", _CompilingNotice()),
        TemporaryDirectory(prefix="renown-demo-") as directory,
    ):
        log = simulate_inflated_market(task_count, worker_count, seed)
        _create_stderr_console().print(
            f"Simulated {task_count:,} rated tasks. Fitting a model to the first half."
        )
        with _create_stderr_console().status("fitting"):
            history = History.from_frame(log.head((task_count + 1) // 2), RatingScales(FIVE_STARS))
            model = fit(history)
        _create_stderr_console().print(
            "Streaming them through the updater into a temporary SQLite store."
        )
        store = SqliteStore(Path(directory, "renown.db"), create=True)
        try:
            yield Demo(log, store, SimulatedMarket(log, model, store), Scoreboard(log, FIVE_STARS))
        finally:
            store.close()


def run_in_terminal(demo: Demo) -> None:
    """Stream the log of `demo`. Animate the scores on a terminal, or else print the last frame."""
    console = Console(highlight=False)
    log, _, market, board = demo
    batch_size = min(-(-len(log) // FRAME_COUNT), MAX_BATCH_SIZE)
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while market.sent_count < len(log):
            next_frame = time.monotonic() + FRAME_INTERVAL_SECONDS
            board.record_changes(market.apply_tasks(batch_size))
            if console.is_terminal:
                live.update(board.render_frame(market.sent_count), refresh=True)
                time.sleep(max(next_frame - time.monotonic(), 0))
    console.print(board.render_frame(market.sent_count))
    _create_stderr_console().print(
        "\nTo watch this market in a browser, run `renown demo --serve`."
    )


def run_in_browser(demo: Demo, access: Access) -> None:
    """Preload most of the log of `demo`, then serve the page on `access` and stream the rest."""
    from renown_streams.web.server import Server

    log, store, market, board = demo
    while (remaining := int(PRELOADED_SHARE * len(log)) - market.sent_count) > 0:
        market.apply_tasks(min(remaining, MAX_BATCH_SIZE))
    reputations = Reputations(store)
    server = Server(reputations, access, partial(_stream_tasks, market))
    with access.open_listener() as listener:
        featured_worker = max(
            board.featured_workers,
            key=lambda worker: _compute_gap_from_average(reputations, worker),
        )
        print(f"Open {format_url(listener)}#worker={featured_worker} (Ctrl+C stops it)", flush=True)
        server.run_until_signalled(listener)


def _compute_gap_from_average(reputations: Reputations, worker: str) -> float:
    """Return how far the score of `worker` is from their plain average, or 0 if provisional."""
    explanation = reputations.explain(worker)
    return 0 if explanation.provisional else abs(explanation.score - (explanation.average or 0))


async def _stream_tasks(market: SimulatedMarket, feed: Feed) -> None:
    feed.set_status(True, "from a simulated market")
    while True:
        feed.publish(await asyncio.to_thread(market.apply_tasks, 1))
        await asyncio.sleep(LIVE_TASK_INTERVAL_SECONDS)
