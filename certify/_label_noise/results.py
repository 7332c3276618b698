"""The fields and sentences that the results of this package share."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar

from certify._core.arrays import Floats
from certify._core.plotting import axes_or_new
from certify._core.results import Result
from certify._core.wording import Evidence, confidence, counted, percent_down, radius_up
from certify._threat import Threat, UnderThreat, every_classifier, threat_lines, within

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class RepeatedRowsWarning(UserWarning):
    """There may be no classifier that fits every row."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SampleResult(UnderThreat, Result):
    """A statement that is proved about the given rows."""

    evidence: ClassVar[Evidence] = "proved"

    threat: Threat
    divisors: Floats | None
    """What the threat's scale divided each column by."""
    assumptions: tuple[str, ...] = ()

    def _lines(self) -> list[str]:
        scale = "" if self.scale is None else "Each column's spread is in `divisors`."
        return [*self._finding(), *threat_lines(replace(self.threat, scale=None)), scale]

    def _finding(self) -> list[str]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DistributionBound(SampleResult):
    """A confidence limit about the distribution of inputs."""

    evidence: ClassVar[Evidence] = "statistical"

    delta: float
    grouped: bool
    """Whether the rows came in groups."""

    def _shared_fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(DistributionBound)}

    def _claim(self, fits: str, share: float | None, when: str = "") -> str:
        """Write the bound's sentence. With no share, it heads a table."""
        end = "this share of inputs:" if share is None else f"{percent_down(share)} of inputs."
        return (
            f"With {confidence(self.delta)} confidence{when}, {every_classifier(self.threat)} that fits "
            f"{fits} can be fooled {within(self.threat, radius_up)} on at least {end}"
        )

    def _fresh_set(self, n_train: int | None, noise_rate: float) -> str:
        unit = "group" if self.grouped else "row"
        size = f"this many {unit}s" if n_train is None else counted(n_train, unit)
        return f"a fresh training set of {size} with {100 * noise_rate:g}% label noise"


def share_axes(ax: "Axes | None", xlabel: str, ylabel: str) -> "Axes":
    """Label the axes, with percentages up the side."""
    from matplotlib.ticker import PercentFormatter

    ax = axes_or_new(ax)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax
