from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bench.measuring import result_path


@contextmanager
def figure(name: str, n_rows: int = 1, n_columns: int = 1) -> Iterator[Any]:
    """Axes that are saved on leaving."""
    from matplotlib import pyplot

    page, axes = pyplot.subplots(
        n_rows, n_columns, figsize=(1 + 5 * n_columns, 4 * n_rows), layout="constrained"
    )
    yield axes
    page.savefig(path := result_path(f"{name}.png"), dpi=100)
    pyplot.close(page)
    print(f"\nPlot: {path}", flush=True)
