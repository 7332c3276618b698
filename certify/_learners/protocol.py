"""The protocol that every learner follows, and the robust loss that it reports."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM
from certify._core.arrays import Mask
from certify._core.results import Result
from certify._core.rows import to_numpy
from certify._core.wording import Evidence, counted, percent_down, percent_up, radius_down, radius_up
from certify._threat import (
    Threat,
    as_threat,
    inputs_of,
    lost_rows_line,
    other_rows_line,
    threat_lines,
    within,
)

Direction = Literal["exact", "upper", "lower"]


@dataclass(frozen=True, eq=False, repr=False)
class RobustLoss(Result):
    """The share of some rows whose ball holds a point that a model gives another label.

    Parameters
    ----------
    failed : array of bool
        For each row, whether it counts against the model.
    radius : float or Threat
    norm : {"inf", 2, 1, "cosine"}
        It may be left out beside a Threat, which is kept as `threat`.
    bound : {"exact", "upper", "lower"}
        "upper" if every row that is not marked is proved robust, so that the true loss may only be lower.
        "lower", the default, if the marks come from an attack, so that the true loss may only be higher.
    assumptions : tuple of str
        Sentences on what the figure takes for granted, such as a box that the attack stays in.
    attacks : array of bool, optional
        The rows that a threat's `sources` or `target` let move. `value` is then a share of those, and any
        other row is marked in `failed` if it is wrong as it is. By default all rows count alike.

    Examples
    --------
    >>> loss = RobustLoss([True, False, False, False], radius=0.1, norm="inf", bound="lower")
    >>> float(loss), loss.evidence, loss.rows
    (0.25, 'empirical', array([0]))
    """

    _shown = ("value", "radius", "norm", "bound", "evidence")

    failed: Mask
    radius: Any
    norm: Any = DEFAULT_NORM
    bound: Direction = "lower"
    assumptions: tuple[str, ...] = ()
    attacks: Mask | None = None
    threat: Threat = field(init=False)

    def __post_init__(self) -> None:
        failed = np.array(to_numpy(self.failed))
        if failed.dtype != np.bool_ or failed.ndim != 1 or failed.size == 0:
            raise ValueError(
                f"failed must hold one boolean per row, not {failed.dtype} of shape {failed.shape}"
            )
        if self.bound not in get_args(Direction):
            raise ValueError(f'bound must be "exact", "upper" or "lower", not {self.bound!r}')
        if self.attacks is not None:
            attacks = np.array(to_numpy(self.attacks))
            if attacks.dtype != np.bool_ or attacks.shape != failed.shape or not attacks.any():
                raise ValueError("attacks must hold one boolean per row, and mark at least one")
            object.__setattr__(self, "attacks", attacks)
        failed.flags.writeable = False
        threat = as_threat(self.radius, self.norm)
        checked = {"failed": failed, "threat": threat, "radius": threat.radius, "norm": threat.norm}
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def value(self) -> float:
        return int(self._judged.sum()) / len(self._judged)

    @property
    def _judged(self) -> Mask:
        return self.failed if self.attacks is None else self.failed[self.attacks]

    @property
    def evidence(self) -> Evidence:
        return "empirical" if self.bound == "lower" else "proved"

    @property
    def rows(self) -> NDArray[np.intp]:
        """The indices of the rows that count against the model."""
        return np.flatnonzero(self.failed)

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)

    def _lines(self) -> list[str]:
        share, write, caveat = {
            "exact": (percent_up(self.value), "{:.12g}".format, ""),
            "upper": (f"at most {percent_up(self.value)}", radius_down, ""),
            "lower": (f"at least {percent_down(self.value)}", radius_up, ": a stronger attack may find more"),
        }[self.bound]
        n_failed, n_rows = int(self._judged.sum()), len(self._judged)
        rows, others = counted(n_rows, "row"), lost_rows_line(self.threat)
        if self.attacks is not None:
            rows = inputs_of(self.threat, rows)
            others = other_rows_line(self.threat, len(self.rows) - n_failed, len(self.failed) - n_rows)
        return [
            f"The model's robust loss {within(self.threat, write)} is {share}, {n_failed:,} of "
            f"{rows} ({self.evidence}{caveat}). {others}".rstrip(),
            *threat_lines(self.threat, write=write),
        ]


class Learner(Protocol):
    """What `screen`, `fit_filtered` and `filter_backdoors` need of a learner. Any such object will do.

    They fit a copy, and leave the object that they are given as it is. A learner that can memorise any
    isolated row should also set `memorizes = True`; `screen` then never accepts a set on its word.
    """

    @property
    def radius(self) -> Any:
        """What it trains against: a radius in the units of X, or a Threat."""

    @property
    def norm(self) -> Any:
        """1, 2 or "inf", in any spelling that `certify` takes. Beside a Threat it may be absent."""

    def fit(self, X: Any, y: Any) -> Any:
        """Train in place, from scratch."""

    def predict(self, X: Any) -> Any:
        """Return one of the training labels for each row."""

    def robust_loss(self, X: Any, y: Any) -> RobustLoss:
        """Measure the fitted model's loss on these rows. A label that it never saw counts against it."""


def threat_of_learner(learner: Any) -> Threat:
    """Build a learner's threat from its `radius` and `norm`.

    scikit-learn wants a plain string as a default, so a norm of "inf" gives way to a Threat's own.
    """
    norm = getattr(learner, "norm", "inf")
    return as_threat(learner.radius, DEFAULT_NORM if isinstance(norm, str) and norm == "inf" else norm)
