"""Invalid model files, and files written by released versions. Never regenerate the latter."""

import gzip
import json
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from renown_models import model_file
from renown_models.errors import RenownError
from renown_models.fitting import fit
from renown_models.fold import States
from renown_models.history import History
from renown_models.kinds import PACKAGES
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.scale import RatingScales
from renown_models.simulation.marketplace import FIVE_STARS, simulate_market
from renown_models.tasks import build_questions
from tests.models.logs import fit_variant, predict_history

# For each format and model: its file, and every 60th prediction of LOG, to which it was fitted.
RELEASED = {
    (file_format, name): record
    for file_format in (1, 2)
    for name, record in json.loads(
        gzip.decompress(Path(__file__).with_name(f"format_{file_format}.json.gz").read_bytes())
    ).items()
}
LOG = History.from_frame(
    simulate_market(3000, 250, 0, category_count=3, skill_count=6), RatingScales(FIVE_STARS)
)
for_each_format = pytest.mark.parametrize("file_format", [1, 2])


def load_released(file_format, name):
    return model_file.loads(RELEASED[file_format, name]["file"].encode(), name)


@pytest.mark.parametrize(("file_format", "name"), RELEASED)
def test_a_released_file_keeps_its_id_and_its_bytes(file_format, name):
    model = load_released(file_format, name)
    file = RELEASED[file_format, name]["file"]
    assert json.loads(file)["renown_model"] == file_format
    assert model_file.compute_model_id(model) == json.loads(file)["id"]
    assert model_file.dumps(model) == file.encode()
    filter_version = 1 + (model_file.compute_state_code(model) >> 48)
    assert filter_version == (4 if model.kind == "joint" else 2)


@for_each_format
@pytest.mark.parametrize("kind", ["binomial", "multinomial", "lds", "hmm"])
def test_released_paper_models_give_their_recorded_predictions(file_format, kind):
    scores = predict_history(load_released(file_format, kind), LOG)[::60, 0]
    assert scores == pytest.approx(RELEASED[file_format, kind]["predictions"])


@for_each_format
def test_a_released_joint_model_keeps_what_it_learned(file_format):
    model = load_released(file_format, "joint")
    scores = predict_history(model, LOG)[:, 0]
    ratings = FIVE_STARS.from_unit(LOG.tasks.rating)
    unfitted = predict_history(load_released(file_format, "built-in"), LOG)[:, 0]
    released = RELEASED[file_format, "joint"]["predictions"]
    assert np.abs(scores[::60] - released).mean() < 0.7 * np.abs(unfitted[::60] - released).mean()
    refitted = predict_history(fit(LOG), LOG)[:, 0]
    error = np.square(scores - ratings).mean()
    refitted_error = np.square(refitted - ratings).mean()
    assert error < np.square(unfitted - ratings).mean() and error < 1.05 * refitted_error
    assert np.array_equal(
        unfitted, predict_history(create_built_in_model(RatingScales(FIVE_STARS)), LOG)[:, 0]
    )
    newcomer_scores = model.score(
        States.create_empty(1), build_questions(model.categories, [[]] * 3)
    )[0, :, 0]
    assert len(set(newcomer_scores)) == 3


def test_a_file_whose_population_is_not_finite_is_rejected():
    model = fit_variant("joint")
    population = copy(model.population)
    object.__setattr__(population, "quantiles", population.quantiles * np.nan)
    with pytest.raises(RenownError, match=r"invalid\.json is damaged"):
        model_file.loads(model_file.dumps(replace(model, population=population)), "invalid.json")


def make_invalid_values(value):
    if not isinstance(value, np.ndarray):
        return [np.nan, np.inf, "1"]
    invalid_arrays = [
        np.full(value.shape, np.nan),
        value[:0],
        value[..., :0],
        value.astype(np.float32),
    ]
    return [*invalid_arrays, value[None], 1.0] if value.size else []


@pytest.mark.parametrize("kind", PACKAGES)
def test_file_with_a_matching_id_and_invalid_parameters_is_rejected(kind):
    model = fit_variant(kind)
    for name, value in model.parameters._asdict().items():
        for invalid_value in make_invalid_values(value):
            data = model_file.dumps(
                replace(model, parameters=model.parameters._replace(**{name: invalid_value}))
            )
            with pytest.raises(RenownError, match=r"invalid\.json is damaged"):
                model_file.loads(data, "invalid.json")
