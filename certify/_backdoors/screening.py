"""Algorithm A.1: accept a training set with its robust model, or reject it."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import NormLike, as_fraction, as_norm, as_radius
from certify._core.settings import as_execution
from certify._core.wording import NORM_NAMES, Evidence, counted, percent_down, percent_up, with_assumptions
from certify._inputs import Learner, Threat, as_sample, geometry_of
from certify_kernels import Execution, Norm
from certify_kernels.execution import Device

from .conflicts.bound import ConflictBound, bound_of
from .held_out import HeldOutLoss, HeldOutRows
from .presenting import Bars, plot_against_limit
from .training import Examples, Measurement, ball_of, fitted_copy, measure, require_ball

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Verdict = Literal["accept", "reject", "inconclusive"]

_TRIGGER_ASSUMPTION = "A trigger moves a row by at most the radius, and leaves its true label as it is."


@dataclass(frozen=True, eq=False)
class Screening:
    """The verdict on a training set.

    Attributes
    ----------
    verdict : {"accept", "reject", "inconclusive"}
    evidence : {"proved", "empirical"} or None
        None if the verdict is "inconclusive".
    model : Learner or None
        The fitted copy of the learner, if the verdict is "accept".
    max_loss : float
    loss : float or None
        The fitted model's robust loss on the training rows, if a model was fitted. A matched pair of which
        the learner's attack broke neither row adds one row to it.
    rows : array of int
        The rows concerned: those that count against the fitted model, and both of each such pair. With no
        model, all that are in matched pairs.
    conflicts : ConflictBound
        The bound for every classifier. Its `save` writes the proof of a proved rejection.
    held_out : HeldOutLoss or None
        Given test rows, the fitted model's loss on those.
    """

    verdict: Verdict
    evidence: Evidence | None
    max_loss: float
    loss: float | None
    radius: float
    norm: Norm
    rows: NDArray[np.integer] = field(repr=False)
    conflicts: ConflictBound = field(repr=False)
    assumptions: tuple[str, ...] = field(repr=False)
    model: Any = field(default=None, repr=False)
    held_out: HeldOutLoss | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return with_assumptions([*self._finding(), self.held_out], self.assumptions)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The losses beside `max_loss`."""
        from matplotlib.ticker import PercentFormatter

        bars: Bars = {"Every classifier,\nat least": (self.conflicts.lower_bound, percent_down)}
        if self.loss is not None:
            bars["Fitted model"] = self.loss, percent_up
        if self.held_out is not None:
            bars["Fitted model on clean\ninputs, at most"] = self.held_out.upper_bound, percent_up
        ax = plot_against_limit(ax, bars, self.max_loss, "max_loss")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.set(xlabel="Robust loss", title=self._heading())
        return ax

    def _heading(self) -> str:
        return self.verdict.capitalize() + (f" ({self.evidence})" if self.evidence else "")

    def _finding(self) -> list[str]:
        ball = f"{NORM_NAMES[self.norm]} radius {self.radius:.12g}"
        where = f"on these {counted(self.conflicts.n_rows, 'row')} at {ball}"
        limit, least = f"the limit of {100 * self.max_loss:.10g}%", percent_down(self.conflicts.lower_bound)
        heading, causes = self._heading(), "Poison, label noise and too large a radius can each cause that."
        if self.loss is None and self.verdict == "reject":
            claim = f"{heading}: every classifier has robust loss at least {least} {where}, above {limit}."
            return [claim, causes, *self.conflicts._details()]
        if self.loss is None:
            return [
                f"{heading}: conflicts force a robust loss of {least} {where}, within {limit}.",
                "Poison with no row of another label nearby causes no conflict: only a learner can accept.",
                *self.conflicts._details(),
            ]
        claim = f"{heading}: the fitted model has robust loss {percent_up(self.loss)} {where},"
        if self.verdict == "reject":
            return [
                f"{claim} above {limit}.",
                causes,
                f"A better learner may reach less, but not under {least}.",
            ]
        if self.verdict == "inconclusive":
            return [f"{claim} within {limit}.", "It memorises any isolated poison, so that shows nothing."]
        return [
            f"{claim} within {limit}.",
            "A stronger attack may find more." if self.evidence == "empirical" else "",
            "This speaks only of that model, and only for triggers within the radius. The rows may still "
            "hold poison, and ordinary training on them may still learn a backdoor.",
            ""
            if self.held_out
            else "Its loss on new inputs may be higher: clean test rows would limit that.",
        ]


