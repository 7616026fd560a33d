"""Renown in production: events, stores, the updater, replay, queries and the command.

`__all__` is the public Python API, which docs/queries.md and docs/notebook.md describe.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from renown_models.errors import RenownError
    from renown_streams.events.output_schema import Change, Profile
    from renown_streams.notebook import evaluate, fit, load_model, predict, save_model, score_as_of
    from renown_streams.queries.reputations import Reputations
    from renown_streams.queries.results import Explanation, Ranking, Score, WorkerExplanation

__all__ = [
    "Change",
    "Explanation",
    "Profile",
    "Ranking",
    "RenownError",
    "Reputations",
    "Score",
    "WorkerExplanation",
    "evaluate",
    "fit",
    "load_model",
    "predict",
    "save_model",
    "score_as_of",
]

_MODULES_BY_NAME = {
    "RenownError": "renown_models.errors",
    **dict.fromkeys(("Change", "Profile"), "renown_streams.events.output_schema"),
    "Reputations": "renown_streams.queries.reputations",
    **dict.fromkeys(
        ("Explanation", "Ranking", "Score", "WorkerExplanation"), "renown_streams.queries.results"
    ),
    **dict.fromkeys(
        ("evaluate", "fit", "load_model", "predict", "save_model", "score_as_of"),
        "renown_streams.notebook",
    ),
}


def __getattr__(name: str) -> Any:
    """Import `name` on first use, so that the command starts without numba."""
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_NAME[name]), name)
