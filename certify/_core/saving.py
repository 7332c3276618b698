"""Writing a file whole or not at all, over nothing but an earlier output, for no more readers than its input.

Every file that the library saves goes through `replacing`. docs/output-files.md gives the rules to users.
"""

import hashlib
import os
import re
import signal
import stat
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import StrEnum
from pathlib import Path

PathLike = str | os.PathLike[str]


class Output(StrEnum):
    """The kinds of file that are written, as messages name them."""

    CERTIFICATE = "certificate"
    MODEL_CERTIFICATE = "model's certificate"
    FEATURES = "file of features"
    REPORT = "report"
    RESULT = "result"
    PAGE = "page"
    PLOT = "plot"
    ROWS = "list of rows"
    ATTACKS = "list of attacks"
    CHANGES = "list of changes"
    REVIEW = "list of rows to review"
    REPAIRED = "repaired set"
    KEPT = "set of kept rows"
    DROPPED = "set of dropped rows"
    MODEL = "model"
    PREDICTIONS = "list of predictions"


_OF_A_MODEL = r',\s*"version": ?\d+,\s*"kind": ?"model_risk"'
# These kinds are known by how they start, wherever they were written. A list to which someone has added a
# column is not among them.
_STARTS = {
    Output.CERTIFICATE: rf'\{{\s*"format": ?"certify-certificate"(?!{_OF_A_MODEL})',
    # It holds cells of rows, so it must not take the place, and the readers, of one that holds none.
    Output.MODEL_CERTIFICATE: rf'\{{\s*"format": ?"certify-certificate"{_OF_A_MODEL}',
    Output.REPORT: r'\{\s*"format": ?"certify-report"',
    Output.RESULT: r'\{\s*"format": ?"certify-result"',
    Output.MODEL: r'\{"learner":\{"attributes":\{"certify_classes":',
    Output.PAGE: r"\s*<!doctype html>.*<title>[^<]* · certify</title>",
    Output.ROWS: r"\ufeffrow,(id,)?label,(trigger|blame(,(witness_[a-z]+|score|suggested|text))+)\r\n",
    Output.CHANGES: r"\ufeffrow,(id,)?action,reason,label,new_label,score\r\n",
    Output.PREDICTIONS: r"\ufeffrow,(id,)?prediction,tolerance,label_tolerance\r\n",
    Output.REVIEW: r"\ufeffrow,(id,)?reason,label,suggested,score\r\n",
}
_START_BYTES = 4096
_STAMP_ATTRIBUTE = "user.certify.output"
_OWNER_ONLY = 0o600

_inputs: ContextVar[tuple[Path, ...] | None] = ContextVar("inputs", default=None)


def write_text(path: PathLike, text: str, kind: Output | None = None) -> None:
    with replacing(path, kind) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


@contextmanager
def replacing(path: PathLike, kind: Output | None = None) -> Iterator[Path]:
    """Give an empty private file, with the same suffix, that takes the place of `path` if the block succeeds.

    With no `kind`, the file must be new.
    """
    given, target = Path(path), Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {given.parent}")
    require_replaceable(given, kind)
    suffix = "".join(given.suffixes[-2:]) if given.suffix.lower() == ".gz" else given.suffix
    scratch = target.with_name(f".{uuid.uuid4().hex}{suffix}")
    try:
        with _removed_on_sigterm(scratch):
            scratch.touch(_OWNER_ONLY, exist_ok=False)
            yield scratch
            if kind is not None:
                _leave_stamp(scratch, target, kind)
            _set_permissions(scratch, target)
        scratch.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(scratch)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        scratch.unlink(missing_ok=True)


def require_replaceable(path: Path, kind: Output | None) -> None:
    """Refuse a path that holds anything but an empty file or an earlier output of this kind."""
    if not path.exists():
        return
    if not path.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    if not _start_of(path):
        return
    if kind is None:
        raise FileExistsError(f"cannot write {path}: it exists")
    if is_output(path, kind):
        return
    if (stamp := _stamp_left(path.resolve())) is None or stamp != _stamp(path, kind):
        raise FileExistsError(
            f"cannot write {path}: the file that is there is not a {kind} as certify wrote it; "
            "choose another name, or delete that file first"
        )


