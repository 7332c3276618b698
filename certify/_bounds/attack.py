"""The attack on a model with no gradients: its own training rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, as_fraction
from certify._core.arrays import Indices
from certify._core.assumptions import Assumption, applying
from certify._core.data_warnings import warn
from certify._core.plotting import MEASURED_COLOR
from certify._core.results import Result
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import nearest_rows
from certify._core.statistics import lower_limit
from certify._core.wording import Evidence, confidence, counted, percent_down
from certify._data import as_sample, geometry_of, one_of_each_group, predicted_codes
from certify._threat import Scale, Threat, UnderThreat, as_threat, threat_lines, within

from .plots import mark_bound, plot_shares

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WitnessAttack(UnderThreat, Result):
    """The test rows on which one model was fooled. Its true risk may be higher.

    Attributes
    ----------
    risk : float
        The share of the test rows on which the attack succeeded.
    lower_bound : float
        The model's adversarial risk is at least this, with probability `1 - delta`.
    success : boolean ndarray
    examples : ndarray or DataFrame
        For each test row its witness or, where it has none, the row itself. A mixed table stays a frame.
    witnesses : ndarray
        The row of X that served as the example; -1 if the attack failed or the model is wrong without it.
    distances : ndarray
        The radius from which the attack succeeds on each test row; inf if it never does.
    fitted : boolean ndarray
        The rows of X whose labels the model predicts, for `risk_floor(fitted=...)`.
    """

    evidence: ClassVar[Evidence] = "statistical"

    _shown = ("risk", "lower_bound", "radius", "norm")

    threat: Threat
    delta: float
    labelled: bool
    success: NDArray[np.bool_]
    examples: Any
    witnesses: NDArray[np.int64]
    distances: NDArray[np.float64]
    fitted: NDArray[np.bool_]
    _counted: Indices
    """The test rows that are independent: one of each group."""

    @property
    def risk(self) -> float:
        return float(self.success.mean())

    @property
    def lower_bound(self) -> float:
        return lower_limit(int(self.success[self._counted].sum()), len(self._counted), self.delta)

    @property
    def assumptions(self) -> tuple[str, ...]:
        is_grouped = len(self._counted) < len(self.success)
        return (
            Assumption.INDEPENDENT_TEST_GROUPS if is_grouped else Assumption.INDEPENDENT_TEST_ROWS,
            Assumption.UNSEEN_TEST_ROWS,
            Assumption.BLIND_RADIUS,
            Assumption.STEADY_MODEL,
            *applying({Assumption.TRUE_TEST_LABELS: self.labelled}),
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The share of the test rows that are fooled against the radius, with the lower limit marked."""
        ax = plot_shares(self.distances, self.norm, "Test rows fooled", MEASURED_COLOR, ax, reach=self.radius)
        ax.set_ylabel("Adversarial risk")
        return mark_bound(ax, self.radius, self.lower_bound, self.delta, "This model")

    def _lines(self) -> list[str]:
        finding = (
            "it gives a wrong label to the row or to a training row that close"
            if self.labelled
            else "it gives another label to a training row that close"
        )
        return [
            f"With {confidence(self.delta)} confidence, this model can be fooled {within(self.threat)} on at "
            f"least {percent_down(self.lower_bound)} of inputs.",
            f"For {self.success.sum():,} of {counted(len(self.success), 'test row')} {finding}. Only "
            "training rows were tried, so the true risk may be far higher: model_risk searches further.",
            *threat_lines(self.threat),
        ]


@takes_settings
def witness_attack(
    model: Any,
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    scale: Scale | None = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    **settings: Unpack[Settings],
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
    radius : float or Threat
        The attack's radius, in the units of X.
    X_test : array-like
        Inputs that the model has not seen.
    y_test_clean : array-like, optional
        Their true labels.
    groups, scale, norm, delta, device, n_jobs, progress, memory_limit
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
    threat, execution = as_threat(radius, norm, scale=scale), as_execution(**settings)
    sample = as_sample(X, y, threat, X_test=X_test, y_test_clean=y_test_clean, groups=groups, model=model)
    delta, table, test, labels = as_fraction(delta, "delta"), sample.table, sample.test, sample.labels
    if test is None:
        raise TypeError("X_test is required: inputs that the model has not seen")
    geometry = geometry_of(sample)
    assert geometry.test_rows is not None
    row_codes, probe_codes = (predicted_codes(model, rows, labels) for rows in (table, test))
    found = nearest_rows(
        geometry.rows, row_codes, geometry.test_rows, probe_codes, geometry.metric, execution
    )
    distances, witnesses = found.distances[:, 0].copy(), found.indices[:, 0]
    expected = probe_codes if sample.test_labels is None else sample.test_labels.codes
    distances[expected != probe_codes], witnesses[expected != probe_codes] = 0, -1

    success = distances <= threat.radius
    examples = np.array(test.values[:], np.result_type(table.values.dtype, test.values.dtype))
    is_moved = success & (witnesses >= 0)
    examples[is_moved] = table.values[witnesses[is_moved]]
    asked_again = predicted_codes(model, test, labels, values=examples)
    if (asked_again != np.where(is_moved, row_codes[witnesses], probe_codes)).any():
        warn("the model labels the same input in different ways, so the bound may be false")
        success &= asked_again != expected
    is_array = table.is_numeric and test.is_numeric
    return WitnessAttack(
        threat=sample.threat,
        delta=delta,
        labelled=sample.test_labels is not None,
        success=success,
        examples=examples.reshape(len(test), *test.shape) if is_array else test.original(values=examples),
        witnesses=np.where(success, witnesses, -1),
        distances=distances,
        fitted=row_codes == labels.codes,
        _counted=one_of_each_group(sample.test_groups, len(test), 0),
    )
