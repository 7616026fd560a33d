"""Counter-based random draws. Each function returns its draw and the advanced key."""

import math

from renown_models.compiled import kernel
from renown_models.names import hash_integer


@kernel
def draw_uniform(key: int) -> tuple[float, int]:
    """Draw from the open interval (0, 1), deterministically in `key`."""
    return ((hash_integer(key) >> 11) + 0.5) / 2.0**52, key + 1


@kernel
def draw_normal(key: int) -> tuple[float, int]:
    """Draw a standard normal by the Box-Muller transform, deterministically in `key`."""
    radius, key = draw_uniform(key)
    angle, key = draw_uniform(key)
    return math.sqrt(-2.0 * math.log(radius)) * math.cos(2.0 * math.pi * angle), key


@kernel
def draw_gamma(shape: float, key: int) -> tuple[float, int]:
    """Draw from Gamma(`shape`, 1) by Marsaglia and Tsang's method. A `shape` of 0 gives 0."""
    if shape == 0.0:
        return 0.0, key
    factor = 1.0
    if shape < 1.0:
        uniform_draw, key = draw_uniform(key)
        factor = max(math.exp(math.log(uniform_draw) / shape), 1e-300)
        shape += 1.0
    mode = shape - 1.0 / 3.0
    while True:
        deviate, key = draw_normal(key)
        uniform_draw, key = draw_uniform(key)
        cube = (1.0 + deviate / math.sqrt(9.0 * mode)) ** 3
        if cube > 0 and math.log(uniform_draw) < deviate**2 / 2 + mode * (
            1 - cube + math.log(cube)
        ):
            return factor * mode * cube, key
