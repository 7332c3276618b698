"""Everything that needs a GPU: the tests, compute-sanitizer and the benchmarks.

    python -m bench.kernels.gpu [--fashion-mnist FOLDER] [--logs FOLDER]

It runs from a bare checkout, fetches nothing, and stops within eight minutes. The exit status is 0 only if
every step passed and no test was skipped. A test joins it by carrying the `gpu` mark.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SANITIZER_TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")
_MOST_TEST_PROCESSES = 6
_SKIPPED = re.compile(r"\b\d+ skipped\b")
_NEEDS = """
import cupy, torch
from bench import data
from certify_kernels.cuda.runtime import usable_device
usable_device(None)
data.load("fashion_mnist")
print(torch.cuda.get_device_name(), "with CuPy", cupy.__version__, "and PyTorch", torch.__version__)
"""


@dataclass(frozen=True)
class Stage:
    """Commands that run side by side."""

    commands: dict[str, list[str]]
    deadline: float
    """Seconds from the start of the whole run, so that a stage inherits the time that earlier ones left."""


def stages() -> list[Stage]:
    module = [sys.executable, "-m"]
    n_processes = min(_MOST_TEST_PROCESSES, os.cpu_count() or 1)
    tests = [*module, "pytest", "-q", "-m", "gpu", "-n", str(n_processes), "--tb=short", "--durations=5"]
    # Other folders may import, or skip for want of, packages that the GPU tests do not need.
    marked = [path for path in (ROOT / "tests").rglob("*.py") if b"mark.gpu" in path.read_bytes()]
    tests += sorted({str(path.parent) for path in marked})
    # CuPy raises an error for any failed call that it did not expect.
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no", "--tool"]
    watched = [*module, "tests.kernels.cuda.sanitized", "gpu"]
    return [
        Stage({"tests": tests} | {tool: [*sanitizer, tool, *watched] for tool in SANITIZER_TOOLS}, 270),
        Stage({"scans": [*module, "bench.kernels.gpu_scans"]}, 410),
        Stage({"pgd": [*module, "bench.kernels.gpu_pgd"]}, 470),
    ]


def run(command: list[str], log: Path, seconds: float) -> str:
    """The verdict on one command. Its output goes to `log`."""
    with log.open("w") as output:
        try:
            status = subprocess.call(command, cwd=ROOT, stdout=output, stderr=output, timeout=seconds)
        except FileNotFoundError:
            return f"failed: {command[0]} is not on the PATH"
        except subprocess.TimeoutExpired:
            return "failed: out of time"
    if status:
        return f"failed: exit status {status}"
    skipped = _SKIPPED.search(log.read_text(errors="replace"))
    return f"failed: {skipped[0]}" if skipped else "passed"


def run_stages(plan: list[Stage], logs: Path, started: float) -> dict[str, str]:
    verdicts = {}
    for stage in plan:
        seconds = started + stage.deadline - time.monotonic()
        with ThreadPoolExecutor(len(stage.commands)) as pool:
            running = {
                name: pool.submit(run, command, logs / f"{name}.log", seconds)
                for name, command in stage.commands.items()
            }
        for name, future in running.items():
            verdicts[name] = future.result()
            lines = (logs / f"{name}.log").read_text(errors="replace").splitlines()
            print(f"== {name}, by {time.monotonic() - started:.0f} s", *lines[-16:], sep="\n", flush=True)
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--fashion-mnist", type=Path, metavar="FOLDER", help="holds the four *-ubyte.gz files"
    )
    parser.add_argument("--logs", type=Path, metavar="FOLDER", default=ROOT / "bench" / "results" / "gpu")
    options, started = parser.parse_args(), time.monotonic()
    options.logs.mkdir(parents=True, exist_ok=True)
    paths = [str(ROOT), str(ROOT / "kernels"), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ |= {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
    if options.fashion_mnist:
        os.environ["CERTIFY_FASHION_MNIST"] = str(options.fashion_mnist.resolve())

    verdicts = run_stages([Stage({"machine": [sys.executable, "-c", _NEEDS]}, 90)], options.logs, started)
    if verdicts["machine"] == "passed":
        verdicts |= run_stages(stages(), options.logs, started)
    else:
        print("This needs a GPU, CuPy, PyTorch built for CUDA, and Fashion-MNIST: see docs/gpu.md.")
    print(f"== whole logs in {options.logs}", *(": ".join(item) for item in verdicts.items()), sep="\n")
    return int(set(verdicts.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
