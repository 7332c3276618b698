"""The metric of a scan: a norm, with optional budgets for the columns and an optional group key."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, get_args

NormName = Literal["l1", "l2", "linf", "cosine"]


@dataclass(frozen=True)
class Metric:
    """The distance of two rows is a norm of their gaps or, for "cosine", 1 - cos of their angle."""

    norm: NormName
    budgets: tuple[float, ...] | None = None
    """Each gap is divided by its column's budget, after the subtraction."""
    keyed: bool = False
    """The last column, which has no budget, is a group key. Rows of two groups are infinitely far apart."""

    def __post_init__(self) -> None:
        if self.norm not in get_args(NormName):
            raise ValueError(f"the norm must be one of {', '.join(get_args(NormName))}, not {self.norm!r}")
        if self.budgets is not None:
            object.__setattr__(self, "budgets", tuple(map(float, self.budgets)))
            if self.norm == "cosine":
                raise ValueError("the cosine distance takes no budgets")
            if not all(0 < budget < math.inf for budget in self.budgets):
                raise ValueError("every budget must be positive and finite")

    @classmethod
    def of(cls, metric: "Metric | NormName") -> "Metric":
        return metric if isinstance(metric, Metric) else cls(metric)

    @property
    def unit_budgets(self) -> bool:
        """True if dividing by the budgets changes no gap."""
        return self.budgets is None or all(budget == 1 for budget in self.budgets)

    def doubled(self, radius: float) -> float:
        """Return the distance within which the balls of two rows meet. It is never rounded up."""
        if self.norm != "cosine":
            return 2 * radius
        if radius >= 1:
            return 2.0
        exact = _at_twice_the_angle(radius)
        return float(exact) if float(exact) <= exact else math.nextafter(float(exact), 0)

    def halved(self, radius: float) -> float:
        """Return the radius of a ball whose diameter is `radius`. It is never rounded up."""
        if self.norm != "cosine":
            return radius / 2 if 2 * (radius / 2) <= radius else math.nextafter(radius / 2, 0)
        if radius >= 2:
            return 2.0
        half = radius / 2 / (1 + math.sqrt(1 - radius / 2))
        while _at_twice_the_angle(half) > radius:
            half = math.nextafter(half, 0)
        return half


def _at_twice_the_angle(distance: float) -> Fraction:
    """Compute 1 - cos 2t exactly from 1 - cos t."""
    return 2 * Fraction(distance) * (2 - Fraction(distance))
