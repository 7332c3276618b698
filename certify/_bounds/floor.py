"""The risk floor at one radius and at all radii together, and the scan from which both are read."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from certify._certificates import (
    Chargeable,
    CurveClaim,
    Document,
    ErrorFloorClaim,
    FloorClaim,
    ProbeClaim,
    Provable,
    data_record,
    error_terms,
    probe_terms,
    reachable_errors,
    split_record,
)
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.arrays import Codes, Floats, Indices, Mask
from certify._core.data_warnings import warn
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR
from certify._core.rows import to_numpy
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import part_of
from certify._core.wording import confidence, percent_down, radius_up
from certify._data import (
    Geometry,
    Sample,
    Split,
    as_sample,
    as_seed,
    column_divisors,
    fittable,
    geometry_of,
    split_of,
)
from certify._threat import Scale, Threat, as_threat, as_unsized_threat
from certify_kernels import Execution, Nearest, Rows

from .balls import BallSearch
from .near_copies import NearCopies
from .plots import mark_bound, plot_shares
from .tradeoff.charges import ChargeSearch, proved_counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _ProbeDistances:
    """The radius at which each probe turns vulnerable. Those beyond the scan's limit are found on demand.

    Until then this refers to the scan, and so to the caller's data. The data's digests show whether it has
    changed meanwhile, in which case the distances stay unknown.
    """

    def __init__(self, scan: "ProbeScan") -> None:
        self.known = scan.probe_distances
        self._is_complete = scan.max_radius == np.inf or bool(np.isfinite(self.known).all())
        self._scan = None if self._is_complete else scan

    def complete(self) -> bool:
        """Finish the scan, if the data is as it was. Return whether all distances are known."""
        if (scan := self._scan) is not None and data_record(scan.sample)["data"] == scan.proof["data"]:
            self.known, self._is_complete, self._scan = scan.all_distances(), True, None
        return self._is_complete

    def __getstate__(self) -> dict[str, Any]:
        # A pickle holds the distances, and never the caller's rows.
        self.complete()
        return vars(self) | {"_scan": None}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Witnessed(Provable, ProbeClaim):
    """The evidence that a floor and a curve share."""

    probe_indices: Indices
    witnesses: Indices
    left_out: Indices
    divisors: Floats | None
    _proof: Document

    def _zero_lines(self, distances: Floats) -> list[str]:
        """Say why the floor is 0, and from which radius it would not be."""
        least = float(distances.min())
        if self.n_anchors == 0:
            reason = "It is 0 at every radius, because no row is left that a classifier can fit."
        elif least == np.inf and self.threat._rules:
            reason = (
                f"The rules let none of those rows become {self._near_rows()} at any radius that was tried. "
                "A column such as an id or a weight should be ignored or free."
            )
        elif least == np.inf and self.threat._has_budgets:
            reason = (
                "It is 0 at every radius, because none of those rows agrees with training rows of two labels "
                "on all fixed columns. A column such as an id or a weight should be ignored or free."
            )
        elif least == np.inf:
            reason = "It is 0 at every radius, because the training rows have one class only."
        else:
            median = np.quantile(distances, 0.5, method="inverted_cdf")
            half = (
                f", and half of those rows are vulnerable at {radius_up(median)}" if median < np.inf else ""
            )
            reason = (
                f"It turns positive at radius {radius_up(least)}{half}. "
                "To choose a radius after seeing this, use the risk curve, which holds at all radii at once."
            )
        return [" ".join([*ProbeClaim._why_zero(self), reason])]

    def _plot_probes(self, distances: Floats, ax: "Axes | None", *, reach: float = 0) -> "Axes":
        label = f"Vulnerable {'held-out' if self.held_out else 'test'} rows"
        ax = plot_shares(distances, self.norm, label, MUTED_COLOR, ax, reach=reach)
        ax.set_ylabel("Adversarial risk")
        return ax


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RiskFloor(_Witnessed, FloorClaim):
    """A lower bound, at one radius, on the adversarial risk of every classifier that fits the labels.

    Attributes
    ----------
    lower_bound : float
        The floor. It holds with probability at least `1 - delta`, under `assumptions`.
    estimate : float
        `n_vulnerable / n_probes`: the vulnerable share of the test or held-out rows.
    probe_indices : ndarray
        Those rows, as rows of X if `held_out`, and else of X_test.
    witnesses : ndarray of shape (n_probes, 2), or (n_probes, 1) if `labelled`
        For each of them, rows of X within the radius, at least one of which carries a label other than its
        true one. -1 where it is not vulnerable.
    left_out : ndarray
        Rows of X that are not used, because an identical row carries another label.
    divisors : ndarray or None
        What `scale` divided each column by.
    """

    _distances: _ProbeDistances

    @property
    def probe_distances(self) -> Floats:
        """The radius at which each test or held-out row turns vulnerable; inf if it never does.

        The floor searches no further than its radius, so the first read scans the data again. It raises
        RuntimeError if the data was changed in place meanwhile.
        """
        if not self._distances.complete():
            raise RuntimeError(
                "the data has changed since this floor was computed, so distances beyond its radius cannot "
                "be found; the floor itself holds for the data as it was. Call risk_floor again."
            )
        return self._distances.known

    @property
    def positive_from(self) -> float:
        """The least radius at which the floor is above 0. A radius picked from it needs `risk_curve`."""
        least = float(self._distances.known.min())
        return least if least < np.inf else float(self.probe_distances.min())

    def _why_zero(self) -> list[str]:
        if self.n_anchors and not self._distances.complete():
            return [*FloorClaim._why_zero(self), "The risk curve shows where it turns positive."]
        return self._zero_lines(self._distances.known)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the share of vulnerable rows against the radius, with the floor marked."""
        ax = self._plot_probes(self.probe_distances, ax, reach=self.radius)
        return mark_bound(ax, self.radius, self.lower_bound, self.delta, "Floor")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RiskFloorWithErrors(RiskFloor, ErrorFloorClaim):
    """A `RiskFloor` for every classifier that gets at most `n_errors` training labels wrong.

    At least `n_vulnerable` test or held-out rows stay vulnerable, whichever labels it gives up.
    `probe_distances` and `witnesses` describe them before any is given up. No training row is left out.
    """

    def _why_zero(self) -> list[str]:
        if not (self.witnesses >= 0).any():
            return super()._why_zero()
        return [
            "A floor of 0 is no evidence of robustness. The trade-off shows up to which error it is positive."
        ]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the share of vulnerable rows against the radius if no label is given up, and the floor."""
        ax = self._plot_probes(self.probe_distances, ax, reach=self.radius)
        ax.lines[-1].set_label(f"{ax.lines[-1].get_label()}, with no training error")
        name = f"Floor at {percent_down(self.train_error)} error"
        return mark_bound(ax, self.radius, self.lower_bound, self.delta, name)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RiskCurve(_Witnessed, CurveClaim):
    """Floors that hold at all radii together, so that the radius may be chosen afterwards.

    Attributes
    ----------
    radii, lower_bounds : ndarray
        The steps: from `radii[i]` on, the risk is at least `lower_bounds[i]`. Use `at`; never interpolate.
    radius, lower_bound : float
        The last step.
    witnesses : ndarray
        As in `RiskFloor`, but for every test or held-out row that turns vulnerable at some radius.
    probe_indices, probe_distances, left_out, divisors
        As in `RiskFloor`.
    """

    @property
    def positive_from(self) -> float:
        """The least radius at which a test or held-out row is vulnerable; inf if there is none."""
        return float(self.probe_distances.min())

    def _why_zero(self) -> list[str]:
        return self._zero_lines(self.probe_distances)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the floor against the radius, under the share of vulnerable rows."""
        ax = self._plot_probes(self.probe_distances, ax)
        radii = np.concatenate([[0], self.radii, [max(self.radius, ax.get_xlim()[1])]])
        bounds = np.concatenate([[0], self.lower_bounds, [self.lower_bound]])
        label = f"Floor at all radii ({confidence(self.delta)} confidence)"
        ax.step(radii, bounds, where="post", color=BOUND_COLOR, label=label)
        ax.fill_between(radii, bounds, step="post", color=BOUND_COLOR, alpha=0.1, linewidth=0)
        ax.legend(frameon=False)
        return ax


