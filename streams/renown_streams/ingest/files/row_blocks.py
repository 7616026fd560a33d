"""A block of a log's rows, as one typed column for each field."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from renown_models.arrays import Ints
from renown_models.errors import RenownError
from renown_streams.events.rejections import Rejections
from renown_streams.ingest.mapping import SUB_SCORE_PREFIX, Mapping
from renown_streams.ingest.mapping_diagnostics import find_similar_path
from renown_streams.ingest.validation.raw_columns import RawColumn

MAX_SUB_SCORE_COLUMNS = 100

_MAX_NAMES_SHOWN = 30


class RowBlock(NamedTuple):
    """`numbers` locates each row in `unit`s, such as lines, and keys the `rejections`.

    `settings` is the mapping, completed with what has been detected in the file. If there are
    `locations`, such as "2 item 7", then `numbers` are indices into them.
    """

    columns: dict[str, RawColumn]
    numbers: Ints
    unit: str
    rejections: Rejections
    ignored_count: int
    settings: Mapping
    locations: Sequence[str] = ()

    def format_location(self, number: int) -> str:
        """Return the location of the row `number`, such as "line 7"."""
        return f"{self.unit} {self.locations[number] if self.locations else number}"


def require_fields(
    present: Collection[str], expected: Sequence[str], names: Collection[str], mapping: Mapping
) -> None:
    """Raise unless `present` has the `expected` fields and those that `mapping` requires.

    `names` are the log's own columns or paths, for the error message.
    """
    if sum(name.startswith(SUB_SCORE_PREFIX) for name in present) > MAX_SUB_SCORE_COLUMNS:
        raise RenownError(f"has more than {MAX_SUB_SCORE_COLUMNS} columns of sub-scores")
    for name in (*mapping.get_required_fields(present), *expected):
        if name not in present:
            option = mapping.get_option(name) + (
                "" if name.startswith(SUB_SCORE_PREFIX) else "=NAME"
            )
            path = mapping.paths.get(name, name)
            hint = describe_columns(path, names)
            raise RenownError(f"has no {path!r}: say where it is with {option}. {hint}")


def describe_columns(path: str, names: Collection[str]) -> str:
    """List a log's column `names`, and suggest the one that resembles the missing `path`."""
    listing = ", ".join(repr(name[:40]) for name in list(names)[:_MAX_NAMES_SHOWN]) or "nothing"
    suggestion = find_similar_path(path, names)
    return (f"Did you mean {suggestion!r}? " if suggestion else "") + f"It has {listing}"
