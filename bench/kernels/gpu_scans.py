"""The nearest row of another label on a GPU, beside chunked torch.cdist and a plain CuPy product.

Run as `python -m bench.kernels.gpu_scans`. Fashion-MNIST's 10,000 test images meet its 60,000 training
images, of whose labels a tenth are changed. The data starts on the GPU, and every answer ends on the host.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import certify
from bench import data
from bench.measuring import hardware, print_table, timed
from certify_kernels import Execution, NormName
from certify_kernels.blocks import Block
from certify_kernels.cuda.launches import Launches
from certify_kernels.cuda.runtime import load_cupy
from certify_kernels.metric import Metric
from certify_kernels.rule import Rule

ORDERS: dict[NormName, float] = {"linf": np.inf, "l2": 2, "l1": 1}
MOST_SECONDS = 0.05
LEAST_SPEEDUPS = {"linf": 10, "l2": 2, "l1": 10}
HEADER = [
    *("Storage", "Norm", "certify, ms", "Its launches, ms", "certify on the CPU", "torch.cdist"),
    *("CuPy product", "Equals the CPU", "Targets"),
]
_QUERIES_PER_CHUNK = 2000
_MOST_REPEATS, _SECONDS_OF_REPEATS = 10, 1


def with_cdist(X: Tensor, y: Tensor, queries: Tensor, query_labels: Tensor, norm: NormName) -> NDArray[Any]:
    nearest = [
        torch.cdist(chunk, X, ORDERS[norm]).masked_fill_(labels[:, None] == y, torch.inf).min(dim=1).indices
        for chunk, labels in zip(
            queries.split(_QUERIES_PER_CHUNK), query_labels.split(_QUERIES_PER_CHUNK), strict=True
        )
    ]
    return torch.cat(nearest).cpu().numpy()


def with_product(X: Any, y: Any, queries: Any, query_labels: Any, xp: Any) -> NDArray[Any]:
    """l2 alone. `xp` is CuPy, or NumPy in a test."""
    half_squares, nearest = (X * X).sum(axis=1) / 2, []
    for start in range(0, len(queries), _QUERIES_PER_CHUNK):
        part = slice(start, start + _QUERIES_PER_CHUNK)
        keys = half_squares - queries[part] @ X.T
        nearest.append(xp.where(query_labels[part, None] == y, np.inf, keys).argmin(axis=1))
    return np.array(xp.concatenate(nearest).tolist())


def warm_seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    first, _ = timed(work)
    return timed(work, int(np.clip(_SECONDS_OF_REPEATS / first, 1, _MOST_REPEATS)))


def compared(arrays: list[NDArray[Any]], norm: NormName, torch_device: str, xp: Any) -> list[str]:
    """`arrays` are the rows, their labels, the queries and theirs. The peers are given float32."""
    cupy = load_cupy()
    X, y, queries, query_labels = (torch.tensor(array, device=torch_device) for array in arrays)
    scan = partial(certify.nearest_other_label, norm=norm, progress=False)
    ours, found = warm_seconds(partial(scan, X, y, queries, query_labels, device="cuda"))
    labels = (arrays[3].astype(np.int32), arrays[1].astype(np.int32))
    block = Block(
        cupy.asarray(arrays[2]),
        cupy.asarray(arrays[0]),
        *labels,
        Rule.of(Metric(norm)),
        Execution(),
        lambda _: None,
    )
    launches, _ = warm_seconds(partial(Launches().nearest, block, sys.float_info.max, rival=False))
    on_cpu, expected = warm_seconds(partial(scan, *arrays, device="cpu"))
    is_equal = np.array_equal([found.distances, found.indices], [expected.distances, expected.indices])

    floats = X.float(), y, queries.float(), query_labels
    peers = {"cdist": warm_seconds(partial(with_cdist, *floats, norm))}
    if norm == "l2":
        peers["product"] = warm_seconds(partial(with_product, *map(xp.from_dlpack, floats), xp))
    cells = {
        name: f"{seconds / ours:.3g}x, {np.mean(indices == expected.indices):.2%} same rows"
        for name, (seconds, indices) in peers.items()
    }
    is_fast = ours <= MOST_SECONDS and peers["cdist"][0] >= LEAST_SPEEDUPS[norm] * ours
    return [
        *(
            arrays[0].dtype.name,
            norm,
            f"{1000 * ours:.1f}",
            f"{1000 * launches:.1f}",
            f"{on_cpu / ours:.3g}x",
        ),
        *(
            cells["cdist"],
            cells.get("product", ""),
            "yes" if is_equal else "NO",
            "met" if is_fast else "MISSED",
        ),
    ]


def measurements(arrays: dict[str, NDArray[Any]], torch_device: str, xp: Any) -> Iterator[list[str]]:
    rng, y = np.random.default_rng(0), arrays["y"].astype(np.int64)
    noisy = np.where(rng.random(len(y)) < 0.1, (y + rng.integers(1, 10, len(y))) % 10, y)
    pixels = [arrays[name].reshape(len(arrays[name]), -1) for name in ("X", "X_test")]
    for (X, queries), norm in product([pixels, [table / np.float32(255) for table in pixels]], ORDERS):
        line = compared([X, noisy, queries, arrays["y_test"].astype(np.int64)], norm, torch_device, xp)
        yield line
        if "NO" in line:
            raise SystemExit("The GPU's answer is not the CPU's.")


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}; {hardware()}. A ratio is that time over certify's on the GPU.")
    print_table(HEADER, measurements(data.load("fashion_mnist"), "cuda", load_cupy()))
