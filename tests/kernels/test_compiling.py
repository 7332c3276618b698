"""What the package's own compiler does in Numba's place."""

import gc

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from certify_kernels.cpu.compiler import inner
from certify_kernels.cpu.compiler.pipeline import KernelCompiler


def shuffle(cube, flags, line):
    cube[-1, np.uint8(1), np.int32(-2)] = line[-1] + cube[0, -1, 1]
    flags[0], flags[-1] = flags[1], line[np.uint64(1)]
    cube[1][0, :2] = flags[0]


@pytest.mark.parametrize("step", [1, 2])
def test_indices_and_conversions_mean_what_they_do_in_numpy(step):
    def after(function):
        cube, flags = np.arange(24, dtype=np.int16).reshape(2, 3, 4), np.array([False, True, False])
        function(cube, flags, np.arange(0.5, 9, dtype=np.float32)[::step])
        return np.append(cube, flags)

    assert_array_equal(after(numba.njit(shuffle, pipeline_class=KernelCompiler)), after(shuffle))


@inner
def picked(pair, place):
    return pair[place]


@inner
def weighed(parts, place):
    values, weights, is_negated = parts
    return picked(weights, place % 2) * (-values[place] if is_negated else values[place])


def running_sum(values, last):
    """Its variables are assigned once or often, on one path or on all, and read in a later round."""
    total, earlier, parts = picked((1, 2), last), 0, (values, (3, 5), last > 0)
    for place in range(len(values)):
        total += earlier
        if values[place] > 0:
            earlier = weighed(parts, place)
    return total


def test_variables_tuples_and_errors_pass_through_inner_functions():
    compiled, values = numba.njit(running_sum, pipeline_class=KernelCompiler, _nrt=False), [2, -1, 0, 7, 1]
    assert compiled(np.array(values), 0) == 1 + 6 + 6 + 6 + 35
    assert compiled(np.array(values), 1) == 2 - 6 - 6 - 6 - 35
    with pytest.raises(IndexError):
        compiled(np.array(values), 2)


def test_garbage_is_collected_again_after_a_failure_to_compile():
    with pytest.raises(numba.TypingError):
        numba.njit(lambda values: values.missing, pipeline_class=KernelCompiler)(1)
    assert gc.isenabled()
