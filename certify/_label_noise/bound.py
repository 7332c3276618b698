"""The risk that label noise forces on a training set that is yet to be drawn."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args

import numpy as np

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_count, as_fraction
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import part_of
from certify._inputs import Threat, as_seed, as_threat, split_rows
from certify_kernels import Rows

from .claims import Limit, share_axes
from .draws import Draws, as_inputs
from .frontier import Frontier, trace_frontier
from .sharp import HIGHEST_SHARP_RATE, MOST_PROBES, SharpLaw, sharp_law

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Method = Literal["sharp", "theorem2"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NoiseBound(Limit):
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
    _law: SharpLaw | Frontier
    _rows_in_hand: str = ""
    """In words, any rows that the classifier fits beside the fresh ones."""
    _forced_line: str = ""

    @property
    def lower_bound(self) -> float:
        return self.at(self.n_train)

    @property
    def reason(self) -> str | None:
        return None if self.lower_bound > 0 else self._law._why_zero()

    def at(self, n_train: int) -> float:
        """The bound for another size, with no new scan. To reach a target, use `required_samples`."""
        return self._law._risk_at(as_count(n_train, "n_train"))

    def required_samples(self, target_risk: float) -> int:
        """A size of fresh training set from which the risk reaches the target, with probability 1 - delta.

        For the sharp bound it lies a little above the size at which `at` reaches the target, because a size
        that is read off X costs some of delta. Raises ValueError, with the cause, if no size is enough.
        """
        return self._law._rows_for(as_fraction(target_risk, "target_risk"))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The bound against the size of the training set, with `n_train` marked."""
        ax = share_axes(ax, "Rows in a fresh training set", "Guaranteed adversarial risk")
        steps = self._law.required_samples if isinstance(self._law, Frontier) else ()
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
            self._fooled(
                f"{self._rows_in_hand} and {fresh}" if self._rows_in_hand else fresh, self.lower_bound
            ),
            self._forced_line,
            f"A bound of 0 is no evidence of robustness. {reason}" if (reason := self.reason) else "",
            self._law._classes_line() if isinstance(self._law, Frontier) else "",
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
    n_classes = classes_for(method, rate, n_classes)
    draws = Draws.of(as_inputs(X, threat, groups=groups), as_seed(rng), execution, choose=method != "sharp")
    if n_classes is None:
        bound = sharp_bound(draws, rate, n_train, delta)
    else:
        bound = theorem2_bound(trace_frontier(draws, rate, n_classes, delta), n_train)
    draws.warn(bound.assumptions)
    return bound


def classes_for(method: Method, rate: float, n_classes: int | None) -> int | None:
    """Checks that the method can serve. The sharp bound needs no number of classes, and gets None."""
    n_classes = None if n_classes is None else as_count(n_classes, "n_classes", least=2)
    if method not in get_args(Method):
        raise ValueError(f'method must be "sharp" or "theorem2", not {method!r}')
    if method == "sharp" and rate > HIGHEST_SHARP_RATE:
        raise ValueError(f'noise_rate must be at most 0.5 for method="sharp", not {rate:g}')
    if method == "theorem2" and n_classes is None:
        raise ValueError('method="theorem2" needs n_classes, the number of true classes')
    return None if method == "sharp" else n_classes


def sharp_bound(
    draws: Draws, rate: float, n_train: int, delta: float, stand_ins: Rows | None = None
) -> NoiseBound:
    """By default a third of the counted rows are the probes, and the others the stand-ins."""
    rows = draws.counted_rows
    n_probes = min(len(rows) // 3 if stand_ins is None else len(rows), MOST_PROBES)
    rest, probes = (part_of(rows, part) for part in split_rows(len(rows), draws.seed, n_probes))
    law = sharp_law(
        probes, rest if stand_ins is None else stand_ins, draws.balls, rate, delta, draws.generator()
    )
    return NoiseBound(
        method="sharp", n_train=n_train, noise_rate=rate, _law=law, **draws.fresh_set_terms(delta)
    )


def theorem2_bound(frontier: Frontier, n_train: int) -> NoiseBound:
    return NoiseBound(
        method="theorem2", n_train=n_train, noise_rate=frontier.noise_rate, _law=frontier, **frontier._terms()
    )
