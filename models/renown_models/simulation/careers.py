"""Task assignment and latent quality, shared by the simulated markets."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray

from renown_models.arrays import Floats, Ints
from renown_models.errors import RenownError

DURATION_DAYS = 1095
MAX_TASKS = 100_000_000
MAX_NAMES = 1_000_000
MAX_SKILLS_PER_TASK = 50
CATEGORIES_PER_FIELD = 3

_APTITUDE_TABLE_SIZE = 1 << 16


class TaskAssignments(NamedTuple):
    """Tasks grouped by worker. `progress` runs from 0 to 1 over the worker's tenure.

    `main_category` is the specialty of the task's worker.
    """

    worker: Ints
    day: Floats
    progress: Floats
    main_category: Ints
    category: Ints
    skills: NDArray[np.int32]

    @property
    def worker_count(self) -> int:
        return int(self.worker[-1]) + 1


def validate_range(name: str, value: float, minimum: float, maximum: float) -> None:
    """Raise RenownError, naming `name`, unless `minimum <= value <= maximum`."""
    if not minimum <= value <= maximum:
        raise RenownError(f"{name} must be from {minimum:,} to {maximum:,}, not {value:,}")


def create_rng(seed: int) -> Generator:
    """Validate `seed`, and return a generator seeded with it."""
    validate_range("seed", seed, 0, 2**64)
    return np.random.default_rng(seed)


def draw_assignments(
    rng: Generator,
    task_count: int,
    worker_count: int,
    category_count: int,
    skill_count: int,
    skills_per_task: int,
    skew: float,
    main_category_share: float,
) -> TaskAssignments:
    """Draw each task's worker, day, category and skills.

    Every worker gets a task if `task_count >= worker_count`. `skew` is the standard deviation of
    log activity: 0 is uniform. At least `main_category_share` of the tasks are in the worker's main
    category, and most others are in the same field.
    """
    validate_range("tasks", task_count, 1, MAX_TASKS)
    validate_range("workers", worker_count, 1, MAX_TASKS)
    validate_range("categories", category_count, 1, MAX_NAMES)
    validate_range("skills", skill_count, 1, MAX_NAMES)
    validate_range("skills per task", skills_per_task, 0, min(skill_count, MAX_SKILLS_PER_TASK))
    validate_range("skew", skew, 0, 10)
    worker, day, progress = _draw_careers(rng, task_count, min(worker_count, task_count), skew)
    main_category, category = _draw_categories(rng, worker, category_count, main_category_share)
    skill_codes = _draw_skills(rng, category, category_count, skill_count, skills_per_task)
    return TaskAssignments(worker, day, progress, main_category, category, skill_codes)


def draw_expertise(rng: Generator, assignments: TaskAssignments) -> Floats:
    """Draw, for `assignments`, task ease plus the worker's field, category and skill aptitudes."""
    # A table indexed by XORed random keys replaces one draw per pair of worker and name.
    aptitudes = rng.normal(0, 1, _APTITUDE_TABLE_SIZE)
    worker_keys = rng.integers(0, _APTITUDE_TABLE_SIZE, assignments.worker_count, np.int32)[
        assignments.worker
    ]
    category_count = assignments.category.max() + 1
    skill_count = assignments.skills.max(initial=0) + 1
    field_keys, category_keys = rng.integers(0, _APTITUDE_TABLE_SIZE, (2, category_count), np.int32)
    merit: Floats = rng.normal(0, 0.15, category_count)[assignments.category]
    merit += 0.3 * aptitudes[worker_keys ^ field_keys[assignments.category // CATEGORIES_PER_FIELD]]
    merit += 0.2 * aptitudes[worker_keys ^ category_keys[assignments.category]]
    ease = rng.normal(0, 0.15, skill_count)
    skill_keys = rng.integers(0, _APTITUDE_TABLE_SIZE, skill_count, np.int32)
    for skill in assignments.skills.T:
        merit += (
            ease[skill] + 0.3 * aptitudes[worker_keys ^ skill_keys[skill]]
        ) / assignments.skills.shape[1]
    return merit


def draw_drift(rng: Generator, assignments: TaskAssignments, collapse_share: float) -> Floats:
    """Draw each task's drift: learning, a sinusoid, and for `collapse_share` a lasting drop."""
    validate_range("collapse_share", collapse_share, 0, 1)
    worker = assignments.worker
    worker_count = assignments.worker_count
    learning = rng.exponential(0.25, worker_count)[worker] * (np.sqrt(assignments.progress) - 0.67)
    frequency = 2 * np.pi / rng.uniform(200, 1200, worker_count)
    phase = rng.uniform(0, 7, worker_count)
    wave = rng.rayleigh(0.2, worker_count)[worker] * np.sin(
        frequency[worker] * assignments.day + phase[worker]
    )
    collapse_progress = np.where(
        rng.random(worker_count) < collapse_share, rng.uniform(0.3, 0.95, worker_count), np.inf
    )
    collapse = rng.uniform(1.2, 2.5, worker_count)[worker] * (
        assignments.progress > collapse_progress[worker]
    )
    change: Floats = learning + wave - collapse
    return change


def build_skill_lists(skill_codes: NDArray[np.int32], names: list[str]) -> pl.Series:
    """Convert each row of `skill_codes` to the list of `names` that it indexes."""
    if skill_codes.size == 0:
        return pl.repeat([], len(skill_codes), dtype=pl.List(pl.String), eager=True)
    return pl.Series(names).gather(skill_codes.ravel()).reshape(skill_codes.shape).arr.to_list()


def _draw_careers(
    rng: Generator, task_count: int, worker_count: int, skew: float
) -> tuple[Ints, Floats, Floats]:
    """Return each task's worker, day and progress, grouped by worker."""
    activity = rng.lognormal(0, skew, worker_count)
    counts = 1 + rng.multinomial(task_count - worker_count, activity / activity.sum())
    worker = np.arange(worker_count).repeat(counts)
    start_days = np.maximum(rng.uniform(-0.4, 0.8, worker_count), 0) * DURATION_DAYS
    tenures = np.minimum(
        rng.uniform(0.2, 1.5, worker_count) * DURATION_DAYS, DURATION_DAYS - start_days
    )
    progress = rng.random(task_count)
    return worker, start_days[worker] + progress * tenures[worker], progress


def _draw_categories(
    rng: Generator, worker: Ints, category_count: int, main_category_share: float
) -> tuple[Ints, Ints]:
    main_category = (category_count * rng.random(worker[-1] + 1) ** 1.5).astype(np.int64)[worker]
    same_field = (
        main_category
        - main_category % CATEGORIES_PER_FIELD
        + rng.integers(0, CATEGORIES_PER_FIELD, len(main_category))
    )
    draw = rng.random(len(main_category))
    other_category = np.where(
        draw < 0.85, same_field, rng.integers(0, category_count, len(main_category))
    )
    return main_category, np.where(
        draw < main_category_share, main_category, np.minimum(other_category, category_count - 1)
    )


def _draw_skills(
    rng: Generator, category: Ints, category_count: int, skill_count: int, skills_per_task: int
) -> NDArray[np.int32]:
    """Draw distinct skills for each task from its category's range of the skill list."""
    range_size = max(skill_count // category_count, skills_per_task)
    segment_size = range_size // max(skills_per_task, 1)
    # One skill from each segment of the range, with low indices more frequent.
    skill_codes = (
        segment_size * rng.random((len(category), skills_per_task), np.float32) ** 2
    ).astype(np.int32)
    skill_codes += segment_size * np.arange(skills_per_task, dtype=np.int32)
    skill_codes += (category * skill_count // category_count).astype(np.int32)[:, None]
    skill_codes %= skill_count
    return skill_codes
