"""Refusing an input that is too large, too deeply nested or too tightly packed, before it is parsed.

docs/limits.md lists every limit.
"""

import gzip
import io
import os
import zlib
from contextlib import suppress
from itertools import chain
from pathlib import Path
from zipfile import ZipFile

import numpy as np

MB = 10**6
MAX_DEPTH = 100
"""The deepest that lists and tables may lie within each other."""
MAX_EXPANSION = 100
FREE_EXPANSION = 256 * MB
"""A compressed file may unpack to this much, or to `MAX_EXPANSION` times its size if that is more."""

# Labels, hashes, the split and the answers: 80 bytes for a floor, and 120 for blame.
BYTES_PER_ROW = 130

_CHUNK = 2**22
_NOT_JSON_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


class PastLimit(ValueError):
    """An input is past one of the stated limits."""


def past_limit(source: object, limit: str, advice: str = "") -> PastLimit:
    """Word a refusal. `limit` is like "100 MB for a certificate"."""
    return PastLimit(f"{source} is past the limit of {limit}" + (f"; {advice}" if advice else ""))


def require_count(count: int, most: int, things: str, source: object, advice: str = "") -> None:
    """Refuse too many `things`, which is a plural such as "columns"."""
    if count > most:
        raise past_limit(source, f"{most:,} {things}", advice)


def require_size(n_bytes: float, most: float, kind: str, source: object, advice: str = "") -> None:
    """Refuse too many bytes. `kind` is what the file was given as, such as "a certificate"."""
    if n_bytes > most:
        raise past_limit(source, f"{most / MB:,.0f} MB for {kind}", advice)


def read_limited(path: Path, most: float, kind: str, advice: str = "") -> bytes:
    """Read a file's bytes. A pipe or a device states no size, so it is read only as far as the limit."""
    content = io.BytesIO()
    with path.open("rb") as file:
        require_size(os.fstat(file.fileno()).st_size, most, kind, path, advice)
        while chunk := file.read(_CHUNK):
            content.write(chunk)
            require_size(content.tell(), most, kind, path, advice)
    return content.getvalue()


def too_deep(source: object) -> PastLimit:
    return past_limit(source, f"{MAX_DEPTH} levels of nesting")


def require_depth(depth: int, source: object) -> None:
    if depth > MAX_DEPTH:
        raise too_deep(source)


def require_parsed_depth(document: object, source: object) -> None:
    """Check the lists and dicts that a parser gave, before code that recurses walks them."""
    level, depth = [document], 0
    while level := [value for value in level if isinstance(value, list | dict)]:
        require_depth(depth := depth + 1, source)
        level = [
            *chain.from_iterable(value.values() if isinstance(value, dict) else value for value in level)
        ]


def require_json_depth(content: bytes, source: object) -> None:
    """Count the brackets of UTF-8 JSON without parsing it, since parsers recurse."""
    marks = content.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_JSON_STRUCTURE)
    depth, quoted = 0, False
    for start in range(0, len(marks), _CHUNK):
        codes = np.frombuffer(marks[start : start + _CHUNK], np.uint8)
        in_string = np.logical_xor.accumulate(codes == ord('"')) ^ quoted
        steps = np.isin(codes, list(b"[{")).astype(np.int8) - np.isin(codes, list(b"]}"))
        depths = depth + np.cumsum(steps * ~in_string)
        require_depth(int(depths.max()), source)
        depth, quoted = int(depths[-1]), bool(in_string[-1])


def require_expansion(packed: int, unpacked: int, source: object, advice: str = "") -> None:
    """Refuse a file that unpacks too far. Both sizes are in bytes."""
    if unpacked > max(FREE_EXPANSION, MAX_EXPANSION * packed):
        limit = f"{FREE_EXPANSION // MB} MB, or {MAX_EXPANSION} times its own size, when unpacked"
        raise past_limit(source, limit, advice)


def require_zip_expansion(archive: ZipFile, source: object, advice: str = "") -> None:
    """The stated sizes can be trusted, since `zipfile` reads no further than they say."""
    assert archive.fp is not None
    unpacked = sum(member.file_size for member in archive.infolist())
    require_expansion(archive.fp.seek(0, os.SEEK_END), unpacked, source, advice)


def read_gzip(path: Path, most: float, kind: str, advice: str = "") -> bytes:
    """Unpack at most `most` bytes, and check the expansion as they come."""
    packed, content = io.BytesIO(read_limited(path, most, kind, advice)), io.BytesIO()
    try:
        with gzip.open(packed) as file:
            while chunk := file.read(_CHUNK):
                content.write(chunk)
                require_expansion(packed.tell(), content.tell(), path, "if you trust it, unpack it first")
                require_size(content.tell(), most, kind, f"{path}, unpacked,", advice)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file ({error})") from None
    return content.getvalue()


def require_memory(n_rows: float, name: str) -> None:
    if (needed := n_rows * BYTES_PER_ROW) > machine_memory():
        raise ValueError(
            f"{name} has {n_rows:,} rows, which would need at least {needed / 1e9:,.0f} GB of memory "
            f"whatever memory_limit is, and this machine has {machine_memory() / 1e9:,.0f} GB; use a sample"
        )


def machine_memory() -> float:
    """Return the bytes that this process may hold. That is infinite on Windows, which has no `sysconf`."""
    if os.name != "posix":
        return float("inf")
    import resource

    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        resource.getrlimit(resource.RLIMIT_DATA)[0],
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    with suppress(OSError, ValueError):  # A container's limit, which may read "max".
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)
