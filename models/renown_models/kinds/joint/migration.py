"""Converting the parameters of model formats 1 and 2, which described other filters."""

from typing import Any

import numpy as np

from renown_models.competencies import CATEGORY, SKILL, make_key
from renown_models.kinds.joint.parameters import Parameters


def migrate_parameters(old: dict[str, Any], file_format: int, is_fitted: bool) -> dict[str, Any]:
    """Keep the market's mean, variances, bases and usual amount. The rest is built in."""
    built_in = Parameters()
    if not is_fitted:
        return built_in._asdict()
    experience = old["early_experience"] + old["late_experience"]
    if file_format == 1:  # on the rating scale
        mean = float(np.clip(old["mean"] + (experience + old["tenure"]) / 3, 0.05, 0.95))
        slope, noise = 1.0, old["noise_variance"] + old["employer_variance"]
    else:  # in log-odds
        mean = float(1 / (1 + np.exp(-old["newcomer"] - experience / 3)))
        slope, noise = mean * (1 - mean), old["dispersion"] * mean * (1 - mean)

    def convert_variance(*names: str) -> float:
        variance = slope**2 * sum(old[f"{name}_variance"] for name in names)
        return float(np.clip(noise / max(variance, 1e-9), 0.3, 30))

    # An old key is a category's code, or a skill's XOR 1. The wrong reading matches nothing.
    keys = np.concatenate([make_key(CATEGORY, old["keys"]), make_key(SKILL, old["keys"] ^ 1)])
    bases = np.tile(slope * (old["effects"][:-1, 0] + old["companions"][:-1]), 2)
    return Parameters(
        newcomer_mean=mean,
        prior_weight=(1 + built_in.slow_weight + built_in.fast_weight)
        * convert_variance("lasting", "slow"),
        category_prior_weight=convert_variance("category", "factor"),
        skill_prior_weight=convert_variance("skill"),
        dispersion=noise / (mean * (1 - mean)),
        private_mean=float(1 / (1 + np.exp(-old.get("private_intercept", 0.4)))),
        usual_amount=old.get("usual_amount", 0.0),
        keys=np.sort(keys),
        bases=bases[keys.argsort()],
        rating_counts=np.full(len(keys), 1000.0),
        usual_amounts=np.full(len(keys), float(old.get("usual_amount", 0.0))),
    )._asdict()
