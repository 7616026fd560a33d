"""Models with tiers, and careers for them."""

from dataclasses import replace

from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.policy_file import parse_policy
from renown_models.scale import RatingScales
from tests.streams.examples import PRIVATE_SCALE, SCALE, build_task

BUILT_IN = create_built_in_model(RatingScales(SCALE, PRIVATE_SCALE))
GOLD = {"entry_threshold": 4.5, "exit_threshold": 4.0, "min_evidence": 5}


def add_tiers(model=BUILT_IN, **tiers):
    return replace(model, policy=parse_policy({"tiers": tiers}))


def build_career(ratings, worker="w", first_day=0, **fields):
    """Return a task a day for each of `ratings`, each with a new employer unless `fields` says."""
    return [
        build_task(worker, f"t{day}", rating, day, **{"employer_id": f"e{day}"} | fields)
        for day, rating in enumerate(ratings, first_day)
    ]
