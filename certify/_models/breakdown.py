"""A model's risk by class, and the columns that its attacks lean on."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Codes
from certify._core.statistics import lower_limit, upper_limit

Name = TypeVar("Name")

_NOTABLE_EXCESS = 0.05
_CLEAR_LEAD = 0.1


@dataclass(frozen=True)
class ClassRisk:
    """The rows of one class by their verdict, and the limits for new inputs of that class.

    The counts are of the rows that the limits rest on, which with groups is one row of each. Only in a report
    can a limit be None, and that is where the same limit of the whole model is.
    """

    label: Any
    n_rows: int
    n_attacked: int
    n_misclassified: int
    n_safe: int
    lower_bound: float | None
    upper_bound: float | None

    @property
    def risk(self) -> float:
        """The share of its rows that are attacked."""
        return self.n_attacked / max(1, self.n_rows)


def class_risks(
    labels: Sequence[Any],
    codes: Codes,
    *,
    attacked: NDArray[np.bool_],
    misclassified: NDArray[np.bool_],
    safe: NDArray[np.bool_],
    delta: float | None,
    two_sided: bool = True,
) -> dict[Any, ClassRisk]:
    """The worst class comes first. All limits hold together with probability `1 - delta`.

    Given the labels of independent rows, each class's count is binomial, so `delta` is shared among the
    classes that have rows. A class with none has the limits 0 and 1, which cannot be wrong.
    """
    counts = np.transpose(
        [np.bincount(codes[rows], minlength=len(labels)) for rows in (..., attacked, misclassified, safe)]
    )
    n_present = max(1, int(np.count_nonzero(counts[:, 0])))
    risks = []
    for label, (n_rows, n_attacked, n_wrong, n_safe) in zip(labels, counts.tolist(), strict=True):
        lower = upper = None
        if delta is not None:
            share = delta / (2 * n_present)
            lower = lower_limit(n_attacked, n_rows, share)
            upper = upper_limit(n_rows - n_safe, n_rows, share) if two_sided else None
        risks.append(ClassRisk(label, n_rows, n_attacked, n_wrong, n_safe, lower, upper))
    risks.sort(key=lambda risk: (risk.lower_bound or 0, risk.risk), reverse=True)
    return {risk.label: risk for risk in risks}


def outstanding_class(risks: Iterable[ClassRisk], overall: float) -> ClassRisk | None:
    """The worst of the classes whose risk is well above the share `overall`, and not by chance alone."""
    for risk in risks:
        least = (
            lower_limit(risk.n_attacked, risk.n_rows, 0.01) if risk.lower_bound is None else risk.lower_bound
        )
        if risk.risk >= overall + _NOTABLE_EXCESS and least > overall:
            return risk
    return None


def leading_columns(uses: Mapping[Name, int], n_movable: int, most: int) -> list[Name]:
    """Up to `most` columns that clearly more attacks change than change the first column left unnamed.

    `uses` has the most used first. Where the columns tie, as pixels do, none is named.
    """
    counts = [*uses.values(), 0][: max(n_movable, len(uses))][: most + 1]
    return [
        name
        for name, count in zip(uses, counts, strict=False)
        if count - counts[-1] > max(_CLEAR_LEAD * count, 2 * math.sqrt(count))
    ]
