import math
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import beta
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import certify
from certify._report import audit
from certify._report.context import share_out
from tests.oracle import distance_matrix, nearest_two
from tests.report.tables import noisy_square

X, Y, TRUTH = noisy_square()
X_TEST, _, Y_TEST = noisy_square(200, seed=1)
X_TEST = X_TEST + 0.5


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    norm=st.sampled_from(["l1", "l2", "linf"]),
    scale=st.sampled_from([None, "range", "std"]),
    share=st.floats(0, 0.3),
)
def test_the_floor_classes_and_witnesses_agree_with_brute_force(seed, norm, scale, share):
    rng = np.random.default_rng(seed)
    rows, probes, y = rng.random((19, 2)) * [1, 3], rng.random((15, 2)) * [1, 3], rng.permutation(19) % 3
    divisors = {None: 1, "range": np.ptp(rows, axis=0), "std": rows.std(axis=0)}[scale]
    radius = share * (4 if scale == "std" else 1)
    report = audit(rows, y, radius, X_test=probes, norm=norm, scale=scale)

    distances, nearest = nearest_two(distance_matrix(probes / divisors, rows / divisors, norm), y)
    vulnerable = distances[:, 1] <= radius
    count = vulnerable.sum()
    limit = beta.ppf(report.delta_shares["floor"], count, 16 - count) if count else 0
    assert report.floor.n_vulnerable == count
    assert limit - 1e-9 <= report.floor.lower_bound <= limit
    assert {share.label: share.n_vulnerable for share in report.classes} == {
        label: np.sum(y[nearest[vulnerable, 0]] == label) for label in range(3)
    }
    among = distance_matrix(rows / divisors, rows / divisors, norm)
    for row in report.rows:
        assert (row.label, row.witness_label) == (y[row.index], y[row.witness_index])
        assert row.witness_distance == pytest.approx(among[row.index, y != row.label].min())


def test_each_part_is_what_its_own_function_gives_at_its_share():
    report = audit(X, Y, 15, rng=3)
    assert report.delta_shares == {"floor": 0.045, "curve": 0.0025, "tradeoff": 0.0025}
    assert report.floor.lower_bound == certify.risk_floor(X, Y, 15, delta=0.045, rng=3).lower_bound
    assert report.curve.lower_bounds == tuple(certify.risk_curve(X, Y, delta=0.0025, rng=3).lower_bounds)
    assert report.conflicts.lower_bound == certify.conflict_bound(X, Y, 15).lower_bound
    scores = certify.blame(X, Y, 15)
    blamed = {row.index: row.blame for row in report.rows if row.blame or row.score <= 0.5}
    assert blamed == pytest.approx({index: scores[index] for index in np.flatnonzero(scores)}, rel=1e-5)
    assert report.rows == tuple(sorted(report.rows, key=lambda row: (-row.score, -row.blame)))
    assert all(row.suggested == TRUTH[row.index] for row in report.rows[:10])
    assert all(Y[row.index] != TRUTH[row.index] for row in report.rows[:10])


@given(delta=st.floats(1e-12, 0.999), n_claims=st.integers(1, 6))
def test_the_shares_never_exceed_delta(delta, n_claims):
    shares = list(share_out(delta, list("abcdef"[:n_claims])).values())
    assert 0.99 * delta <= math.fsum(shares) <= math.nextafter(delta, 1)
    assert shares[0] > 0.89 * delta
    assert min(shares) > 0


def test_a_guessed_radius_uses_the_band_and_ignores_the_probes_and_the_labels():
    report = audit(X, Y, X_test=X_TEST)
    assert (report.radius_given, report.delta_shares) == (False, {"curve": 0.045, "tradeoff": 0.005})
    assert (
        report.floor.lower_bound
        == certify.risk_curve(X, Y, X_test=X_TEST, delta=0.045).at(report.threat.radius)
        > 0
    )
    assert report.threat.radius == audit(X, Y, X_test=X_TEST + 50).threat.radius
    assert (
        report.threat.radius == audit(X, TRUTH, X_test=X_TEST).threat.radius == 6
    )  # A tenth of 58, a column's spread.
    assert "A guess, until you give budgets" in str(report)


def test_the_scale_comes_from_the_anchors_alone(tmp_path):
    held_out = certify.risk_floor(X, Y, 0).probe_indices
    moved = X.astype(float)
    moved[held_out[0]] = 1e6
    before, after = (audit(rows, Y, 0.08, scale="range") for rows in (X, moved))
    assert before.floor.n_vulnerable - after.floor.n_vulnerable in (0, 1)
    after.save_certificate(tmp_path / "floor.json")
    assert certify.verify(tmp_path / "floor.json", moved, Y).lower_bound == after.floor.lower_bound


