"""The exhaustive searches that the kernels are compared with, behind one interface.

Each is used as its own documentation advises, on the type that it works in, or on bytes if it multiplies
them exactly. One that lacks a norm or a scan raises NotImplementedError.
"""

import runpy
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import faiss
import numkong
import numpy as np
import pynanoflann
import simsimd
import torch
import usearch.index
from numpy.typing import NDArray
from pykdtree import kdtree
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors

from certify_kernels import NormName

Array = NDArray[Any]
_ORDERS = {"l1": 1, "l2": 2, "linf": np.inf}


class Index(Protocol):
    name: str
    dtype: type

    def __init__(self, rows: Array, norm: NormName, n_threads: int) -> None: ...
    def nearest(self, queries: Array) -> Array:
        """Return the distance from each query to its nearest row."""

    def count(self, queries: Array, radius: float) -> Array: ...
    def pairs(self, queries: Array, radius: float) -> Array:
        """List the pairs, and return each query's number of them."""


class Faiss:
    name, dtype = "faiss", np.float32

    def __init__(self, rows: Array, norm: NormName, n_threads: int) -> None:
        faiss.omp_set_num_threads(n_threads)
        self._is_squared = norm == "l2"
        self._index = self._empty_index(rows, norm)
        self._index.add(rows)

    def _empty_index(self, rows: Array, norm: NormName) -> Any:
        if norm == "l2":
            return faiss.IndexFlatL2(rows.shape[1])
        return faiss.IndexFlat(rows.shape[1], faiss.METRIC_L1 if norm == "l1" else faiss.METRIC_Linf)

    def nearest(self, queries: Array) -> Array:
        found = self._index.search(queries, 1)[0][:, 0]
        return np.sqrt(np.maximum(found, 0)) if self._is_squared else found

    def pairs(self, queries: Array, radius: float) -> Array:
        threshold = np.float32(radius**2 if self._is_squared else radius)
        offsets = self._index.range_search(queries, float(np.nextafter(threshold, np.inf)))[0]  # It tests <.
        return np.diff(offsets.astype(np.int64))

    count = pairs


class FaissInner(Faiss):
    """Between unit rows, the largest product is the nearest."""

    name = "faiss"

    def _empty_index(self, rows: Array, norm: NormName) -> Any:
        if norm != "l2" or not np.allclose(np.linalg.norm(rows[:99], axis=1), 1):
            raise NotImplementedError
        return faiss.IndexFlatIP(rows.shape[1])

    def nearest(self, queries: Array) -> Array:
        return np.sqrt(np.maximum(2 - 2 * self._index.search(queries, 1)[0][:, 0], 0))

    def pairs(self, queries: Array, radius: float) -> Array:
        return np.diff(self._index.range_search(queries, 1 - radius**2 / 2)[0].astype(np.int64))

    count = pairs


