"""A result's plot as a file."""

from pathlib import Path
from typing import Any

from certify._core.saving import Output, replacing

_PLOT_FORMATS = (".png", ".svg", ".pdf")


def check_plot_name(path: Path | None) -> None:
    if path and path.suffix.lower() not in _PLOT_FORMATS:
        raise ValueError(f"--plot must end in one of {', '.join(_PLOT_FORMATS)}, not {path.name!r}")


def save_plot(path: Path, result: Any) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 4), dpi=150, layout="constrained")
    result.plot(figure.subplots())
    with replacing(path, Output.PLOT) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower())
