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
from certify._threat import Threat, UnderThreat, threat_lines, within

from .breakdown import ClassRisk, leading_columns, outstanding_class

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS_NAMED = 5
_CLASSES_NAMED, _CLASSES_DRAWN = 3, 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelRisk(Result, UnderThreat):
    """What is known of one model on each test row, and the interval for its risk on new inputs.

    Attributes
    ----------
    lower_bound, upper_bound : float
        With probability `1 - delta`, the model's adversarial risk lies between them.
    by_class : dict
        For each label, the worst first, a `lower_bound` and an `upper_bound` of the risk on inputs with that
        label, from `n_attacked` and `n_safe` of `n_rows`. They hold together with probability `1 - delta`,
        and together with the interval of the whole with probability `1 - 2 * delta`.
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
    out_of_time : bool
        Whether the time limit ended the search with rows still undecided.
    """

    evidence: ClassVar[Evidence] = "statistical"
    _shown = ("lower_bound", "upper_bound", "radius", "norm")

    threat: Threat
    delta: float
    attacked: NDArray[np.bool_]
    safe: NDArray[np.bool_]
    misclassified: NDArray[np.bool_]
    by_class: dict[Any, ClassRisk]
    columns_used: dict[str | int, int]
    methods: tuple[str, ...]
    obstacle: str | None
    out_of_time: bool
    _examples: Any
    _independent: NDArray[np.int64]
    """The rows that the confidence limits count: all, or one of each group."""
    _grouped: bool
    _labelled: bool
    _has_free_categories: bool
    _n_movable: int
    _is_table: bool
    _image_range: tuple[str, ...]
    """The assumption that names the range of images, if the attack kept to one."""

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
        return self._image_range + applying(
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
        """The rows by their verdict, the intervals of the whole and by class, and any leading columns."""
        from matplotlib.ticker import PercentFormatter

        ax, start = axes_or_new(ax), 0.0
        for name, rows, color in [
            ("Wrong as it is", self.misclassified, "#55160c"),
            ("Attacked", self.attacked & ~self.misclassified, BOUND_COLOR),
            ("Undecided", self.undecided, "#d0d5dd"),
            ("Proved safe", self.safe, MEASURED_COLOR),
        ]:
            ax.barh(0, rows.mean(), left=start, color=color, label=f"{name}: {rows.sum():,}")
            start += rows.mean()
        names = ["Test rows"]
        intervals = [(f"Risk, {confidence(self.delta)} confidence", self.lower_bound, self.upper_bound)]
        if len(self.by_class) > 1:
            intervals += [
                (f"Risk of {risk.label!r:.24}", risk.lower_bound or 0, risk.upper_bound or 1)
                for risk in list(self.by_class.values())[:_CLASSES_DRAWN]
            ]
        for name, *ends in intervals:
            ax.plot(ends, [len(names)] * 2, "|-", color="black", markersize=12, clip_on=False)
            names.append(name)
        for column in self._leading_columns:
            ax.barh(len(names), self.columns_used[column] / len(self.safe), 0.6, color=MUTED_COLOR)
            names.append(f"Attacked by changing {column!r:.24}")
        ax.set_yticks(range(len(names)), names, parse_math=False)
        ax.set(xlim=(0, 1), ylim=(len(names) - 0.4, -0.6))
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        return ax

    @property
    def _leading_columns(self) -> list[str | int]:
        return leading_columns(self.columns_used, self._n_movable, _COLUMNS_NAMED) if self._is_table else []

    def _worst_class(self) -> str:
        worst = outstanding_class(self.by_class.values(), float(self.attacked[self._independent].mean()))
        if worst is None:
            return ""
        return (
            f" Of those labelled {worst.label!r:.80}, it is at least {percent_down(worst.lower_bound or 0)} "
            f"(a second claim, also with {confidence(self.delta)} confidence)."
        )

    def _classes_line(self) -> str:
        if len(self.by_class) < 2:
            return ""
        intervals = [
            f"{risk.label!r:.80} {percent_down(risk.lower_bound or 0)} to "
            f"{percent_up(risk.upper_bound or 1)} ({risk.n_attacked:,} of {risk.n_rows:,} attacked)"
            for risk in list(self.by_class.values())[:_CLASSES_NAMED]
        ]
        n_more = len(self.by_class) - len(intervals)
        more = f"; and {n_more:,} more in by_class" if n_more else ""
        return (
            f"By class, the worst first, with {confidence(self.delta)} confidence for all of them together: "
            f"{'; '.join(intervals)}{more}."
        )

    def _lines(self) -> list[str]:
        n_rows, n_attacked, n_safe = len(self.safe), int(self.attacked.sum()), int(self.safe.sum())
        n_open, n_wrong = n_rows - n_attacked - n_safe, int(self.misclassified.sum())
        most = f" and at most {percent_up(self.upper_bound)}" if self.upper_bound < 1 else ""
        or_all = "" if most else ", and perhaps on all"
        used = [f"{name!r} ({self.columns_used[name]:,})" for name in self._leading_columns]
        wrong = f" ({n_wrong:,} wrong with no change)" if self._labelled else ""
        return [
            f"With {confidence(self.delta)} confidence, this model can be fooled {within(self.threat)} on at "
            f"least {percent_down(self.lower_bound)}{most} of inputs{or_all}.{self._worst_class()}",
            f"Of {counted(n_rows, 'test row')}: {n_attacked:,} attacked{wrong}, {n_safe:,} proved safe, "
            f"{n_open:,} undecided.",
            self._classes_line(),
            f"The limits count one row of each of {counted(len(self._independent), 'group')}."
            * self._grouped,
            "With no test labels, a safe row is one whose label cannot be changed. It may be a wrong one."
            * (not self._labelled),
            f"Proofs are missing, because {self.obstacle}." if self.obstacle and n_open else "",
            f"The time limit ran out with {counted(n_open, 'row')} undecided." if self.out_of_time else "",
            "A longer time_limit may decide more rows."
            if self.out_of_time or (n_open and not self.obstacle)
            else "",
            f"The columns that most attacks change: {', '.join(used)}." if used else "",
            f"The rows were searched by {'; then by '.join(self.methods)}." if self.methods else "",
            *threat_lines(self.threat, "the rows of X"),
        ]