class Panorama(Faiss):
    """It prunes only if the leading columns hold most of the variance, so a full rotation comes first."""

    name = "faiss Panorama"

    def _empty_index(self, rows: Array, norm: NormName) -> Any:
        if norm != "l2":
            raise NotImplementedError
        width = rows.shape[1]
        flat = faiss.IndexFlatL2Panorama(width, next(n for n in (8, 3, 1) if width % n == 0), 512)
        index = faiss.IndexPreTransform(faiss.PCAMatrix(width, width), flat)
        index.train(np.resize(rows[:: max(1, len(rows) // (4 * width))], (4 * width, width)))
        return index


class ScikitLearn:
    name, dtype = "scikit-learn", np.float32

    def __init__(self, rows: Array, norm: NormName, n_threads: int) -> None:
        self._index = NearestNeighbors(n_neighbors=1, p=_ORDERS[norm], n_jobs=n_threads).fit(rows)

    def nearest(self, queries: Array) -> Array:
        return self._index.kneighbors(queries)[0][:, 0]

    def pairs(self, queries: Array, radius: float) -> Array:
        lists = self._index.radius_neighbors(queries, radius, return_distance=False)
        return np.array([len(rows) for rows in lists])

    count = pairs


class Torch:
    name, dtype = "torch.cdist", np.float32

    def __init__(self, rows: Array, norm: NormName, n_threads: int) -> None:
        torch.set_num_threads(n_threads)
        self._rows, self._order = torch.from_numpy(rows), _ORDERS[norm]

    def _chunks(self, queries: Array) -> Iterator[torch.Tensor]:
        for chunk in torch.from_numpy(queries).split(max(512, 2**22 // len(self._rows))):
            yield torch.cdist(chunk, self._rows, self._order)

    def nearest(self, queries: Array) -> Array:
        return torch.cat([chunk.min(dim=1).values for chunk in self._chunks(queries)]).numpy()

    def count(self, queries: Array, radius: float) -> Array:
        return torch.cat([(chunk <= radius).sum(dim=1) for chunk in self._chunks(queries)]).numpy()

    def pairs(self, queries: Array, radius: float) -> Array:
        lists = (((chunk <= radius).nonzero(), len(chunk)) for chunk in self._chunks(queries))
        return torch.cat([found[:, 0].bincount(minlength=length) for found, length in lists]).numpy()


class KDTree:
    name, dtype = "cKDTree", np.float64

    def __init__(self, rows: Array, norm: NormName, n_threads: int) -> None:
        self._tree, self._options = cKDTree(rows), {"p": _ORDERS[norm], "workers": n_threads}

    def nearest(self, queries: Array) -> Array:
        return self._tree.query(queries, **self._options)[0]

    def count(self, queries: Array, radius: float) -> Array:
        return self._tree.query_ball_point(queries, radius, return_length=True, **self._options)

    def pairs(self, queries: Array, radius: float) -> Array:
        return np.array([len(rows) for rows in self._tree.query_ball_point(queries, radius, **self._options)])


class NanoFlann:
    name, dtype = "pynanoflann", np.float32

    def __init__(self, rows: Array, norm: NormName, n_threads: int) -> None:
        if norm == "linf" or rows.shape[1] > 64:  # It warns against more columns.
            raise NotImplementedError
        self._tree, self._n_threads = pynanoflann.KDTree(1, metric=norm), n_threads
        self._tree.fit(rows)

    def nearest(self, queries: Array) -> Array:
        return self._tree.kneighbors(queries, n_jobs=self._n_threads)[0][:, 0]

    def pairs(self, queries: Array, radius: float) -> Array:
        wider = float(np.nextafter(np.float32(radius), np.inf))  # It tests <.
        return np.array(
            [len(rows) for rows in self._tree.radius_neighbors(queries, wider, False, self._n_threads)]
        )

    count = pairs


class _OnlyL2:
    dtype: type = np.float32

    def __init__(self, rows: Array, norm: NormName, n_threads: int) -> None:
        if norm != "l2":
            raise NotImplementedError
        self._index, self._n_threads = self._build(rows), n_threads

    def _build(self, rows: Array) -> Any:
        return rows

    def nearest(self, queries: Array) -> Array:
        raise NotImplementedError

    def count(self, queries: Array, radius: float) -> Array:
        raise NotImplementedError

    def pairs(self, queries: Array, radius: float) -> Array:
        return self.count(queries, radius)


class PyKDTree(_OnlyL2):
    name = "pykdtree"

    def _build(self, rows: Array) -> Any:
        if rows.shape[1] > 127:
            raise NotImplementedError
        return kdtree.KDTree(rows)

    def nearest(self, queries: Array) -> Array:
        return self._index.query(queries)[0]


class SimSimd(_OnlyL2):
    name = "simsimd"

    def nearest(self, queries: Array) -> Array:
        options = {"metric": "sqeuclidean", "threads": self._n_threads, "out_dtype": "float32"}
        chunks = np.array_split(queries, -(-len(queries) // 256))
        return np.sqrt(
            np.hstack([np.asarray(simsimd.cdist(c, self._index, **options)).min(1) for c in chunks])
        )


class NumKong(_OnlyL2):
    """Its matrix product on packed rows is several times as fast as its `cdist`."""

    name = "numkong"

    def _build(self, rows: Array) -> Any:
        return numkong.dots_pack(rows)

    def _reduced(self, queries: Array, reduce: Callable[[Array], Array]) -> Array:
        def of_chunk(chunk: Array) -> Array:
            return reduce(np.asarray(numkong.euclideans_packed(chunk, self._index)))

        with ThreadPoolExecutor(self._n_threads) as pool:
            return np.hstack(list(pool.map(of_chunk, np.array_split(queries, -(-len(queries) // 128)))))

    def nearest(self, queries: Array) -> Array:
        return self._reduced(queries, lambda distances: distances.min(axis=1))

    def count(self, queries: Array, radius: float) -> Array:
        return self._reduced(queries, lambda distances: np.count_nonzero(distances <= radius, axis=1))


class MatrixProduct(_OnlyL2):
    """Blocks of NumPy's product that fit the cache. Unlike faiss, it can count without listing the pairs."""

    name = "NumPy"

    def _build(self, rows: Array) -> Any:
        extended = np.column_stack([-2 * rows, np.einsum("ij,ij->i", rows, rows)])
        return np.array_split(extended, -(-len(rows) // 512))

    def _blocks(self, queries: Array) -> Iterator[tuple[slice, Array]]:
        """Yield squared distances less the queries' squared lengths, with a column for each query."""
        extended = np.pad(queries, [(0, 0), (0, 1)], constant_values=1)
        for part in (slice(start, start + 1024) for start in range(0, len(queries), 1024)):
            yield from ((part, rows @ extended[part].T) for rows in self._index)

    def nearest(self, queries: Array) -> Array:
        least = np.full(len(queries), np.inf, np.float32)
        for part, block in self._blocks(queries):
            least[part] = np.minimum(least[part], block.min(axis=0))
        return np.sqrt(np.maximum(least + np.einsum("ij,ij->i", queries, queries), 0))

    def count(self, queries: Array, radius: float) -> Array:
        limits, counts = (
            np.float32(radius**2) - np.einsum("ij,ij->i", queries, queries),
            np.zeros(len(queries), int),
        )
        for part, block in self._blocks(queries):
            counts[part] += (block <= limits[part]).sum(axis=0, dtype=np.uint16)
        return counts


class USearch(_OnlyL2):
    name = "usearch"

    def nearest(self, queries: Array) -> Array:
        options = {"exact": True, "threads": self._n_threads}
        found = usearch.index.search(self._index, queries, 1, usearch.index.MetricKind.L2sq, **options)
        return np.sqrt(np.maximum(found.distances.ravel(), 0))


class Snn(_OnlyL2):
    """It only searches within a radius. Release 0.0.8 fails on import, so only its Python file is run."""

    name = "snnpy"

    def _build(self, rows: Array) -> Any:
        if (package := find_spec("snnpy")) is None:
            raise NotImplementedError
        return runpy.run_path(str(Path(package.origin).with_name("snnpy.py")))["build_snn_model"](rows)

    def count(self, queries: Array, radius: float) -> Array:
        return np.array([len(rows) for rows in self._index.batch_query_radius(queries, radius)])


PEERS: tuple[type[Index], ...] = (
    Faiss,
    FaissInner,
    Panorama,
    ScikitLearn,
    Torch,
    KDTree,
    PyKDTree,
    NanoFlann,
    SimSimd,
    NumKong,
    MatrixProduct,
    USearch,
    Snn,
)
BY_PRODUCTS = (Faiss.name, Panorama.name, ScikitLearn.name, Torch.name, NumKong.name, MatrixProduct.name)
TAKE_BYTES = (NumKong, SimSimd)
