"""The risk floor at one radius, at all radii together, and at all training errors together."""

from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.rows import to_numpy
from certify._core.settings import Settings, as_execution, takes_settings
from certify._inputs import Sample, Scale, Threat, as_sample, as_seed, as_threat, as_unsized_threat, split_of

from .results import RiskCurve, RiskFloor
from .scan import scan_probes
from .tradeoff import RiskTradeoff, floor_with_errors, tradeoff_of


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
    count_forced: bool = False,
    stop_at_radius: bool = False,
    scale: Scale | None = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> RiskFloor:
    """Bound from below the adversarial risk of every classifier that fits the labels `y`.

    A probe (a fresh input) is vulnerable when two anchors (training rows) within the radius carry different
    labels: one of them is wrong for the probe, and a classifier that fits it is fooled there. So neither
    clean labels nor a noise rate are needed. The floor is the Clopper-Pearson lower limit on the share of
    vulnerable probes. Identical anchors with different labels are left out, since nothing fits them.

    Parameters
    ----------
    X : array-like of shape (rows, ...), DataFrame or Dataset
        The training inputs. A memory-mapped array is read in blocks, and a Dask array on its cluster.
    y : array-like of shape (rows,), or the name of a column
        Their labels, which may be noisy. Any hashable values.
    radius : float or Threat
        The attack's radius, in the units of X. To choose it after seeing the data, use `risk_curve`.
    X_test : array-like, optional
        Independent inputs to use as probes. By default a random fifth of X is held out, which needs the
        rows and their labels to be independent of each other.
    y_test_clean : array-like, optional
        The true labels of `X_test`. One anchor of another label is then enough. Noisy labels here make the
        bound false.
    groups : array-like or the name of a column, optional
        Whom each row belongs to, such as a patient. A group stays on one side of the split and gives one
        probe. With `X_test`, give a column that both have, or a pair of arrays.
    fitted : boolean array of shape (rows,), optional
        The rows that a model fits, such as `model.predict(X) == y`. Only they are anchors, so the bound
        holds for that model. It needs `X_test`.
    train_error : float, optional
        Bind every classifier that gets at most this share of the labels wrong, whichever rows they are. No
        row is then left out. If identical rows with different labels force more errors than this, a
        ValueError gives the least share. To choose it after seeing the data, use `risk_tradeoff`.
    count_forced : bool
        With `train_error`: take those forced errors off the ones that a classifier may choose. It binds the
        same classifiers, and is far higher where many rows repeat. By default the count holds for every set
        of rows, also one that leaves contradictions.
    stop_at_radius : bool
        Look for no anchor beyond the radius, which on many embeddings is several times as fast. The floor,
        its witnesses and its certificate are the same, but `probe_distances` and `positive_from` are inf
        beyond the radius. It does not go with `train_error`.
    scale : {"range", "std"}, optional
        Divide each column by its range or standard deviation among the anchors. The radius is then in
        those units.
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
    given = {"X_test": X_test, "y_test_clean": y_test_clean, "groups": groups}
    if train_error is None:
        sample = as_sample(X, y, threat, **given, stays="cluster")
        split, is_fitted = split_of(sample, seed), _as_mask(fitted, sample)
        scan = scan_probes(sample, split, execution, is_fitted, stop_at_radius=bool(stop_at_radius))
        return scan.floor(delta)
    if stop_at_radius:
        raise ValueError(
            "stop_at_radius is for classifiers that fit every label; leave it out with train_error"
        )
    if fitted is not None:
        raise ValueError(
            "fitted names the rows that are wrong, and train_error allows any; give one or the other"
        )
    train_error = as_fraction(train_error, "train_error", zero=True, one=True)
    sample = as_sample(X, y, threat, **given)
    scan = scan_probes(sample, split_of(sample, seed), execution)
    return floor_with_errors(scan, train_error, delta, execution, count_forced=bool(count_forced))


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
    """The risk floor at every radius, with all of the bounds holding together.

    It costs the same scan as `risk_floor` and is a little lower at each radius. In return the radius may be
    chosen after looking at the result. The arguments are those of `risk_floor`. The radii are multiples of
    the budgets of `threat`, whose own radius plays no part.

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
    sample = as_sample(X, y, threat, X_test=X_test, y_test_clean=y_test_clean, groups=groups, stays="cluster")
    return scan_probes(sample, split_of(sample, seed), execution, _as_mask(fitted, sample)).curve(delta)


@takes_settings
def risk_tradeoff(
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    count_forced: bool = False,
    scale: Scale | None = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> RiskTradeoff:
    """The risk floor at every training error: how many labels a model must give up to be robust.

    All of the bounds hold together, so a model may be placed on them by the training error that it turns out
    to have. Each is a little lower than `risk_floor` with that `train_error`. The result also has rows to
    give up at each error, which show how tight the floor is. The arguments are those of `risk_floor`.

    Returns
    -------
    RiskTradeoff

    Examples
    --------
    >>> import numpy as np, certify
    >>> X, X_test = np.split(np.random.default_rng(0).random((3000, 2)), [2000])
    >>> y = certify.corrupt.uniform_noise(X[:, 0] > 0.5, 0.1)
    >>> tradeoff = certify.risk_tradeoff(X, y, radius=0.05, X_test=X_test)
    >>> tradeoff.at(0.02) > 0.5, len(tradeoff.rows_to_give_up(0.02))
    (True, 40)
    """
    threat, execution = as_threat(radius, norm, scale=scale), as_execution(**settings)
    delta, seed = as_fraction(delta, "delta"), as_seed(rng)
    sample = as_sample(X, y, threat, X_test=X_test, y_test_clean=y_test_clean, groups=groups)
    scan = scan_probes(sample, split_of(sample, seed), execution)
    return tradeoff_of(scan, delta, execution, count_forced=bool(count_forced))


def _as_mask(fitted: Any, sample: Sample) -> NDArray[np.bool_] | None:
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
