import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from certify._core.rows import as_rows


@pytest.mark.parametrize(
    "X",
    [
        [[1, 0], [3, 1]],
        np.array([[[1], [0]], [[3], [1]]], np.float16),
        pd.DataFrame({"a": [1.0, 3.0], "b": [False, True]}),
        pd.DataFrame({"a": pd.array([1, 3], "Int64"), "b": pd.array([0, 1], "Float32")}),
    ],
    ids=["list", "images", "mixed frame", "nullable frame"],
)
def test_forms_of_rows(X):
    assert as_rows(X).tolist() == [[1, 0], [3, 1]]


def test_a_vector_holds_one_value_per_row():
    assert as_rows(pd.Series([4, 5])).tolist() == [[4], [5]]


def test_a_tensor_that_tracks_gradients():
    torch = pytest.importorskip("torch")
    assert as_rows(torch.ones(2, 1, dtype=torch.bfloat16, requires_grad=True)).tolist() == [[1], [1]]


def test_images_are_neither_copied_nor_widened():
    images = np.zeros((5, 4, 4), np.uint8)
    assert as_rows(images).dtype == np.uint8
    assert np.shares_memory(as_rows(images), images)


def test_a_bad_value_far_into_the_table_is_placed():
    X = np.zeros((3000, 2000), np.float16)
    X[2999, 7] = -np.inf
    with pytest.raises(ValueError, match="X has -inf at row 2999, column 7"):
        as_rows(X)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"a": [1, 2], "b": [3, np.nan]}), "nan at row 1, column 'b'"),
        (pd.DataFrame({"a": [1, 2], "b": ["3", "x"]}), "'3' at row 0, column 'b', not a number"),
        ([[1, None]], "None at row 0, column 1"),
        ([[1e200]], "at most 1e"),
        ([[1, 2], [3]], "do not all have the same shape"),
        ([[1j]], "real numbers"),
        ([["1"]], "real numbers"),
        (np.zeros((0, 3)), "X is empty"),
        (np.ma.masked_equal([[1, 2]], 2), "masked values"),
        (csr_array(np.eye(2)), "X is sparse"),
        ("data.csv", "must be an array"),
        (np.broadcast_to(0, (2**31, 1)), "the limit is 2,147,483,647"),
    ],
)
def test_bad_rows_are_named(X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        as_rows(X)
