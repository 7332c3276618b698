import numpy as np
import pytest

from certify import (
    RobustLinearClassifier,
    RobustTreeClassifier,
    filter_backdoors,
    fit_filtered,
    model_risk,
    screen,
)
from certify._data import split_rows


def clusters(n_rows=400, *, split):
    """Three clusters in a row. If the first label's are `split` by the second's, no line separates them."""
    rng = np.random.default_rng(0)
    places = rng.integers(0, 3, n_rows)
    return 10 * places[:, None] + rng.uniform(-2, 2, (n_rows, 2)), (places == (1 if split else 2)).astype(int)


@pytest.mark.parametrize(("split", "kind"), [(True, RobustTreeClassifier), (False, RobustLinearClassifier)])
def test_auto_takes_the_trees_only_where_they_win(split, kind):
    X, y = clusters(split=split)
    result = screen(X, y, 1, max_loss=0.1, learner="auto")
    assert (result.verdict, result.evidence, type(result.model)) == ("accept", "proved", kind)
    assert kind.__name__ in str(result)
    assert type(fit_filtered(X, y, filter=lambda X, y: y >= 0, threat=1).model) is kind


def test_rows_that_are_no_table_get_the_linear_learner():
    X, y = clusters(split=True)
    fitted = fit_filtered(X[:, :, None], y, filter=lambda X, y: y >= 0, threat=1)
    assert type(fitted.model) is RobustLinearClassifier


def test_the_held_out_rows_have_no_say_in_the_choice(monkeypatch):
    X, y = clusters(split=True)
    seen = []
    for kind in (RobustLinearClassifier, RobustTreeClassifier):
        for name in ("fit", "robust_loss"):

            def watched(self, X, y, method=getattr(kind, name), name=name):  # noqa: B008
                seen.append((name, X[:, 0]))
                return method(self, X, y)

            monkeypatch.setattr(kind, name, watched)
    screen(X, y, 1, max_loss=0.1, learner="auto")
    until_last_fit = seen[: max(at for at, (name, _) in enumerate(seen) if name == "fit") + 1]
    assert len(until_last_fit) == 5
    assert not any(np.isin(values, X[split_rows(len(X), 0)[1], 0]).any() for _, values in until_last_fit)


def test_auto_filters_poison_that_no_line_could_tell():
    X, y = np.repeat([[0.0], [10], [20]], [300, 200, 100], axis=0), np.repeat([0, 1, 0], [300, 200, 100])
    is_poison = np.arange(len(y)) < 30
    keep = filter_backdoors(X, np.where(is_poison, 1, y), learner="auto", threat=1).keep
    assert keep[is_poison].mean() < 0.1
    assert keep[~is_poison].mean() > 0.95


def test_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match='"auto" or a Learner'):
        screen(*clusters(split=False), 1, max_loss=0.1, learner="trees")


def test_the_linear_learner_has_probabilities_that_a_threshold_can_cut():
    X, y = np.r_[0:10, 20:30][:, None], np.repeat(["low", "high"], 10)
    model, grid = RobustLinearClassifier(1).fit(X, y), np.linspace(5, 15, 20)[:, None]
    shares = model.predict_proba(grid)
    assert np.allclose(shares, 1 / (1 + np.exp(np.outer(model.decision_function(grid), [1, -1]))))
    risk = model_risk(model, grid, ["low"] * 20, 1, threshold=0.99)
    assert np.array_equal(risk.safe, model.predict_proba(grid + 1)[:, 1] >= 0.99)
    assert risk.safe.any()
    assert np.array_equal(risk.attacked, ~risk.safe)
