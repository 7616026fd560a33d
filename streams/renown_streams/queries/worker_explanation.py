"""The explanation that a worker may see.

Private ratings affect it only through the score, which counts them in groups. Every statement
about a single task is computed from public ratings alone.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from renown_models.arrays import Ints
from renown_streams.ledger.ledgers import VOIDED_STATUS, Ledgers
from renown_streams.queries.limits import MIN_ESTABLISHED_TASKS
from renown_streams.queries.results import PublicRating, Sentence
from renown_streams.queries.score_difference import (
    create_sentence,
    explain_difference,
    format_figure,
)
from renown_streams.queries.task_history import NO_ROWS, TaskHistory, compute_average
from renown_streams.queries.tier_explanation import explain_tiers

RATINGS_PER_DIRECTION = 3

_SCORE = "Your score is {score}. It is the rating that a new employer can be expected to give you"
_INTERVAL = "and could well be anywhere from {low} to {high}."
_START = "Everyone starts at {prior}, and ratings move the score from there."
_TOP = "A top rating from a new employer on your next task would"
_TEMPLATES = {
    "score": f"{_SCORE} for the kind of work that you do, {_INTERVAL}",
    "score_for_work": f"{_SCORE} for this kind of work, {_INTERVAL}",
    "no_ratings": f"{_START} You have no public ratings.",
    "one_rating": f"{_START} You have 1 public rating.",
    "ratings": _START + " You have {count:,} public ratings.",
    "one_imputed": "One task has no rating, and counts as a rating of {rating} because of how it "
    "ended.",
    "imputed_ratings": "{count:,} tasks have no rating, and count as ratings that average {rating} "
    "because of how they ended.",
    "private_ratings": "Employers can also rate in private. Such ratings count, and are not shown.",
    "one_withdrawn": "One more rating has been withdrawn, and does not count.",
    "withdrawn": "{count:,} more ratings have been withdrawn, and do not count.",
    "average": "The plain average of your public ratings is {average}. "
    "Your score is not an average.",
    "top_keeps": _TOP + " leave it at about {after}.",
    "top_raises": _TOP + " take it to about {after}.",
    "provisional": "Until you have {count} rated tasks, the score is provisional.",
    "provisional_for_work": "Until you have {count} rated tasks of this kind, "
    "the score is provisional.",
}


class WorkerExplainer:
    """Explains `history` to the worker. `counted` has the counted rows of their `ledger`."""

    def __init__(self, history: TaskHistory, ledger: Ledgers, counted: Ledgers) -> None:
        self._history = history
        self._public_history = history.drop_private_ratings()
        self._public_tasks = counted.select_publicly_rated()
        self._withdrawn_count = int(
            np.count_nonzero(ledger.find_public_ratings() & (ledger.status == VOIDED_STATUS))
        )
        self._scale = history.model.scale
        self._score = history.estimate[0]
        self._prior = history.estimate_after([NO_ROWS])[0, 0]
        self._average = compute_average(self._public_tasks.get_public_ratings())

    def build_fields(self) -> dict[str, Any]:
        """Return the fields that `results.WorkerExplanation` adds to a score."""
        sentences = [*self._describe_score(), *self._describe_difference(), *self._describe_next()]
        tiers = explain_tiers(self._history, "your")
        sentences += tiers.sentences
        return {
            "next_tier": tiers.next_tier,
            "prior": self._prior,
            "sentences": [sentence.text for sentence in sentences],
            "coded_sentences": sentences,
            "ratings_that_matter": self._find_influential_ratings(),
        }

    def _create_sentence(self, code: str, **figures: float) -> Sentence:
        return create_sentence(code, _TEMPLATES[code], self._scale, **figures)

    def _describe_score(self) -> Iterator[Sentence]:
        score, low, high = self._history.estimate.tolist()
        code = "score_for_work" if self._history.has_query_names else "score"
        yield self._create_sentence(code, score=score, low=low, high=high)
        is_imputed = self._public_tasks.entries.is_imputed
        imputed_ratings = self._public_tasks.get_numbers("rating")[is_imputed]
        rating_count = len(is_imputed) - len(imputed_ratings)
        code = {0: "no_ratings", 1: "one_rating"}.get(rating_count, "ratings")
        yield self._create_sentence(code, prior=self._prior, count=rating_count)
        if count := len(imputed_ratings):
            code = "one_imputed" if count == 1 else "imputed_ratings"
            yield self._create_sentence(code, count=count, rating=float(imputed_ratings.mean()))
        if self._history.model.private_scale:
            yield self._create_sentence("private_ratings")
        if self._withdrawn_count:
            code = "one_withdrawn" if self._withdrawn_count == 1 else "withdrawn"
            yield self._create_sentence(code, count=self._withdrawn_count)

    def _describe_difference(self) -> Iterator[Sentence]:
        if self._average is not None:
            yield self._create_sentence("average", average=self._average)
            yield from explain_difference(self._public_history, self._score).sentences

    def _describe_next(self) -> Iterator[Sentence]:
        scale = self._scale
        next_score = self._history.estimate_next(np.array([scale.highest], np.float64))[0, 0]
        is_unchanged = format_figure(next_score, scale) == format_figure(self._score, scale)
        yield self._create_sentence("top_keeps" if is_unchanged else "top_raises", after=next_score)
        if self._history.count_matching_tasks() < MIN_ESTABLISHED_TASKS:
            code = "provisional_for_work" if self._history.has_query_names else "provisional"
            yield self._create_sentence(code, count=MIN_ESTABLISHED_TASKS)

    def _find_influential_ratings(self) -> list[PublicRating]:
        ranked_rows, costs = self._public_history.rank_by_cost()
        signs = self._public_history.compare_ratings(ranked_rows, self._score)
        rows_by_direction: dict[Any, Ints] = {
            "lowers": ranked_rows[(costs > 0) & (signs < 0)],
            "raises": ranked_rows[(costs < 0) & (signs > 0)][::-1],
        }
        return [
            PublicRating(
                task_id=task["task_id"],
                at=task["rated_at"] or task["completed_at"],
                rating=task["rating"],
                is_imputed=task["is_imputed"],
                outcome=task["outcome"],
                category=task["category"],
                skills=task["skills"] or [],
                direction=direction,
            )
            for direction, rows in rows_by_direction.items()
            for task in self._public_tasks.take(rows[:RATINGS_PER_DIRECTION]).to_task_records()
        ]
