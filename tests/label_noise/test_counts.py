import math
from decimal import Decimal, localcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

import certify

sizes = st.integers(1, 10**6) | st.integers(10**300, 10**600)
fractions = st.floats(1e-9, 0.999)


def assert_rounds_up(count, factor, n_sets, mass, rate, delta):
    with localcontext(prec=60):
        exact = factor * n_sets / (Decimal(mass) * Decimal(rate)) * (n_sets / Decimal(delta)).ln()
        assert isinstance(count, int)
        assert exact <= count <= exact * (1 + Decimal("1e-13")) + 1


@given(sizes, fractions, fractions, st.integers(2, 1000), fractions)
def test_each_count_is_its_formula_rounded_up(n, mass, rate, n_classes, delta):
    theorem2 = certify.required_samples(n, mass, rate, n_classes=n_classes, delta=delta)
    assert_rounds_up(theorem2, 4, n_classes * n, mass, rate, delta)
    assert_rounds_up(certify.theorem1_samples(n, mass, rate, delta=delta), 1, n, mass, rate, delta)
    assert_rounds_up(certify.theorem11_samples(n, mass, rate, delta=delta), 2, n, mass, rate, delta)


@given(sizes, fractions, fractions, st.integers(2, 1000), fractions)
def test_a_harder_case_never_needs_fewer_rows(n, mass, rate, n_classes, delta):
    base = {"n_balls": n, "mass": mass, "noise_rate": rate, "n_classes": n_classes, "delta": delta}
    harder = {
        "n_balls": n + 1,
        "mass": mass / 2,
        "noise_rate": rate / 2,
        "n_classes": 1001,
        "delta": delta / 2,
    }
    for name, value in harder.items():
        assert certify.required_samples(**base | {name: value}) >= certify.required_samples(**base)


def test_two_classes_give_theorem_2_and_corollary_3_to_the_letter():
    logarithm = math.log(2 * 30 / 0.05)
    assert certify.required_samples(30, 0.4, 0.1, n_classes=2) == math.ceil(8 * 30 / (0.4 * 0.1) * logarithm)
    assert certify.required_samples(30, 1, 0.1, n_classes=2) == math.ceil(8 * 30 / 0.1 * logarithm)


def test_a_count_may_overflow_a_float():
    count = certify.required_samples(5**784, 1, 0.1, n_classes=2)
    assert count // 5**784 == pytest.approx(80 * (784 * math.log(5) + math.log(40)), abs=1)
