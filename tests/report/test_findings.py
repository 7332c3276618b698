"""What a report says first, and what it must not say."""

import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import certify
from certify._report import DataWarning, audit, load_report
from tests.models.test_by_class import CUT, payments
from tests.real_data import real_file
from tests.report.tables import noisy_square

X, Y, TRUTH = noisy_square()


def words(report):
    return " ".join(str(report).split())


def test_attacks_on_a_model_stay_in_the_box_though_training_rows_do_not():
    rng = np.random.default_rng(0)
    rows, tested = 1.5 * rng.random((600, 1)), rng.random((300, 1))
    model = DecisionTreeClassifier().fit([[1], [1.1]], [False, True])
    options = {"model": model, "X_test": tested, "y_test_clean": np.zeros(300, bool)}
    boxed, free = (audit(rows, rows[:, 0] > 1.05, 0.3, bounds=box, **options) for box in ((0, 1), None))
    assert (boxed.model.risk, boxed.model.most_risk, boxed.model.floor) == (0, 0, 0)
    assert free.model.risk == np.mean(tested > 0.75) > free.model.floor > 0
    assert "between 0 and 1" in boxed.model.sentence
    assert "the floor need not hold for this model" in words(boxed)
    with pytest.raises(ValueError, match=f"X has a value outside bounds at row {np.argmax(rows > 1)},"):
        audit(rows, rows[:, 0] > 1.05, 0.3, model=model, bounds=(0, 1))


def test_a_training_row_that_contradicts_a_proof_withdraws_them_all(monkeypatch):
    hinted = {
        "rows": np.array([0]),
        "method": "a hint",
        "out_of_time": False,
        "values": lambda: np.zeros((1, 1)),
    }
    monkeypatch.setattr(
        "certify._models.risk.HintAttack", lambda *given: SimpleNamespace(**hinted, deadline=given[-1])
    )
    rows, labels = payments(190, 10)
    model = audit(rows + 0.01, labels, 0.5, model=CUT, X_test=rows, y_test_clean=labels).model
    assert (model.upper_bound, model.by_class["fine"].n_safe, "training row" in model.obstacle) == (
        1,
        0,
        True,
    )


@pytest.mark.filterwarnings("ignore:.*repeat")
def test_classes_go_by_trusted_labels_then_by_answers_and_then_by_training_labels(tmp_path):
    rows, labels = payments()
    rows[-50:] = -5  # Frauds that the model misses by far.
    options = ({"X_test": rows + 0.01, "y_test_clean": labels}, {"X_test": rows + 0.01}, {})
    trusted, unlabelled, untested = reports = [
        audit(rows, labels, 0.5, model=CUT, **more) for more in options
    ]
    alone = certify.model_risk(CUT, rows + 0.01, labels, 0.5, delta=trusted.delta_shares["by_class"])
    assert trusted.model.by_class == alone.by_class
    assert sum(trusted.delta_shares.values()) <= 0.05 + 1e-12
    assert "99 of 100 rows labelled 'fraud' evade it" in words(trusted)
    assert "49 of 50 rows that it calls 'fraud' evade it" in words(unlabelled)
    assert unlabelled.model.by_class["fraud"].upper_bound is None
    fraud = untested.model.by_class["fraud"]
    assert (fraud.lower_bound, fraud.risk > 0.9, fraud.n_misclassified > 0) == (None, True, True)
    for report in reports:
        assert "'fraud'" in " ".join(str(report).splitlines()[:3])
        assert "fraud" in report.explain().partition("the worst first")[2][:200]
        report.save(tmp_path / "report.json")
        assert load_report(tmp_path / "report.json") == report


