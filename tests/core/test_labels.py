import numpy as np
import pandas as pd
import pytest

from certify._core.labels import as_labels


@pytest.mark.parametrize(
    "y",
    [
        ["b", "a", "b"],
        (1, -1, 1),
        [1, "1", 1],
        [(1, 2), (0, 2), (1, 2)],
        [2**70, 2**70 - 1, 2**70],
        [2**63 + 1, 2**63, -1],
        np.array([b"b", b"a", b"b"]),
        pd.Series(["b", "a", "b"], index=[9, 8, 7]),
        pd.Series([2, 0, 2], dtype="Int64"),
        pd.Categorical(["b", "a", "b"], categories=["b", "unused", "a"]),
    ],
    ids=str,
)
def test_codes_give_the_callers_labels_back(y):
    labels = as_labels(y, 3)
    assert labels.classes[labels.codes].tolist() == list(y)
    assert len(labels.classes) == len(set(y))


@pytest.mark.parametrize(
    "y", [[[2], [0], [2]], pd.DataFrame({"y": [2, 0, 2]}), list(np.array([[2], [0], [2]]))]
)
def test_a_column_of_labels(y):
    assert as_labels(y, 3).codes.tolist() == [1, 0, 1]


def test_tensors_count_by_value():
    tensor = pytest.importorskip("torch").tensor([2, 0, 2])
    assert as_labels(tensor, 3).codes.tolist() == as_labels(list(tensor), 3).codes.tolist() == [1, 0, 1]


def test_further_labels_share_the_coding():
    assert as_labels([5, 3], 2).codes_of([3.0, 9.0, 5.0, 9.0], 4, "y_test").tolist() == [0, 2, 1, 2]


@pytest.mark.parametrize(
    ("y", "other"),
    [
        ([1, 2], ["1", "2"]),
        (["cat", "dog"], ["cat", "Dog "]),
        (["cat", "dog"], [0, 1]),
        (["a", "b"], np.array([b"a", b"b"])),
        ([0.1, 0.2], np.float32([0.1, 0.2])),
    ],
)
def test_the_same_classes_written_in_another_way_are_refused(y, other):
    with pytest.raises(ValueError, match=r"y_test has .* write the labels of both in the same way"):
        as_labels(y, 2).codes_of(other, 2, "y_test")


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1], "y has 2 labels for 3 rows"),
        ([0.0, np.nan, 1.0], "no label at row 1"),
        (["a", None, "b"], "no label at row 1"),
        (pd.Series(["a", "b", pd.NA], dtype="string"), "no label at row 2"),
        (np.ma.masked_equal([0, -1, 1], -1), "no label at row 1"),
        (np.eye(3), "for one-hot use argmax"),
        ([[0, 1], [1, 0], [0, 1]], "one hashable label per row"),
        (None, "one label per row"),
        ("abc", "one label per row"),
    ],
)
def test_bad_labels_are_named(y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        as_labels(y, 3)
