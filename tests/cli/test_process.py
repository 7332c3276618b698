"""What only a process of its own shows: pipes, signals, the locale and what gets imported."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "certify", "audit"]
FLAGS = ["--label", "kind", "--id", "key", "--ignore", "note", "--radius", "15"]

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's devices and signals"),
    pytest.mark.usefixtures("certify"),
]


@pytest.mark.parametrize(("limit", "code"), [("0.99", 0), ("0.01", 1)])
def test_a_reader_that_has_left_changes_neither_the_verdict_nor_the_files(limit, code):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    command = [*COMMAND, "train.csv", *FLAGS, "--json", "--rows", "r.csv", "--fail-above", limit]
    run = subprocess.run(command, stdout=writing_end, stderr=writing_end)
    os.close(writing_end)
    assert (run.returncode, Path("r.csv").exists()) == (code, True)


def test_a_full_disk_under_standard_output_is_an_error():
    with open("/dev/full", "w") as full:
        run = subprocess.run([*COMMAND, "train.csv", *FLAGS], stdout=full, stderr=subprocess.PIPE, text=True)
    assert run.returncode == 2
    assert run.stderr.endswith("error: standard output: No space left on device\n")


def test_ctrl_c_ends_it_quietly_and_leaves_an_old_output():
    os.mkfifo("slow.csv")
    old = "<!doctype html><title>An earlier page · certify</title>".encode()
    Path("r.html").write_bytes(old)
    with subprocess.Popen(
        [*COMMAND, "slow.csv", "--html", "r.html"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        writing_end = None
        while writing_end is None and process.poll() is None:
            with suppress(OSError):  # It opens only once the command is reading.
                writing_end = os.open("slow.csv", os.O_WRONLY | os.O_NONBLOCK)
            time.sleep(0.01)
        assert writing_end is not None, process.stderr.read()
        process.send_signal(signal.SIGINT)
        os.close(writing_end)
        complaints = process.communicate()[1]
    assert (process.returncode, complaints.strip(), Path("r.html").read_bytes()) == (130, b"", old)


def test_ctrl_c_does_not_wait_for_a_thread_that_cannot_be_stopped():
    script = """
import signal, threading
from certify._cli.console import stop_promptly_on_ctrl_c
signal.signal(signal.SIGINT, signal.default_int_handler)
stop_promptly_on_ctrl_c()
threading.Thread(target=threading.Event().wait).start()
signal.raise_signal(signal.SIGINT)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120).returncode == 130


def test_a_piped_table_in_an_ascii_locale_loads_no_library_that_it_does_not_use():
    table = Path("train.csv").read_text().replace("left", "gauché").encode()
    settings = {"PYTHONIOENCODING": "ascii", "PYTHONPROFILEIMPORTTIME": "1"}
    run = subprocess.run(
        [*COMMAND, "/dev/stdin", *FLAGS, "--explain"],
        input=table,
        capture_output=True,
        env=os.environ | settings,
    )
    assert (run.returncode, rb"gauch\xe9" in run.stdout) == (0, True)
    loaded = set(re.findall(r"\| +(\S+)$", run.stderr.decode(), re.MULTILINE))
    assert "numba" in loaded
    assert not loaded & {"matplotlib", "sklearn", "torch", "jinja2", "scipy.stats"}
