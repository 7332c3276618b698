"""The attacker's rules: what they allow, how they are written, and what is refused."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import binom

import certify
from certify import Threat
from certify._certificates.storing import checksum
from certify._cli.flags import ThreatFlags
from certify._data import as_sample, split_rows
from certify._threat import read_threat
from certify._threat.formulas import Formula
from tests.rules import JOBS, allowed_sets, cases

LOANS = pd.DataFrame(
    {
        "debt": [900, 600, 300, 300],
        "monthly income": [30.0, 30.0, 0.0, 12.5],
        "job": ["cook", "cook", "nurse", "cook"],
        "loan": ["bad", "good", "bad", "good"],
    }
).assign(ratio=[30, 20, np.nan, 24])
RATIO = {"ratio": "debt / `monthly income`"}


def moves_of(X, y, threat):
    return as_sample(X, y, threat, rules="kept").moves


@given(cases(), st.integers(0, 2**32))
def test_moves_agree_with_a_listing(case, seed):
    sample, rng = as_sample(case.X, case.y, case.threat, rules="kept"), np.random.default_rng(seed)
    moves, rows = sample.moves, sample.table.values[:].astype(np.float64)
    sets = [
        {(*point[:3], JOBS.index(point[3]), *point[4:]) for point in points}
        for points in allowed_sets(case, case.X)
    ]
    if "free" in case.rules:
        moves = replace(moves, n_categories=np.array([0, 0, 0, 3, 0])[: rows.shape[1]])
    lower, upper = moves.box(rows)
    slopes = rng.normal(size=rows.shape) * moves.budgeted
    step, fall = moves.worst_step(slopes, *moves.room(rows))
    for at, points in enumerate(sets):
        listed = np.array(sorted(points))
        assert moves.allows(rows[[at] * len(listed)], listed).all()
        assert ((lower[at] <= listed) & (listed <= upper[at])).all()
        best = ((rows[at] - listed) @ slopes[at]).max()
        assert best <= fall[at] + 1e-9
        if case.rules["norm"] == "inf":
            assert best == pytest.approx(fall[at]) == -step[at] @ slopes[at]
    for _ in range(5):
        tried = rows + rng.integers(-2, 3, rows.shape) * (rng.random(rows.shape) < 0.4)
        tried = moves.recomputed(rows, tried) if rng.random() < 0.8 else tried
        expected = [tuple(point) in points for point, points in zip(tried, sets, strict=True)]
        assert moves.allows(rows, tried).tolist() == expected
        pulled = moves.pulled_in(rows, tried + rng.normal(size=rows.shape) * moves.budgeted)
        assert all(tuple(point) in points for point, points in zip(pulled, sets, strict=True))


_TERMS = st.recursive(
    st.sampled_from(["x", "y", "x", "2", "0.1"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*/"), inner)
        | st.builds("({} ** {})".format, inner, st.sampled_from(["2", "3", "0.5", "-1", "-2", "0"]))
        | st.builds(
            "{}({})".format, st.sampled_from(["abs", "sqrt", "exp", "log", "log1p", "-", "round"]), inner
        )
        | st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner)
    ),
    max_leaves=6,
).filter(lambda text: "x" in text.replace("exp", "").replace("max", ""))


@settings(max_examples=300)
@given(_TERMS, st.integers(0, 2**32))
def test_an_enclosure_holds_every_value_of_its_formula(text, seed):
    formula, rng = Formula(text), np.random.default_rng(seed)
    lower, upper = np.sort(rng.integers(-4, 5, (2, 2, 40)) / 2, axis=0)
    low, high, may_fail = formula.enclosure({"x": (lower[0], upper[0]), "y": (lower[1], upper[1])})
    for share in [0, 1, 0.5, [[0], [1]], [[1], [0]], *rng.integers(0, 9, (8, 2, 40)) / 8]:
        values = formula.values(dict(zip("xy", lower + share * (upper - lower), strict=True)))
        assert np.where(np.isnan(values), may_fail, (low <= values) & (values <= high)).all()


def test_a_formula_computes_what_python_does():
    values = Formula("round(max(x, 1, -y) ** 2 / `a b`, 1) - abs(-y)").values(
        {"x": 3.0, "y": -5.0, "a b": 3.0}
    )
    assert values == round(25 / 3, 1) - 5


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"budgets": {"debt": (5, 10)}}, "budget of 'debt' .* 0 between them"),
        ({"budgets": {"debt": (0, -1)}}, "budget of 'debt' .* 0 between them"),
        ({"budgets": {"debt": (-np.inf, 0)}}, "budget of 'debt' .* finite"),
        ({"budgets": {"job": (-1, 0)}}, "'job' holds categories"),
        ({"max_changes": 0}, "max_changes must be at least 1"),
        ({"choices": {"job": []}}, r"choices\['job'\] is empty"),
        ({"choices": {"job": ["Cook"]}}, "'Cook' where the data has 'cook'"),
        ({"choices": {"job": ["astronaut"]}}, "no row has any of the choices of 'job'"),
        ({"choices": {"debt": ["high"]}}, "'debt' holds numbers"),
        (
            {"choices": {"debt": [-5]}, "bounds": {"debt": (0, None)}},
            "outside the bounds of the column 'debt'",
        ),
        ({"choices": {"job": ["cook"]}, "free": "job"}, "'job' can have only one of"),
        ({"budgets": {"ratio": 1}, "derived": RATIO}, "'ratio' can have only one of"),
        (
            {"derived": {"ratio": "debt / 30"}},
            "'ratio' does not obey .* row 2 of X it has no value, and .* 10$",
        ),
        ({"derived": {"ratio": "ratio * 1"}}, "'ratio' depends on itself"),
        ({"derived": {"ratio": "job + 1"}}, "the column 'job' holds none"),
        ({"derived": {"ratio": "wage + 1"}}, "no column 'wage'"),
        ({"derived": {"ratio": "loan + 1"}}, "reads 'loan', which is no input"),
        ({"derived": RATIO, "ignore": "debt"}, "reads 'debt', which is no input"),
        ({"derived": RATIO, "bounds": {"ratio": (0, 50)}}, "'ratio' follows its formula"),
        ({"derived": {"ratio": "debt / monthly income"}}, "goes in `backticks`"),
        ({"derived": {"ratio": "__import__('os').getcwd()"}}, "may hold only columns"),
        ({"derived": {"ratio": "debt.real"}}, "may hold only columns"),
        ({"derived": {"ratio": "9 ** 9 ** debt"}}, "exponent must be a number"),
        ({"derived": {"ratio": "-" * 500 + "debt"}}, "nested more than 100"),
        ({"derived": {"ratio": "debt+" * 500 + "1"}}, "more than 2,000 characters"),
        ({"budgets": {"monthly income": 1}, "whole": True}, "'monthly income' .* has 12.5 at row 3"),
        ({"whole": "job"}, "the column 'job' is not one"),
        ({"sources": []}, "sources is empty"),
        ({"sources": "awful"}, "sources names the label 'awful'"),
        ({"target": "fine"}, "target names the label 'fine'"),
        ({"sources": "bad", "target": "bad"}, "both among the sources and the target"),
        ({"norm": "cosine", "max_changes": 1}, "no rules about columns"),
    ],
)
def test_a_contradictory_or_empty_rule_is_refused_by_name(rules, message):
    with pytest.raises(ValueError, match=message):
        certify.conflict_bound(LOANS, "loan", Threat(**rules))


def test_a_formula_may_be_off_by_the_rounding_of_a_file_and_no_more():
    X = pd.DataFrame({"a": np.arange(1, 60), "b": 7})
    for stored in ((X.a / X.b).round(6), (X.a / X.b).astype("float32")):
        (rule,) = moves_of(X.assign(r=stored), X.a % 2, Threat(derived={"r": "a / b"})).derived
        assert 0 < rule.slack < 1e-6
    rounded = X.assign(r=(X.a / X.b).round(2))
    with pytest.raises(ValueError, match=r"at row 0 .* say so with round"):
        moves_of(rounded, X.a % 2, Threat(derived={"r": "a / b"}))
    assert moves_of(rounded, X.a % 2, Threat(derived={"r": "round(a / b, 2)"})).derived[0].slack == 0


def test_integers_with_a_budget_move_in_whole_steps_and_a_plain_radius_does_not(tmp_path):
    X, y = pd.DataFrame({"n": [0, 3], "x": [0.5, 0.5]}), ["a", "b"]
    X.assign(label=y).to_csv(tmp_path / "t.csv", index=False)
    whole, real = Threat(budgets={"n": 1.5}), Threat(budgets={"n": 1.5}, whole=False)
    for data in ((X, y), (certify.read_data(tmp_path / "t.csv"), None)):
        lost = [certify.conflict_bound(*data, threat).n_lost for threat in (whole, real, 1.5)]
        assert lost == [0, 1, 1]
    assert certify.conflict_bound(X.astype(float), y, whole).n_lost == 1
    assert "So 'n' cannot move at radius 1" in str(certify.conflict_bound(X, y, Threat(budgets={"n": 0.5})))
    # A certificate keeps its meaning for data of another type.
    certify.conflict_bound(X.astype(float), y, whole).save(tmp_path / "real.json")
    assert certify.verify(tmp_path / "real.json", X, y).threat == real


def test_whole_steps_under_a_scale_are_in_the_columns_own_units():
    X, y = pd.DataFrame({"n": [0, 3, 7, 30]}), ["a", "b", "a", "a"]
    pairs = [
        certify.conflict_bound(X, y, Threat(budgets={"n": size}, scale="range")) for size in (0.06, 0.07)
    ]
    assert [bound.n_conflicts for bound in pairs] == [0, 2]


def test_a_file_and_flags_give_the_same_threat(tmp_path):
    (tmp_path / "t.toml").write_text(
        'max_changes = 2\nsources = ["bad"]\ntarget = "good"\n[budgets]\ndebt = [-300, 0]\n[bounds]\n'
        'debt = [0, inf]\n[choices]\njob = ["cook", "nurse"]\n[derived]\nratio = "debt / `monthly income`"\n'
    )
    flags = ThreatFlags(
        budget=["debt=-300:0"],
        bounds=["debt=0:"],
        max_changes=2,
        choices=["job=cook, nurse"],
        derived=["ratio=debt / `monthly income`"],
        source=["bad"],
        target="good",
    )
    assert flags.as_threat() == read_threat(tmp_path / "t.toml")
    overridden = ThreatFlags(threat=tmp_path / "t.toml", free=["job"], no_whole=True).as_threat()
    assert (overridden.choices, overridden.free, overridden.whole) == (None, ("job",), False)


def test_labels_from_the_command_are_found_among_numbers_and_booleans():
    for y, given_as in (([0, 1, 1], "1"), ([False, True, True], "True"), ([0.0, 1.0, 1.0], "1")):
        bound = certify.conflict_bound([0, 1, 5], y, Threat(1, sources=given_as))
        assert (bound.threat.sources, bound.n_lost) == ((y[1],), 1)


@pytest.mark.parametrize(
    "rule",
    [{"budgets": {"a": [0, 1], "b": 1}}, {"max_changes": 1}, {"sources": ["y"]}, {"whole": ["a", "b"]}],
    ids=str,
)
def test_a_certificate_cannot_be_passed_off_for_a_weaker_attacker(tmp_path, rule):
    X, y, path = pd.DataFrame({"a": [0, 3, 9], "b": [0, 3, 9]}), ["x", "y", "y"], tmp_path / "c.json"
    certify.conflict_bound(X, y, Threat(1.5, budgets={"a": 1, "b": 1}, whole=False)).save(path)
    document = json.loads(path.read_text())
    document["claim"]["threat"] |= rule
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))
    with pytest.raises(certify.InvalidCertificate, match="rows of a pair"):
        certify.verify(path, X, y)


def test_a_certificate_with_rules_is_checked_on_an_array_of_its_columns(tmp_path):
    X = LOANS.drop(index=2, columns=["job", "loan"])
    threat = Threat(budgets={"debt": (-300, 0)}, derived=RATIO, max_changes=1)
    certify.conflict_bound(X, ["a", "b", "b"], threat).save(tmp_path / "c.json")
    claim = certify.verify(tmp_path / "c.json", X.to_numpy(), ["a", "b", "b"])
    assert (claim.n_lost, dict(claim.threat.derived)) == (1, {2: "`0` / `1`"})


def test_a_call_that_cannot_use_a_rule_says_which_threat_it_took():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.integers(0, 9, 200), "b": rng.integers(0, 9, 200)})
    threat, y = Threat(budgets={"a": (-1, 2), "b": (0, 2)}), X.a > 4
    with pytest.warns(
        certify.DataWarning, match="one-way budgets. It takes the symmetric threat that encloses"
    ):
        assert certify.RobustLinearClassifier(threat).fit(X, y).robust_loss(X, y).threat.budgets == {
            "a": 2,
            "b": 2,
        }
    with pytest.warns(certify.DataWarning, match="one-way budgets. It takes a symmetric part"):
        assert certify.worst_poisoning(X, threat, 2).threat.budgets == {"a": 1}
    with pytest.raises(ValueError, match="no threat with sources"):
        certify.worst_poisoning(X, Threat(sources=[True]), 2)
    with pytest.raises(ValueError, match="the labels decide which test rows attack"):
        certify.risk_floor(X, y, Threat(sources=[True]), X_test=X[:50])


@pytest.mark.filterwarnings("ignore::certify.DataWarning")
def test_the_symmetric_part_counts_each_element_of_a_vector_as_a_change():
    X = pd.DataFrame({"v": list(np.eye(3)), "w": [0.0, 1, 2]})
    threat = Threat(budgets={"v": 1, "w": 1}, max_changes=2, bounds={"v": (0, [1, 2, 3])})
    assert as_sample(X, [0, 1, 0], threat, rules="narrowed").moves.budgets.tolist() == [1, 1, 0, 0]


@pytest.mark.filterwarnings("ignore::certify.DataWarning")
@pytest.mark.parametrize("rules", ["widened", "narrowed"])
def test_a_derived_column_that_is_made_free_gets_no_bounds(rules):
    X = pd.DataFrame({"a": [0, 1, 4], "twice": [0, 2, 8]})
    threat = Threat(budgets={"a": 1}, derived={"twice": "2 * a"}, bounds=(0, 4))
    moves = as_sample(X, [0, 1, 0], threat, rules=rules).moves
    assert (moves.low.tolist(), moves.high.tolist()) == ([0, -np.inf], [4, np.inf])


@pytest.mark.parametrize("norm", [1, 2])
def test_conflicts_are_exact_in_any_norm_if_no_column_has_a_budget(norm):
    X = pd.DataFrame({"a": [0, 1, 2, 3], "b": [0, 1, 2, 3], "c": [0, 0, 1, 2]})
    threat = Threat(1, norm, budgets={}, free=["a", "b", "c"], max_changes=1)
    bound = certify.conflict_bound(X, [0, 1, 0, 1], threat)
    assert (bound.pairs.tolist(), bound.upper_bound) == ([[0, 1]], 0.25)


def test_wide_sparse_rows_under_rules_are_refused_before_they_are_made_dense():
    X = sparse.eye_array(40_000, 2_000_000, format="csr")
    with pytest.raises(ValueError, match="for dense rows, which a threat with rules needs"):
        certify.conflict_bound(X, np.arange(40_000) % 2, Threat(0.1, sources=[1]))


def test_a_linear_learners_loss_takes_whole_steps():
    X, y = pd.DataFrame({"n": np.repeat([0, 3], 10)}), np.repeat(["a", "b"], 10)
    loss = certify.RobustLinearClassifier(Threat(budgets={"n": 1.9})).fit(X, y).robust_loss(X, y)
    assert (loss.value, loss.bound) == (0, "exact")


@pytest.mark.filterwarnings("ignore::certify.DataWarning")
def test_a_floor_for_sources_overclaims_at_most_delta_of_the_time():
    """Inputs are uniform on 600 integers. A fifth of the labels are "bad", and those may rise by 1 or 2."""
    threat, n_trials, delta, n_false = Threat(budgets={0: (0, 2)}, sources="bad"), 150, 0.3, 0
    for seed in range(n_trials):
        rng = np.random.default_rng(seed)
        x, y = rng.integers(0, 600, 250), np.where(rng.random(250) < 0.2, "bad", "fine")
        floor = certify.risk_floor(x, y, threat, delta=delta)
        anchors = np.setdiff1d(split_rows(250, 0)[0], floor.left_out)
        fine = x[anchors][y[anchors] == "fine"]
        n_false += floor.lower_bound > np.isin(np.arange(600)[:, None] + [0, 1, 2], fine).any(axis=1).mean()
    assert "of inputs labelled 'bad'" in floor.sentence
    assert 0 < n_false <= binom.ppf(0.99, n_trials, delta)
