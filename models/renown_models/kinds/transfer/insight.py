"""Marginal effects of reputation transfer, from a fitted model (section 5.4)."""

from typing import Any

import numpy as np
import polars as pl
from scipy import special

from renown_models.arrays import Floats
from renown_models.errors import RenownError
from renown_models.kinds.transfer.parameters import (
    ENTROPY,
    EXTENDED,
    NO_TRANSFER,
    OTHER_CATEGORIES,
    SAME_CATEGORY,
    TERMS,
    Parameters,
)
from renown_models.model import Model
from renown_models.names import hash_names


def transfer_effects(model: Model) -> pl.DataFrame:
    """Return the marginal effect (equation 26) of each `source` category on each `target`.

    `model` must have transfer. `pooled` marks a pair too rare for a separate coefficient.
    """
    parameters, names = _get_parameters_and_categories(model)
    category_count = len(names)
    target, source = np.divmod(np.arange(category_count * category_count), max(category_count, 1))
    term = np.where(target == source, SAME_CATEGORY, OTHER_CATEGORIES)
    values = parameters.coefficients[target, term]
    errors = parameters.coefficient_errors[target, term]
    pooled = target != source
    pair_indices = np.ravel_multi_index(
        np.divmod(parameters.pairs, category_count + 1), (max(category_count, 1),) * 2
    )
    values[pair_indices], errors[pair_indices] = (
        parameters.pair_coefficients,
        parameters.pair_errors,
    )
    pooled[pair_indices] = False
    rating, quality = parameters.category_mean[target], parameters.mean_quality[source]
    slope = rating * (1 - rating) / (quality * (1 - quality))
    labels = {"target": names.gather(target), "source": names.gather(source), "pooled": pooled}
    return _build_effects_table(labels, values, errors, slope).sort("target", "source")


def covariate_effects(model: Model) -> pl.DataFrame:
    """Return the effect (equation 27) of each extended `term` on each `target` of `model`."""
    parameters, names = _get_parameters_and_categories(model)
    terms = np.arange(ENTROPY, len(TERMS) if parameters.transfer == EXTENDED else ENTROPY)
    target, term = np.arange(len(names)).repeat(len(terms)), np.tile(terms, len(names))
    rating = parameters.category_mean[target]
    return _build_effects_table(
        {"target": names.gather(target), "term": pl.Series(TERMS).gather(term)},
        parameters.coefficients[target, term],
        parameters.coefficient_errors[target, term],
        rating * (1 - rating),
    ).sort("target", maintain_order=True)


def _get_parameters_and_categories(model: Model) -> tuple[Parameters, pl.Series]:
    parameters = model.parameters
    if not isinstance(parameters, Parameters) or parameters.transfer == NO_TRANSFER:
        raise RenownError("effects require a binomial, multinomial or lds model with transfer")
    names = pl.Series(model.categories, dtype=pl.String)
    return parameters, names.gather(np.argsort(hash_names(model.categories)))


def _build_effects_table(
    labels: dict[str, Any], values: Floats, errors: Floats, slope: Floats
) -> pl.DataFrame:
    return pl.DataFrame(labels).with_columns(
        coefficient=values,
        standard_error=errors,
        p_value=2 * special.ndtr(-np.abs(values / errors)),
        marginal_effect=values * slope,
    )