def is_output(path: Path, kind: Output) -> bool:
    """Tell whether the file starts as one of this kind does."""
    return kind in _STARTS and re.match(_STARTS[kind], _start_of(path), re.DOTALL) is not None


def _start_of(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(_START_BYTES).decode(errors="replace")


def set_inputs(paths: Iterable[Path]) -> None:
    """Name the files that the outputs of this context are made from. Until then, new outputs are private."""
    _inputs.set(tuple(paths))


def add_inputs(paths: Iterable[Path]) -> None:
    """Add the files that an input names, such as the images in a table of paths."""
    if (inputs := _inputs.get()) is not None:
        _inputs.set((*inputs, *paths))


def _stamp(path: Path, kind: Output) -> bytes:
    """Return the kind and the digest, which are kept outside a file since its rows can carry no mark."""
    with path.open("rb") as file:
        return f"{kind.name} {hashlib.file_digest(file, 'sha256').hexdigest()}".encode()


def _leave_stamp(scratch: Path, target: Path, kind: Output) -> None:
    stamp = _stamp(scratch, kind)
    try:
        os.setxattr(scratch, _STAMP_ATTRIBUTE, stamp)
    except (AttributeError, OSError):  # Python has extended attributes only on Linux, and not on every disk.
        with suppress(OSError, RuntimeError):  # With no stamp the next run refuses, and nothing is lost.
            stamp_file = _stamp_file(target)
            stamp_file.parent.mkdir(0o700, parents=True, exist_ok=True)
            stamp_file.write_bytes(stamp)


def _stamp_left(target: Path) -> bytes | None:
    with suppress(AttributeError, OSError):
        return os.getxattr(target, _STAMP_ATTRIBUTE)
    with suppress(OSError, RuntimeError):
        return _stamp_file(target).read_bytes()
    return None


def _stamp_file(target: Path) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "certify" / "outputs" / hashlib.sha256(os.fsencode(target)).hexdigest()


def _set_permissions(scratch: Path, target: Path) -> None:
    """Give the replaced file's permissions, or else the usual ones, less whatever an input withholds."""
    inputs = _inputs.get()
    if target.exists():
        mode, sources = 0o666, [target, *(inputs or ())]
    elif inputs is None:
        return
    else:
        os.umask(umask := os.umask(0o077))
        mode, sources = 0o666 & ~umask, list(inputs)
    group = scratch.stat().st_gid
    for source in sources:
        for path in (source, *source.rglob("*")) if source.is_dir() else (source,):
            with suppress(FileNotFoundError):
                mode &= _granted(path, group)
    folders = {folder for source in sources for folder in source.resolve().parents} - set(target.parents)
    for folder in filter(Path.exists, folders):  # Whoever may not enter a folder cannot read what it holds.
        mode &= (_granted(folder, group) & 0o111) * 0o7
    with suppress(PermissionError):  # Some disks, such as FAT, keep no permissions.
        scratch.chmod(mode | _OWNER_ONLY)


def _granted(path: Path, group: int) -> int:
    """Return the widest mode at which a file of this group is open to nobody whom `path` shuts out."""
    status = path.stat()
    with suppress(AttributeError, OSError):
        if "system.posix_acl_access" in os.listxattr(path):  # The mode then does not say who may read.
            return _OWNER_ONLY
    if status.st_gid == group:
        return stat.S_IMODE(status.st_mode)
    everyone = status.st_mode & (status.st_mode >> 3) & stat.S_IRWXO
    return everyone << 3 | everyone


@contextmanager
def _removed_on_sigterm(scratch: Path) -> Iterator[None]:
    """Remove the file on SIGTERM, which ends Python at once. A program's own handler is left in charge."""
    previous = signal.getsignal(signal.SIGTERM)
    is_ours = previous is signal.SIG_DFL or getattr(previous, "__module__", None) == __name__
    if not is_ours or threading.current_thread() is not threading.main_thread():
        yield
        return

    def remove_and_end(*_: object) -> None:
        scratch.unlink(missing_ok=True)
        signal.signal(signal.SIGTERM, previous)
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, remove_and_end)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
