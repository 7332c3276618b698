"""A 4 GB file under a 1.5 GB cap on allocated memory: python -m bench.scale.mapped (Linux only)

The cap is RLIMIT_DATA. It counts all private writable memory, the interpreter's too, but not the pages of a
file that is mapped for reading, which the kernel can drop at any time.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import certify
from bench.measuring import hardware, print_table
from bench.scale.datasets import images

RADIUS, N_PROBES, N_CHECKED, ROWS_PER_STEP = 0.6, 1000, 3, 50_000
BYTES_PER_ROW = 28 * 28 * 4


def unit_images(n_rows: int, rng: np.random.Generator) -> tuple[NDArray[np.float32], NDArray[Any]]:
    """With a little noise in every pixel, so that no two are identical and none fits in bytes."""
    X, y = images(n_rows, rng)
    return (X + rng.random(X.shape, np.float32)) / 256, y


def write_rows(path: Path, n_rows: int, rng: np.random.Generator) -> NDArray[Any]:
    X = np.lib.format.open_memmap(path, "w+", np.float32, (n_rows, 28, 28))
    y = np.empty(n_rows, np.uint8)
    for start in range(0, n_rows, ROWS_PER_STEP):
        part = slice(start, start + ROWS_PER_STEP)
        X[part], y[part] = unit_images(len(y[part]), rng)
    X.flush()
    return y


def by_brute_force(X: NDArray[Any], y: NDArray[Any], probe: NDArray[Any]) -> float:
    """The distance to the nearest row whose label differs from that of the nearest row."""
    parts = np.array_split(X, 1 + len(X) // 200)
    distances = np.concatenate([np.abs(part - probe.astype(float)).max(axis=(1, 2)) for part in parts])
    return float(distances[y != y[distances.argmin()]].min())


def line(title: str, work: Callable[[], Any]) -> tuple[list[str], Any]:
    wall, processor = time.perf_counter(), time.process_time()
    result = work()
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    return [title, f"{wall:.0f} s", f"{processor:.0f} s", f"{result!r}"], result


def steps(path: Path, y: NDArray[Any], X_test: NDArray[Any], memory_limit: str | None) -> Iterator[list[str]]:
    X, certificate = np.load(path, mmap_mode="r"), path.with_suffix(".json")
    options = {"X_test": X_test, "memory_limit": memory_limit}
    cells, floor = line("risk_floor", lambda: certify.risk_floor(X, y, RADIUS, **options))
    yield cells
    floor.save(certificate)
    yield line("verify", lambda: certify.verify(certificate, X, y, X_test=X_test))[0]
    cells, expected = line("NumPy", lambda: [by_brute_force(X, y, probe) for probe in X_test[:N_CHECKED]])
    if expected != floor.probe_distances[:N_CHECKED].tolist():
        raise AssertionError(f"the scan found {floor.probe_distances[:N_CHECKED]}, and NumPy {expected}")
    yield [*cells[:3], f"the first {N_CHECKED} probes' distances agree"]


def under_cap(cap: int, path: Path, *arguments: Any) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    try:
        np.load(path)
    except MemoryError as error:
        print(f"Loading the file fails: {error}\n")
    else:
        raise AssertionError("the whole file was loaded, so this cap shows nothing")
    print_table(["Call", "Wall time", "Processor time", "Result"], steps(path, *arguments))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file-gb", type=float, default=4)
    parser.add_argument("--cap-gb", type=float, default=1.5)
    parser.add_argument("--memory-limit", help="by default, the library's own")
    parser.add_argument("--folder", help="for the file, which is deleted afterwards; it must be on a disk")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        path = Path(folder) / "X.npy"
        y = write_rows(path, -int(-arguments.file_gb * 1e9 // BYTES_PER_ROW), rng)
        size, cap = path.stat().st_size / 1e9, arguments.cap_gb
        print(f"{hardware()}. {len(y):,} rows in {size:.2f} GB, under a cap of {cap} GB.", flush=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            X_test = unit_images(N_PROBES, rng)[0]
            pool.submit(under_cap, int(cap * 1e9), path, y, X_test, arguments.memory_limit).result()


if __name__ == "__main__":
    main()
