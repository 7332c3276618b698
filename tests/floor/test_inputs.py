import enum
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import certify
from tests.floor.strategies import noisy_square

X, y, _ = noisy_square(300)
X_TEST, _, Y_TEST = noisy_square(80, seed=1)
Color = enum.Enum("Color", "RED GREEN")


def answers(X, y, X_test=X_TEST, y_test=Y_TEST):
    floor = certify.risk_floor(X, y, 0.05, X_test=X_test, y_test_clean=y_test)
    nearest = certify.nearest_other_label(X, y, X_test, y_test)
    held_out, blame = certify.risk_curve(X, y), certify.blame(X, y, 0.05)
    return [array.tolist() for array in (floor.witnesses, nearest.distances, held_out.radii, blame)]


def memory_mapped(array, folder):
    np.save(folder / "X.npy", array)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(lambda array, _: np.asfortranarray(array), id="transposed"),
        pytest.param(lambda array, _: np.repeat(array, 2, axis=1)[:, ::2], id="sliced"),
        pytest.param(lambda array, _: array.astype(">f8"), id="big-endian"),
        pytest.param(lambda array, _: array.reshape(-1, 1, 2, 1), id="images"),
        pytest.param(lambda array, _: array.tolist(), id="list"),
        pytest.param(lambda array, _: pd.DataFrame(array, index=range(900, 600, -1)), id="frame"),
        memory_mapped,
    ],
)
def test_every_form_of_array_gives_the_same_answers(form, tmp_path):
    given = form(X, tmp_path)
    assert answers(given, y) == answers(X.copy(), y)
    assert np.array_equal(np.reshape(given, X.shape), X)


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(lambda codes: np.array(["dog", "cat"])[codes], id="strings"),
        pytest.param(lambda codes: 2 * codes, id="0 and 2"),
        pytest.param(lambda codes: 1 - 2 * codes, id="signs"),
        pytest.param(lambda codes: codes[:, None], id="column"),
        pytest.param(lambda codes: codes == 1, id="booleans"),
        pytest.param(lambda codes: pd.Series(codes, dtype="category"), id="categorical"),
        pytest.param(lambda codes: [[("a", 1), 7][code] for code in codes], id="mixed"),
        pytest.param(lambda codes: [list(Color)[code] for code in codes], id="enumeration"),
    ],
)
def test_every_form_of_labels_gives_the_same_answers(form, tmp_path):
    assert answers(X, form(y), y_test=form(Y_TEST)) == answers(X, y)
    certify.risk_floor(X, form(y), 0.05).save(tmp_path / "floor.json")
    assert certify.verify(tmp_path / "floor.json", X, form(y)).n_probes == 60


def test_test_columns_are_matched_by_name():
    frame, test_frame = (pd.DataFrame(rows, columns=["a", "b"]) for rows in (X, X_TEST))
    assert answers(frame, y, test_frame[["b", "a"]]) == answers(X, y)


def test_a_class_of_one_row_and_an_unseen_test_label():
    rows, labels = [[0], [1], [10]], ["a", "a", "rare"]
    with pytest.warns(certify.DataWarning, match="1 of 3 rows never occur in y"):
        floor = certify.risk_floor(rows, labels, 1, X_test=[[0], [9], [2]], y_test_clean=["a", "a", "new"])
    assert floor.witnesses.tolist() == [[-1], [2], [1]]


def test_one_class_gives_zero_and_says_why():
    for result in (certify.risk_floor(X, ["a"] * 300, 5), certify.risk_curve(X, ["a"] * 300)):
        assert (result.lower_bound, result.positive_from) == (0, math.inf)
        assert "one class only" in str(result)
    nearest = certify.nearest_other_label(X, ["a"] * 300)
    assert (set(nearest.distances), set(nearest.indices)) == ({math.inf}, {-1})
    assert "one class only" in str(nearest)
    assert not certify.blame(X, ["a"] * 300, 5).any()


@pytest.mark.parametrize("scale", [None, "std"])
def test_a_table_that_leaves_no_anchor(scale):
    contradictory = certify.risk_floor([[0.0], [-0.0]], [0, 1], 9, X_test=[[1]], scale=scale)
    for result in (contradictory, certify.risk_floor([[3]], [0], 1, scale=scale)):
        assert (result.n_anchors, result.lower_bound) == (0, 0)
        assert "no row is left" in str(result)


