"""The search that stands in for the tuned ones until they are worth compiling."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import certify
from certify_kernels import Execution, Metric, UnderflowError, count_within
from certify_kernels.cpu import backend, brute_force
from certify_kernels.cpu.compiler import delay
from certify_kernels.storage import common_storage
from tests.kernels.metric_cases import check_scans, draw_tables
from tests.kernels.test_scans import shapes_of_data

BRUTE = Execution("cpu", 2, strategy="brute")
ROWS = np.random.default_rng(0).random((600, 3))


# Each norm and type is compiled apart, so the types are spread over the norms.
@pytest.mark.parametrize(("norm", "dtype"), [("l2", np.float64), ("l1", np.float32)])
def test_no_shape_of_data_misleads_the_rough_distances(norm, dtype):
    rng = np.random.default_rng(0)
    for width, n_rows in (2, 560), (70, 130):
        for draw in shapes_of_data(rng, n_rows + 30, width).values():
            stored, _ = common_storage(values := draw(), values)
            if stored.dtype.kind == "f" and stored.itemsize > np.dtype(dtype).itemsize:
                stored = stored.clip(-1e38, 1e38)
            queries, rows = np.split(stored.astype(dtype), [30])
            check_scans(rng, queries, rows, Metric(norm), BRUTE)


@pytest.mark.parametrize(
    ("norm", "dtype", "has_budgets"), [("cosine", np.float64, False), ("linf", np.float64, True)]
)
@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_budgets_and_groups_give_the_oracles_answers(norm, dtype, has_budgets, seed):
    rng = np.random.default_rng(seed)
    check_scans(rng, *draw_tables(rng, norm, dtype, has_budgets, most_rows=560), BRUTE)


def test_squares_may_underflow_in_float32_but_not_in_float64():
    check_scans(np.random.default_rng(1), ROWS[:30] * 1e-22, ROWS[30:] * 1e-22, Metric("l2"), BRUTE)
    with pytest.raises(UnderflowError):
        count_within(ROWS * 1e-170, ROWS * 1e-170, 0, "l2", BRUTE)


class Runs:
    """It stands for successive runs of a program, from an empty cache on, and records each scan's search."""

    def __init__(self, monkeypatch, folder):
        self.searches, choose = [], backend.choose_search

        def choose_and_record(*arguments):
            self.searches.append(type(search := choose(*arguments)).__name__)
            return search

        monkeypatch.delenv("CERTIFY_COMPILE_AT_ONCE")
        monkeypatch.setattr(delay, "file_beside_cache", lambda name: folder / name)
        monkeypatch.setattr(brute_force, "delay_of", delay.delay_of.__wrapped__)
        monkeypatch.setattr(backend, "choose_search", choose_and_record)

    def count(self, queries=ROWS, **options):
        count_within(queries, ROWS, 0.1, "l2", Execution("cpu", **options))
        return self.searches[-1]


@pytest.fixture
def runs(monkeypatch, tmp_path):
    return Runs(monkeypatch, tmp_path)


def test_a_first_audit_equals_a_later_one(runs, monkeypatch):
    labels = (ROWS[:, 0] > 0.5) ^ (np.arange(len(ROWS)) % 10 == 0)
    first = certify.audit(ROWS, labels, radius=0.1, norm=2)
    assert set(runs.searches) == {"BruteForceSearch"}
    runs.searches.clear()
    monkeypatch.setenv("CERTIFY_COMPILE_AT_ONCE", "1")
    assert certify.audit(ROWS, labels, radius=0.1, norm=2) == first
    assert set(runs.searches) == {"KDTreeSearch"}


def test_small_runs_add_up_until_compiling_pays(runs, monkeypatch):
    monkeypatch.setitem(backend._SECONDS_TO_COMPILE, backend.KDTreeSearch, 3.9)
    monkeypatch.setattr(brute_force.BruteForceSearch, "seconds_for", lambda *_: 1.0)
    assert [runs.count() for _ in range(4)] == 3 * ["BruteForceSearch"] + ["KDTreeSearch"]
    monkeypatch.setattr(brute_force.BruteForceSearch, "seconds_for", lambda *_: 0.0)
    assert runs.count() == "KDTreeSearch"


def test_a_brief_scan_of_a_large_table_compiles(runs, monkeypatch):
    monkeypatch.setattr(brute_force.BruteForceSearch, "seconds_for", lambda *_: 0.1)
    assert [runs.count(), runs.count(ROWS[:6])] == ["BruteForceSearch", "KDTreeSearch"]


def test_a_tight_limit_on_memory_compiles(runs):
    assert runs.count(memory_limit=10**6) == "KDTreeSearch"


@pytest.mark.parametrize(("text", "allows"), [("", True), ("1.", True), ("\0", True), (str(math.inf), False)])
def test_a_damaged_record_of_the_delay_starts_it_again(tmp_path, monkeypatch, text, allows):
    monkeypatch.delenv("CERTIFY_COMPILE_AT_ONCE")
    (tmp_path / "delay").write_text(text)
    assert delay.Delay(tmp_path / "delay", 6).allows(1) == allows


@pytest.mark.parametrize("has_path", [False, True])
def test_the_delay_ends_in_one_run_if_it_cannot_be_recorded(tmp_path, monkeypatch, has_path):
    monkeypatch.delenv("CERTIFY_COMPILE_AT_ONCE")
    unrecorded = delay.Delay(tmp_path / "missing" / "delay" if has_path else None, 6)
    unrecorded.add(4)
    assert (unrecorded.allows(1), unrecorded.allows(3)) == (True, False)
