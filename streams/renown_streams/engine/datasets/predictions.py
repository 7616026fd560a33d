"""Predicting each rating of a log from the worker's earlier tasks."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from renown_models.model import DECIMALS, Model
from renown_streams.engine.datasets.log_history import resolve_log_in_parts
from renown_streams.engine.policy_checks import check_chunks
from renown_streams.ingest.log_reader import EventChunk
from renown_streams.ledger.conflicts import Conflict
from renown_streams.native.byte_column import concat_rows, stack_columns

_BATCH_ROWS = 100_000


def predict_log(
    chunks: Iterable[EventChunk], model: Model, on_chunk: Callable[[EventChunk], None]
) -> tuple[Iterator[tuple[str, str]], list[Conflict]]:
    """Return each task's id and prediction by `model` in log order, and the rating conflicts.

    `on_chunk` receives each of `chunks` as it is read.
    """
    rows = [np.empty(0, np.int64)]
    scores = [np.empty(0)]
    ids = []
    conflicts = []
    chunks = check_chunks(chunks, model.policy, model.currency)
    for tasks, row, part_conflicts, _ in resolve_log_in_parts(chunks, on_chunk, model.policy):
        estimates = model.predict(tasks.to_model_input(model.scales), tasks.start)
        rows.append(row)
        scores.append(estimates[:, 0].copy())
        ids.append(concat_rows(tasks.entries.task_id))
        conflicts += part_conflicts
    order = np.concatenate(rows).argsort()
    predicted = np.concatenate(scores)
    task_ids = stack_columns(*ids)
    format_score = f"{{:.{DECIMALS}f}}".format
    parts = (
        zip(
            task_ids.take(indices).to_texts(),
            map(format_score, predicted[indices].tolist()),
            strict=True,
        )
        for indices in np.split(order, range(_BATCH_ROWS, len(order), _BATCH_ROWS))
    )
    return chain.from_iterable(parts), conflicts
