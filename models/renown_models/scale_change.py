"""Detecting a log whose rating scale changes at some date."""

from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Floats
from renown_models.history import History
from renown_models.scale import Scale

_MIN_RATINGS_PER_PERIOD = 20
# The shares of ratings above a threshold, in the periods of the narrower and the wider scale.
_MAX_NARROW_SHARE = 0.01
_MIN_WIDE_SHARE = 0.5
_THRESHOLD_QUANTILES = np.linspace(0, 1, 201)


class ScaleChange(NamedTuple):
    """Almost no rating exceeds `threshold` before `day` if `is_widening`, or else from `day`."""

    day: date
    threshold: float
    is_widening: bool
    wide_share: float  # the share of ratings above `threshold` in the other period

    def __str__(self) -> str:
        narrow, wide = ("before", "from") if self.is_widening else ("from", "before")
        return (
            f"the rating scale seems to change on {self.day}: almost no rating {narrow} that date "
            f"is above {self.threshold:g}, and {self.wide_share:.0%} of those {wide} it are. "
            "Convert the ratings to one scale, as [value_maps.rating] does for one period's log"
        )


def find_scale_change(history: History) -> ScaleChange | None:
    """Return the date in `history` at which a range of public ratings appears or disappears."""
    order = history.time_rank.argsort()
    order = order[~np.isnan(history.tasks.rating[order])]
    ratings, days = history.tasks.rating[order], history.tasks.day[order]
    if len(ratings) < 2 * _MIN_RATINGS_PER_PERIOD:
        return None
    thresholds = np.unique(np.quantile(ratings, _THRESHOLD_QUANTILES, method="lower"))
    changes = (_test_threshold(ratings, days, t, history.scales.public) for t in thresholds)
    return next(filter(None, changes), None)


def _test_threshold(
    ratings: Floats, days: Floats, threshold: float, scale: Scale
) -> ScaleChange | None:
    """Split where the cumulative count above `threshold` is farthest from proportional."""
    is_above = ratings > threshold
    split = int(np.abs((is_above - is_above.mean()).cumsum()).argmax()) + 1
    if min(split, len(ratings) - split) < _MIN_RATINGS_PER_PERIOD or days[0] == days[-1]:
        return None
    before, after = float(is_above[:split].mean()), float(is_above[split:].mean())
    if min(before, after) > _MAX_NARROW_SHARE or max(before, after) < _MIN_WIDE_SHARE:
        return None
    day = (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=days[split])).date()
    return ScaleChange(day, float(scale.from_unit(threshold)), after > before, max(before, after))
