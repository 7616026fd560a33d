"""Options that hold several values."""

from typing import Annotated

from pydantic import BeforeValidator, Field


def _coerce_to_sequence(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


# One value, a sequence, or a string such as "2,3,4".
type ListOption[Item] = Annotated[
    tuple[Item, ...], BeforeValidator(_coerce_to_sequence), Field(min_length=1, max_length=100)
]
