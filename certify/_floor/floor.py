"""The risk floor at one radius, and at all radii together."""

from typing import Any

from certify._certificates.scaling import Scale
from certify._core.arguments import NormLike, Seed, as_execution, as_fraction, as_norm, as_radius
from certify_kernels.execution import Device

from .results import RiskCurve, RiskFloor
from .scan import scan_probes


def risk_floor(
    X: Any,
    y: Any,
    radius: float,
    *,
    X_test: Any = None,
    y_test_clean: Any = None,
    fitted: Any = None,
    scale: Scale | None = None,
    norm: NormLike = "inf",
    delta: float = 0.05,
    rng: Seed = 0,
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> RiskFloor:
    """Bound from below the adversarial risk of every classifier that fits the labels `y`.

    A probe (a fresh input) is vulnerable when two anchors (training rows) within the radius carry different
    labels: one of them is wrong for the probe, and a classifier that fits it is fooled there. So neither
    clean labels nor a noise rate are needed. The floor is the Clopper-Pearson lower limit on the share of
    vulnerable probes. Identical anchors with different labels are left out, since nothing fits them.

    Parameters
    ----------
    X : array-like of shape (rows, ...)
        The training inputs. A memory-mapped array is read in blocks, and a Dask array on its cluster.
    y : array-like of shape (rows,)
        Their labels, which may be noisy. Any hashable values.
    radius : float
        The attack's radius, in the units of X. To choose it after seeing the data, use `risk_curve`.
    X_test : array-like, optional
        Independent inputs to use as probes. By default a random fifth of X is held out, which needs the
        rows and their labels to be independent of each other.
    y_test_clean : array-like, optional
        The true labels of `X_test`. One anchor of another label is then enough. Noisy labels here make the
        bound false.
    fitted : boolean array of shape (rows,), optional
        The rows that a model fits, such as `model.predict(X) == y`. Only they are anchors, so the bound
        holds for that model. It needs `X_test`.
    scale : {"range", "std"}, optional
        Divide each column by its range or standard deviation among the anchors. The radius is then in
        those units.
    norm : {"inf", 1, 2}
        The norm of the attack's ball.
    delta : float
        The bound fails with probability at most this.
    rng : int or numpy.random.Generator
        Decides the split, when there is no `X_test`.
    device : {"auto", "cpu", "cuda"}
    n_jobs : int, optional
        Threads. By default, one for each core.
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
    radius, delta = as_radius(radius), as_fraction(delta, "delta")
    execution = as_execution(device, n_jobs, progress, memory_limit)
    scan = scan_probes(X, y, X_test, y_test_clean, fitted, scale, as_norm(norm), rng, execution)
    return scan.floor(radius, delta)


def risk_curve(
    X: Any,
    y: Any,
    *,
    X_test: Any = None,
    y_test_clean: Any = None,
    fitted: Any = None,
    scale: Scale | None = None,
    norm: NormLike = "inf",
    delta: float = 0.05,
    rng: Seed = 0,
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> RiskCurve:
    """The risk floor at every radius, with all of the bounds holding together.

    It costs the same scan as `risk_floor` and is a little lower at each radius. In return the radius may be
    chosen after looking at the result. The arguments are those of `risk_floor`.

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
    delta, execution = as_fraction(delta, "delta"), as_execution(device, n_jobs, progress, memory_limit)
    return scan_probes(X, y, X_test, y_test_clean, fitted, scale, as_norm(norm), rng, execution).curve(delta)
