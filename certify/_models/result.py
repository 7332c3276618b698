"""The two ends of one model's adversarial risk."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.assumptions import Assumption, applying
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, MUTED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.statistics import lower_limit, upper_limit
from certify._core.wording import Evidence, confidence, counted, percent_down, percent_up
from certify._inputs import Threat, UnderThreat, threat_lines, within

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS_NAMED = 5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelRisk(Result, UnderThreat):
    """What is known of one model on each test row, and the interval for its risk on new inputs.

    Attributes
    ----------
    lower_bound, upper_bound : float
        With probability `1 - delta`, the model's adversarial risk lies between them.
    attacked, safe, undecided : boolean ndarray
        Each row is one of these. A row that the model gets wrong as it is counts as attacked.
    misclassified : boolean ndarray
    examples
        In the form of X. For an attacked row, an input that the model gets wrong; for any other, the row.
    columns_used : dict
        For each column, how many of the attacks change it, the most used first.
    methods : tuple of str
    obstacle : str or None
        What kept rows from being proved safe, other than time.
    """

    evidence: ClassVar[Evidence] = "statistical"
    _shown = ("lower_bound", "upper_bound", "radius", "norm")

    threat: Threat
    delta: float
    attacked: NDArray[np.bool_]
    safe: NDArray[np.bool_]
    misclassified: NDArray[np.bool_]
    columns_used: dict[str | int, int]
    methods: tuple[str, ...]
    obstacle: str | None
    _examples: Any
    _independent: NDArray[np.int64]
    """The rows that the confidence limits count: all, or one of each group."""
    _grouped: bool
    _labelled: bool
    _has_free_categories: bool

    @property
    def examples(self) -> Any:
        return self._examples

    @property
    def undecided(self) -> NDArray[np.bool_]:
        return np.asarray(~(self.attacked | self.safe))

    @property
    def lower_bound(self) -> float:
        return lower_limit(
            int(self.attacked[self._independent].sum()), len(self._independent), self.delta / 2
        )

    @property
    def upper_bound(self) -> float:
        n_unsafe = int((~self.safe[self._independent]).sum()) if self._labelled else len(self._independent)
        return upper_limit(n_unsafe, len(self._independent), self.delta / 2)

    @property
    def assumptions(self) -> tuple[str, ...]:
        return applying(
            {
                Assumption.INDEPENDENT_TEST_ROWS: not self._grouped,
                Assumption.INDEPENDENT_TEST_GROUPS: self._grouped,
                Assumption.UNSEEN_TEST_ROWS: True,
                Assumption.GIVEN_LABELS: self._labelled,
                Assumption.BLIND_RADIUS: True,
                Assumption.GIVEN_SCALE: self.scale is not None,
                Assumption.ANY_POINT: True,
                Assumption.KNOWN_CATEGORIES: self._has_free_categories,
                Assumption.STEADY_MODEL: True,
            }
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The rows by their verdict, the interval for new inputs, and the columns that attacks change."""
        from matplotlib.ticker import PercentFormatter

        ax, start = axes_or_new(ax), 0.0
        for name, rows, color in [
            ("Wrong as it is", self.misclassified, "#55160c"),
            ("Attacked", self.attacked & ~self.misclassified, BOUND_COLOR),
            ("Undecided", self.undecided, "#d0d5dd"),
            ("Proved safe", self.safe, MEASURED_COLOR),
        ]:
            ax.barh(1, rows.mean(), left=start, color=color, label=f"{name}: {rows.sum():,}")
            start += rows.mean()
        ax.plot(
            [self.lower_bound, self.upper_bound], [0, 0], "|-", color="black", markersize=12, clip_on=False
        )
        used = list(self.columns_used.items())[:_COLUMNS_NAMED]
        ax.barh(
            2.5 + np.arange(len(used)), [count / len(self.safe) for _, count in used], 0.6, color=MUTED_COLOR
        )
        names = [f"Risk, {confidence(self.delta)} confidence", "Test rows"]
        names += [f"Attacked by changing {name!r:.24}" for name, _ in used]
        ax.set_yticks([0, 1, *(2.5 + np.arange(len(used)))], names, parse_math=False)
        ax.set(xlim=(0, 1), ylim=(len(used) + 2.2 if used else 1.8, -0.6))
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        return ax

    def _lines(self) -> list[str]:
        n_rows, n_attacked, n_safe = len(self.safe), int(self.attacked.sum()), int(self.safe.sum())
        n_open, n_wrong = n_rows - n_attacked - n_safe, int(self.misclassified.sum())
        most = f" and at most {percent_up(self.upper_bound)}" if self.upper_bound < 1 else ""
        or_all = "" if most else ", and perhaps on all"
        used = [f"{name!r} ({count:,})" for name, count in list(self.columns_used.items())[:_COLUMNS_NAMED]]
        wrong = f" ({n_wrong:,} wrong with no change)" if self._labelled else ""
        return [
            f"With {confidence(self.delta)} confidence, this model can be fooled {within(self.threat)} on at "
            f"least {percent_down(self.lower_bound)}{most} of inputs{or_all}.",
            f"Of {counted(n_rows, 'test row')}: {n_attacked:,} attacked{wrong}, {n_safe:,} proved safe, "
            f"{n_open:,} undecided.",
            f"The limits count one row of each of {counted(len(self._independent), 'group')}."
            * self._grouped,
            "With no test labels, a safe row is one whose label cannot be changed. It may be a wrong one."
            * (not self._labelled),
            f"Proofs are missing, because {self.obstacle}." if self.obstacle and n_open else "",
            "A longer time_limit may decide more rows." if n_open and not self.obstacle else "",
            f"The columns that most attacks change: {', '.join(used)}." if used else "",
            f"The rows were searched by {'; then by '.join(self.methods)}." if self.methods else "",
            *threat_lines(self.threat, "the rows of X"),
        ]
