"""The comparison with brute force can fail, and so can the self-check that users' GPUs take."""

import pytest

from certify_kernels.cuda import backend, program
from certify_kernels.cuda.runtime import GpuError
from certify_kernels.cuda.self_check import check_kernels
from tests.kernels.cuda.cases import assert_scans_equal_brute_force, ragged_tables
from tests.kernels.cuda.planted_bugs import RACES, WRONG_ANSWERS


@pytest.mark.parametrize("bug", WRONG_ANSWERS.values(), ids=WRONG_ANSWERS)
def test_a_planted_bug_is_noticed(emulate, small_launches, monkeypatch, bug):
    emulate(edit=bug)
    with pytest.raises(GpuError, match="self-check"):
        check_kernels(program.Variant(bug.storage, bug.norm))

    for check in ("confirm_nearest", "confirm_counts", "confirm_pairs"):
        monkeypatch.setattr(backend, check, lambda *answer, **options: None)
    queries, rows = ragged_tables(bug.storage)
    if bug.storage != "uint8":
        queries[:9], rows[:9] = queries[:9] * 1e-40, rows[:9] * 1e-40
    with pytest.raises(AssertionError, match="Arrays are not equal"):
        assert_scans_equal_brute_force(queries, rows, bug.norm)


def test_every_barrier_has_its_planted_bug():
    assert program.source().count("__syncthreads") == len(RACES)
