import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from certify._core.wording import confidence, counted, percent_down, percent_up, radius_down, radius_up


@pytest.mark.parametrize(
    ("share", "down", "up"),
    [
        (0, "0%", "0%"),
        (1, "100%", "100%"),
        (0.29, "29.0%", "29.0%"),
        (np.float64(0.95319), "95.3%", "95.4%"),
        (0.99999, "99.9%", "100.0%"),
        (0.0000538, "0.0053%", "0.0054%"),
    ],
)
def test_shares_in_words(share, down, up):
    assert (percent_down(share), percent_up(share)) == (down, up)


@given(st.floats(0, 1))
def test_a_printed_share_keeps_the_sentence_true(share):
    down, up = (Decimal(words(share)[:-1]) / 100 for words in (percent_down, percent_up))
    assert float(down) <= share <= float(up)
    assert up - down <= Decimal("0.001")
    assert (down > 0) == (share > 0)


@given(st.floats(0, 1e150))
def test_a_printed_radius_keeps_the_sentence_true(radius):
    assert radius * (1 - 1e-5) <= float(radius_down(radius)) <= radius
    assert radius <= float(radius_up(radius)) <= radius * (1 + 1e-5)


def test_other_numbers_in_words():
    assert [radius_up(radius) for radius in (4.0, 0.3, 8 / 255, math.inf)] == ["4", "0.3", "0.0313726", "inf"]
    assert [confidence(delta) for delta in (0.05, 0.1, 0.05 / 3, 1e-12)] == [
        "95%",
        "90%",
        "98.333333%",
        "99.999999%",
    ]
    assert [counted(count, "row") for count in (0, 1, 1200)] == ["0 rows", "1 row", "1,200 rows"]
