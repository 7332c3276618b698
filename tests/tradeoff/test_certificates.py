import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import certify
from certify._certificates.storing import checksum
from tests.floor.strategies import noisy_square

SAMPLES = Path(__file__).parent / "samples"
X, y, _ = noisy_square(500)
X_test, _, y_test = noisy_square(200, seed=1)
FRAME = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] < 0.1, np.nan, X[:, 1]), "kind": ["u", "v"] * 250})
CALLS = {
    "held out": (X, 0.1, {}, {"rng": 3}),
    "labelled": (X, 0.1, {"X_test": X_test, "y_test_clean": y_test}, {"norm": 2}),
    "scaled": (X * [1, 1000], 0.1, {}, {"scale": "range"}),
    "groups": (X, 0.1, {"groups": np.arange(500) // 2}, {}),
    "mixed": (FRAME, certify.Threat(budgets={"a": 0.1, "b": 0.2}), {}, {}),
    "free": (FRAME, certify.Threat(budgets={"a": 0.02}, free=["b"], ignore=["kind"]), {}, {}),
    "cosine": (X, 0.0005, {}, {"norm": "cosine"}),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_verifier_finds_the_same_claims(name, tmp_path):
    rows, threat, data, options = CALLS[name]
    floor = certify.risk_floor(rows, y, threat, train_error=0.01, **data, **options)
    tradeoff = certify.risk_tradeoff(rows, y, threat, **data, **options)
    for result in (floor, tradeoff):
        result.save(tmp_path / "claim.json")
        claim = certify.verify(tmp_path / "claim.json", rows, y, **data)
        assert (claim.sentence, claim.assumptions) == (result.sentence, result.assumptions)
    assert 0 < claim.at(0.01) == tradeoff.at(0.01) < floor.lower_bound
    assert tradeoff.vulnerable_at(0)[0] == certify.risk_floor(rows, y, threat, **data, **options).n_vulnerable


def set_first(name, value):
    return lambda document: document["charges"][0][name].__setitem__(0, value(document))


def farthest_anchor(document):
    anchors = np.setdiff1d(np.arange(len(X)), probes := document["split"]["probes"])
    return int(anchors[np.abs(X[anchors] - X[probes[document["charges"][0]["probes"][0]]]).max(1).argmax()])


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (set_first("rows", lambda document: document["split"]["probes"][0]), "not a usable training row"),
        (set_first("rows", farthest_anchor), "outside the radius"),
        (set_first("probes", lambda _: 100), "from no test row"),
        (set_first("amounts", lambda _: -1), "whole numbers"),
        (set_first("amounts", lambda _: 0.5), "whole numbers"),
        (set_first("amounts", lambda _: 2**62), "too large"),
        (set_first("amounts", lambda _: 2**40), "disagree on n_vulnerable"),
        (lambda document: document["charges"][0]["rows"].pop(), "equally long"),
        (lambda document: document["charges"][0].update(note=[]), "exactly the entries"),
        (lambda document: document.update(charges=document["charges"] * 33), "too many"),
        (
            lambda document: document["claim"].update(train_error=0.04, n_errors=20),
            "disagree on n_vulnerable",
        ),
        (lambda document: document["claim"].update(train_error=0.04), "disagree on n_errors"),
        (lambda document: document["claim"].update(radius=0.05), "outside the radius"),
        (lambda document: document.update(kind="risk_tradeoff"), "exactly the entries"),
    ],
)
def test_an_edited_file_is_refused_even_with_a_fresh_checksum(edit, reason, tmp_path):
    path = tmp_path / "floor.json"
    certify.risk_floor(X, y, 0.1, train_error=0.02).save(path)
    edit(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))
    with pytest.raises(certify.InvalidCertificate, match=reason):
        certify.verify(path, X, y)


@pytest.mark.parametrize(
    ("part", "change", "reason"),
    [("split", {"unfitted": [0]}, "set aside"), ("claim", {"train_error": 0.0, "n_errors": 0}, "binds none")],
)
def test_a_claim_about_other_classifiers_than_it_names_is_refused(part, change, reason, tmp_path):
    rows, labels, path = (
        np.vstack([X, X[:1]]),
        [*y, *(set(y) - {y[0]})][: len(X) + 1],
        tmp_path / "floor.json",
    )
    certify.risk_floor(rows, labels, 0.1, X_test=X_test, train_error=0.02).save(path)
    (document := json.loads(path.read_text()))[part].update(change)
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))
    with pytest.raises(certify.InvalidCertificate, match=reason):
        certify.verify(path, rows, labels, X_test=X_test)


@pytest.mark.parametrize("name", ["floor_with_errors", "tradeoff"])
def test_stored_files_still_verify(name):
    rows = np.arange(60)
    claim = certify.verify(SAMPLES / f"{name}.json", rows, rows % 6 == 0, X_test=rows + 0.5)
    assert 0.5 < claim.lower_bound < 0.95


def test_a_stored_file_that_does_not_count_forced_errors_verifies_with_its_lower_count():
    rows, labels, probes = [0, 1, 2, 50, 50, 50, 90, 90], list("aabaabab"), [1] * 7 + [50, 90]
    claim = certify.verify(SAMPLES / "forced_errors_uncounted.json", rows, labels, X_test=probes)
    assert claim.n_vulnerable == 1
    assert "may be far higher" in str(claim)
