import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from renown_models.kinds.bounded import compute_wilson_interval


def test_interval_equals_the_wilson_interval():
    wilson = stats.binomtest(18, 20).proportion_ci(0.9, "wilson")
    assert compute_wilson_interval(0.9, 0.9 * 0.1 / 20) == pytest.approx((0.9, *wilson))


@settings(derandomize=True, deadline=None)
@given(st.floats(-1, 2), st.floats(1e-9, 10))
def test_interval_contains_the_score_and_is_within_the_scale(score, variance):
    score, low, high = compute_wilson_interval(score, variance)
    assert 0 <= low <= score <= high <= 1
    assert low < high
