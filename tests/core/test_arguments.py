from fractions import Fraction

import numpy as np
import pytest

from certify._core.arguments import as_count, as_fraction, as_generator, as_radius
from certify._core.settings import as_execution
from certify._threat import as_norm


@pytest.mark.parametrize(
    ("norm", "spellings"),
    [("l1", [1, 1.0, "1", "L1"]), ("l2", [np.int64(2), "2", "l2"]), ("linf", [np.inf, "inf", "Linf"])],
)
def test_spellings_of_norms(norm, spellings):
    assert {as_norm(spelling).name for spelling in spellings} == {norm}


def test_numbers_in_any_type():
    assert [as_radius(value) for value in (0, np.uint8(4), np.float32(0.5), Fraction(1, 4))] == [
        0,
        4,
        0.5,
        0.25,
    ]
    assert (as_count(1e6, "n"), as_count(np.int8(0), "n", least=0)) == (10**6, 0)
    assert (as_fraction(0, "rate", zero=True), as_fraction(1, "rate", one=True)) == (0, 1)


@pytest.mark.parametrize(("limit", "n_bytes"), [("1.5GB", 15 * 10**8), (" 2 MiB", 2**21), (2e9, 2 * 10**9)])
def test_memory_limits(limit, n_bytes):
    assert as_execution("cpu", 3, False, limit).memory_limit == n_bytes


@pytest.mark.parametrize(
    ("check", "bad_values", "name"),
    [
        (as_norm, [0, 3, True, "max", None, [2], np.nan], "norm"),
        (as_radius, [-1e-9, np.inf, np.nan, "8/255", None, True, [1], 1j], "radius"),
        (lambda value: as_fraction(value, "delta"), [0, 1, 5, np.nan, "0.05"], "delta"),
        (lambda value: as_count(value, "n_train"), [0, 1.5, True, "3", np.inf], "n_train"),
        (as_generator, [-1, 0.5, "seed"], "rng"),
        (lambda value: as_execution(value, None, None, None), ["gpu", None], "device"),
        (lambda value: as_execution("cpu", value, None, None), [0, 1.5], "n_jobs"),
        (lambda value: as_execution("cpu", 1, None, value), [2, "lots", "1 parsec", -1], "memory_limit"),
    ],
)
def test_bad_values_name_the_argument(check, bad_values, name):
    for value in bad_values:
        with pytest.raises((TypeError, ValueError), match=f"^{name}"):
            check(value)
