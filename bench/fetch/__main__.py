"""Get data sets from their public sources: python -m bench.fetch [NAME ...]. Files that exist are kept."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bench import data
from certify._core.saving import replacing, set_inputs

from . import layouts
from .sources import SOURCES, content_of

ARRAYS = {
    make.__name__: make
    for make in (
        layouts.shuttle,
        layouts.letter,
        layouts.skin,
        layouts.mnist,
        layouts.cifar10,
        layouts.cifar100,
        layouts.cifar10n_features,
    )
}
NAMES = ("adult", "banking77", "fashion_mnist", *ARRAYS)


def files_of(name: str) -> dict[Path, Callable[[Path], object]]:
    """Each file of a data set, with what writes it."""
    if name in ARRAYS:
        needed = files_of("cifar10") if name == "cifar10n_features" else {}
        own = data.DATA_FOLDER / f"{name}.npz"
        return ({} if own.exists() else needed) | {
            own: lambda path: np.savez_compressed(path, **ARRAYS[name]())
        }
    if name == "fashion_mnist":
        paths = [data.fashion_mnist_folder() / file for file in SOURCES if file.endswith("-ubyte.gz")]
    else:
        paths = [data.DATA_FOLDER / f"{name}-{part}.csv" for part in ("train", "test")]
    return {path: partial(_copy, path.name) for path in paths}


def _copy(source: str, path: Path) -> None:
    # Adult's test file opens with a line that is no row.
    path.write_bytes(content_of(source).removeprefix(b"|1x3 Cross validator\n"))


def fetch(name: str) -> None:
    for path, write in files_of(name).items():
        print(f"{'Keeping' if path.exists() else 'Getting'} {path}", flush=True)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as scratch:
                write(scratch)


def main(names: list[str]) -> int:
    if {"-h", "--help"} & {*names}:
        print(f"{__doc__}\nThey go to {data.DATA_FOLDER}; CERTIFY_DATA moves that. Names: {', '.join(NAMES)}")
        return 0
    if unknown := [name for name in names if name not in NAMES]:
        print(
            f"There is no data set {unknown[0]!r}. Choose from: {', '.join(NAMES)}",
            file=sys.stderr,
        )
        return 2
    failed = False
    set_inputs([])  # The sets are public, so they get the usual permissions.
    for name in names or NAMES:
        try:
            fetch(name)
        except (OSError, ValueError, ImportError) as error:
            advice = "; install the extra 'bench'" if isinstance(error, ImportError) else ""
            print(f"Could not get {name}: {error}{advice}", file=sys.stderr)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
