"""Validate a model's parameters, which kernels read without bounds checks."""

from collections.abc import Mapping
from typing import Any, get_type_hints

import numpy as np

from renown_models.arrays import Ints

Shapes = Mapping[str, tuple[int, ...]]


def find_invalid_parameter(parameters: Any, shapes: Shapes) -> str | None:
    """Return the name of the first invalid field of `parameters`, or None.

    A field must be finite and have its declared type. An array must have its shape in `shapes`.
    """
    for name, declared_type in get_type_hints(type(parameters)).items():
        value = getattr(parameters, name)
        if name in shapes:
            dtype = np.int64 if declared_type == Ints else np.float64
            has_valid_type = (
                isinstance(value, np.ndarray)
                and value.shape == shapes[name]
                and value.dtype == dtype
            )
        else:
            has_valid_type = type(value) is declared_type or (
                declared_type is float and type(value) is int
            )
        if not has_valid_type or not np.isfinite(np.asarray(value, np.float64)).all():
            return name
    return None
