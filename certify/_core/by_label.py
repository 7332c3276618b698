"""How some marked rows spread over the labels, as a sentence and as bars."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .labels import Labels
from .plotting import BOUND_COLOR, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 20
_LONGEST_LABEL = 24


def shares_by_label(labels: Labels, marked: NDArray[Any]) -> NDArray[np.float64]:
    """Measure for each label the share of its rows that a mask or a list of indices marks."""
    return np.bincount(labels.codes[marked], minlength=len(labels.classes)) / np.bincount(labels.codes)


def hardest_hit(labels: Labels, marked: NDArray[Any], what: str) -> str:
    """Name the label with the largest share of marked rows. A backdoor's target stands out there."""
    shares = shares_by_label(labels, marked)
    if len(shares) < 2 or not shares.any():
        return ""
    worst = shares.argmax()
    label = labels.classes.tolist()[worst]
    rest = np.sum(labels.codes[marked] != worst) / np.sum(labels.codes != worst)
    return f"{what}: {shares[worst]:.1%} of the rows labelled {label!r}, and {rest:.1%} of the others."


def plot_by_label(ax: "Axes | None", labels: Labels, marked: NDArray[Any], what: str) -> "Axes":
    from matplotlib.ticker import PercentFormatter

    ax, shares = axes_or_new(ax), shares_by_label(labels, marked)
    shown = np.argsort(-shares, kind="stable")[:_MOST_BARS][::-1]
    ax.barh(np.arange(len(shown)), shares[shown], color=BOUND_COLOR)
    names = [str(label)[:_LONGEST_LABEL] for label in labels.classes[shown]]
    ax.set_yticks(np.arange(len(shown)), names, parse_math=False)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=f"Share of the label's rows {what}", ylabel="Label", xlim=(0, 1.05 * shares.max() or 1))
    return ax