@pytest.mark.parametrize(("options", "rows_used"), [({"radius": 40}, X_TEST), ({}, X_TEST)])
def test_noise_bounds_count_only_rows_that_did_not_shape_the_ball(options, rows_used):
    report = audit(X, Y, X_test=X_TEST, noise_rate=0.2, n_train=10**6, **options)
    alone = certify.noise_bound(
        rows_used, report.threat.radius, noise_rate=0.2, n_train=10**6, delta=report.delta_shares["sharp"] / 2
    )
    assert report.noise.sharp.lower_bound == alone.lower_bound > 0
    assert report.noise.theorem2.lower_bound == max(
        (point.risk for point in report.noise.frontier if point.required_samples <= 10**6), default=0
    )
    assert report.noise.forecast is None
    assert "fresh training set of 1,000,000 rows" in " ".join(str(report).split())


def test_scaled_noise_bounds_use_the_probes_and_a_forecast_needs_clean_labels():
    report = audit(X, TRUTH, 0.2, X_test=X_TEST, scale="range", noise_rate=0.2, clean_labels=True)
    shares, divisors = report.delta_shares, np.ptp(X, axis=0)
    assert list(shares) == ["floor", "curve", "tradeoff", "sharp", "theorem2", "forecast"]
    sharp = certify.noise_bound(
        X_TEST / divisors, 0.2, noise_rate=0.2, n_train=400, delta=shares["sharp"] / 2
    )
    assert report.noise.sharp.lower_bound == sharp.lower_bound
    assert report.noise.forecast.lower_bound > report.floor.lower_bound + 0.3


def test_a_rate_above_a_half_has_no_sharp_bound():
    report = audit(X, Y, 40, noise_rate=0.6)
    assert (report.noise.sharp, list(report.delta_shares)) == (
        None,
        ["floor", "curve", "tradeoff", "theorem2"],
    )


@pytest.mark.parametrize("options", [{}, {"y_test_clean": Y_TEST}, {"scale": "range"}])
def test_a_model_that_fits_the_labels_is_fooled_at_least_as_often_as_the_floor_says(options):
    model = KNeighborsClassifier(1).fit(X, Y)
    report = audit(X, Y, 0.05 if "scale" in options else 10, model=model, X_test=X_TEST, **options)
    assert report.model.train_error == 0
    assert report.model.risk >= report.floor.estimate > 0
    assert 0 < report.model.lower_bound < report.model.risk
    assert report.model.floor >= report.floor.lower_bound


def test_a_smooth_model_is_placed_on_the_trade_off_and_has_no_limit_without_a_test_set():
    frame = pd.DataFrame(X, columns=["p", "q"])
    report = audit(frame.assign(kind=Y), "kind", 10, model=LogisticRegression().fit(frame, Y))
    assert report.model.risk < report.floor.estimate
    assert (report.model.lower_bound, "model" in report.delta_shares) == (None, False)
    assert report.model.floor == report.tradeoff.at(report.model.train_error) < report.model.risk
    assert "may have been trained on" in " ".join(str(report).split())


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("scale", [None, "range"])
def test_a_network_is_attacked_in_the_reports_own_ball(scale, trusted):
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(2, 2)
    model.load_state_dict({"weight": torch.tensor([[0.0, 0], [1, 0]]), "bias": torch.tensor([0, -99.75])})
    radius = 10 / np.ptp(X[:, 0]) if scale else 10
    options = {"X_test": X_TEST, "y_test_clean": Y_TEST if trusted else None, "scale": scale}
    report = audit(torch.tensor(X), Y, radius, model=model, bounds=(0, 200), **options)
    assert report.model.risk == np.mean(np.abs(X_TEST[:, 0] - 99.75) < 10)
    assert report.model.train_error == np.mean(Y != TRUTH)


def test_the_witnesses_count_too_so_that_a_network_with_no_gradient_still_meets_the_floor():
    torch = pytest.importorskip("torch")

    class Nearest(torch.nn.Module):
        def forward(self, rows):
            is_left = torch.tensor(Y == "left")[torch.cdist(rows, torch.tensor(X).to(rows)).argmin(1)]
            return torch.stack([~is_left, is_left], 1) + 0 * rows

    report = audit(X, Y, 10, model=Nearest(), classes=["right", "left"], X_test=X_TEST)
    assert report.model.train_error == 0
    assert report.model.risk >= report.floor.estimate > 0.2
    assert report.model.most_risk == 1
    assert "Proofs are missing" in report.model.sentence


