"""Models of many origins, and careers as tasks."""

from functools import cache

import numpy as np
from scipy.special import expit

from renown_models.competencies import CATEGORY, SKILL, make_key
from renown_models.fitting import fit
from renown_models.history import History
from renown_models.kinds.joint.fit import COMPETENCY_PRIORS, GENERAL_PRIORS, PRIVATE_PRIORS
from renown_models.kinds.joint.parameters import Parameters
from renown_models.model import Model
from renown_models.names import hash_names
from renown_models.scale import RatingScales
from renown_models.simulation.inflated import simulate_inflated_market
from renown_models.simulation.marketplace import FIVE_STARS, simulate_market
from renown_models.tasks import build_questions
from tests.models.logs import UNIT_SCALE, build_frame

CATEGORIES = ["video", "audio", "writing"]
SKILLS = ["python", "sql", "figma"]


def create_model(parameters=None, **changes):
    return Model("joint", UNIT_SCALE, (parameters or Parameters())._replace(**changes))


@cache
def fit_market(market):
    """Return the built-in model, or one fitted to a simulated market, on the scale 0:1."""
    if market == "built-in":
        return create_model()
    frame = (
        simulate_market(8000, 400, 0)
        if market == "marketplace"
        else simulate_inflated_market(20_000, 2400, 0)
    )
    return create_model(fit(History.from_frame(frame, RatingScales(FIVE_STARS))).parameters)


@cache
def fit_random_log(seed):
    """Fit a small log with random skew, trend, noise and rating steps."""
    random, count = np.random.default_rng(seed), 1500
    worker = random.integers(0, random.choice([5, 100, 700]), count)
    category = random.integers(0, 3, count)
    level = random.normal(1, 1.5) + random.normal(0, random.uniform(0, 2), 700)[worker]
    level += random.normal(0, 1, 3)[category] + np.linspace(0, random.normal(0, 2), count)
    steps = random.choice([1, 4, 100])
    noise = random.normal(0, random.uniform(0.1, 2), (2, count))
    ratings, private_ratings = (expit(level + noise) * steps).round() / steps
    frame = build_frame(
        ratings,
        worker,
        private_rating=private_ratings if seed % 2 else np.full(count, np.nan),
        category=[CATEGORIES[index] for index in category],
        skills=[random.choice(SKILLS, 2).tolist() for _ in category],
        employer_id=random.integers(0, 30, count).astype(str),
        amount=random.lognormal(5, 1, count),
    )
    return create_model(
        fit(History.from_frame(frame, RatingScales(UNIT_SCALE, UNIT_SCALE))).parameters
    )


def draw_extreme_model(seed):
    """Return a model whose parameters are uniform between the bounds of a fit."""
    random = np.random.default_rng(seed)
    priors = GENERAL_PRIORS | PRIVATE_PRIORS | COMPETENCY_PRIORS
    values = {name: random.uniform(prior.lowest, prior.highest) for name, prior in priors.items()}
    keys = np.append(
        make_key(CATEGORY, hash_names(CATEGORIES)), make_key(SKILL, hash_names(SKILLS))
    )
    return create_model(
        **values,
        newcomer_mean=random.uniform(0.01, 0.99),
        failure_threshold=random.uniform(0.05, 0.75),
        dispersion=random.uniform(0.01, 1),
        usual_amount=150.0,
        keys=np.sort(keys),
        bases=random.normal(0, 0.2, 6),
        rating_counts=random.choice([1.0, 1000.0], 6),
        usual_amounts=np.full(6, 150.0),
    )


def create_career(
    ratings, days=None, employers=None, categories=None, skills=None, amounts=None, private=None
):
    """Return one worker's tasks, by default weekly and each for an employer with no id."""
    count = len(ratings)
    blank = build_questions(categories or [""] * count, skills or [[]] * count)
    return blank._replace(
        day=20_000 + (7.0 * np.arange(count) if days is None else np.array(days, float)),
        rating=np.array(ratings, float),
        employer=hash_names(employers or [""] * count),
        amount=blank.amount if amounts is None else np.array(amounts, float),
        private_rating=blank.private_rating if private is None else np.array(private, float),
    )


def draw_career(seed, count, has_private_ratings=False):
    """Return runs of good and bad fractional ratings, with repeat employers, gaps and tiny jobs."""
    random = np.random.default_rng(seed)
    quality = random.random(count // 6 + 1).repeat(6)[:count]
    ratings, private = (1.6 * quality - 0.3 + random.normal(0, 0.3, (2, count))).clip(0, 1)
    absent = random.choice(3, count, p=[0.2, 0.6, 0.2]) * has_private_ratings
    employers = ["", "a", "b", *map(str, range(random.choice([1, 40])))]
    skills = [*SKILLS, *(f"rare-{index}" for index in range(random.choice([1, 60])))]
    skill_counts = random.choice([0, 1, 3, 40], count, p=[0.2, 0.3, 0.45, 0.05])
    return create_career(
        np.where(absent == 2, np.nan, ratings),
        random.choice([0, 0.01, 1, 30, 1000], count, p=[0.2, 0.2, 0.4, 0.15, 0.05]).cumsum(),
        random.choice(employers, count).tolist(),
        random.choice(["", "never-seen", *CATEGORIES], count).tolist(),
        [random.choice(skills, skill_count).tolist() for skill_count in skill_counts],
        random.choice([np.nan, 0, 5, 150, 20_000], count),
        np.where(absent == 0, np.nan, private),
    )


def get_bounds(tasks):
    return np.array([0, len(tasks.day)])


def score_career(model, tasks, category="", skills=(), idle_days=np.nan):
    """Return score, low and high after all of `tasks`."""
    day = tasks.day[-1] + idle_days if len(tasks.day) else np.nan
    state = model.fold(tasks, get_bounds(tasks))
    return model.score(state, build_questions([category], [skills], day))[0, 0]


def score_path(model, tasks, category="", skills=()):
    """Return score, low and high before the first task and after each."""
    last_rows = np.arange(-1, len(tasks.day))
    return model.score_after_rows(
        tasks, get_bounds(tasks), last_rows, build_questions([category], [skills])
    )
