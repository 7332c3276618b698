"""The risk that label noise forces on a training set that is yet to be drawn.

`added_noise_bound` is Remark 1 of the paper, which adds that risk to the one that the labels in hand force.
The remark adds the true classifier's own risk, which other classifiers need not share. So the first term here
is the mass of V, the inputs that the given labels make vulnerable.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args

import numpy as np

from certify._bounds import BallSearch, ProbeScan, scan_probes
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_count, as_fraction
from certify._core.arrays import Mask
from certify._core.assumptions import Assumption, applying
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import nearest_rows, part_of
from certify._core.statistics import lower_limit
from certify._core.wording import counted
from certify._data import Geometry, Split, as_sample, as_seed, split_rows
from certify._threat import Threat, as_threat
from certify_kernels import Execution, Rows

from .inputs import (
    as_inputs,
    fitted_rows,
    fresh_set_fields,
    random_stream,
    split_inputs,
    warn_of_copies,
    warn_of_repeats,
)
from .region import Frontier, trace_frontier
from .results import DistributionBound, share_axes
from .sharp import HIGHEST_SHARP_RATE, MOST_PROBES, SharpBound, fit_sharp_bound

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Method = Literal["sharp", "theorem2"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NoiseBound(DistributionBound):
    """A lower bound on the adversarial risk of every classifier that fits a fresh, noisy training set.

    Attributes
    ----------
    lower_bound : float
        It holds with probability at least `1 - delta` over X and the training set, under `assumptions`.
    reason : str or None
        Why the bound is 0, if it is.
    """

    _shown = ("lower_bound", "method", "n_train")

    method: Method
    n_train: int
    noise_rate: float
    _bound: SharpBound | Frontier
    _rows_in_hand: str = ""
    """In words, any rows that the classifier fits beside the fresh ones."""
    _forced_line: str = ""

    @property
    def lower_bound(self) -> float:
        return self.at(self.n_train)

    @property
    def reason(self) -> str | None:
        return None if self.lower_bound > 0 else self._bound._why_zero()

    def at(self, n_train: int) -> float:
        """Give the bound for another size, with no new scan. To reach a target, use `required_samples`."""
        return self._bound._risk_at(as_count(n_train, "n_train"))

    def required_samples(self, target_risk: float) -> int:
        """Find a size of fresh training set from which the risk reaches the target, at level delta.

        For the sharp bound it lies a little above the size at which `at` reaches the target, because a size
        that is read off X costs some of delta. Raises ValueError, with the cause, if no size is enough.
        """
        return self._bound._rows_for(as_fraction(target_risk, "target_risk"))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the bound against the size of the training set, with `n_train` marked."""
        ax = share_axes(ax, "Rows in a fresh training set", "Guaranteed adversarial risk")
        steps = self._bound.required_samples if isinstance(self._bound, Frontier) else ()
        last = max([100 * self.n_train, *steps])
        sizes = sorted({*map(int, np.geomspace(1, float(last), 400)), *steps, self.n_train})
        label, color = ("Sharp bound", BOUND_COLOR) if self.method == "sharp" else ("Theorem 2", MUTED_COLOR)
        ax.step(
            np.array(sizes, float), [self.at(size) for size in sizes], where="post", color=color, label=label
        )
        ax.plot(float(self.n_train), self.lower_bound, "o", color=color, clip_on=False)
        ax.set(xscale="log", ylim=(0, 1.02))
        ax.legend(frameon=False)
        return ax

    def _finding(self) -> list[str]:
        fresh = self._fresh_set(self.n_train, self.noise_rate)
        return [
            self._claim(
                f"{self._rows_in_hand} and {fresh}" if self._rows_in_hand else fresh, self.lower_bound
            ),
            self._forced_line,
            f"A bound of 0 is no evidence of robustness. {reason}" if (reason := self.reason) else "",
            self._bound._classes_line() if isinstance(self._bound, Frontier) else "",
        ]


