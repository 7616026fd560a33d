"""The marketplace's rating scale. Models work on [0, 1]."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from renown_models.errors import RenownError

if TYPE_CHECKING:
    from renown_models.arrays import Floats


_MAX_MAGNITUDE = 1_000_000_000


@dataclass(frozen=True)
class Scale:
    """The closed range of valid ratings."""

    lowest: float
    highest: float

    def __post_init__(self) -> None:
        if not -_MAX_MAGNITUDE <= self.lowest < self.highest <= _MAX_MAGNITUDE:
            raise RenownError(
                f"the scale {self} must run from a lower to a higher rating, "
                f"within ±{_MAX_MAGNITUDE:,}"
            )

    @staticmethod
    def parse(text: str) -> Scale:
        """Parse `text` of the form LOWEST:HIGHEST, or raise `RenownError`."""
        try:
            lowest, highest = map(float, text.split(":"))
        except ValueError:
            raise RenownError(f"the scale {text!r} is not LOWEST:HIGHEST, such as 1:5") from None
        return Scale(lowest, highest)

    def __str__(self) -> str:
        return f"{self.lowest:.15g}:{self.highest:.15g}"

    def to_unit[Ratings: (float, Floats)](self, ratings: Ratings) -> Ratings:
        """Map `ratings` from this scale to [0, 1]."""
        return (ratings - self.lowest) / (self.highest - self.lowest)

    def from_unit[Ratings: (float, Floats)](self, ratings: Ratings) -> Ratings:
        """Map `ratings` from [0, 1] to this scale."""
        return self.lowest + ratings * (self.highest - self.lowest)


@dataclass(frozen=True)
class RatingScales:
    """The scales of a marketplace's ratings.

    Attributes:
        public: The scale of `rating`, and of every score.
        private: The scale of `private_rating`, or None if the marketplace has no private ratings.
    """

    public: Scale
    private: Scale | None = None
