"""Why a record or a row was rejected."""

from dataclasses import dataclass
from enum import Enum, auto


class RejectionCode(Enum):
    """The class of a rejection. Callers test this, and never the message."""

    MALFORMED_RECORD = auto()
    TOO_LARGE = auto()
    UNSUPPORTED = auto()
    INVALID_VALUE = auto()
    AMBIGUOUS_ID = auto()
    MISSING_FIELD = auto()
    OUT_OF_RANGE = auto()
    OUTSIDE_SCALE = auto()
    NO_SCALE = auto()
    ID_PERIOD_OVERLAP = auto()
    CONFLICT = auto()


@dataclass(frozen=True, slots=True)
class Rejection:
    """The cause of a rejection. `str` gives the text that dead letters and commands show.

    `field` is None if the whole record is at fault. Rejections are grouped and logged, so
    `message` never contains a value or a position from the record.
    """

    field: str | None
    code: RejectionCode
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class RejectionError(Exception):
    """Raised with the `rejection` of one record that cannot be decoded."""

    def __init__(self, rejection: Rejection) -> None:
        super().__init__(rejection)
        self.rejection = rejection


# By the index or the line number of the rejected record.
type Rejections = dict[int, Rejection]
