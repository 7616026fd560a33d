"""The kinds of model, behind one interface. Each is imported when it is first used."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from renown_models.errors import RenownError

if TYPE_CHECKING:
    from renown_models.fold import Job
    from renown_models.parameter_validation import Shapes
    from renown_models.policy import Policy

DEFAULT_KIND = "joint"

# Each package has a `filter` module with a KIND, and a `fit` module with a `fit` function.
PACKAGES = {
    "joint": "joint",
    "binomial": "transfer",
    "multinomial": "transfer",
    "lds": "transfer",
    "hmm": "hmm",
}


class Stage(NamedTuple):
    """An intermediate value between an average and a score, and the cause that led to it.

    `reference` is the other quantity that the cause involves, such as the prior, or NaN.
    """

    cause: str
    value: float
    reference: float = math.nan


@dataclass(frozen=True)
class Kind:
    """The interface that a kind's `filter` module implements.

    Attributes:
        parameters: A NamedTuple class of arrays and numbers.
        run: A kernel that passes the kind's four kernels to `fold.run_program`.
        get_buffer_sizes: Returns the largest size of a state, and the size of the scratch buffer.
        get_shapes: Returns the shape that each array parameter must have.
        filter_version: Raise it whenever the same parameters and tasks would
            give another state or score: stored workers are then folded again.
        reads_private_ratings: If false, tasks with only a private rating are skipped.
        reads_weights: If false, a policy with an outcome's `weight` is rejected.
        migrate_parameters: Converts a model file's parameters to the current format, given the
            file's format and whether the model was fitted.
        trace_score: See `Model.trace_score`.
    """

    parameters: Callable[..., Any]
    run: Callable[[Any, Job, int, int], tuple[int, int]]
    get_buffer_sizes: Callable[[Any], tuple[int, int]]
    get_shapes: Callable[[Any], Shapes]
    filter_version: int = 2
    reads_private_ratings: bool = False
    reads_weights: bool = False
    migrate_parameters: Callable[[dict[str, Any], int, bool], dict[str, Any]] = lambda old, *_: old
    trace_score: Callable[..., list[Stage]] = lambda *_: []


def get_package_name(kind: str) -> str:
    """Return the package that implements `kind`, or raise `RenownError` if it is unknown."""
    if kind not in PACKAGES:
        raise RenownError(f"unknown model kind {kind!r}: expected one of {', '.join(PACKAGES)}")
    return f"{__name__}.{PACKAGES[kind]}"


def load_kind(kind: str) -> Kind:
    """Import and return the implementation of `kind`."""
    return cast(Kind, import_module(f"{get_package_name(kind)}.filter").KIND)


def validate_policy(kind: str, policy: Policy) -> None:
    """Raise `RenownError` if a model of `kind` cannot apply `policy`."""
    if policy.has_weights and not load_kind(kind).reads_weights:
        raise RenownError(
            f"the {kind} model cannot use an outcome's weight: remove it from the policy, or use "
            f"the {DEFAULT_KIND} model"
        )
