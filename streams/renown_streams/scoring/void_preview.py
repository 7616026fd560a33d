"""The effect on published scores of voiding some employers' tasks. Nothing is written."""

from typing import NamedTuple

import numpy as np

from renown_models.model import DECIMALS, Model
from renown_streams.ledger.ledgers import Ledgers
from renown_streams.ledger.sharded_reader import read_ledgers
from renown_streams.native.byte_column import ByteColumn
from renown_streams.scoring.current_scores import fold_ledgers
from renown_streams.store.metadata import StoreMetadata


class VoidEffect(NamedTuple):
    """A worker's `score` now, and after voiding this many `tasks`."""

    worker_id: str
    tasks: int
    score: float
    if_voided: float


def preview_voids(
    metadata: StoreMetadata, worker_ids: list[str], employer_ids: list[str]
) -> list[VoidEffect]:
    """Return the effect on each of the distinct `worker_ids` that has a task of `employer_ids`.

    The ledgers and the model are those of the store of `metadata`.
    """
    ids = ByteColumn.from_texts(worker_ids)
    ledgers = read_ledgers(metadata.store, ids, metadata.model.policy).select_counted()
    is_voided = np.isin(ledgers.entries.employer_id.to_texts(), employer_ids)
    void_counts = np.bincount(ledgers.worker[is_voided], minlength=len(worker_ids)).tolist()
    before = _score_ledgers(metadata.model, ledgers)
    after = _score_ledgers(metadata.model, ledgers.take(~is_voided))
    effects = map(VoidEffect, worker_ids, void_counts, before, after)
    return [effect for effect in effects if effect.tasks]


def _score_ledgers(model: Model, ledgers: Ledgers) -> list[float]:
    states = fold_ledgers(model, ledgers)
    scores: list[float] = model.score(states)[:, 0, 0].round(DECIMALS).tolist()
    return scores