@pytest.mark.parametrize("n_queries", [1, 1000])
def test_close_rows_far_from_the_origin_stay_outside(n_queries):
    rows = np.full((2, 128), 1000, np.float32)
    rows[1, 5] = 1001
    floor = certify.risk_floor(rows, [0, 1], 0.5, X_test=rows[[0] * n_queries], norm=2)
    assert (floor.n_vulnerable, set(floor.probe_distances)) == (0, {1})


@pytest.mark.parametrize(
    ("rows", "norm", "distance"),
    [
        (np.array([[0], [1]], np.uint8), "inf", 1),
        (np.array([[-128], [127]], np.int8), "inf", 255),
        (np.array([[0, 0, 0], [1, 1, 1]]), 2, math.sqrt(3)),
        (np.array([[2**62, 0], [2**62 + 3, 4]]), 1, 7),
    ],
)
def test_rows_exactly_one_radius_apart_are_inside_everywhere(rows, norm, distance, tmp_path):
    assert certify.nearest_other_label(rows, [0, 1], norm=norm).distances.tolist() == [distance] * 2
    for radius, inside in ((distance, 1), (np.nextafter(distance, 0), 0)):
        floor = certify.risk_floor(rows, [0, 1], radius, X_test=rows[:1], norm=norm)
        floor.save(tmp_path / "floor.json")
        claim = certify.verify(tmp_path / "floor.json", rows, [0, 1], X_test=rows[:1])
        assert floor.n_vulnerable == claim.n_vulnerable == inside
        assert certify.blame(rows, [0, 1], radius, norm=norm).tolist() == [inside] * 2


def test_two_threads_at_once():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(answers, [X] * 4, [y] * 4)) == [answers(X, y)] * 4


def test_a_generator_decides_the_split():
    def probes(rng):
        return certify.risk_floor(X, y, 0.05, rng=rng).probe_indices.tolist()

    generator = np.random.default_rng(5)
    assert probes(np.random.default_rng(5)) == probes(generator) != probes(generator)


def test_the_training_set_as_test_set_gives_a_warning():
    with pytest.warns(UserWarning, match="X_test equals X"):
        certify.risk_floor(X, y, 0.05, X_test=X.tolist())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"radius": -1}, "radius must be"),
        ({"delta": 1}, "delta must be"),
        ({"norm": 3}, "norm must be"),
        ({"rng": -1}, "rng must be"),
        ({"scale": "minmax"}, "scale must be"),
        ({"y": y[1:]}, "y has 299 labels for 300 rows"),
        ({"X_test": [[0, 1], [2, np.nan]]}, "X_test has nan at row 1, column 1"),
        ({"X_test": [[0, 1, 2]]}, "rows of X_test have shape"),
        ({"X": X * 1e-200, "X_test": [[0, 1e140]], "scale": "range"}, "X_test, once scaled, has inf"),
        ({"X": X * 1e-200, "radius": 1e-300, "norm": 2}, "too close for the squares of the l2 norm"),
        ({"X": 2**62 + np.arange(300), "scale": "range"}, "cannot divide column 0 precisely"),
        ({"X": X - [0, 1e12], "scale": "std"}, "cannot divide column 1 precisely"),
        ({"y_test_clean": Y_TEST}, "y_test_clean needs X_test"),
        ({"X_test": X_TEST, "y_test_clean": Y_TEST.astype(str)}, "write the labels of both in the same way"),
        ({"X_test": X_TEST, "y_test_clean": ["cat"] * 80}, "write the labels of both in the same way"),
        ({"fitted": y == y}, "fitted needs a separate X_test"),
        ({"X_test": X_TEST, "fitted": [0, 1]}, "fitted must be a boolean mask"),
        ({"X_test": X_TEST, "fitted": [True]}, r"fitted has shape \(1,\)"),
    ],
)
def test_bad_input_names_the_argument(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        certify.risk_floor(**{"X": X, "y": y, "radius": 0.05, **change})


def test_queries_need_their_labels():
    with pytest.raises(ValueError, match="X_query and y_query go together"):
        certify.nearest_other_label(X, y, X_TEST)
