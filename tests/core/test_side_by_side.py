"""Parts on several threads have the outcome of running them in turn."""

import signal
import threading
import time
import warnings
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from certify._core.data_warnings import DataWarning, collected_warnings, note, warn
from certify._core.side_by_side import side_by_side
from certify_kernels import Execution
from certify_kernels.blas import one_blas_thread
from certify_kernels.blocks import bytes_per_row
from certify_kernels.cpu.workers import Workers, spans

ROWS, TWO = np.zeros((5000, 2)), Execution(n_threads=2)
PATIENCE = 120


def test_answers_and_warnings_come_in_the_order_of_the_parts_and_point_at_the_caller():
    second_is_over = threading.Event()

    def first(execution):
        assert second_is_over.wait(PATIENCE)
        warn("first")
        return 1

    def second(execution):
        note("noted"), warn("second"), warn("first"), second_is_over.set()
        return 2

    with collected_warnings() as texts, pytest.warns(DataWarning) as caught:
        assert side_by_side([first, second], ROWS, TWO) == [1, 2]
    assert texts == ["first", "noted", "second"]
    assert [(str(each.message), each.filename) for each in caught] == [
        ("first", __file__),
        ("second", __file__),
    ]


def test_an_error_loses_no_warning():
    def failing(execution):
        warn("the cause")
        raise KeyError

    with pytest.warns(DataWarning) as caught, pytest.raises(KeyError):
        side_by_side([lambda _: warn("earlier"), failing], ROWS, TWO)
    assert [str(each.message) for each in caught] == ["earlier", "the cause"]


def test_the_first_parts_error_is_raised_and_no_later_part_starts():
    second_is_over, started = threading.Event(), []

    def first(execution):
        second_is_over.wait(PATIENCE)
        time.sleep(0.01)
        raise KeyError

    def second(execution):
        second_is_over.set()
        raise ValueError

    with pytest.raises(KeyError):
        side_by_side([first, second, started.append], ROWS, TWO)
    assert not started


@pytest.mark.parametrize(
    ("n_threads", "n_that_fit", "n_at_once"), [(1, 9, 1), (4, 1, 1), (4, 2, 2), (3, 9, 3)]
)
def test_the_parts_share_the_threads_and_the_memory(n_threads, n_that_fit, n_at_once):
    limit, barrier = n_that_fit * len(ROWS) * bytes_per_row(ROWS), threading.Barrier(n_at_once)

    def scanning_threads(execution):
        with Workers(execution.n_threads) as workers:
            return workers.run(lambda *_: time.sleep(0.001) or threading.get_ident(), spans(8, 1))

    def part(execution):
        barrier.wait(PATIENCE)
        return execution.memory_limit, np.ravel(side_by_side([scanning_threads] * 2, ROWS, execution))

    found = side_by_side([part] * 6, ROWS, Execution(n_threads=n_threads, memory_limit=limit))
    assert {own for own, _ in found} == {limit // n_at_once}
    if n_at_once > 1:
        assert len({thread for _, threads in found for thread in threads}) <= n_threads


def test_progress_is_shown_on_the_callers_thread():
    shown, was_shown = [], {title: threading.Event() for title in "ab"}

    @contextmanager
    def progress(title):
        def advance(fraction):
            if fraction:
                shown.append((title, fraction, threading.get_ident()))
                was_shown[title].set()

        yield advance

    def part(title, execution):
        with execution.progress(title) as advance:
            advance(0.25)
            assert was_shown[title].wait(PATIENCE)

    side_by_side([partial(part, title) for title in "ab"], ROWS, Execution(n_threads=2, progress=progress))
    assert sorted(shown) == [(title, 0.25, threading.get_ident()) for title in "ab"]


def test_the_settings_of_the_process_come_back_when_parts_restore_them_out_of_turn():
    barrier, first_has_left = threading.Barrier(2), threading.Event()

    def first(execution):
        with one_blas_thread(), warnings.catch_warnings(action="ignore"):
            barrier.wait(PATIENCE), barrier.wait(PATIENCE)
        first_has_left.set()

    def second(execution):
        barrier.wait(PATIENCE)
        with one_blas_thread(), warnings.catch_warnings(action="ignore"):
            barrier.wait(PATIENCE), first_has_left.wait(PATIENCE)
            return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        pools, filters = threadpool_info(), list(warnings.filters)
        assert side_by_side([first, second], ROWS, TWO)[1] == {1}
        assert all(pool in threadpool_info() for pool in pools) and warnings.filters == filters


def test_ctrl_c_ends_a_part_in_python_and_one_in_a_kernel():
    barrier, ended, end = threading.Barrier(2), threading.Semaphore(0), time.monotonic() + PATIENCE
    went_on = []

    def in_python(execution):
        try:
            barrier.wait(PATIENCE)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            while time.monotonic() < end:
                time.sleep(0.001)
            went_on.append(True)
        finally:
            ended.release()

    def in_a_kernel(execution):
        with Workers(2) as workers:
            try:
                barrier.wait(PATIENCE)
                while True:  # A kernel sees no exception, and only watches the flag.
                    time.sleep(0.001)
            except KeyboardInterrupt:
                while not workers.stop[0] and time.monotonic() < end:
                    time.sleep(0.001)
                went_on.extend([True] * (not workers.stop[0]))
                ended.release()
                raise

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may ignore it.
    try:
        with pytest.raises(KeyboardInterrupt):
            side_by_side([in_python, in_a_kernel, went_on.append], ROWS, TWO)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert ended.acquire(timeout=PATIENCE) and ended.acquire(timeout=PATIENCE) and not went_on
