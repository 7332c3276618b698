"""The attack on a model with no gradients: its own training rows."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._certificates.scaling import Scale, as_scale, scale_sentences
from certify._core.arguments import NormLike, as_execution, as_fraction, as_norm, as_radius
from certify._core.labels import as_labels
from certify._core.plotting import MEASURED_COLOR
from certify._core.rows import row_shape
from certify._core.statistics import lower_limit
from certify._core.wording import (
    NORM_NAMES,
    Evidence,
    confidence,
    counted,
    percent_down,
    radius_up,
    with_assumptions,
)
from certify_kernels import Norm
from certify_kernels.execution import Device

from .plots import mark_bound, plot_shares
from .predicting import predicted_codes
from .tables import LocalTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WitnessAttack:
    """The test rows on which one model was fooled. Its true risk may be higher.

    Attributes
    ----------
    risk : float
        The share of the test rows on which the attack succeeded.
    lower_bound : float
        The model's adversarial risk is at least this, with probability `1 - delta`.
    success : boolean ndarray
    examples : ndarray
        For each test row its witness or, where it has none, the row itself. Columns are in the order of X.
    witnesses : ndarray
        The row of X that served as the example; -1 if the attack failed or the model is wrong without it.
    distances : ndarray
        The radius from which the attack succeeds on each test row; inf if it never does.
    fitted : boolean ndarray
        The rows of X whose labels the model predicts, for `risk_floor(fitted=...)`.
    """

    evidence: ClassVar[Evidence] = "statistical"

    radius: float
    norm: Norm
    scale: Scale | None
    delta: float
    labelled: bool
    success: NDArray[np.bool_]
    examples: NDArray[Any]
    witnesses: NDArray[np.int64]
    distances: NDArray[np.float64]
    fitted: NDArray[np.bool_]

    @property
    def risk(self) -> float:
        return float(self.success.mean())

    @property
    def lower_bound(self) -> float:
        return lower_limit(int(self.success.sum()), len(self.success), self.delta)

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (
            "The test rows are independent draws from the distribution of inputs, and had no influence on "
            "the model or the radius.",
            "The model always gives the same label to the same input.",
            *(["Every test label is the true one."] if self.labelled else []),
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The share of the test rows that are fooled against the radius, with the lower limit marked."""
        ax = plot_shares(self.distances, self.norm, "Test rows fooled", MEASURED_COLOR, ax, reach=self.radius)
        ax.set_ylabel("Adversarial risk")
        return mark_bound(ax, self.radius, self.lower_bound, self.delta, "This model")

    def __str__(self) -> str:
        finding = (
            "it gives a wrong label to the row or to a training row that close"
            if self.labelled
            else "it gives another label to a training row that close"
        )
        lines = [
            f"With {confidence(self.delta)} confidence, this model can be fooled within "
            f"{NORM_NAMES[self.norm]} radius {radius_up(self.radius)} on at least "
            f"{percent_down(self.lower_bound)} of inputs.",
            f"For {self.success.sum():,} of {counted(len(self.success), 'test row')} {finding}. Only "
            "training rows were tried, so the true risk may be far higher.",
            *scale_sentences(self.scale),
        ]
        return with_assumptions(lines, self.assumptions)

    def __repr__(self) -> str:
        return (
            f"WitnessAttack(risk={self.risk!r}, lower_bound={self.lower_bound!r}, radius={self.radius!r}, "
            f"norm={self.norm!r})"
        )


def witness_attack(
    model: Any,
    X: Any,
    y: Any,
    radius: float,
    *,
    X_test: Any,
    y_test_clean: Any = None,
    scale: Scale | None = None,
    norm: NormLike = "inf",
    delta: float = 0.05,
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> WitnessAttack:
    """Attack any model that has `predict`, such as a forest, with its own training rows.

    A test row is fooled when the model gives another label to a training row within the radius: one of the
    two predictions is wrong for it. With `y_test_clean`, the rows that the model gets wrong count too. The
    model need not fit its labels, and the count is never below that of `risk_floor` on the rows that it fits.

    Parameters
    ----------
    model
        `model.predict` gets batches of rows in the form of X (a DataFrame stays one), and returns labels.
    X, y : array-like
        The training inputs and their labels.
    radius : float
        The attack's radius, in the units of X.
    X_test : array-like
        Inputs that the model has not seen.
    y_test_clean : array-like, optional
        Their true labels.
    scale, norm, delta, device, n_jobs, progress, memory_limit
        As in `risk_floor`. `scale` measures the columns on all of X, and the model gets unscaled rows.

    Returns
    -------
    WitnessAttack

    Examples
    --------
    >>> import certify
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X, y = [[0], [2], [4], [9]], ["a", "b", "a", "a"]
    >>> tree = DecisionTreeClassifier().fit(X, y)
    >>> attack = certify.witness_attack(tree, X, y, radius=2, X_test=[[0.5], [8]])
    >>> attack.success, attack.examples[0]
    (array([ True, False]), array([2.]))
    """
    radius, norm = as_radius(radius), as_norm(norm)
    delta, scale = as_fraction(delta, "delta"), as_scale(scale)
    execution = as_execution(device, n_jobs, progress, memory_limit)
    rows, probes = LocalTable.checked(X, "X"), LocalTable.checked(X_test, "X_test", like=X)
    labels = as_labels(y, len(rows))
    row_codes = predicted_codes(model, rows.rows, X, labels)
    probe_codes = predicted_codes(model, probes.rows, X, labels)

    anchors, queries = rows, probes
    if scale is not None:
        divisors = rows.divisors(scale)
        anchors, queries = rows.divided(divisors, "X"), probes.divided(divisors, "X_test")
    found = anchors.nearest(row_codes, queries, probe_codes, norm, execution)
    distances, witnesses = found.distances[:, 0].copy(), found.indices[:, 0]
    expected = probe_codes
    if y_test_clean is not None:
        expected = labels.codes_of(y_test_clean, len(probes), "y_test_clean")
        distances[expected != probe_codes], witnesses[expected != probe_codes] = 0, -1

    success = distances <= radius
    examples = np.array(probes.rows[:], np.result_type(rows.rows.dtype, probes.rows.dtype))
    is_moved = success & (witnesses >= 0)
    examples[is_moved] = rows.rows[witnesses[is_moved]]
    asked_again = predicted_codes(model, examples, X, labels)
    if (asked_again != np.where(is_moved, row_codes[witnesses], probe_codes)).any():
        warnings.warn(
            "the model labels the same input in different ways, so the bound may be false", stacklevel=2
        )
        success &= asked_again != expected
    return WitnessAttack(
        radius=radius,
        norm=norm,
        scale=scale,
        delta=delta,
        labelled=y_test_clean is not None,
        success=success,
        examples=examples.reshape(len(examples), *row_shape(X_test)),
        witnesses=np.where(success, witnesses, -1),
        distances=distances,
        fitted=row_codes == labels.codes,
    )
