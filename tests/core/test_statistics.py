"""Clopper-Pearson limits against binomial tails summed in 60 digits."""

from decimal import Decimal, localcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from certify._core.statistics import lower_limit, lower_limits, upper_limit

deltas = st.sampled_from([0.5, 0.05, 1e-4, 1e-12])


def at_most(k, n, rate):
    with localcontext(prec=60, Emin=-(10**12)):
        rate = Decimal(rate)
        total = term = (1 - rate) ** n
        for count in range(k):
            term *= rate / (1 - rate) * (n - count) / (count + 1)
            total += term
        return total


def assert_safe_and_tight(k, n, delta):
    low, high = lower_limit(k, n, delta), upper_limit(k, n, delta)
    # Where a shape is exactly 1000, scipy's quantile is further off, to either side.
    slack = 1e-3 if 1000 in (k, k + 1, n - k, n - k + 1) else 1e-6
    if k == 0:
        assert low == 0
    else:
        assert 1 - at_most(k - 1, n, low) <= delta
        assert low > 1 - slack or 1 - at_most(k - 1, n, low * (1 + slack)) > delta
    assert high == 1 or (k < n and at_most(k, n, high) <= delta)
    assert k == n or at_most(k, n, high * (1 - slack)) > delta


@given(st.integers(1, 3000), st.floats(0, 1), deltas)
def test_limits_are_on_the_safe_side_and_tight(n, share, delta):
    assert_safe_and_tight(round(share * n), n, delta)


@given(st.integers(10**4, 2**31), st.integers(0, 2000), deltas)
def test_limits_for_rare_events(n, k, delta):
    assert_safe_and_tight(k, n, delta)


@pytest.mark.parametrize("n", [10**7, 10**8, 2**31 - 1])
@pytest.mark.parametrize("delta", [0.05, 1e-4, 1e-7])
def test_limits_stay_safe_where_scipy_misses_the_quantile(n, delta):
    assert 1 - at_most(999, n, lower_limit(1000, n, delta)) <= delta * (1 + 1e-6)
    assert at_most(999, n, upper_limit(999, n, delta)) <= delta * (1 + 1e-6)


def test_a_tiny_delta_gives_a_number():
    assert 0 <= lower_limit(2, 10, 1e-300) <= 1e-150


def test_many_limits_at_once():
    assert lower_limits([0, 1, 20], 20, 0.05) == pytest.approx([0, 1 - 0.95**0.05, 0.05**0.05])