@takes_settings
def risk_floor(
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    fitted: Any = None,
    train_error: float | None = None,
    scale: Scale | None = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> RiskFloor:
    """Bound from below the adversarial risk of every classifier that fits the labels `y`.

    An input is vulnerable when two training rows within the radius carry different labels: one of them is
    wrong for the input, and a classifier that fits it is fooled there. So neither clean labels nor a noise
    rate are needed. The floor is the Clopper-Pearson lower limit on the vulnerable share of the test or
    held-out rows. Identical training rows with different labels are left out, since nothing fits them.

    Parameters
    ----------
    X : array-like of shape (rows, ...), DataFrame or Dataset
        The training inputs. A memory-mapped array is read in blocks, and a Dask array on its cluster.
    y : array-like of shape (rows,), or the name of a column
        Their labels, which may be noisy. Any hashable values.
    radius : float or Threat
        The attack's radius, in the units of X. To choose it after seeing the data, use `risk_curve`.
    X_test : array-like, optional
        Independent inputs on which to count. By default a random fifth of X is held out, which needs the
        rows and their labels to be independent of each other.
    y_test_clean : array-like, optional
        The true labels of `X_test`. One training row of another label is then enough. Noisy labels here
        make the bound false.
    groups : array-like or the name of a column, optional
        Whom each row belongs to, such as a patient. A group stays on one side of the split and is counted
        once. With `X_test`, give a column that both have, or a pair of arrays.
    fitted : boolean array of shape (rows,), optional
        The rows that a model fits, such as `model.predict(X) == y`. Only they are used, so the bound
        holds for that model. It needs `X_test`.
    train_error : float, optional
        Bind every classifier that gets at most this share of the labels wrong, whichever rows they are. No
        row is then left out. If identical rows with different labels force more errors than this, a
        ValueError gives the least share. To choose it after seeing the data, use `risk_tradeoff`.
    scale : {"range", "std"}, optional
        Divide each column by its range or standard deviation among the training rows that are used. The
        radius is then in those units.
    norm : {"inf", 1, 2, "cosine"}
        The norm of the attack's ball.
    delta : float
        The bound fails with probability at most this.
    rng : int or numpy.random.Generator
        Decides the split, when there is no `X_test`.
    device : {"auto", "cpu", "cuda", "cuda:N"}
    n_jobs : int, optional
        Threads. By default, one for each core; -2 is all but one.
    progress : bool, optional
        By default, shown in a terminal or notebook.
    memory_limit : int or str, optional
        Working memory of the scan, in bytes or as "500MB". By default, 1 GB.

    Returns
    -------
    RiskFloor

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((5000, 2))
    >>> y = certify.corrupt.uniform_noise(X[:, 0] > 0.5, 0.1)
    >>> floor = certify.risk_floor(X, y, radius=0.05)
    >>> floor.n_probes, floor.lower_bound > 0.9
    (1000, True)
    """
    threat, execution = as_threat(radius, norm, scale=scale), as_execution(**settings)
    delta, seed = as_fraction(delta, "delta"), as_seed(rng)
    given = {"X_test": X_test, "y_test_clean": y_test_clean, "groups": groups, "rules": "kept"}
    if train_error is None:
        sample = as_sample(X, y, threat, **given, stays="cluster")
        return scan_probes(split_of(sample, seed), execution, _as_mask(fitted, sample)).floor(delta)
    if fitted is not None:
        raise ValueError(
            "fitted names the rows that are wrong, and train_error allows any; give one or the other"
        )
    train_error = as_fraction(train_error, "train_error", zero=True, one=True)
    scan = scan_probes(split_of(as_sample(X, y, threat, **given), seed), execution)
    return floor_with_errors(scan, train_error, delta, execution)


@takes_settings
def risk_curve(
    X: Any,
    y: Any = None,
    *,
    threat: Threat | None = None,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    fitted: Any = None,
    scale: Scale | None = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> RiskCurve:
    """Bound the risk at every radius, with all of the bounds holding together.

    It takes one scan with no limit on the radius, and is a little lower than `risk_floor` at each. In return
    the radius may be chosen after looking at the result. The arguments are those of `risk_floor`. The radii
    are multiples of the budgets of `threat`, whose own radius plays no part.

    Returns
    -------
    RiskCurve

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((5000, 2))
    >>> y = certify.corrupt.uniform_noise(X[:, 0] > 0.5, 0.1)
    >>> curve = certify.risk_curve(X, y)
    >>> curve.at(0.0), curve.at(0.05) > 0.9
    (0.0, True)
    """
    threat, execution = as_unsized_threat(threat, norm, scale=scale), as_execution(**settings)
    delta, seed = as_fraction(delta, "delta"), as_seed(rng)
    sample = as_sample(
        X, y, threat, X_test=X_test, y_test_clean=y_test_clean, groups=groups, stays="cluster", rules="kept"
    )
    scan = scan_probes(split_of(sample, seed), execution, _as_mask(fitted, sample), max_radius=np.inf)
    return scan.curve(delta)


def _as_mask(fitted: Any, sample: Sample) -> Mask | None:
    if fitted is None:
        return None
    if sample.test is None:
        raise ValueError(
            "fitted needs a separate X_test: a model trained on X has seen any rows held out from X"
        )
    if (mask := to_numpy(fitted)).dtype != bool:
        raise TypeError(f"fitted must be a boolean mask such as model.predict(X) == y, not {mask.dtype}")
    if mask.shape not in ((len(sample),), (len(sample), 1)):
        raise ValueError(f"fitted has shape {mask.shape}, but X has {len(sample):,} rows")
    return mask.ravel()


@dataclass(frozen=True, eq=False)
class ProbeScan:
    """Each probe's distance and witnesses. Rows are numbered as the caller's are."""

    split: Split
    geometry: Geometry
    anchors: Indices
    left_out: Indices
    probe_distances: Floats
    witnesses: Indices
    nearest: Indices
    """Each probe's nearest anchor; -1 if none within `max_radius` agrees with it on the fixed columns."""
    proof: Document
    """The data and the split, as a certificate stores them."""
    max_radius: float
    """Anchors further than this count as infinitely far. A curve needs a scan with no such limit."""
    execution: Execution

    @property
    def sample(self) -> Sample:
        return self.split.sample

    def floor(self, delta: float) -> RiskFloor:
        vulnerable = self.probe_distances <= self.sample.threat.radius
        fields = self._fields(delta, np.where(vulnerable[:, None], self.witnesses, -1))
        return RiskFloor(**fields, n_vulnerable=int(vulnerable.sum()), _distances=_ProbeDistances(self))

    def curve(self, delta: float) -> RiskCurve:
        return RiskCurve(**self._fields(delta, self.witnesses), probe_distances=self.probe_distances)

    def with_every_anchor(self) -> "ProbeScan":
        """Scan with no row left out, for classifiers that may get rows wrong. The scale stays as it is."""
        if not len(self.left_out):
            return self
        scan = replace(self, anchors=self.split.training, left_out=self.left_out[:0])
        distances, witnesses, nearest = scan._search(self.split, self.max_radius)
        return replace(scan, probe_distances=distances, witnesses=witnesses, nearest=nearest)

    def all_distances(self) -> Floats:
        """Search again, with no limit, for the probes that are not vulnerable within `max_radius`."""
        distances, is_open = self.probe_distances.copy(), np.isinf(self.probe_distances)
        distances[is_open] = self._search(replace(self.split, probes=self.split.probes[is_open]), np.inf)[0]
        return distances

    def _search(self, split: Split, within: float) -> tuple[Floats, Indices, Indices]:
        rows, codes = part_of(self.geometry.rows, self.anchors), self.sample.labels.codes[self.anchors]
        probes = split.probe_rows(self.geometry)
        found = _nearest(BallSearch(self.geometry.ball, self.execution), rows, codes, probes, split, within)
        return _witnessed(found, split, self.anchors)

    def _fields(self, delta: float, witnesses: Indices) -> dict[str, Any]:
        proved = {"divisors": self.geometry.divisors, "witnesses": witnesses}
        return probe_terms(self.sample, self.split, len(self.anchors), len(self.left_out)) | {
            "delta": delta,
            "left_out": self.left_out,
            "probe_indices": self.split.probes,
            **proved,
            "_proof": self.proof | proved,
        }


def scan_probes(
    split: Split,
    execution: Execution,
    is_fitted: Mask | None = None,
    *,
    max_radius: float | None = None,
) -> ProbeScan:
    """Find each probe's nearest two anchors of different labels, by default within the threat's radius."""
    sample, split = split.sample, split.attackers()
    unfitted = split.probes[:0] if is_fitted is None else np.flatnonzero(~is_fitted)
    anchors, left_out = fittable(sample, split.training if is_fitted is None else np.flatnonzero(is_fitted))
    geometry = geometry_of(sample, column_divisors(sample, anchors, split.training))
    proof = data_record(sample) | {"split": split_record(split, unfitted)}
    test_is_training = proof["data"]["X"] == proof["data"].get("X_test")
    if test_is_training:
        warn("X_test equals X, so it is not independent and the bound may be false; leave X_test out")

    rows, probes, codes = part_of(geometry.rows, anchors), split.probe_rows(geometry), sample.labels.codes
    radius = sample.threat.radius if max_radius is None else max_radius
    # Copies are near whatever the attacker may do, so they are sought in the enclosing ball.
    ball, found = geometry.ball, None
    plain_rows, plain_probes = ball.scanned(rows), ball.scanned(probes)
    if sample.groups is None and not test_is_training and NearCopies.can_be_seen(plain_rows, plain_probes):
        copies = NearCopies(plain_rows, plain_probes, ball.enclosing(), execution)
        within = np.full(len(probes), radius, np.float64)
        within[copies.sampled] = np.maximum(radius, copies.max_distances)
        search = BallSearch(ball.enclosing(), execution)
        found = search.nearest(plain_rows, codes[anchors], plain_probes, None, within)
        copies.warn(found.distances[:, 0])
    if found is None or ball.has_rules:  # Without rules, that scan serves the floor too.
        found = _nearest(BallSearch(ball, execution), rows, codes[anchors], probes, split, radius)
    witnessed = _witnessed(found.within(radius), split, anchors)
    return ProbeScan(split, geometry, anchors, left_out, *witnessed, proof, radius, execution)


def _nearest(
    search: BallSearch, rows: Rows, codes: Codes, probes: Rows, split: Split, within: float
) -> Nearest:
    """Under rules a probe may reach no row of its own label, so one that has a label seeks only others."""
    return search.nearest(rows, codes, probes, split.probe_codes if search.ball.has_rules else None, within)


def _witnessed(found: Nearest, split: Split, anchors: Indices) -> tuple[Floats, Indices, Indices]:
    """Return each probe's distance, its witnesses and its nearest anchor."""
    witnesses, distances = np.append(anchors, -1)[found.indices], found.distances[:, 1].copy()
    nearest = witnesses[:, 0]
    if (probe_codes := split.probe_codes) is not None:
        # Unless the nearest anchor has the probe's own label, it is the nearest of another.
        side = (split.sample.labels.codes[nearest] == probe_codes).astype(np.intp)[:, None]
        witnesses = np.take_along_axis(witnesses, side, 1)
        distances = np.take_along_axis(found.distances, side, 1)[:, 0]
    return distances, np.where(np.isfinite(distances)[:, None], witnesses, -1), nearest


def floor_with_errors(
    scan: ProbeScan, train_error: float, delta: float, execution: Execution
) -> RiskFloorWithErrors:
    """Bound the classifiers with at most this training error. Raises ValueError if there are none."""
    terms = error_terms(scan.sample, scan.split, delta, count_forced=True)
    chargeable = Chargeable.of(scan.sample, scan.split.training, count_forced=True)
    n_spare = chargeable.spare(reachable_errors(train_error, len(scan.sample), terms["_n_least"]))
    search = ChargeSearch.among(chargeable.rows, scan.split, scan.geometry, execution)
    counts, proof = proved_counts(search, [search.best_for(n_spare)], chargeable, scan.split, scan.geometry)
    fitting_all = scan.with_every_anchor().floor(delta)
    kept = ("probe_indices", "_distances", "witnesses", "left_out", "divisors")
    return RiskFloorWithErrors(
        **terms,
        **{name: getattr(fitting_all, name) for name in kept},
        train_error=float(train_error),
        n_vulnerable=int(counts[n_spare]),
        _proof=scan.proof | proof,
    )