def screen(
    X: Any,
    y: Any,
    radius: float,
    *,
    max_loss: float,
    learner: Learner | None = None,
    X_test: Any = None,
    y_test_clean: Any = None,
    norm: NormLike = "inf",
    delta: float = 0.05,
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> Screening:
    """Decide whether to train on a set that may hold a backdoor: Algorithm A.1 of Manoj and Blum.

    If the conflict bound is above `max_loss`, the set is rejected with a proof, and nothing is trained.
    Otherwise a copy of the learner is fitted, and its robust loss on the training rows decides.

    Parameters
    ----------
    X, y : array-like
        Rows of any shape, and their labels.
    radius : float
        The largest trigger to guard against, in the units of X.
    max_loss : float
        The most robust training loss to accept: the paper's 2ε, twice what clean rows should cost.
    learner : Learner, optional
        It must have this radius and norm. Without one the verdict is never "accept".
    X_test, y_test_clean : array-like, optional
        Clean held-out rows, for an upper limit on the fitted model's robust loss. They sway no verdict.
    norm : {"inf", 2, 1}
    delta : float
        The probability with which that limit may fail.
    device, n_jobs, progress, memory_limit
        As for `conflict_bound`.

    Returns
    -------
    Screening

    Examples
    --------
    >>> from certify import RobustLinearClassifier, screen
    >>> X, y = [[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1]
    >>> screen(X, y, 0.5, max_loss=0.1, learner=RobustLinearClassifier(0.5)).verdict
    'accept'
    >>> poisoned = screen([*X, [0.4]], [*y, 1], 0.5, max_loss=0.1)
    >>> poisoned.verdict, poisoned.evidence
    ('reject', 'proved')
    """
    ball, examples = (as_radius(radius), as_norm(norm)), Examples.of(X, y)
    execution = as_execution(device, n_jobs, progress, memory_limit)
    test_rows = HeldOutRows.of(X_test, y_test_clean, delta, examples)
    if learner is not None:
        require_ball(ball_of(learner), ball, "learner")
    elif test_rows is not None:
        raise ValueError("X_test measures a fitted model, so it needs a learner")
    return screened(examples, ball, max_loss, learner, test_rows, execution)


def screened(
    examples: Examples,
    ball: tuple[float, Norm],
    max_loss: float,
    learner: Learner | None,
    test_rows: HeldOutRows | None,
    execution: Execution,
) -> Screening:
    max_loss = as_fraction(max_loss, "max_loss", zero=True)
    sample = as_sample(examples.rows, examples.labels.values, Threat(*ball))
    conflicts = bound_of(sample, geometry_of(sample), execution)
    assumptions = (*conflicts.assumptions, _TRIGGER_ASSUMPTION)
    result = Screening(
        "inconclusive", None, max_loss, None, *ball, np.sort(conflicts.pairs, None), conflicts, assumptions
    )
    # A loss is one correctly rounded division, so 3 rows of 10 tie with 0.3, and no tie rejects.
    if conflicts.lower_bound > max_loss:
        return replace(result, verdict="reject", evidence="proved", assumptions=conflicts.assumptions)
    if learner is None:
        return result
    model = fitted_copy(learner, *examples.take())
    loss = _with_conflicts(measure(model, *examples.take()), conflicts)
    held_out = None if test_rows is None else test_rows.loss_of(model)
    result = replace(
        result,
        loss=loss.value,
        rows=result.rows if loss.failed is None else np.flatnonzero(loss.failed),
        held_out=held_out,
        assumptions=(*assumptions, *loss.assumptions, *(held_out.assumptions if held_out else ())),
    )
    if loss.value > max_loss:
        return replace(result, verdict="reject", evidence="empirical")
    if getattr(model, "memorizes", False):
        return result
    return replace(
        result, verdict="accept", evidence="proved" if loss.is_proved else "empirical", model=model
    )


def _with_conflicts(loss: Measurement, conflicts: ConflictBound) -> Measurement:
    """Every model loses a row of each conflicting pair, also where its own attack broke neither."""
    if loss.failed is None:
        return replace(loss, value=max(loss.value, conflicts.lower_bound))
    missed = conflicts.pairs[~loss.failed[conflicts.pairs].any(axis=1)]
    if loss.is_proved and len(missed):
        raise ValueError(
            f"the learner's robust_loss claims to prove rows {missed[0, 0]} and {missed[0, 1]} robust, but "
            'their labels differ and their balls meet; a loss that an attack found has bound="lower"'
        )
    n_lost = max(int(loss.failed.sum()) + len(missed), conflicts.n_lost)
    concerned = loss.failed.copy()
    concerned[missed] = True
    return replace(loss, value=n_lost / conflicts.n_rows, failed=concerned)
