"""Workers' profiles: their current score, and a score for each of their categories and skills."""

from collections.abc import Iterator

import numpy as np
from pydantic_core import to_json

from renown_models.arrays import compute_offsets
from renown_models.fold import States
from renown_models.model import DECIMALS, Model
from renown_models.tasks import build_questions
from renown_streams.events.entries import split_skill_lists
from renown_streams.events.output_limits import MAX_RECORD_BYTES, MIN_ESTABLISHED_TASKS
from renown_streams.ledger.format.heads import unpack_states
from renown_streams.ledger.ledgers import Ledgers
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.sharded_reader import ShardedReader, scan_all_heads, split_workers
from renown_streams.native.byte_column import ByteColumn, stack_columns
from renown_streams.publish.profile_encoder import CompetencyScores, encode_competencies
from renown_streams.scoring.current_scores import fold_ledgers, score_heads
from renown_streams.scoring.worker_update import is_stale
from renown_streams.store.base import Store
from renown_streams.store.metadata import StoreMetadata

_MAX_COMPETENCY_BYTES = MAX_RECORD_BYTES - 2_000  # the remainder is for a profile's other fields


def score_competencies(model: Model, counted: Ledgers, states: States) -> CompetencyScores:
    """Score each category and skill in the tasks `counted`, from `model`'s `states` after them.

    Each score equals that of `renown score` for that one category or skill.
    """
    skill_start, skills = split_skill_lists(counted.entries.skills)
    has_category = counted.entries.category.lengths > 0
    categories = counted.entries.category.take(has_category)
    skill_worker = counted.worker.repeat(np.diff(skill_start))
    worker = np.concatenate((counted.worker[has_category], skill_worker))
    distinct, indices = stack_columns(categories, skills).find_distinct()
    texts = np.array(distinct.to_texts(), object)
    rank = texts.argsort().argsort()
    names = np.sort(texts).tolist()

    # There is a query for each name as a category, then for each as a skill.
    name_count = len(names)
    queries = build_questions(
        names + [""] * name_count, [[]] * name_count + [[name] for name in names]
    )
    query = rank[indices] + name_count * (np.arange(len(indices)) >= categories.size)
    pairs, task_counts = np.unique(worker * 2 * name_count + query, return_counts=True)
    worker, query = np.divmod(pairs, max(2 * name_count, 1))
    start = compute_offsets(np.bincount(worker, minlength=counted.worker_ids.size))
    estimate = model.score_pairs(states, queries, start, query).round(DECIMALS)
    kind, name = np.divmod(query, max(name_count, 1))
    name_column = ByteColumn.from_texts(names)
    return CompetencyScores(worker, kind > 0, name_column, name, estimate, task_counts)


def load_tasks_and_states(model: Model, stored: LoadedWorkers) -> tuple[Ledgers, States]:
    """Load the counted tasks of `stored`. Also return each worker's state under `model`."""
    counted = stored.load_ledgers(model.policy).select_counted()
    if is_stale(stored.heads, model).any():
        return counted, fold_ledgers(model, counted)
    return counted, unpack_states(stored.heads.state)


def scan_worker_ids(store: Store) -> Iterator[list[str]]:
    """Yield pages of the worker ids in `store`. An id may repeat."""
    return (heads.worker_id.to_texts() for heads in scan_all_heads(store))


def build_profiles(metadata: StoreMetadata, worker_ids: list[str]) -> Iterator[dict[str, bytes]]:
    """Yield batches of the `Profile` JSON of `worker_ids`, from the store of `metadata`.

    The value of an erased or unknown worker is empty.
    """
    reader = ShardedReader(metadata.store)
    ids = ByteColumn.from_texts(list(dict.fromkeys(worker_ids)))
    stored = LoadedWorkers(reader, ids)
    for workers in split_workers(stored.heads, np.ones(ids.size, np.bool_)):
        batch = stored if len(workers) == ids.size else LoadedWorkers(reader, ids.take(workers))
        yield _encode_profiles(metadata, batch)


def _encode_profiles(metadata: StoreMetadata, stored: LoadedWorkers) -> dict[str, bytes]:
    model = metadata.model
    counted, states = load_tasks_and_states(model, stored)
    scores = score_competencies(model, counted, states)
    lists = encode_competencies(scores, stored.worker_ids.size, _MAX_COMPETENCY_BYTES)
    versions = stored.heads.get_integers("version")
    current = score_heads(metadata.store, model, stored.heads_with_ids)
    has_profile = ~stored.heads.fixed["erased"] & ((versions > 0) | (current.tasks > 0))
    store_fields = {"model": metadata.model_id, "epoch": metadata.epoch}
    profiles = {}
    for worker_id, exists, version, task_count, estimate, percentile, summary, competencies in zip(
        stored.worker_ids.to_texts(),
        has_profile.tolist(),
        versions.tolist(),
        current.tasks.tolist(),
        current.estimate.tolist(),
        model.compute_percentiles(current.estimate[:, 0], current.tasks),
        current.list_summary_fields(model),
        lists.to_bytes_list(),
        strict=True,
    ):
        score, low, high = estimate
        profile = {
            "worker_id": worker_id,
            "score": score,
            "low": low,
            "high": high,
            "tasks": task_count,
            "known": task_count > 0,
            "provisional": task_count < MIN_ESTABLISHED_TASKS,
            "percentile": percentile,
            **summary,
            **store_fields,
            "version": version,
        }
        text = b'%b,"competencies":[%b]}' % (to_json(profile)[:-1], competencies)
        profiles[worker_id] = text if exists else b""
    return profiles
