"""The pairs are an independent rough search's: a count for every set, and what one set left.

Letter has 150 forced errors. Its 2,315 is the floor's count without the contradictory rows, and its 1,746
is the library's own, since that search's set for 320 errors left contradictions.
"""

import numpy as np
import pytest

import certify
from tests.real_data import real_data

CASES = {
    "shuttle": (4, "inf", {0: (11_094, 11_094), 464: (9765, 9791), 928: (8631, 8932), 4176: (900, 966)}),
    "letter": (
        1,
        "inf",
        {150: (2315, 2453), 160: (1937, 2453), 320: (1621, 1746), 800: (1027, 1100), 1440: (456, 653)},
    ),
    "cifar10n_features": (0.6, 2, {40: (418, 669), 200: (146, 163)}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_two_ends_lie_close_together(name):
    data, (radius, norm, known) = real_data(name), CASES[name]
    tradeoff = certify.risk_tradeoff(data["X"], data["y"], radius, X_test=data["X_test"], norm=norm)
    for n_errors, (least, most) in known.items():
        lower, upper = tradeoff.vulnerable_at(n_errors / len(data["X"]))
        assert least <= lower <= upper <= min(most, lower + 0.02 * tradeoff.n_probes)
    if name == "shuttle":
        lower, upper = tradeoff.vulnerable_at(0.05)
        assert 5238 <= lower <= upper <= 6100
        # Charges give a convex count, so none can pass the chord between two sets.
        ends = [tradeoff.vulnerable_at(n_errors / 46_400)[1] for n_errors in (550, 3550)]
        assert np.interp(2320, (550, 3550), ends) < lower + 0.004 * tradeoff.n_probes


def test_one_floor_on_contradictory_rows(tmp_path):
    data = real_data("letter")
    X, y, X_test = data["X"], data["y"], data["X_test"]
    floor = certify.risk_floor(X, y, 1, X_test=X_test, train_error=0.05)
    assert 1034 <= floor.n_vulnerable <= 1100
    floor.save(tmp_path / "floor.json")
    assert certify.verify(tmp_path / "floor.json", X, y, X_test=X_test).lower_bound == floor.lower_bound
    with pytest.raises(ValueError, match=r"150 of these 16,000 .* the least is train_error=0\.009375"):
        certify.risk_floor(X, y, 1, X_test=X_test, train_error=0)
