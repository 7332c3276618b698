import numpy as np
import pytest

from certify.corrupt import LongTailNoise

RNG = np.random.default_rng(0)
X = np.concatenate([RNG.random(1500), 100 * np.arange(1, 501)])
Y = RNG.choice(["a", "b", "c"], 2000)


def test_only_isolated_rows_change_and_the_rate_is_over_all_rows():
    changed = LongTailNoise(0.1, tail_share=0.25)(X, Y) != Y
    assert not changed[:1500].any()
    assert changed.mean() == pytest.approx(0.1, abs=0.015)


def test_the_seed_draws_the_labels_but_not_the_tail():
    first, second = (LongTailNoise(0.5)(X, Y, seed) for seed in (0, 1))
    assert ((first != Y) == (second != Y)).all()
    assert (first != Y).sum() == 1000
    assert (first != second).any()


def test_a_tail_too_small_for_the_rate_is_refused():
    with pytest.raises(ValueError, match="above tail_share"):
        LongTailNoise(0.3, tail_share=0.2)
