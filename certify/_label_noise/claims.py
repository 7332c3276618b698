"""The sentences and checks that the claims about a fresh training set share."""

import warnings
from typing import TYPE_CHECKING

import numpy as np

from certify._core.identical import row_hashes
from certify._core.plotting import axes_or_new
from certify._core.wording import confidence, counted, percent_down, within
from certify_kernels import Norm, Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEAST_ROWS = 10
INDEPENDENT_ROWS = "The given rows are independent draws from the distribution of inputs."
INDEPENDENT_TEST_ROWS = (
    "The test rows are independent draws from the distribution of inputs, and have no say in the labels."
)
FIXED_SETTINGS = "The radius, the norm and the seed were not picked after trying others on these rows."
_REPEATS = (
    "Some of the given rows are identical. If a training set gives identical rows different labels, no "
    "classifier fits it and this bound speaks of none; the forecast and the risk floor leave such rows out."
)


class RepeatedRowsWarning(UserWarning):
    """There may be no classifier that fits every row."""


def require_rows_to_split(n_rows: int) -> None:
    if n_rows < LEAST_ROWS:
        raise ValueError(
            f"X has {counted(n_rows, 'row')}, too few to split: some must be held out, which takes at least "
            f"{LEAST_ROWS} rows"
        )


def fresh_set_assumptions(noise_rate: float, *tables: Rows) -> tuple[str, ...]:
    hashes = np.sort(np.concatenate([row_hashes(table) for table in tables]))
    has_repeats = (hashes[1:] == hashes[:-1]).any()
    return (
        INDEPENDENT_ROWS,
        "The training set is a fresh draw from that distribution: it does not reuse the given rows.",
        f"Each training label is changed independently with probability {noise_rate:g}. If the true rate is "
        "lower, the bound is false.",
        "The classifier fits every training label.",
        FIXED_SETTINGS,
        *([_REPEATS] if has_repeats else []),
    )


def warn_of_repeats(assumptions: tuple[str, ...]) -> None:
    if _REPEATS in assumptions:
        warnings.warn(_REPEATS, RepeatedRowsWarning, stacklevel=3)


def fresh_set_claim(
    risk: float, n_train: int, noise_rate: float, radius: float, norm: Norm, delta: float
) -> str:
    return (
        f"With {confidence(delta)} confidence, every classifier that fits a fresh training set of "
        f"{counted(n_train, 'row')} with {100 * noise_rate:g}% label noise can be fooled "
        f"{within(radius, norm)} on at least {percent_down(risk)} of inputs."
    )


def share_axes(ax: "Axes | None", xlabel: str, ylabel: str) -> "Axes":
    """Axes with percentages up the side."""
    from matplotlib.ticker import PercentFormatter

    ax = axes_or_new(ax)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax
