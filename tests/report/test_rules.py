"""An audit under the attacker's rules, against a listing of every allowed move."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import certify
from certify import Threat
from certify._report import Comparison, DataWarning, audit, editable_threat, load_report
from certify._threat import read_threat
from tests.rules import allowed_sets, as_frame, cases

pytestmark = pytest.mark.filterwarnings("ignore::certify.DataWarning")


def words(text):
    return " ".join(str(text).split())


@settings(max_examples=10, deadline=None, derandomize=True)
@given(cases(norms=("inf",), n_rows=30, n_test=12))
def test_every_figure_agrees_with_the_listing(tmp_path_factory, case):
    folder, X, y = tmp_path_factory.mktemp("audit"), case.X_test, case.y_test
    encoder = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    model = make_pipeline(encoder, DecisionTreeClassifier(random_state=0)).fit(case.X, case.y)
    if not any(len(points) > 1 for points in allowed_sets(case, X)):
        return
    report = audit(case.X, case.y, case.threat, model=model, X_test=X, y_test_clean=y)
    assert not any("cannot use" in warning for warning in report.warnings)

    sets, own = allowed_sets(case, X, y), list(X.itertuples(index=False, name=None))
    points = list(set().union(*sets))
    answers = dict(zip(points, model.predict(as_frame(case, points)), strict=True))
    attacks = [[point for point in sets[at] if case.succeeds(y[at], answers[point])] for at in range(len(y))]
    evades, is_source = np.array(list(map(bool, attacks))), np.array(list(map(case.attacks, y)))
    found = report.model
    assert (found.n_rows, found.n_others) == (is_source.sum(), (~is_source).sum())
    assert found.n_attacked <= evades[is_source].sum() <= round(found.most_risk * found.n_rows)
    assert found.n_others_wrong == evades[~is_source].sum()
    assert (report.data.n_probes, report.floor.n_probes) == (len(y), found.n_rows)
    assert sum(share.n_probes for share in report.classes) == len(y)
    training = set(case.X.itertuples(index=False, name=None))
    assert report.coverage.n_compared == sum(bool(sets[at] & training) for at in np.flatnonzero(is_source))

    report.save_attacks(folder / "attacks.csv")
    lines = pd.read_csv(folder / "attacks.csv")
    assert not (lines.verdict.isin(["safe", "right"]) & evades).any()
    for at in np.flatnonzero(lines.verdict.isin(["attacked", "wrong"])):
        assert tuple(lines.loc[at, X.columns]) in attacks[at]
    for attack in report.attacks.examples if report.attacks else ():
        changed = X.iloc[attack.index].to_dict() | {change.column: change.new for change in attack.changes}
        assert tuple(changed.values()) in attacks[attack.index]
        assert all(change.is_derived == (change.column == "d") for change in attack.changes)
    for lock in report.locks:
        place = X.columns.get_loc(lock.column)
        left = sum(any(p[place] == own[at][place] for p in attacks[at]) for at in np.flatnonzero(is_source))
        assert lock.n_attacked <= left <= lock.n_attacked + lock.n_undecided

    report.save(folder / "report.json")
    loaded = load_report(folder / "report.json")
    assert loaded == report
    assert (loaded.explain(), loaded.to_html()) == (report.explain(), report.to_html())


def orders(count=600, seed=0):
    """Fraud is a high price for each item. One honest order in ten is dear too."""
    rng = np.random.default_rng(seed)
    is_fraud = np.arange(count) % 3 == 0
    is_dear = is_fraud | (np.arange(count) % 30 == 1)
    X = pd.DataFrame({"items": rng.integers(1, 5, count), "tries": rng.integers(0, 4, count)})
    X["total"] = X["items"] * np.where(is_dear, rng.integers(60, 200, count), rng.integers(5, 40, count))
    X["each"] = X.total / X["items"]
    return X.set_axis([f"order {seed}-{row}" for row in range(count)]), np.where(
        is_dear & is_fraud, "fraud", "fine"
    )


X, Y = orders()
MODEL = DecisionTreeClassifier(max_depth=1).fit(X, Y)
CUT = MODEL.tree_.threshold[0]
THREAT = Threat(budgets={"items": (0, 1), "tries": 1}, derived={"each": "total / items"}, sources="fraud")
N_EVADING = int(((X.total / (X["items"] + 1) <= CUT) & (Y == "fraud")).sum())


@pytest.fixture(scope="module")
def report():
    return audit(X, Y, THREAT, model=MODEL, threshold=0.25)


def test_the_first_lines_have_evasions_false_positives_and_the_threshold(report):
    assert (report.model.n_rows, report.model.n_attacked) == (200, N_EVADING)
    assert words(report).startswith(
        f"Your model can be fooled within the budgets and rules on {N_EVADING / 2:.1f}% of 200 rows labelled "
        "'fraud', at a threshold of 0.25. False positives: 20 of 400 rows labelled 'fine' (5.0%)."
    )
    assert (report.model.lower_bound, report.model.upper_bound) == (None, None)
    assert "may have been trained on these rows" in words(report)


def test_an_attack_is_a_row_of_the_users_with_its_derived_cell_following(report):
    attack = report.attacks.examples[0]
    row = X.loc[attack.id]
    assert [(change.column, change.old, change.new, change.is_derived) for change in attack.changes] == [
        ("items", row["items"], row["items"] + 1, False),
        ("each", row.each, row.total / (row["items"] + 1), True),
    ]
    assert f"Id {attack.id!r}: 'items' {row['items']:g} -> {row['items'] + 1:g}, 'each'" in words(report)
    assert "(follows)" in str(report)


def test_only_a_lock_that_stops_attacks_is_offered(report):
    assert [(lock.column, lock.n_attacked) for lock in report.locks] == [("items", 0), ("tries", N_EVADING)]
    assert "the risk is 0% with 'items' locked. " in words(report)
    unsure = replace(report, locks=(replace(report.locks[0], n_undecided=5),))
    assert "0% to 2.5% with 'items' locked. Some rows are undecided." in words(unsure)


def test_unseen_rows_give_the_limits_of_model_risk():
    report = audit(X, Y, THREAT, model=MODEL, unseen=True)
    risk = certify.model_risk(MODEL, X, Y, THREAT, delta=report.delta_shares["model"])
    assert (report.model.lower_bound, report.model.upper_bound) == (risk.lower_bound, risk.upper_bound)
    assert "of inputs labelled 'fraud'" in words(report)
    assert any("neither trained nor chosen" in line for line in report.model.assumptions)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unseen": True, "radius": THREAT}, "needs a model"),
        ({"unseen": True, "model": MODEL}, "needs a threat"),
        ({"unseen": True, "model": MODEL, "radius": THREAT, "X_test": X}, "give no other"),
        ({"radius": THREAT, "X_test": X}, "labels decide which test rows attack"),
        ({"radius": THREAT, "noise_rate": 0.1}, "no threat with sources"),
    ],
)
def test_requests_that_cannot_be_met_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        audit(X, Y, **options)


def test_one_row_that_attacks_is_enough_for_the_models_answer():
    kept = (Y == "fine") | (np.arange(600) == 30)
    with pytest.raises(ValueError, match="no held-out rows labelled 'fraud'"):
        audit(X[kept], Y[kept], THREAT)
    report = audit(X[kept], Y[kept], THREAT, model=MODEL)
    assert (report.model.n_rows, report.floor.n_probes, report.seed > 0) == (1, 1, True)


def test_a_fixed_amount_is_no_cause_for_a_warning_about_a_model():
    rows, threat = (
        X.assign(each=X.each + np.arange(600) / 1000),
        Threat(budgets={"items": 1}, sources="fraud"),
    )
    assert "'each' is fixed" in words(audit(rows, Y, threat))
    assert "is fixed" not in words(audit(rows, Y, threat, model=MODEL))


def test_attacks_on_a_test_set_have_its_ids(tmp_path):
    tested, labels = orders(90, seed=1)
    report = audit(X, Y, THREAT, model=MODEL, X_test=tested, y_test_clean=labels)
    assert [attack.id for attack in report.attacks.examples] == [
        tested.index[attack.index] for attack in report.attacks.examples
    ]
    report.save(tmp_path / "report.json")
    with pytest.raises(ValueError, match="was loaded"):
        load_report(tmp_path / "report.json").save_attacks(tmp_path / "attacks.csv")


def test_the_users_names_stay_text_and_keep_their_columns(tmp_path):
    names = {"items": "=<b>\x1b[2J", "tries": "verdict"}
    rows, threat = X.rename(columns=names), Threat(budgets={names["items"]: 1, "total": 50}, sources="fraud")
    model = DecisionTreeClassifier(max_depth=4).fit(rows.drop(columns="each"), Y)
    report = audit(rows.drop(columns="each"), Y, threat, model=model, ids=[f"@<i>{at}" for at in range(600)])
    report.save_attacks(tmp_path / "attacks.csv")
    lines = pd.read_csv(tmp_path / "attacks.csv")
    assert list(lines) == [
        "row",
        "id",
        "label",
        "certify_verdict",
        "changes",
        "'=<b>\x1b[2J",
        "verdict",
        "total",
    ]
    assert lines.id.str.startswith("'@").all()
    assert "'=<b>\\\\x1b[2J'" in str(report)
    assert "\x1b" not in report.explain()
    assert "&lt;b&gt;" in report.to_html()
    assert not any(tag in report.to_html() for tag in ("=<b>", "@<i>"))


def test_a_comparison_does_not_take_false_positives_for_a_gain(report):
    wary = DecisionTreeClassifier(max_depth=1).fit(X, np.where(X.each > 20, "fraud", "fine"))
    comparison = Comparison(report, audit(X, Y, THREAT, model=wary))
    assert comparison.new.model.risk == 0
    assert comparison.regressions(0.05) == ["the model's error with no attack rose on 'fine'"]
    assert "its error on other rows 5.0%" in words(comparison)


def test_held_out_rows_of_an_earlier_format_keep_their_meaning(report):
    old = replace(report, model=replace(report.model, from_data=False, n_attacked=0, risk=0.0))
    assert "answer can be changed" in words(old)
    assert Comparison(old, report).regressions(0) == []
    assert "held-out rows with no labels" in Comparison(old, report).missing_evidence()[0]


def test_the_noise_bounds_name_the_part_of_the_threat_that_they_use(tmp_path):
    rows, threat = X[["items", "total"]], Threat(budgets={"items": (0, 1), "total": (-20, 30)})
    with pytest.warns(DataWarning, match="symmetric part"):
        report = audit(rows, Y, threat, noise_rate=0.1)
    with warnings.catch_warnings(action="ignore"):
        plain = audit(rows, Y, Threat(budgets={"total": 20}), noise_rate=0.1)
    assert report.noise.sharp.lower_bound == plain.noise.sharp.lower_bound > 0
    assert "hold for all of it. Budgets: 'total' 20." in words(report)
    report.save(tmp_path / "report.json")
    assert load_report(tmp_path / "report.json") == report


@pytest.mark.parametrize("scale", [None, "std", "range"])
@pytest.mark.parametrize("columns", [["items", "tries"], ["items", "tries", "age", "total"]])
def test_a_guess_lets_whole_numbers_take_a_step_or_fixes_them(columns, scale):
    rows = X.assign(age=np.arange(600) % 41)[columns].assign(kind="a")
    threat = audit(rows, Y, scale=scale).threat
    spreads = {
        None: rows[columns].max() * 0 + 1,
        "std": rows[columns].std(),
        "range": np.ptp(rows[columns], 0),
    }
    steps = {
        name: size * threat.radius * spreads[scale][name] for name, size in threat.budgets.items() if size
    }
    assert set(steps) == set(threat.whole) == set(columns[-2:])
    assert min(steps.values()) >= 1
    assert threat.norm == ("l1" if len(columns) == 2 else "linf")


def test_the_guessed_file_reads_back_and_so_does_each_example_in_it(tmp_path):
    report = audit(X, Y)
    (path := tmp_path / "threat.toml").write_text(text := editable_threat(report))
    assert audit(X, Y, read_threat(path)).threat == report.threat
    path.write_text("\n".join(line.removeprefix("# ") for line in text.split("\n")[4:]))
    assert read_threat(path)._rules == [
        "one-way budgets",
        "max_changes",
        "choices",
        "derived",
        "sources",
        "target",
    ]
    assert (read_threat(path).whole, dict(read_threat(path).bounds)) == (False, {"debt": (0, None)})
