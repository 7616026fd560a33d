"""The built-in model, which needs no fit."""

from renown_models.kinds.joint.parameters import Parameters
from renown_models.model import Model
from renown_models.scale import RatingScales


def create_built_in_model(scales: RatingScales) -> Model:
    return Model(
        "joint",
        scales.public,
        Parameters(),
        details={"fitted": False},
        private_scale=scales.private,
    )
