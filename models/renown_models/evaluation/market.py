"""Descriptive statistics of the market, from the papers' models."""

import numpy as np
import polars as pl
from sklearn.manifold import TSNE

from renown_models.arrays import Ints
from renown_models.evaluation.features import find_indices, get_most_frequent
from renown_models.evaluation.results import CategoryTransitions, Competency, MappedSkill, Transfer
from renown_models.evaluation.sample_size import (
    MIN_NON_MODAL_RATINGS,
    MIN_TASKS,
    MIN_WORKERS,
    NotEnoughData,
    count_non_modal_ratings,
    is_large_enough,
)
from renown_models.fitting import fit
from renown_models.history import History
from renown_models.kinds.hmm import insight
from renown_models.kinds.transfer.insight import transfer_effects
from renown_models.model import Model
from renown_models.names import hash_names

_MAX_CATEGORIES = 12
_MAX_SKILLS = 60
_MIN_SKILLS = 5
_MAX_STANDARD_ERROR = 0.15  # of a marginal effect


def compute_category_transitions(history: History) -> CategoryTransitions:
    """Apply the first paper's equation 2 to the most frequent categories of `history`."""
    category = history.tasks.category
    worker = history.worker
    frequent_codes = get_most_frequent(category, _MAX_CATEGORIES).tolist()
    codes = [code for code in frequent_codes if is_large_enough(worker[category == code])]
    if len(codes) < 2:
        raise NotEnoughData(
            f"two categories that each have {MIN_TASKS} tasks of {MIN_WORKERS} workers"
        )
    codes.sort(key=history.names.__getitem__)
    first_rows = np.full((len(codes), len(history.worker_ids)), len(history))
    last_rows = np.full_like(first_rows, -1)
    for index, code in enumerate(codes):
        rows = np.flatnonzero(category == code)
        np.minimum.at(first_rows[index], worker[rows], rows)
        np.maximum.at(last_rows[index], worker[rows], rows)
    shares = [((first_rows < ends).sum(axis=1) / (ends >= 0).sum()).tolist() for ends in last_rows]
    return CategoryTransitions(categories=[history.names[code] for code in codes], shares=shares)


def estimate_transfers(history: History) -> list[Transfer]:
    """Return the transfer effects between categories of `history` (first paper, table 2).

    Shrinkage is disabled, or rare pairs would inherit the pooled significance. An effect above 1 in
    magnitude implies ratings outside the scale and results from reputations with almost no
    variance, so it is dropped, as is one with a large standard error.
    """
    categories = compute_category_transitions(history).categories
    effect = pl.col("marginal_effect")
    effects = transfer_effects(fit(history, "lds", {"spread": 1000})).filter(
        ~pl.col("pooled"),
        pl.col("target").is_in(categories),
        pl.col("source").is_in(categories),
        effect.abs() <= 1,
        (effect / pl.col("coefficient") * pl.col("standard_error")).abs() <= _MAX_STANDARD_ERROR,
    )
    transfers = [Transfer.model_validate(row) for row in effects.iter_rows(named=True)]
    transfers = [
        transfer
        for transfer in transfers
        if _has_enough_transitions(history, transfer.source, transfer.target)
    ]
    if all(transfer.source == transfer.target for transfer in transfers):
        raise NotEnoughData(
            f"{MIN_TASKS} tasks of {MIN_WORKERS} workers that follow work in another "
            f"category, and give its effect a standard error below {_MAX_STANDARD_ERROR}"
        )
    return transfers


def _has_enough_transitions(history: History, source: str, target: str) -> bool:
    """Return whether enough tasks in `target`, with varied ratings, follow one in `source`."""
    in_source, in_target = history.tasks.category == hash_names([source, target])[:, None]
    source_count = in_source.cumsum() - in_source
    worker = history.worker
    mask = in_target & (source_count > source_count[history.worker_start[worker]])
    return (
        is_large_enough(worker[mask])
        and count_non_modal_ratings(history.tasks.rating[mask]) >= MIN_NON_MODAL_RATINGS
    )


def summarize_distinct_competencies(hmm: Model, history: History) -> list[Competency]:
    """Summarize the competencies of `hmm`. Raise NotEnoughData unless two have leading skills."""
    summaries = summarize_competencies(hmm, history)
    if sum(bool(summary.leading) for summary in summaries) < 2:
        raise NotEnoughData("skills or categories that tell two competencies apart")
    return summaries


def summarize_competencies(hmm: Model, history: History) -> list[Competency]:
    """Summarize `hmm` from the Viterbi paths of `history` (second paper, appendices H and I)."""
    paths = insight.viterbi_paths(hmm, history)
    worker = history.worker
    top_states = [len(qualities) - 1 for qualities in insight.state_qualities(hmm)]
    counts = [
        count_state_changes(path, worker, top_state)
        for path, top_state in zip(paths.T, top_states, strict=True)
    ]
    total_in_top = sum(in_top for in_top, _, _ in counts)
    demands = insight.competency_weights(hmm, history.tasks).mean(axis=0)
    return [
        Competency(
            leading=leading,
            demand=demand,
            supply=in_top / total_in_top if total_in_top >= MIN_WORKERS * len(counts) else None,
            state_changes=changes,
            moves_down=decreases,
        )
        for leading, demand, (in_top, changes, decreases) in zip(
            insight.leading_skills(hmm, history), demands, counts, strict=True
        )
    ]


def count_state_changes(path: Ints, worker: Ints, top_state: int) -> tuple[int, int, int]:
    """Count in `path` the workers who end in `top_state`, the state changes, and the decreases."""
    is_relevant = path != insight.UNTOUCHED
    state = path[is_relevant]
    worker = worker[is_relevant]
    is_last = np.diff(worker, append=-1) != 0
    steps = np.diff(state)[~is_last[:-1]]
    return int(np.sum(state[is_last] == top_state)), int(np.sum(steps != 0)), int(np.sum(steps < 0))


def project_skills(hmm: Model, history: History, seed: int) -> list[MappedSkill]:
    """Project the vectors in `hmm` of the most frequent skills of `history` to 2D, by t-SNE."""
    vectors = insight.skill_vectors(hmm)
    codes = get_most_frequent(history.tasks.skills, _MAX_SKILLS)
    counts = np.bincount(find_indices(codes, history.tasks.skills))[: len(codes)]
    names = [history.names[code] for code in codes[np.argsort(-counts, kind="stable")]]
    names = [name for name in names if name in vectors]
    if len(names) < _MIN_SKILLS or len(hmm.competencies) < 2:
        raise NotEnoughData(f"at least {_MIN_SKILLS} skills")
    table = np.array([vectors[name] for name in names])
    tsne = TSNE(perplexity=len(names) / 3, metric="cosine", method="exact", random_state=seed)
    return [
        MappedSkill(name=name, x=x, y=y, competency=int(vectors[name].argmax()))
        for name, (x, y) in zip(names, tsne.fit_transform(table).tolist(), strict=True)
    ]
