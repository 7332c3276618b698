"""Inputs that break other libraries, given to a whole audit."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from certify._report import audit
from tests.report.tables import noisy_square

X, Y, _ = noisy_square()
IS_LEFT = Y == "left"


@pytest.fixture(scope="module")
def expected():
    return audit(X, Y, 15)


def frozen(rows):
    rows = rows.copy()
    rows.flags.writeable = False
    return rows


def memory_mapped(rows, folder):
    np.save(folder / "X.npy", rows)
    return np.load(folder / "X.npy", mmap_mode="r")


FORMS = {
    "transposed": lambda rows, _: rows.T.copy().T,
    "sliced": lambda rows, _: np.repeat(rows, 2, axis=1)[:, ::2],
    "read-only": lambda rows, _: frozen(rows),
    "memory-mapped": memory_mapped,
    "big-endian": lambda rows, _: rows.astype(">i8"),
    "list": lambda rows, _: rows.tolist(),
    "DataFrame": lambda rows, _: pd.DataFrame(rows),
    "bytes": lambda rows, _: rows.astype(np.uint8),
    "signed bytes": lambda rows, _: (rows - 128).astype(np.int8),
    "shifted float32": lambda rows, _: (rows + 10**6).astype(np.float32),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_form_of_the_rows_gives_the_same_findings_and_is_left_as_it_was(form, expected, tmp_path):
    rows = form(X, tmp_path)
    before = np.array(rows)
    report = audit(rows, Y, 15)
    assert (report.floor, report.conflicts, report.rows) == (
        expected.floor,
        expected.conflicts,
        expected.rows,
    )
    assert np.array_equal(rows, before)


@pytest.mark.parametrize("labels", [2 * IS_LEFT, 2 * IS_LEFT - 1, IS_LEFT, Y[:, None], pd.Categorical(Y)])
def test_any_form_of_the_labels_comes_back_as_the_callers_own(labels, expected):
    report = audit(X, labels, 15)
    assert (report.floor, report.conflicts) == (expected.floor, expected.conflicts)
    assert [row.label for row in report.rows] == [np.ravel(labels)[row.index] for row in expected.rows]


def test_a_class_of_one_row_and_a_test_label_unseen_in_training_have_their_shares():
    with pytest.warns(UserWarning, match="1 of 2 rows never occur in y"):
        report = audit([[0], [1], [9]], ["a", "a", "b"], 1, X_test=[[0.5], [8.5]], y_test_clean=["a", "new"])
    shares = [(share.label, share.n_rows, share.n_probes, share.n_vulnerable) for share in report.classes]
    assert shares == [("new", 0, 1, 1), ("a", 2, 1, 0), ("b", 1, 0, 0)]


def test_a_row_exactly_one_radius_away_is_inside_for_the_floor_and_for_blame():
    rows, probe = [[0, 0, 0], [1, 1, 1]], [[1, 0, 0]]
    inside, outside = (audit(rows, [0, 1], radius, norm=2, X_test=probe) for radius in (3**0.5, 1.73))
    assert (len(inside.rows), len(outside.rows)) == (2, 0)
    assert audit(rows, [0, 1], 2**0.5, norm=2, X_test=probe).floor.n_vulnerable == 1


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_placed(value):
    frame = pd.DataFrame(X, columns=["p", "q"], dtype=float)
    frame.loc[7, "q"] = value
    forms = [(frame.to_numpy(), "row 7, column 1"), (frame, "row 7, column 'q'")]
    for rows, place in forms[: 1 if np.isnan(value) else 2]:  # In a frame, NaN is a missing cell.
        with pytest.raises(ValueError, match=place):
            audit(rows, Y, 15)


def test_labels_in_another_order_than_their_frame_are_refused():
    frame = pd.DataFrame(X, columns=["p", "q"])
    with pytest.raises(ValueError, match="another order"):
        audit(frame.sort_values("p"), pd.Series(Y), 15)


def test_two_threads_at_once(expected):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: audit(X, Y, 15), range(4))) == [expected] * 4