def test_a_networks_outputs_keep_their_labels_when_the_test_rows_lack_a_class():
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(2, 2)
    model.load_state_dict({"weight": torch.tensor([[0.0, 0], [1, 0]]), "bias": torch.tensor([0, -99.75])})
    left = X_TEST[X_TEST[:, 0] < 50]
    report = audit(X, 1 + (Y == "right"), 10, model=model, X_test=left, y_test_clean=[1] * len(left))
    assert report.model.risk == 0
    assert "sorted order" in report.model.assumptions[-1]


def test_a_column_of_vectors_counts_as_its_values():
    frame = pd.DataFrame({"vector": list(X), "tokens": [[1]] * 399 + [[1, 2]], "label": Y})
    test = pd.DataFrame({"vector": X_TEST.tolist()})
    report = audit(frame, radius=10, ignore="tokens", X_test=test, model=KNeighborsClassifier(1).fit(X, Y))
    assert report.data.columns == ("vector[0]", "vector[1]")
    assert report.curve.estimates == audit(X, Y, 10, X_test=X_TEST).curve.estimates
    with pytest.raises(ValueError, match="column 'tokens' do not all have the same shape"):
        audit(frame, radius=10)


def test_a_guessed_threat_comes_with_the_floor_further_out_for_the_same_classifiers():
    report = audit(X, Y)
    floor, radius = re.search(r"Further: +The floor is ([\d.]+)% at radius ([\d.]+)", str(report)).groups()
    assert report.floor.lower_bound < float(floor) / 100 <= report.curve.at(float(radius))
    assert "Further" not in f"{audit(X, Y, train_error=0.05)}{audit(X, Y, 1)}"


def test_the_advice_counts_the_rows_with_half_of_the_blame():
    report = audit(X, Y, 15)
    n_first = int(re.search(r"(\d+) of the rows to re-check carry", " ".join(report.explain().split()))[1])
    blame = sorted((row.blame for row in report.rows), reverse=True)
    assert sum(blame[: n_first - 1]) < sum(blame) / 2 <= sum(blame[:n_first])


def test_frames_name_their_columns_and_test_columns_match_by_name():
    frame = pd.DataFrame(
        {"key": [f"r{i}" for i in range(400)], "p": X[:, 0], "note": "x", "q": X[:, 1], "kind": Y}
    )
    test = pd.DataFrame({"kind": Y_TEST, "q": X_TEST[:, 1], "p": X_TEST[:, 0]})
    report = audit(frame, "kind", 10, ids="key", ignore="note", X_test=test, y_test_clean="kind")
    assert report.curve == audit(X, Y, 10, X_test=X_TEST, y_test_clean=Y_TEST).curve
    assert "every classifier blind to 'note'" in report.sentence
    rows = report.to_dataframe()
    assert rows["id"].tolist() == [f"r{index}" for index in rows.row]
    assert audit(frame.set_index("key")[["p", "q"]], frame.kind, 10).rows == report.rows


@pytest.mark.parametrize(
    ("rows", "labels", "words"),
    [
        (X, Y, "turns positive at radius"),
        (X, ["a"] * 400, "0 at every radius"),
        ([[1]] * 10, [0, 1] * 5, "0 at every radius"),
        ([[1], [2]], [0, 1], "0 at every radius"),
    ],
)
@pytest.mark.parametrize("radius", [0, None])
def test_a_floor_of_zero_says_why(rows, labels, words, radius):
    if radius is None and labels is Y:
        radius = 0.5
    report = audit(rows, labels, radius)
    assert report.floor.lower_bound == 0
    for text in (" ".join(str(report).split()), report.to_html()):
        assert "no evidence of robustness" in text
        assert words in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": None}, "y is required"),
        ({"y": "kind"}, "only if X is a DataFrame"),
        ({"X": "data.csv"}, "read_data"),
        ({"ids": [1, 2]}, "ids has shape"),
        ({"n_train": 5}, "need a rate"),
        ({"noise_rate": 1.5}, "noise_rate must be"),
        ({"model": 7}, "model must have a predict method"),
        ({"bounds": (0, 1)}, "need a model"),
        ({"X": X[:20], "y": Y[:20], "noise_rate": 0.1}, "too few rows.* 16 and 4"),
        ({"noise_rate": 0.1, "clean_labels": True, "delta": 1e-6}, "raise delta"),
        ({"y": ["a"] * 400, "noise_rate": 0.1, "clean_labels": True}, "one class only"),
        ({"y_test_clean": Y}, "needs X_test"),
        ({"scale": "max"}, "scale must be"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        audit(**{"X": X, "y": Y, "radius": 1, **arguments})
