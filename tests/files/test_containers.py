"""Sparse matrices and Hugging Face datasets give the results of the plain arrays."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.tree import DecisionTreeClassifier

import certify
from certify import Threat
from certify_kernels.sparse import SparseRows

pytestmark = pytest.mark.filterwarnings("ignore::certify.DataWarning")

rng = np.random.default_rng(0)
ALL = rng.integers(1, 4, (200, 6)) / 10 * (rng.random((200, 6)) < 0.4)
ALL[~ALL.any(axis=1), 0] = 0.1
X, X_TEST, Y = ALL[:150], ALL[150:], rng.integers(3, size=150)
THREATS = {
    "linf": Threat(0.1),
    "l2": Threat(0.15, 2),
    "l1 in ranges": Threat(0.7, 1, scale="range"),
    "cosine": Threat(0.05, "cosine"),
    "budgets": Threat(budgets={0: 0.1, 1: 0.3}, free=[2], ignore=[4]),
    "nothing moves": Threat(budgets={}, free=[0, 1, 2]),
}


@pytest.mark.parametrize("threat", THREATS.values(), ids=THREATS)
def test_a_sparse_matrix_gives_the_dense_results_and_certificates(threat, tmp_path):
    matrix, tested = sparse.csr_matrix(X), {"X_test": sparse.coo_array(X_TEST)}
    report = certify.audit(matrix, Y, threat, **tested)
    assert report.to_json() == certify.audit(X, Y, threat, X_test=X_TEST).to_json()
    assert report.floor.n_vulnerable > 0
    assert report.data.n_left_out > 0
    assert_array_equal(certify.blame(matrix, Y, threat), certify.blame(X, Y, threat))
    for call in (certify.risk_floor, certify.conflict_bound):
        call(matrix, Y, threat).save(tmp_path / "sparse.json")
        (dense := call(X, Y, threat)).save(tmp_path / "dense.json")
        assert (tmp_path / "sparse.json").read_text() == (tmp_path / "dense.json").read_text()
        assert certify.verify(tmp_path / "dense.json", matrix, Y).lower_bound == dense.lower_bound


def test_sparse_and_dense_rows_can_meet():
    expected = certify.risk_curve(X, Y, X_test=X_TEST).probe_distances
    for rows, tested in ((sparse.csc_array(X), X_TEST), (X, sparse.lil_matrix(X_TEST))):
        assert_array_equal(certify.risk_curve(rows, Y, X_test=tested).probe_distances, expected)


def test_a_libsvm_file_gives_the_floor_of_its_rows(tmp_path):
    dump_svmlight_file(X, Y, str(tmp_path / "t.libsvm"), zero_based=False)
    found = certify.risk_floor(certify.read_data(tmp_path / "t.libsvm"), radius=0.1)
    assert_array_equal(found.probe_distances, certify.risk_floor(X, Y, 0.1).probe_distances)


def test_a_model_gets_sparse_rows():
    class SparseOnly(DecisionTreeClassifier):
        def predict(self, X):
            return super().predict(X.toarray())

    model, plain = SparseOnly(random_state=0).fit(X, Y), DecisionTreeClassifier(random_state=0).fit(X, Y)
    given = certify.Dataset(sparse.csr_array(X), Y, X_test=sparse.csr_array(X_TEST))
    found = certify.model_risk(model, given, radius=0.001, norm="cosine")
    dense = certify.model_risk(plain, certify.Dataset(X, Y, X_test=X_TEST), radius=0.001, norm="cosine")
    assert found.attacked.any()
    assert_array_equal(found.attacked, dense.attacked)
    assert_array_equal(found.examples.toarray(), dense.examples)


def test_a_wide_matrix_is_never_dense():
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((150, 10**6))])
    assert_array_equal(certify.blame(wide, Y, 0.1), certify.blame(X, Y, 0.1))
    assert certify.risk_floor(wide, Y, 0.1).lower_bound == certify.risk_floor(X, Y, 0.1).lower_bound
    with pytest.raises(ValueError, match=r"150 sparse rows as one array, which would take 1\.2 GB"):
        SparseRows.of(wide)[:]


@pytest.mark.parametrize("value", [np.nan, np.inf, 2**53 + 1])
def test_a_bad_value_of_a_sparse_matrix_is_named(value):
    with pytest.raises(ValueError, match="at row 2, column 1; "):
        certify.blame(sparse.csr_array([[1, 0], [0, 0], [0, value]]), [0, 1, 0], 1)


def test_a_hugging_face_dataset_gives_the_results_of_its_rows():
    datasets = pytest.importorskip("datasets")

    frame = pd.DataFrame({"vector": list(X), "word": list("ab") * 75, "label": Y})
    order = rng.permutation(150)[:120]
    dataset = datasets.Dataset.from_pandas(frame).select(order)
    expected = certify.blame(frame.iloc[order], "label", 0.1)
    assert expected.any()
    assert_array_equal(certify.blame(dataset, "label", 0.1), expected)
    plain = certify.blame(X[order], Y[order], 0.1)
    assert_array_equal(certify.blame(dataset["vector"], dataset["label"], 0.1), plain)
    assert_array_equal(certify.blame(dataset.with_format("numpy", ["vector", "label"]), "label", 0.1), plain)
    refused = {
        r"X\['train'\]": datasets.DatasetDict(train=dataset),
        "streamed": dataset.to_iterable_dataset(),
        "transform": dataset.with_transform(dict),
    }
    for message, other in refused.items():
        with pytest.raises(TypeError, match=message):
            certify.blame(other, "label", 0.1)
