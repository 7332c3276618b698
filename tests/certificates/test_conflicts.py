import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import certify
from certify._certificates.checks import conflict_claim
from certify._certificates.claims import ConflictClaim
from certify._certificates.storing import data_record, new_document, write_certificate
from certify._data import as_sample
from tests.oracle import distance_matrix

# At radius 1: a pair, a triangle, four labels that all conflict (one on two rows), and two rows on their own.
X = np.array([[0], [2], [10], [11], [12], [20], [21], [21], [22], [22], [30], [33]])
y = np.array([0, 1, 0, 1, 2, 0, 1, 2, 3, 3, 0, 1])
PROOF = {"n_lost": 1 + 2 + 3, "pairs": [[0, 1]], "cycles": [[2, 3, 4]], "clusters": [[5, 6, 7, 8, 9]]}


def save(path, n_lost, pairs, cycles, clusters, radius=1.0, X=X, y=y):
    claim = ConflictClaim(threat=certify.Threat(radius), n_rows=len(X), n_lost=n_lost)
    write_certificate(
        path,
        new_document(
            claim,
            **data_record(as_sample(X, y)),
            divisors=None,
            pairs=pairs,
            cycles=cycles,
            clusters=clusters,
        ),
    )
    return path


def test_a_file_of_format_version_1_still_verifies(tmp_path):
    for path in (Path(__file__).parent / "samples" / "conflicts.json", save(tmp_path / "c.json", **PROOF)):
        claim = certify.verify(path, X, y)
        assert (claim.lower_bound, claim.radius, claim.norm, claim.evidence) == (0.5, 1, "linf", "proved")
        assert "at least 6 of these 12 rows (50.0%)" in str(claim)


def test_no_witnesses_prove_zero(tmp_path):
    assert certify.verify(save(tmp_path / "c.json", 0, [], [], []), X, y).lower_bound == 0


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"n_lost": 7}, "disagree on n_lost"),
        ({"radius": 0.999}, "more than twice the radius apart"),
        ({"n_lost": 7, "pairs": [[0, 1], [1, 0]]}, "uses a row twice"),
        ({"n_lost": 7, "pairs": [[0, 1], [5, 6]]}, "uses a row twice"),
        ({"n_lost": 7, "pairs": [[0, 1], [10, 11]]}, "more than twice the radius apart"),
        ({"n_lost": 7, "cycles": [[2, 3, 4], [10]]}, "same label"),
        ({"n_lost": 7, "clusters": [[5, 6, 7, 8, 9], [10, 11]]}, "disagree on n_lost"),
        ({"n_lost": 7, "pairs": [], "cycles": [[0, 1], [2, 3, 4]]}, "disagree on n_lost"),
        ({"radius": 0.5, "n_lost": 2, "pairs": [], "clusters": []}, "more than twice the radius apart"),
        ({"pairs": [[8, 9]], "clusters": []}, "same label"),
        ({"cycles": [[8, 6, 9]], "clusters": []}, "same label"),
        ({"clusters": [[10]]}, "a cluster must have"),
        ({"pairs": [[0, -1]]}, "not rows of X"),
        ({"pairs": [[0, 1, 2]]}, "not rows of X"),
    ],
)
def test_forgeries_are_refused_with_the_reason(tmp_path, change, reason):
    with pytest.raises(certify.InvalidCertificate, match=reason):
        certify.verify(save(tmp_path / "c.json", **PROOF | change), X, y)


def test_a_cluster_too_large_to_solve_is_refused(tmp_path):
    rows = np.arange(65)[:, None]
    with pytest.raises(certify.InvalidCertificate, match="2 to 64 distinct rows"):
        certify.verify(
            save(tmp_path / "c.json", 32, [], [], [rows[:, 0]], X=rows, y=rows % 2), rows, rows % 2
        )


@given(st.integers(0, 2**32), st.sampled_from(["l1", "l2", "linf"]))
def test_no_grouping_of_rows_proves_more_than_the_least_cover(seed, norm):
    rng = np.random.default_rng(seed)
    rows, codes = rng.integers(4, size=(9, 2)), rng.integers(4, size=9, dtype=np.int32)
    first, second = np.nonzero((distance_matrix(rows, rows, norm) <= 2) & (codes[:, None] != codes))
    subsets = np.arange(2**9)[:, None] >> np.arange(9) & 1
    least = subsets[(subsets[:, first] | subsets[:, second]).all(axis=1)].sum(axis=1).min()
    sample = as_sample(rows, codes, certify.Threat(1, norm))
    nothing = {"divisors": None, "pairs": [], "cycles": [], "clusters": []}
    assert conflict_claim(nothing | {"clusters": [list(range(9))]}, sample).n_lost == least
    document = nothing
    for _ in range(30):
        kind = rng.choice(["pairs", "cycles", "clusters"])
        group = rng.integers(9, size=2 if kind == "pairs" else rng.integers(1, 6)).tolist()
        longer = document | {kind: [*document[kind], group]}
        with contextlib.suppress(certify.InvalidCertificate):
            assert conflict_claim(longer, sample).n_lost <= least
            document = longer
