"""Normalizing the ids, categories and skills of a query as those of events are."""

from typing import Any

from renown_streams.events.fields import MAX_NAME_BYTES, MAX_SKILLS
from renown_streams.ingest.mapping import CANONICAL
from renown_streams.ingest.validation.columns import parse_columns
from renown_streams.ingest.validation.skills import join_skills, sort_skills
from renown_streams.native.byte_column import ByteColumn

_TOO_LONG = f"is longer than {MAX_NAME_BYTES} bytes"


def normalize_query_names(field: str, values: list[Any]) -> list[str]:
    """Return valid `values` of `field` as stored. Raise ValueError if one is too long."""
    column: ByteColumn = parse_columns({field: values}, len(values), CANONICAL).columns[field]
    if column.lengths.max(initial=0) > MAX_NAME_BYTES:
        raise ValueError(_TOO_LONG)
    return column.to_texts()


def normalize_query_skills(skills: list[str] | str) -> list[str]:
    """Return `skills` normalized, distinct and sorted. Raise ValueError if they exceed a limit."""
    names, invalid_rows = join_skills([skills], "|", is_verbatim=True)
    if invalid_rows:
        raise ValueError("must be a list of names, or names joined by |")
    column, [count], [max_length] = sort_skills(names)
    if count > MAX_SKILLS:
        raise ValueError(f"there are more than {MAX_SKILLS}")
    if max_length > MAX_NAME_BYTES:
        raise ValueError(f"one {_TOO_LONG}")
    [joined] = column.to_texts()
    return joined.split("|") if joined else []
