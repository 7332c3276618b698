"""With the fix for a false proof taken out, the test against the model withdraws the proofs by itself."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import certify
from certify import Threat
from certify._models import crosscheck, driver, encoding, supported
from certify._models.problem import ScoreComparison, SearchResult
from certify._models.timing import deadline_after
from certify._models.trees import boosters, search, variables
from tests.models.ensembles import MAKERS, forest
from tests.models.misleading import Shifted, cut_at, plane, stored_zeros, timestamps, trained_with, weighted
from tests.models.problems import moves_for, problem_for

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")
STUMP = DecisionTreeClassifier().fit([[0.0], [20]], [0, 1])


@pytest.fixture(autouse=True)
def no_fallback(monkeypatch):
    monkeypatch.setattr(driver, "FALLBACKS", [])


def assert_withdrawn(model, X, y, threat, words):
    risk = certify.model_risk(model, X, y, threat)
    assert not risk.safe.any()
    assert words in risk.obstacle
    return risk


def test_zero_as_missing(monkeypatch, tmp_path):
    monkeypatch.setattr(boosters, "_LIGHTGBM_DECISIONS", set(map(str, range(12))))
    assert_withdrawn(*trained_with("zero_as_missing", "continued", tmp_path), 0.3, "own scores differ")


def test_stored_zeros(monkeypatch):
    monkeypatch.setattr(boosters, "_with_stored_zeros", None)
    assert_withdrawn(*stored_zeros(0), Threat(budgets={"u": 0.3}), "own scores differ")


@pytest.mark.parametrize("model", [KNeighborsClassifier(9), LogisticRegression(), MAKERS["histogram"](0)])
def test_a_replaced_predict(model, monkeypatch):
    monkeypatch.setattr(supported, "require_own_methods", lambda *values: None)
    X, y = plane()
    assert_withdrawn(cut_at(model.fit(X, y), 0.7), X, y, 0.1, "own labels differ")


def test_a_subclass(monkeypatch):
    monkeypatch.setattr(
        supported, "is_known", lambda value, module, *names: "GradientBoostingClassifier" in names
    )
    X, y = plane()
    assert_withdrawn(Shifted(n_estimators=10).fit(X, y), X, y, 0.1, "differ by up to 0.85")


def test_a_falling_weight(monkeypatch):
    def as_rising(ensemble, problem):
        features = replace(problem.features, slope=np.abs(problem.features.slope))
        return variables.Variables(ensemble, replace(problem, features=features))

    monkeypatch.setattr(search, "Variables", as_rising)
    assert_withdrawn(*weighted(-1, forest(0)), 0.3, "own scores differ")


def test_integers_that_are_rounded(monkeypatch):
    monkeypatch.setattr(encoding, "is_lightgbm", lambda estimator: False)
    assert_withdrawn(*timestamps(), 100, "own scores differ")


@pytest.mark.parametrize("norm", ["inf", 1, 2])
def test_a_threshold_that_is_one_float_off(norm, monkeypatch):
    read = search._read
    monkeypatch.setattr(
        search, "_read", lambda model: replace(read(model), edges_of=lambda at: np.nextafter(at, 9))
    )
    X, y = plane()
    assert_withdrawn(MAKERS["histogram"](0).fit(X, y), X, y, Threat(0.2, norm), "own scores differ")


class Credulous:
    """Calls every row safe, and agrees with any model."""

    method, rounds = "a script", 1

    def __init__(self, problem, step):
        self.rows, self.step = problem.rows, step

    def compare(self, rows, points):
        return ScoreComparison(read=points, own=None, tolerance=0, labels=np.full(len(rows), -1))

    def attempt(self, indices, effort, deadline):
        yes = np.ones(len(indices), bool)
        return SearchResult(examples=self.rows[indices] + self.step, found=~yes, safe=yes, spent=yes)


@pytest.mark.parametrize("norm", ["linf", "l1", "l2"])
@pytest.mark.parametrize(("hole", "step"), [(0, 0), (0.75, 0.25), (-0.5, 0), (0.3, 0)])
def test_the_model_is_asked_at_zero_at_the_tightest_point_and_at_corners(hole, step, norm, monkeypatch):
    """The model fails at one point, which only the last row reaches. Nothing can find 0.3."""
    X = np.array([[5.0]] * 500 + [[0.5]])
    problem = problem_for(
        None, X, [False] * len(X), moves_for(1, 1, norm), lambda rows: abs(rows[:, 0] - hole) < 1e-9
    )
    monkeypatch.setattr(driver, "KINDS", [lambda problem: Credulous(problem, step)])
    monkeypatch.setattr(driver, "_SECONDS_BETWEEN_CHECKS", -1)
    verdicts, examples = driver.decide(problem, deadline_after(None))
    if hole == 0.3:
        assert (verdicts.safe.all(), verdicts.obstacle) == (True, None)
    else:
        assert "had been proved safe" in verdicts.obstacle
        assert (verdicts.safe.sum(), verdicts.attacked.sum()) == (0, 1)
        assert examples[-1, 0] == pytest.approx(hole)


def test_a_search_that_cannot_be_compared_proves_nothing(monkeypatch):
    monkeypatch.delattr(Credulous, "compare")
    monkeypatch.setattr(driver, "KINDS", [lambda problem: Credulous(problem, 0)])
    assert_withdrawn(STUMP, [[1.0]], [0], 1, "cannot be compared")


@pytest.mark.parametrize("norm", ["linf", "l1", "l2"])
def test_the_dangerous_points_are_allowed(norm):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=(200, 4)), rng.integers(0, 3, 200)])
    rows[::7, 0] = np.nan
    kinds = {"n_categories": [0, 0, 0, 0, 3], "may_blank": [False] * 3 + [True] * 2}
    moves = moves_for(5, 0.7, norm, [1, 2, 0, np.inf, np.inf], **kinds)
    check = crosscheck.CrossCheck(problem_for(None, rows, [0] * 200, moves), None)
    owners, points = check.dangerous_points(np.arange(200), rows + np.array([9, -9, 9, 9, 0]))
    assert moves.allows(rows[owners], points).all()
    assert np.bincount(owners).max() <= crosscheck.POINTS_A_ROW
    assert set(np.nan_to_num(points[:, 4], nan=-1)) == {-1, 0, 1, 2}


def test_the_tree_search_gives_the_point_at_which_a_rival_came_nearest():
    X = np.repeat([[0.0], [2], [4]], 10, axis=0)
    y = np.array([0] * 10 + [0] * 9 + [1] + [0] * 6 + [1] * 4)
    problem = problem_for(DecisionTreeClassifier().fit(X, y), [[1.5]], [0], moves_for(1, 2))
    result = search.search_for(problem).attempt(np.arange(1), 0, np.inf)
    assert (result.safe.item(), result.examples.item()) == (True, pytest.approx(3))
