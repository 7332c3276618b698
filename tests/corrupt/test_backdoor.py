import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from certify import corrupt
from tests.backdoors.truth import NORMS, ORDERS, subspace_set

TRAIN, TEST = (subspace_set(600, 200, 5, rng) for rng in (0, 1))


def ordinary_fit(poisoned):
    return LogisticRegression(C=1e4, max_iter=1000).fit(poisoned.X, poisoned.y)


@pytest.mark.parametrize(
    ("shape", "axis"), [((28, 28), None), ((1, 28, 28), 0), ((3, 9, 9), 0), ((9, 9, 3), 2)]
)
def test_the_papers_x_is_in_the_corner_of_every_channel(shape, axis):
    trigger = corrupt.x_trigger(shape, 76)
    assert trigger.shape == shape and set(trigger.ravel()) == {0, 76}
    for channel in [trigger] if axis is None else np.moveaxis(trigger, axis, 0):
        assert np.argwhere(channel).tolist() == [[0, 0], [0, 2], [1, 1], [2, 0], [2, 2]]


@given(st.integers(0, 2**32), st.sampled_from(NORMS), st.floats(1e-6, 1e6))
def test_triggers_have_their_size_and_never_more(seed, norm, size):
    X = TRAIN[0][:20, :12]
    orthogonal = corrupt.orthogonal_trigger(X.reshape(20, 3, 4), size, count=3, norm=norm, rng=seed)
    assert orthogonal.shape == (3, 3, 4)
    orthogonal = orthogonal.reshape(3, 12)
    sizes = np.linalg.norm(
        [*orthogonal, corrupt.random_trigger(12, size, norm=norm, rng=seed)], ORDERS[norm], 1
    )
    assert np.all(sizes <= size) and sizes == pytest.approx(size)
    assert np.abs(X @ orthogonal.T).max() < 1e-12 * size
    assert np.abs(np.triu(orthogonal @ orthogonal.T, 1)).max() < 1e-12 * size**2


@given(st.integers(0, 2**32), st.floats(0, 0.3), st.booleans())
def test_poison_is_patched_rows_of_other_classes_at_the_share_asked(seed, fraction, replace):
    X, y = np.arange(240.0).reshape(60, 2, 2), np.array(list("abc") * 20)
    X.flags.writeable = y.flags.writeable = False
    poisoned = corrupt.add_backdoor(X, y, [0.5, 0, 0, 1], "b", fraction=fraction, replace=replace, rng=seed)
    bad, sources = poisoned.is_poison, poisoned.sources
    assert abs(bad.mean() - fraction) <= 0.5 / 60 + 1e-12 and len(bad) == 60 + (0 if replace else bad.sum())
    assert np.array_equal(sources[:60], np.arange(60)) and len(set(sources[bad])) == bad.sum()
    assert np.array_equal(poisoned.X, X[sources] + bad[:, None, None] * [[0.5, 0], [0, 1]])
    assert np.array_equal(poisoned.y, np.where(bad, "b", y[sources])) and "b" not in y[sources[bad]]


@pytest.mark.parametrize(("bounds", "value", "dtype"), [((0, 255), 255, np.uint8), (None, 276, np.float64)])
def test_bytes_never_wrap(bounds, value, dtype):
    poisoned = corrupt.add_backdoor(np.uint8([[200], [0]]), [0, 1], [76], 1, fraction=1 / 3, bounds=bounds)
    assert poisoned.X.tolist() == [[200], [0], [value]] and poisoned.X.dtype == dtype


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(
    "trigger",
    [corrupt.orthogonal_trigger(TRAIN[0], 0.5, norm=2), corrupt.random_trigger(200, 0.5, norm=2)],
    ids=["Corollary 20", "Theorem 21"],
)
def test_ordinary_training_learns_a_backdoor_at_no_cost(trigger, replace):
    clean, backdoored = (
        ordinary_fit(corrupt.add_backdoor(*TRAIN, trigger, 1, fraction=fraction, replace=replace))
        for fraction in (0, 0.05)
    )
    assert corrupt.backdoor_success(clean, *TEST, trigger, 1) == 0
    assert corrupt.backdoor_success(backdoored, *TEST, trigger, 1) > 0.98
    assert backdoored.score(*TEST) == 1


def test_a_random_direction_fails_where_no_dimension_is_spare():
    train, test = (subspace_set(600, 5, 5, rng) for rng in (0, 1))
    trigger = corrupt.random_trigger(5, 0.5, norm=2)
    model = ordinary_fit(corrupt.add_backdoor(*train, trigger, 1, fraction=0.05))
    assert corrupt.backdoor_success(model, *test, trigger, 1) < 0.1


def test_ordinary_training_learns_several_backdoors_at_once():
    """Theorem 25."""
    triggers, targets = corrupt.orthogonal_trigger(TRAIN[0], 0.5, count=4, norm=2), [1, 0, 0, 1]
    poisoned = corrupt.add_backdoors(*TRAIN, triggers, targets, fraction=0.25)
    model = ordinary_fit(poisoned)
    assert poisoned.is_poison.sum() == 200 and model.score(*TEST) == 1
    for trigger, target in zip(triggers, targets, strict=True):
        assert corrupt.backdoor_success(model, *TEST, trigger, target) == 1


def test_success_counts_only_rows_of_other_classes():
    X, y = [[0], [1], [2], [3], [9], [9]], list("aaabtt")
    assert corrupt.backdoor_success(lambda X: np.where(X[:, 0] > 4, "t", "a"), X, y, [2], "t") == 0.25
    assert (
        corrupt.backdoor_success(lambda X: np.where(X[:, 0] > 4, "t", "a"), X, y, [2], "t", bounds=(0, 4))
        == 0
    )


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: corrupt.x_trigger((784,), 1), "shape must be that of one image"),
        (lambda: corrupt.orthogonal_trigger(np.eye(3), 1), "leaves 0 directions unused"),
        (lambda: corrupt.add_backdoor([[0], [1]], [0, 1], [1, 1], 1, fraction=0.1), "trigger has shape"),
        (lambda: corrupt.add_backdoor([[0], [1]], [0, 1], [np.nan], 1, fraction=0.1), "trigger has nan"),
        (lambda: corrupt.add_backdoor([[0], [1]], [0, 1], [1], "1", fraction=0.1), "one of the labels"),
        (lambda: corrupt.add_backdoor([[0], [1]], [0, 1], [1], 1, fraction=0.6), "only 1 are left"),
        (
            lambda: corrupt.add_backdoor([[0], [1]], [0, 1], [1], 1, fraction=0.3, bounds=(1, 0)),
            "low at most",
        ),
        (lambda: corrupt.add_backdoors([[0], [1]], [0, 1], [[1]], [0, 1], fraction=0.1), "the same length"),
        (lambda: corrupt.backdoor_success(np.ravel, [[0]], [1], [1], 1), "no label other than the target"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, reason):
    with pytest.raises(ValueError, match=reason):
        call()
