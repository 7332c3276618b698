"""What a model's file may hold. Its library would recurse, or allocate, as far as the file tells it to."""

import io
import re
from pathlib import Path
from zipfile import ZipFile

from certify._core.limits import (
    MB,
    read_limited,
    require_count,
    require_depth,
    require_expansion,
    require_json_depth,
    require_zip_expansion,
)

MAX_MODEL_BYTES = 1000 * MB
MAX_CLASSES = 100_000
MAX_MODEL_INPUTS = 2**24
MAX_ONNX_NODES = 100_000
MAX_ONNX_RUN_BYTES = 1000 * MB
MAX_ONNX_LOOP_SECONDS = 0.5
IN_PYTHON = "load it in Python, if you trust it, and call certify.audit(..., model=model)"

_DECLARED = re.compile(
    rb"(num_class|num_target|num_tree_per_iteration|size_leaf_vector|num_feature|max_feature_idx|num_trees|"
    rb'num_parallel_tree|num_nodes|num_leaves|num_cat)(?:[=:]|"\s*:\s*"|SL.{8})(\d{1,30})',
    re.DOTALL,
)
_CLASS_COUNTS = (b"num_class", b"num_target", b"num_tree_per_iteration", b"size_leaf_vector")
_UBJSON_SIZES = dict(zip(b"ZTFNiUCIldLD", (0, 0, 0, 0, 1, 1, 1, 2, 4, 4, 8, 8), strict=True))


def model_bytes(path: Path) -> bytes:
    return read_limited(path, MAX_MODEL_BYTES, "a model file", IN_PYTHON)


def require_possible_counts(content: bytes, path: Path) -> None:
    """Check the counts that XGBoost's and LightGBM's files declare before the things themselves."""
    n_parts = 0
    for name, digits in _DECLARED.findall(content):
        if name in _CLASS_COUNTS:
            require_count(int(digits), MAX_CLASSES, "classes", path)
        elif b"feature" in name:
            require_count(int(digits), MAX_MODEL_INPUTS, "inputs", path)
        else:
            n_parts += int(digits)
    if n_parts > len(content):
        raise ValueError(f"it declares {n_parts:,} trees and nodes, which is more than it has bytes")


def require_ubjson_depth(content: bytes, path: Path) -> None:
    """Walk the values without building them. A count that runs past the end raises IndexError."""
    at = 0

    def take(size: int) -> int:
        nonlocal at
        if not 0 <= size <= len(content) - at:
            raise IndexError("it ends in the middle of a value")
        at += size
        return at - size

    def length() -> int:
        start = take(_UBJSON_SIZES.get(content[take(1)], -1))
        return int.from_bytes(content[start:at], "big")

    def skip_value(depth: int) -> None:
        if (marker := content[take(1)]) not in b"[{":
            take(length() if marker in b"SH" else _UBJSON_SIZES.get(marker, -1))
            return
        require_depth(depth, path)
        if content.startswith(b"$", at):
            size = _UBJSON_SIZES.get(content[take(3) + 1]) or 1
            take(size * length())
        elif content.startswith(b"#", at):
            take(1)
            for _ in range(length()):
                skip_value(depth + 1)
        else:
            while not content.startswith((b"]", b"}"), at):
                take(length() if marker == ord("{") else 0)
                skip_value(depth + 1)
            take(1)

    skip_value(1)


def require_small_archive(content: bytes, path: Path) -> None:
    """Limit what a skops file unpacks to.

    skops keeps a sparse matrix as an archive within its own, and reads a member once for each use.
    """
    with ZipFile(io.BytesIO(content)) as archive:
        require_zip_expansion(archive, path, IN_PYTHON)
        require_json_depth(schema := archive.read("schema.json"), path)
        sizes = {member.filename.encode(): member.file_size for member in archive.infolist()}
        for name in (name for name in sizes if name.endswith(b".npz")):
            with ZipFile(io.BytesIO(archive.read(name.decode()))) as inner:
                sizes[name] = sum(member.file_size for member in inner.infolist())
    used = re.findall(rb'"file"\s*:\s*"([^"]*)"', schema)
    require_expansion(len(content), sum(sizes.get(name, 0) for name in used), path, IN_PYTHON)