@takes_settings
def noise_bound(
    X: Any,
    radius: float | Threat,
    *,
    noise_rate: float,
    n_train: int,
    n_classes: int | None = None,
    method: Method = "sharp",
    groups: Any = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> NoiseBound:
    """Bound from below the adversarial risk of every classifier that fits `n_train` fresh, noisy rows.

    It needs a sample of inputs and no labels, so it serves to plan a data set. For a training set that
    already exists, use `risk_floor`.

    Parameters
    ----------
    X : array-like of shape (rows, ...), DataFrame or Dataset
        Independent draws of the inputs, apart from the training set. Of a Dataset that has test rows, those
        are the ones counted.
    radius : float or Threat
        The attack's radius, in the units of X. A scale is measured on rows that are set aside for it.
    noise_rate : float
        The probability that a training label is changed, to any other class. At most 0.5 for the sharp
        bound. An overestimate makes the bound false.
    n_train : int
        The size of the training set. It may be far from the size of X. With `groups`, it counts groups.
    n_classes : int, optional
        Counts every true class. Theorem 2 needs it, and the sharp bound does not.
    method : {"sharp", "theorem2"}
        The sharp bound counts each held-out row's neighbours, and is nearly always far higher. Theorem 2 of
        Paleka and Sanyal uses the best region of `choose_region`, and never exceeds 0.25.
    groups, norm, delta, rng, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Returns
    -------
    NoiseBound

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((6000, 2))
    >>> bound = certify.noise_bound(X, 0.05, noise_rate=0.1, n_train=5000)
    >>> bound.lower_bound > 0.8, bound.required_samples(0.5) < 2000
    (True, True)
    """
    threat, execution, delta = as_threat(radius, norm), as_execution(**settings), as_fraction(delta, "delta")
    rate, n_train = as_fraction(noise_rate, "noise_rate"), as_count(n_train, "n_train")
    n_classes = _classes_for(method, rate, n_classes)
    sample = as_inputs(X, threat, groups=groups)
    split, geometry = split_inputs(sample, as_seed(rng), for_centers=method != "sharp")
    if n_classes is None:
        bound = sharp_bound(split, geometry, execution, rate, n_train, delta)
    else:
        bound = theorem2_bound(trace_frontier(split, geometry, execution, rate, n_classes, delta), n_train)
    warn_of_repeats(bound.assumptions)
    warn_of_copies(split, geometry, execution)
    return bound


def _classes_for(method: Method, rate: float, n_classes: int | None) -> int | None:
    """Check that the method can serve. The sharp bound needs no number of classes, and gets None."""
    n_classes = None if n_classes is None else as_count(n_classes, "n_classes", least=2)
    if method not in get_args(Method):
        raise ValueError(f'method must be "sharp" or "theorem2", not {method!r}')
    if method == "sharp" and rate > HIGHEST_SHARP_RATE:
        raise ValueError(f'noise_rate must be at most 0.5 for method="sharp", not {rate:g}')
    if method == "theorem2" and n_classes is None:
        raise ValueError('method="theorem2" needs n_classes, the number of true classes')
    return None if method == "sharp" else n_classes


def sharp_bound(
    split: Split,
    geometry: Geometry,
    execution: Execution,
    rate: float,
    n_train: int,
    delta: float,
    stand_ins: Rows | None = None,
) -> NoiseBound:
    """Compute the sharp bound. Unless `stand_ins` are given, two thirds of the split's probes become them."""
    rows, balls = split.probe_rows(geometry), BallSearch(geometry.ball, execution)
    n_probes = min(len(rows) // 3 if stand_ins is None else len(rows), MOST_PROBES)
    rest, probes = (part_of(rows, part) for part in split_rows(len(rows), split.seed, n_probes))
    stand_ins = rest if stand_ins is None else stand_ins
    bound = fit_sharp_bound(probes, stand_ins, balls, rate, delta, random_stream(split))
    fields = fresh_set_fields(split, geometry, delta)
    return NoiseBound(method="sharp", n_train=n_train, noise_rate=rate, _bound=bound, **fields)


def theorem2_bound(frontier: Frontier, n_train: int) -> NoiseBound:
    return NoiseBound(
        method="theorem2",
        n_train=n_train,
        noise_rate=frontier.noise_rate,
        _bound=frontier,
        **frontier._shared_fields(),
    )


@takes_settings
def added_noise_bound(
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    noise_rate: float,
    n_train: int,
    n_classes: int | None = None,
    method: Method = "sharp",
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> NoiseBound:
    """Bound the adversarial risk of every classifier that fits these rows and `n_train` fresh, noisy ones.

    Where classes meet, even clean labels force some risk. The bound of `noise_bound` is taken on the other
    inputs and added to that, as in Remark 1 of Paleka and Sanyal.

    Parameters
    ----------
    X, y : array-like
        The rows in hand and their labels, in any form that `risk_floor` takes. The labels need not be clean.
    radius : float or Threat
    noise_rate, n_train, n_classes, method
        As in `noise_bound`. They describe the rows to be added, and `n_train` counts only those.
    X_test, y_test_clean, groups : array-like, optional
        As in `risk_floor`. With no test rows, half of X is held out.
    norm, delta, rng, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Returns
    -------
    NoiseBound
        Its `required_samples` is 0 where the rows in hand reach the target.

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((6000, 1))
    >>> y = (10 * X[:, 0]).astype(int) % 2
    >>> terms = {"noise_rate": 0.1, "n_train": 200}
    >>> both = certify.added_noise_bound(X, y, 0.02, **terms)
    >>> both.lower_bound > certify.noise_bound(X, 0.02, **terms).lower_bound + 0.15
    True
    """
    threat, execution, delta = as_threat(radius, norm), as_execution(**settings), as_fraction(delta, "delta")
    rate, n_train = as_fraction(noise_rate, "noise_rate"), as_count(n_train, "n_train")
    n_classes = _classes_for(method, rate, n_classes)
    sample = as_sample(
        X, y, threat, X_test=X_test, y_test_clean=y_test_clean, groups=groups, rules="narrowed"
    )
    split = split_inputs(sample, as_seed(rng), for_centers=True)[0]
    scan = scan_probes(split, execution)
    is_forced = scan.probe_distances <= sample.threat.radius
    assumed: dict[str, bool] = {
        Assumption.TRUE_TEST_LABELS: sample.test_labels is not None,
        Assumption.EVERY_CLASS_COUNTED: n_classes is not None,
    }
    terms = fresh_set_fields(split, scan.geometry, delta, *applying(assumed), training_labels=True)
    warn_of_repeats(terms["assumptions"])
    return NoiseBound(
        method=method,
        n_train=n_train,
        noise_rate=rate,
        _bound=(
            _added_sharp_bound(scan, is_forced, rate, delta)
            if n_classes is None
            else _added_frontier(scan, is_forced, rate, n_classes, delta)
        ),
        _rows_in_hand=fitted_rows(split),
        _forced_line=f"Of {counted(len(is_forced), 'row')} that were counted, the given labels alone make "
        f"{is_forced.sum():,} vulnerable.",
        **terms,
    )


def _added_sharp_bound(scan: ProbeScan, is_forced: Mask, rate: float, delta: float) -> SharpBound:
    """Run the sharp bound on the probes outside V, and count the others as vulnerable.

    The anchors are independent of the probes and the stand-ins, so V is fixed in steps 1 to 5 of the proof,
    and costs none of delta. That is why no anchor may serve as a stand-in.
    """
    rows, balls = scan.split.probe_rows(scan.geometry), BallSearch(scan.geometry.ball, scan.execution)
    rest, probes = split_rows(len(rows), scan.split.seed, min(len(rows) // 3, MOST_PROBES))
    open_probes = part_of(rows, probes[~is_forced[probes]])
    bound = fit_sharp_bound(open_probes, part_of(rows, rest), balls, rate, delta, random_stream(scan.split))
    return replace(bound, n_forced=len(probes) - len(open_probes))


def _added_frontier(scan: ProbeScan, is_forced: Mask, rate: float, n_classes: int, delta: float) -> Frontier:
    """Apply Theorem 2 to each region less V, and add the mass of V, whose limit takes a quarter of delta.

    A region less V needs no more balls than the region. They are placed on training rows outside V.
    """
    split, geometry, execution = scan.split, scan.geometry, scan.execution
    rows, codes = part_of(geometry.rows, split.training), split.sample.labels.codes[split.training]
    found = nearest_rows(rows, codes, rows, None, geometry.metric, execution)
    is_clear, n_forced = found.distances[:, 1] > split.sample.threat.radius, int(is_forced.sum())
    training = split.training[is_clear] if is_clear.any() else split.training
    outside = replace(split, training=training, probes=split.probes[~is_forced])
    frontier = trace_frontier(outside, geometry, execution, rate, n_classes, 0.75 * delta, n_forced)
    return replace(frontier, _floor=lower_limit(n_forced, len(is_forced), delta / 4))
