"""The risk that label noise forces on a training set that is yet to be drawn."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

import numpy as np

from certify._core.arguments import NormLike, Seed, as_count, as_fraction, as_norm, as_radius
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR
from certify._core.rows import as_rows
from certify._core.settings import as_execution
from certify._core.wording import Evidence, with_assumptions
from certify_kernels import Norm
from certify_kernels.execution import Device

from .balls import Balls, own_generator
from .claims import fresh_set_assumptions, fresh_set_claim, share_axes, warn_of_repeats
from .frontier import Frontier, split_in_two, trace_frontier
from .sharp import SharpLaw, sharp_law

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Method = Literal["sharp", "theorem2"]


@dataclass(frozen=True, eq=False, repr=False)
class NoiseBound:
    """A lower bound on the adversarial risk of every classifier that fits a fresh, noisy training set.

    Attributes
    ----------
    lower_bound : float
        It holds with probability at least `1 - delta` over X and the training set, under `assumptions`.
    reason : str or None
        Why the bound is 0, if it is.
    """

    evidence: ClassVar[Evidence] = "statistical"

    method: Method
    n_train: int
    noise_rate: float
    radius: float
    norm: Norm
    delta: float
    assumptions: tuple[str, ...]
    _law: SharpLaw | Frontier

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

    def __str__(self) -> str:
        lines = [
            fresh_set_claim(
                self.lower_bound, self.n_train, self.noise_rate, self.radius, self.norm, self.delta
            )
        ]
        if reason := self.reason:
            lines.append(f"A bound of 0 is no evidence of robustness. {reason}")
        return with_assumptions(lines, self.assumptions)

    def __repr__(self) -> str:
        return (
            f"NoiseBound(lower_bound={self.lower_bound:.4g}, method={self.method!r}, n_train={self.n_train})"
        )


def noise_bound(
    X: Any,
    radius: float,
    *,
    noise_rate: float,
    n_train: int,
    n_classes: int | None = None,
    method: Method = "sharp",
    norm: NormLike = "inf",
    delta: float = 0.05,
    rng: Seed = 0,
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> NoiseBound:
    """Bound from below the adversarial risk of every classifier that fits `n_train` fresh, noisy rows.

    It needs a sample of inputs and no labels, so it serves to plan a data set. For a training set that
    already exists, use `risk_floor`.

    Parameters
    ----------
    X : array-like of shape (rows, ...)
        Independent draws of the inputs, apart from the training set.
    radius : float
        The attack's radius, in the units of X.
    noise_rate : float
        The probability that a training label is changed, to any other class. At most 0.5 for the sharp
        bound. An overestimate makes the bound false.
    n_train : int
        The size of the training set. It may be far from the size of X.
    n_classes : int, optional
        Counts every true class. Theorem 2 needs it, and the sharp bound does not.
    method : {"sharp", "theorem2"}
        The sharp bound counts each held-out row's neighbours, and is nearly always far higher. Theorem 2 of
        Paleka and Sanyal uses the best region of `choose_region`, and never exceeds 0.25.
    norm, delta, rng, device, n_jobs, progress, memory_limit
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
    radius, norm, delta = as_radius(radius), as_norm(norm), as_fraction(delta, "delta")
    rate, n_train = as_fraction(noise_rate, "noise_rate"), as_count(n_train, "n_train")
    n_classes = None if n_classes is None else as_count(n_classes, "n_classes", least=2)
    execution, generator = as_execution(device, n_jobs, progress, memory_limit), own_generator(rng)
    if method not in get_args(Method):
        raise ValueError(f'method must be "sharp" or "theorem2", not {method!r}')
    rows = as_rows(X)
    if method == "sharp":
        if rate > 0.5:
            raise ValueError(f'noise_rate must be at most 0.5 for method="sharp", not {rate:g}')
        law = sharp_law(rows, Balls(radius, norm, execution), rate, delta, generator)
        bound = NoiseBound(method, n_train, rate, radius, norm, delta, fresh_set_assumptions(rate, rows), law)
    elif n_classes is None:
        raise ValueError('method="theorem2" needs n_classes, the number of true classes')
    else:
        frontier = trace_frontier(
            *split_in_two(rows, generator),
            radius,
            noise_rate=rate,
            n_classes=n_classes,
            norm=norm,
            delta=delta,
            rng=generator,
            execution=execution,
        )
        bound = theorem2_bound(frontier, n_train)
    warn_of_repeats(bound.assumptions)
    return bound


def theorem2_bound(frontier: Frontier, n_train: int) -> NoiseBound:
    terms = frontier.noise_rate, frontier.radius, frontier.norm, frontier.delta, frontier.assumptions
    return NoiseBound("theorem2", n_train, *terms, frontier)
