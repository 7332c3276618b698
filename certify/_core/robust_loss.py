"""What a learner reports of its own robustness, and the protocol that learners follow."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from certify_kernels import Norm

from .arguments import as_norm, as_radius
from .rows import to_numpy
from .wording import NORM_NAMES, Evidence, counted, percent_down, percent_up, radius_down, radius_up

Direction = Literal["exact", "upper", "lower"]


@dataclass(frozen=True, eq=False)
class RobustLoss:
    """The share of some rows whose ball holds a point that a model gives another label.

    Parameters
    ----------
    failed : array of bool
        For each row, whether it counts against the model.
    radius, norm
        The ball.
    bound : {"exact", "upper", "lower"}
        "upper" if every row that is not marked is proved robust, so that the true loss may only be lower.
        "lower" if the marks come from an attack, so that the true loss may only be higher.
    assumptions : tuple of str
        Sentences on what the figure takes for granted, such as a box that the attack stays in.

    Examples
    --------
    >>> loss = RobustLoss([True, False, False, False], radius=0.1, norm="inf", bound="lower")
    >>> float(loss), loss.evidence, loss.rows
    (0.25, 'empirical', array([0]))
    """

    failed: NDArray[np.bool_] = field(repr=False)
    radius: float
    norm: Norm
    bound: Direction
    assumptions: tuple[str, ...] = field(default=(), repr=False)
    value: float = field(init=False)
    evidence: Evidence = field(init=False)

    def __post_init__(self) -> None:
        failed = np.array(to_numpy(self.failed))
        if failed.dtype != np.bool_ or failed.ndim != 1 or failed.size == 0:
            raise ValueError(
                f"failed must hold one boolean per row, not {failed.dtype} of shape {failed.shape}"
            )
        if self.bound not in get_args(Direction):
            raise ValueError(f'bound must be "exact", "upper" or "lower", not {self.bound!r}')
        failed.flags.writeable = False
        checked = {
            "failed": failed,
            "radius": as_radius(self.radius),
            "norm": as_norm(self.norm),
            "value": int(failed.sum()) / len(failed),
            "evidence": "empirical" if self.bound == "lower" else "proved",
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def rows(self) -> NDArray[np.intp]:
        """The indices of the rows that count against the model."""
        return np.flatnonzero(self.failed)

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)

    def __str__(self) -> str:
        share, radius, evidence = {
            "exact": (percent_up(self.value), f"{self.radius:g}", "proved"),
            "upper": (f"at most {percent_up(self.value)}", radius_down(self.radius), "proved"),
            "lower": (
                f"at least {percent_down(self.value)}",
                radius_up(self.radius),
                "empirical: a stronger attack may find more",
            ),
        }[self.bound]
        claim = (
            f"The model's robust loss at {NORM_NAMES[self.norm]} radius {radius} is {share}, "
            f"{len(self.rows):,} of {counted(len(self.failed), 'row')} ({evidence})."
        )
        return " ".join([claim, *self.assumptions])


class Learner(Protocol):
    """What `screen`, `fit_filtered` and `filter_backdoors` need of a learner. Any such object will do.

    They fit a copy, and leave the object that they are given as it is. A learner that can memorise any
    isolated row should also set `memorizes = True`; `screen` then never accepts a set on its word.
    """

    @property
    def radius(self) -> Any:
        """The radius of the ball that it trains against, in the units of X."""

    @property
    def norm(self) -> Any:
        """1, 2 or "inf", in any spelling that `certify` takes."""

    def fit(self, X: Any, y: Any) -> Any:
        """Train in place, from scratch."""

    def predict(self, X: Any) -> Any:
        """One of the training labels for each row."""

    def robust_loss(self, X: Any, y: Any) -> RobustLoss:
        """The fitted model's loss on these rows. A label that it never saw counts against it."""