def test_a_network_is_searched_on_enough_rows_of_a_rare_class_and_the_whole_stays_fair(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("certify._report.sections.model._MOST_NETWORK_ROWS", 200)
    model = torch.nn.Linear(1, 2)
    model.load_state_dict({"weight": torch.tensor([[0.0], [1]]), "bias": torch.tensor([0.0, -1])})
    rows, labels = payments(5940, 60)
    found = audit(rows[::10] + 0.01, labels[::10], 0.5, model=model, X_test=rows, y_test_clean=labels).model
    assert (found.n_rows, found.by_class["fraud"].n_rows, found.by_class["fraud"].n_attacked) == (
        200,
        60,
        59,
    )
    assert found.lower_bound <= 59 / 6000 <= found.upper_bound < 0.1


def test_the_time_limit_covers_the_training_rows_and_those_not_asked_count_as_errors(monkeypatch):
    clock = [0.0]

    def slow_model(rows):
        clock[0] += 0.1 * len(rows)
        return np.where(rows[:, 0] < 100, "left", "right")

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    report = audit(X, TRUTH, 5, model=slow_model, time_limit=10)
    assert clock[0] < 12  # The training rows alone would take 40.
    assert (report.model.train_error > 0.9, report.model.out_of_time, report.faults) == (True, True, ())
    assert all(risk.n_misclassified == 0 for risk in report.model.by_class.values())
    assert "They count as errors" in words(report)


def test_a_model_whose_classes_stand_for_other_labels_is_pointed_out():
    right, swapped = (DecisionTreeClassifier().fit(X, side == TRUTH) for side in ("left", "right"))
    assert "another order" not in words(audit(X, TRUTH == "left", 5, model=right))
    with pytest.warns(DataWarning, match="another order"):
        assert "another order" in words(audit(X, TRUTH == "left", 5, model=swapped))


def test_columns_that_tie_are_not_named():
    rows = np.random.default_rng(0).normal(size=(300, 12))
    for weights, named in ((np.ones(12), False), (np.arange(12) == 7, True)):
        labels = rows @ weights > 0
        model = (DecisionTreeClassifier() if named else LogisticRegression()).fit(rows, labels)
        report = audit(rows, labels, 0.3, model=model)
        assert ("mostly change '7'." in words(report), "mostly change" in words(report)) == (named, named)
        assert ("change each column" in report.to_html()) == named


def rare_churn(seed):
    table = pd.read_csv(real_file("telco.csv"), index_col="customerID", na_values=" ")
    stays = table.Churn == "No"
    return pd.concat([table[stays], table[~stays].sample(272, random_state=seed)])


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_is_not_taken_for_shuffled_labels(seed):
    table = rare_churn(seed)
    threat = certify.Threat(budgets={"tenure": 2, "MonthlyCharges": 5, "TotalCharges": 200})
    assert audit(table, "Churn", threat, rng=seed).faults == ()
    shuffled = table.assign(Churn=np.random.default_rng(seed).permutation(table.Churn))
    assert audit(shuffled, "Churn", threat, rng=seed).faults == ("shuffled_labels",)


@pytest.mark.parametrize(
    ("share", "shift", "faults"), [(0.03, 1, 0), (0.03, 0, 1), (0.5, 0, 1), (0.004, 1, 0)]
)
def test_one_weak_column_among_many_shows_that_labels_are_not_shuffled(share, shift, faults):
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(4000, 30)), rng.random(4000) < share
    rows[:, 0] += shift * labels
    assert audit(rows, labels, 0.1).faults == ("shuffled_labels",) * faults


def test_rows_to_recheck_need_no_witness_and_no_high_score(tmp_path):
    sites = pd.read_csv(real_file("phishing.csv.gz")).sample(5200, random_state=1, ignore_index=True)
    is_wrong = sites.index % 100 == 99
    labels = (sites.pop("status") == "phishing") ^ is_wrong
    report = audit(sites, labels, certify.Threat(budgets={"length_url": 5}))
    assert sum(is_wrong[row.index] for row in report.rows[:52]) >= 25
    assert len(report.rows) < 200
    assert (report.rows[0].witness_index, report.to_dataframe().witness_row[0]) == (None, None)
    assert "None" not in report.explain().partition("Rows to re-check")[2]
    report.save(tmp_path / "report.json")
    assert load_report(tmp_path / "report.json") == report
    report.save(tmp_path / "rows.csv")
    assert pd.read_csv(tmp_path / "rows.csv").witness_row.isna()[0]


def test_a_floor_of_zero_does_not_lead():
    noisy, clean = (audit(X + 0.5, labels, 0.5) for labels in (Y, TRUTH))
    assert words(noisy).startswith("Of 400 labels, ")
    for report in (noisy, clean):
        assert "Floor:    0, which is no evidence of robustness." in str(report)
        assert "risk floor</small>" not in report.to_html()


def test_a_guess_gives_each_column_of_a_table_its_own_budget():
    table = pd.read_csv(real_file("credit-default.csv.gz"), index_col="ID", nrows=3000)
    labels = table.pop("default_payment_next_month")
    named, unnamed = (audit(rows, labels).threat for rows in (table, table.to_numpy()))
    assert (named.radius, named.budgets["SEX"], named.budgets["AGE"]) == (1, 0, 1)
    assert named.budgets["LIMIT_BAL"] > 5000
    assert list(unnamed.budgets.values()) == list(named.budgets.values())


def test_a_guess_gives_pixels_and_vectors_one_radius():
    images, labels = load_digits(return_X_y=True)
    for rows in (images, images.reshape(-1, 8, 8), pd.DataFrame({"v": list(images)}), pd.DataFrame(images)):
        assert audit(rows[:300], labels[:300]).threat.budgets is None


def test_many_fixed_amounts_make_one_warning():
    table = pd.DataFrame(np.random.default_rng(0).random((400, 6))).add_prefix("amount").assign(p=X[:, 0])
    with pytest.warns(DataWarning, match="6 fixed columns .*'amount0'.*'amount5'") as caught:
        report = audit(table, Y, certify.Threat(budgets={"p": 5}))
    assert (len(caught), len(report.warnings), "ignore" in str(report)) == (1, 1, False)
