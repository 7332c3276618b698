"""What `pgd` returns."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, MUTED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.wording import NORM_NAMES, Evidence, confidence, counted, listed, percent_down, radius_up
from certify._threat import Threat, threat_lines, within
from certify_kernels import NormName

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PGDResult(Result):
    """The adversarial examples that an attack found for one model. The true risk may be higher.

    For a sweep, `radius`, `risk` and `lower_bound` are arrays in the order of the caller's radii, and
    `success` has one line per radius.

    Attributes
    ----------
    risk : float or array
        The share of rows that were broken, counting those that were wrong with no attack.
    lower_bound : float or array
        A Clopper-Pearson lower limit on the model's adversarial risk. The limits of a sweep hold together.
    threat, radius, norm, delta
        The threat (in a sweep, at the largest radius), its ball, and the chance that a limit fails.
    clean_error : float
        The share of rows that were wrong with no attack.
    success : array of bool
        Whether each row was broken.
    examples : array, shaped like the rows that the model takes
        For a broken row, a point of its ball that the model gets wrong; for any other, the row itself.
        In a sweep, the point found at the least radius, which serves every larger one.
    warnings : tuple of str
        The text of each `AttackWarning` about the attack's strength.
    assumptions : tuple of str
    evidence : str
        "empirical": an attack can miss examples.
    """

    evidence: ClassVar[Evidence] = "empirical"

    _shown = ("risk", "lower_bound", "radius", "norm")

    risk: Any
    lower_bound: Any
    radius: Any
    threat: Threat
    delta: float
    clean_error: float
    success: NDArray[np.bool_]
    examples: NDArray[Any]
    warnings: tuple[str, ...]
    assumptions: tuple[str, ...]

    @property
    def norm(self) -> NormName:
        return self.threat._norm

    def _lines(self) -> list[str]:
        rows, norm = counted(len(self.examples), "row"), NORM_NAMES[self.norm]
        is_ball = self.threat._is_ball and not self.threat.scale
        if np.ndim(self.radius) == 0:
            where = (
                f"At {norm} radius {radius_up(self.radius)}" if is_ball else f"Moving {within(self.threat)}"
            )
            lines = [
                f"{where.rstrip(',')}, PGD broke {self.success.sum():,} of {rows} "
                f"({percent_down(self.risk)}). With {confidence(self.delta)} confidence, this model's "
                f"adversarial risk is at least {percent_down(self.lower_bound)}."
            ]
        else:
            free = f", with {listed(self.threat.free)} free" if self.threat.free else ""
            lines = [
                f"PGD on {rows}. With {confidence(self.delta)} confidence, this model's adversarial risk "
                f"is at least the limit at every {norm} radius below{free}.",
                f"{'radius':>12} {'broken':>8} {'limit':>8}",
                *(
                    f"{radius_up(radius):>12} {percent_down(risk):>8} {percent_down(limit):>8}"
                    for radius, risk, limit in zip(*self._by_radius(), strict=True)
                ),
            ]
        lines.append(
            f"With no attack it gets {percent_down(self.clean_error)} of the rows wrong. "
            "The true risk may be higher, since a stronger attack may find more (empirical)."
        )
        moves = threat_lines(replace(self.threat, bounds=None))  # The box is among the assumptions.
        return [*lines, *moves, *(f"Warning: {text}" for text in self.warnings)]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The measured risk and its lower limit against the radius. Returns the axes."""
        ax = axes_or_new(ax)
        radii, risks, limits = self._by_radius()
        ax.plot(radii, risks, "o", color=MEASURED_COLOR, label="Found by PGD", clip_on=False)
        # A limit holds from its radius upwards, and says nothing below it.
        label = f"Lower limit, {confidence(self.delta)} confidence"
        ax.step(radii, limits, "_-", where="post", color=BOUND_COLOR, markersize=12, label=label)
        ax.axhline(self.clean_error, color=MUTED_COLOR, linestyle=":", label="Error with no attack")
        ax.set(xlabel=f"Radius ({NORM_NAMES[self.norm]})", ylabel="Adversarial risk", ylim=(0, 1))
        ax.set_xlim(0, 1.05 * radii[-1] or 1)
        ax.legend(frameon=False)
        return ax

    def _by_radius(self) -> list[list[float]]:
        order = np.argsort(np.atleast_1d(self.radius))
        return [
            np.atleast_1d(values)[order].tolist() for values in (self.radius, self.risk, self.lower_bound)
        ]
