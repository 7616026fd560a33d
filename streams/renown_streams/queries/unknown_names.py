"""Detecting the unknown categories and skills in a query, and suggesting similar known ones."""

from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from renown_models.model import Model
from renown_models.population import Name
from renown_streams.queries.limits import MAX_NAME_SUGGESTIONS
from renown_streams.ranking.store_names import SeenNames


def find_unknown_names(
    query_names: Sequence[Name], model: Model, seen: SeenNames
) -> dict[str, Any]:
    """Return the result fields `unknown` and `nearest` for `query_names`.

    A name is known if it is in `model` or in `seen`. `unknown` is None if that is undecidable:
    `model` has no names and `seen` is not conclusive.
    """
    model_names = model.known_names
    unknown = [name for name in query_names if name not in model_names and name not in seen.names]
    if not unknown:
        return {"unknown": [], "nearest": {}}
    if not (seen.is_conclusive or model.population):
        return {"unknown": None, "nearest": {}}
    ledger_names = frozenset(seen.names) - model_names
    suggestions = {
        text: _find_nearest(kind, text, model_names, ledger_names)
        for kind, text in unknown[:MAX_NAME_SUGGESTIONS]
    }
    return {
        "unknown": list(dict.fromkeys(text for _, text in unknown)),
        "nearest": {text: suggestion for text, suggestion in suggestions.items() if suggestion},
    }


@lru_cache(maxsize=64)
def _find_nearest(kind: str, text: str, *name_sets: frozenset[Name]) -> str | None:
    candidates = [name for names in name_sets for name_kind, name in names if name_kind == kind]
    return next(iter(get_close_matches(text, candidates, n=1)), None)
