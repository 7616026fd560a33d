"""The explanation of a score for staff. Every value comes from refolding the worker's tasks."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from renown_models.arrays import Floats, Ints
from renown_models.scale import Scale
from renown_models.tasks import build_questions
from renown_streams.ledger.ledgers import Ledgers
from renown_streams.queries.corrections import list_corrections
from renown_streams.queries.requests import ExplainRequest
from renown_streams.queries.results import Competency, NextRating, Point, Source, Split, TaskEffect
from renown_streams.queries.score_difference import explain_difference
from renown_streams.queries.task_history import NO_ROWS, TaskHistory, compute_average, round_score
from renown_streams.queries.task_search import match_tasks, search_uncounted_tasks
from renown_streams.queries.tier_explanation import explain_tiers

MAX_GROUPS = 12  # of categories, and of skills
MAX_HISTORY_POINTS = 300
MAX_LOW_POINTS = 200  # of those, chosen for their low rating
# Leaving out a task refolds all later ones, so a page of early tasks is truncated to this cost.
MAX_FOLD_STEPS_PER_PAGE = 1_000_000


class _TaskGroup(NamedTuple):
    name: str
    rows: Ints


class StaffExplainer:
    """Explains `history` for `request`. `counted` has the counted rows of the worker's `ledger`."""

    def __init__(
        self, history: TaskHistory, ledger: Ledgers, counted: Ledgers, request: ExplainRequest
    ) -> None:
        self._history = history
        self._ledger = ledger
        self._counted = counted
        self._request = request
        self._trajectory = history.compute_trajectory()
        self._score = history.estimate[0]
        self._ratings = counted.get_public_ratings()

    def build_fields(self) -> dict[str, Any]:
        """Return the fields that `results.Explanation` adds to a score."""
        categories = _find_largest_groups(
            [name or ""] for name in self._counted.get_values("category")
        )
        skills = _find_largest_groups(names or () for names in self._counted.get_values("skills"))
        ranked_rows, costs = self._history.rank_by_cost()
        # A task with only a private rating compares as NaN, and can be the costliest too.
        is_costly = (costs > 0) & ~(self._history.compare_ratings(ranked_rows, self._score) >= 0)
        costliest_rows = ranked_rows[is_costly][:1]
        listed_rows = self._sort_rows(ranked_rows)
        if search := (self._request.search or "").strip():
            listed_rows = listed_rows[match_tasks(self._counted, search)[listed_rows]]
        page_rows = self._get_page(listed_rows)
        end = self._request.offset + len(page_rows)
        tiers = explain_tiers(self._history, "this worker's")
        return {
            "next_tier": tiers.next_tier,
            "tier_sentences": tiers.sentences,
            "prior": self._trajectory[0, 0],
            **self._explain_gap(),
            "idle": round_score(self._score - self._trajectory[-1, 0]),
            "split": self._build_split() if self._request.has_names else None,
            "sources": [self._build_source(group) for group in categories],
            "competencies": [
                *(self._build_competency("category", group) for group in categories if group.name),
                *(self._build_competency("skill", group) for group in skills),
            ],
            "next_rating": self._build_next_ratings(),
            "costliest": next(iter(self._build_effects(costliest_rows)), None),
            "effects": self._build_effects(page_rows),
            "matching": len(listed_rows),
            "uncounted": search_uncounted_tasks(self._ledger, search) if search else [],
            "next_offset": end if end < len(listed_rows) else None,
            "history": self._build_points(self._sample_rows(costliest_rows)),
            "corrections": list_corrections(self._ledger),
        }

    def _explain_gap(self) -> dict[str, Any]:
        average = compute_average(self._ratings)
        if average is None:
            return {"gap": [], "sentences": [], "coded_sentences": []}
        parts, sentences = explain_difference(self._history.drop_private_ratings(), self._score)
        texts = [sentence.text for sentence in sentences]
        return {"gap": parts, "sentences": texts, "coded_sentences": sentences}

    def _sort_rows(self, ranked_rows: Ints) -> Ints:
        """Return all rows in the request's order. Those not in `ranked_rows` follow by time."""
        latest_first = self._history.rows[::-1]
        if self._request.order == "latest":
            return latest_first
        if self._request.order == "best":
            ranked_rows = ranked_rows[::-1]
        return np.concatenate((ranked_rows, latest_first[len(ranked_rows) :]))

    def _get_page(self, rows: Ints) -> Ints:
        page_rows = rows[self._request.offset :][: self._request.limit]
        steps_per_row = len(self._history.rows) - page_rows.min() if len(page_rows) else 1
        return page_rows[: max(MAX_FOLD_STEPS_PER_PAGE // steps_per_row, 1)]

    def _build_effects(self, rows: Ints) -> list[TaskEffect]:
        tasks = self._counted.take(rows).to_task_records()
        scores_without = self._history.score_without_each(rows)
        return [
            TaskEffect(
                **_to_estimate_fields(self._trajectory[row + 1]),
                task_id=task["task_id"],
                at=task["rated_at"] or task["completed_at"],
                rating=task["rating"],
                is_imputed=task["is_imputed"],
                outcome=task["outcome"],
                private_rating=task["private_rating"],
                employer_id=task["employer_id"],
                category=task["category"],
                skills=task["skills"] or [],
                effect=round_score(self._trajectory[row + 1, 0] - self._trajectory[row, 0]),
                without=score_without,
            )
            for row, task, score_without in zip(rows, tasks, scores_without, strict=True)
        ]

    def _build_split(self) -> Split:
        matching_rows = np.flatnonzero(self._history.find_matching_tasks())
        matching_score = self._history.estimate_after([matching_rows])[0, 0]
        return Split(
            matching_tasks=len(matching_rows),
            from_matching=round_score(matching_score - self._trajectory[0, 0]),
            from_related=round_score(self._score - matching_score),
        )

    def _build_source(self, group: _TaskGroup) -> Source:
        other_rows = np.delete(self._history.rows, group.rows)
        effect = round_score(self._score - self._history.estimate_after([other_rows])[0, 0])
        return Source(category=group.name or None, tasks=len(group.rows), effect=effect)

    def _build_competency(
        self, kind: Literal["category", "skill"], group: _TaskGroup
    ) -> Competency:
        category = group.name if kind == "category" else ""
        skills = [group.name] if kind == "skill" else []
        query = build_questions([category], [skills], self._request.criteria.day)
        [estimate] = self._history.estimate_after([NO_ROWS], self._history.state, query)
        [group_estimate] = self._history.estimate_after([group.rows], query=query)
        return Competency(
            **_to_estimate_fields(estimate),
            kind=kind,
            name=group.name,
            tasks=len(group.rows),
            average=compute_average(self._ratings[group.rows]),
            from_related=round_score(estimate[0] - group_estimate[0]),
        )

    def _build_next_ratings(self) -> list[NextRating]:
        ratings = _sample_ratings(self._history.model.scale)
        return [
            NextRating(
                **_to_estimate_fields(estimate),
                rating=rating,
                effect=round_score(estimate[0] - self._score),
            )
            for rating, estimate in zip(ratings, self._history.estimate_next(ratings), strict=True)
        ]

    def _sample_rows(self, costliest_rows: Ints) -> Ints:
        """Return the rows of `history`: `costliest_rows`, the lowest ratings and an even sample."""
        all_rows = self._history.rows
        if len(all_rows) <= MAX_HISTORY_POINTS:
            return all_rows
        ratings = self._counted.get_numbers("rating")
        lowest_rows = np.lexsort((-all_rows, ratings))[:MAX_LOW_POINTS]
        is_low = ratings[lowest_rows] < (compute_average(ratings) or 0)
        kept_rows = np.concatenate((costliest_rows, lowest_rows[is_low], all_rows[[0, -1]]))
        other_rows = np.setdiff1d(all_rows, kept_rows)
        dropped_count = len(all_rows) - MAX_HISTORY_POINTS
        indices = np.linspace(0, len(other_rows) - 1, len(other_rows) - dropped_count)
        return np.union1d(kept_rows, other_rows[indices.round().astype(np.int64)])

    def _build_points(self, rows: Ints) -> list[Point]:
        rating_sums = np.nancumsum(self._ratings)
        counts = np.cumsum(~np.isnan(self._ratings))
        return [
            Point(
                **_to_estimate_fields(self._trajectory[row + 1]),
                task_id=task["task_id"],
                at=task["rated_at"] or task["completed_at"],
                rating=task["rating"],
                is_imputed=task["is_imputed"],
                outcome=task["outcome"],
                average=round_score(rating_sums[row] / counts[row]) if counts[row] else None,
            )
            for row, task in zip(rows, self._counted.take(rows).to_task_records(), strict=True)
        ]


def _find_largest_groups(names_by_row: Iterable[Iterable[str]]) -> list[_TaskGroup]:
    """Return the MAX_GROUPS most frequent names in `names_by_row`, each with its rows."""
    rows_by_name = defaultdict(list)
    for row, names in enumerate(names_by_row):
        for name in names:
            rows_by_name[name].append(row)
    top_names = sorted(rows_by_name, key=lambda name: -len(rows_by_name[name]))[:MAX_GROUPS]
    return [_TaskGroup(name, np.array(rows_by_name[name])) for name in top_names]


def _sample_ratings(scale: Scale) -> Floats:
    """Return ratings in steps of 1 if `scale` is short, or else five evenly spaced ones."""
    span = scale.highest - scale.lowest
    return np.linspace(scale.lowest, scale.highest, int(span) + 1 if span in range(2, 11) else 5)


def _to_estimate_fields(estimate: Floats) -> dict[str, Any]:
    return dict(zip(("score", "low", "high"), estimate.tolist(), strict=True))
