"""A model: a kind, its parameters and the rating scale."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from renown_models.arrays import Flags, Floats, Ints
from renown_models.competencies import CompetencyTable
from renown_models.errors import RenownError
from renown_models.fold import ASK, NO_TASK, STEP, Job, Predictions, Program, States
from renown_models.kinds import Kind, Stage, load_kind, validate_policy
from renown_models.policy import NO_POLICY, Policy
from renown_models.population import Name, Population, build_name_questions
from renown_models.scale import RatingScales, Scale
from renown_models.tasks import Tasks

DECIMALS = 6  # of a score that is stored or published
# The initial allowance for the growth of a state, in floats. The buffer doubles when it is full.
_GROWTH_PER_RUN = 128


@dataclass(frozen=True, eq=False)
class Model:
    """Every score that a model returns is on its `scale`.

    `competencies` names the latent competencies, if the kind has any.
    `categories` and `skills` are those it was fitted on. `details` is JSON for display.
    `private_scale` is that of private ratings, where the marketplace has them.
    `population` is None unless it was fitted, and in a file of format 1.
    `policy` says how stored tasks become the model's tasks, and defines the tiers.
    `currency` is that of the amounts that it was fitted on, if the log named one.
    """

    kind: str
    scale: Scale
    parameters: Any
    competencies: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    text_is_description: bool = False
    details: dict[str, Any] = field(default_factory=dict)
    private_scale: Scale | None = None
    population: Population | None = None
    policy: Policy = NO_POLICY
    currency: str | None = None

    def __post_init__(self) -> None:
        self.policy.validate_scale(self.scale)
        validate_policy(self.kind, self.policy)
        for tier in self.policy.tiers if not self.population else ():
            if tier.metric == "percentile":
                raise RenownError(
                    f"the policy's tier {tier.name!r} goes by percentile, and this model has no "
                    "percentiles: use one that `renown fit` makes, or the metric score or low"
                )
        rates = self.policy.exchange_rates
        if rates and self.currency and self.currency not in rates:
            raise RenownError(
                f"the model was fitted on amounts in {self.currency!r}, which is not in the "
                "policy's exchange_rates: add its rate, or fit again with the policy"
            )

    @property
    def scales(self) -> RatingScales:
        """`scale` and `private_scale` as one value."""
        return RatingScales(self.scale, self.private_scale)

    def fold(
        self,
        tasks: Tasks,
        worker_start: Ints,
        states: States | None = None,
        rows: Ints | None = None,
    ) -> States:
        """Return each worker's state after their tasks, starting from `states` or from no tasks.

        Worker w applies `rows[worker_start[w]:worker_start[w + 1]]`. `rows` defaults to all.
        """
        rows = np.arange(len(tasks.day)) if rows is None else rows
        program = Program(worker_start, np.full(len(rows), STEP, np.uint8), rows)
        return self.run(program, tasks, states or States.create_empty(len(worker_start) - 1))[0]

    def score(self, states: States, questions: Tasks | None = None) -> Floats:
        """Return score, low and high for every state and question: shape (states, questions, 3).

        `questions` defaults to the one that gives the published score.
        """
        questions = questions or self._published_question
        worker_count = len(states.start) - 1
        question_count = len(questions.day)
        pair_start = question_count * np.arange(worker_count + 1)
        question_rows = np.tile(np.arange(question_count), worker_count)
        estimates = self.score_pairs(states, questions, pair_start, question_rows)
        return estimates.reshape(worker_count, question_count, 3)

    def score_pairs(
        self, states: States, questions: Tasks, pair_start: Ints, question_rows: Ints
    ) -> Floats:
        """Return score, low and high for each of `question_rows`, which index `questions`.

        State w answers `question_rows[pair_start[w]:pair_start[w + 1]]`.
        """
        program = Program(pair_start, np.full(len(question_rows), ASK, np.uint8), question_rows)
        return self.run(program, questions, states, questions)[1].estimates

    def score_after_rows(
        self, tasks: Tasks, worker_start: Ints, last_rows: Ints, questions: Tasks | None = None
    ) -> Floats:
        """Return score, low and high just after each of `last_rows`, folding each worker once.

        A row of NO_TASK stands for a worker with no tasks. `questions` has one question for each
        of `last_rows`, or one for all. It defaults to the one that gives the published score.
        """
        questions = questions or self._published_question
        task_count = len(tasks.day)
        # Steps get even positions, and each question the odd position after its row.
        positions = np.concatenate([2 * np.arange(task_count), 2 * last_rows + 1])
        order = positions.argsort(kind="stable")
        is_step = order < task_count
        run_start = np.append(0, positions[order].searchsorted(2 * worker_start))
        rows = np.where(is_step, order, (order - task_count) * (len(questions.day) > 1))
        program = Program(run_start, np.where(is_step, STEP, ASK).astype(np.uint8), rows)
        predictions = self.run(program, tasks, States.create_empty(len(run_start) - 1), questions)[
            1
        ]
        estimates = np.empty_like(predictions.estimates)
        estimates[order[~is_step] - task_count] = predictions.estimates
        return estimates

    def predict(self, tasks: Tasks, worker_start: Ints) -> Floats:
        """Return score, low and high for each task, from the worker's earlier tasks alone."""
        questions = tasks.mask_outcomes(keep_text=self.text_is_description)
        return self.score_after_rows(
            tasks, worker_start, _get_previous_rows(worker_start), questions
        )

    def predict_published(self, tasks: Tasks, worker_start: Ints) -> Floats:
        """Return, for each task, the score, low and high as published after the previous one."""
        return self.score_after_rows(tasks, worker_start, _get_previous_rows(worker_start))

    def compute_percentiles(
        self, scores: Floats, matching_task_counts: Ints, names: Sequence[Name] = ()
    ) -> list[float | None]:
        """Return the percentile of each of `scores` among workers with a task that has `names`.

        It is None for a worker with no matching task, and for all if there is no `population`.
        """
        if not self.population:
            return [None] * len(scores)
        prior = self.score(States.create_empty(1), build_name_questions([names]))[0, 0, 0].round(
            DECIMALS
        )
        percentiles = self.population.compute_percentiles(scores, names, prior).tolist()
        return [
            percentile if task_count else None
            for percentile, task_count in zip(percentiles, matching_task_counts, strict=True)
        ]

    def trace_score(self, tasks: Tasks, question: Tasks, is_matching: Flags) -> list[Stage]:
        """Return the kind's intermediate values between an average and the answer to `question`.

        `tasks` are one worker's publicly rated tasks, and `is_matching` marks those that have any
        of the question's competencies. The average is of those, or of all if there are none.
        """
        state = self.fold(tasks, np.array([0, len(tasks.day)])).values
        tasks = self.convert_amounts(tasks)
        stages = self._kind.trace_score(self.parameters, state, tasks, question, is_matching)
        convert = self.scale.from_unit
        return [Stage(cause, convert(value), convert(other)) for cause, value, other in stages]

    def run(
        self,
        program: Program,
        tasks: Tasks,
        states: States,
        questions: Tasks | None = None,
        competencies: CompetencyTable | None = None,
    ) -> tuple[States, Predictions]:
        """Execute `program` from `states`. Its REPORT actions list rows of `competencies`."""
        competencies = competencies or CompetencyTable.create_empty()
        state_capacity, scratch_size = self._kind.get_buffer_sizes(self.parameters)
        run_count = len(program.run_start) - 1
        capacity = state_capacity + len(states.values) + _GROWTH_PER_RUN * run_count
        output_states = States(np.zeros(run_count + 1, np.int64), np.empty(capacity))
        predictions = _allocate_predictions(program, competencies)
        job = Job(
            program,
            self.convert_amounts(tasks),
            self.convert_amounts(questions) if questions else self._published_question,
            competencies,
            states,
            output_states,
            predictions,
            np.empty(scratch_size),
            state_capacity,
            self._kind.reads_private_ratings,
        )
        run, prediction_index = self._kind.run(self.parameters, job, 0, 0)
        while run < run_count:
            values = np.resize(output_states.values, 2 * len(output_states.values))
            output_states = States(output_states.start, values)
            job = job._replace(output_states=output_states)
            run, prediction_index = self._kind.run(self.parameters, job, run, prediction_index)
        listed_count = predictions.competency_start[-1]
        used_values = output_states.values[: output_states.start[-1]]
        return States(output_states.start, used_values), predictions._replace(
            estimates=self.scale.from_unit(predictions.estimates),
            competency_row=predictions.competency_row[:listed_count],
            competency_score=self.scale.from_unit(predictions.competency_score[:listed_count]),
        )

    def convert_amounts(self, tasks: Tasks) -> Tasks:
        """Return `tasks` with amounts in `currency`, the unit of the fitted parameters."""
        if not self.currency:
            return tasks
        if rates := self.policy.exchange_rates:
            return tasks.scale_amounts(1 / rates[self.currency])
        return tasks.mask_other_currencies(self.currency)

    @cached_property
    def known_names(self) -> frozenset[Name]:
        """Every category and skill in the log that it was fitted on, if it has a `population`."""
        return frozenset(self.population.names if self.population else ())

    @cached_property
    def _kind(self) -> Kind:
        return load_kind(self.kind)

    @cached_property
    def _published_question(self) -> Tasks:
        return build_name_questions([[]])


def _get_previous_rows(worker_start: Ints) -> Ints:
    previous_rows = np.arange(worker_start[-1]) - 1
    previous_rows[worker_start[:-1][np.diff(worker_start) > 0]] = NO_TASK
    return previous_rows


def _allocate_predictions(program: Program, competencies: CompetencyTable) -> Predictions:
    prediction_count = np.count_nonzero(program.action != STEP)
    max_listed_count = (competencies.end - competencies.first).sum()
    return Predictions(
        np.empty((prediction_count, 3)),
        np.zeros(prediction_count + 1, np.int64),
        np.empty(max_listed_count, np.int64),
        np.empty(max_listed_count),
    )
