"""Remark 1: what fresh noisy rows add to the risk that the labels in hand already force."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_count, as_fraction
from certify._core.assumptions import Assumption, applying
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import nearest_rows, part_of
from certify._core.statistics import lower_limit
from certify._core.wording import counted
from certify._floor import scan_probes
from certify._inputs import Split, Threat, as_sample, as_seed, as_threat, split_rows

from .bound import Method, NoiseBound, classes_for
from .draws import Draws
from .frontier import Frontier, trace_frontier
from .sharp import MOST_PROBES, SharpLaw, sharp_law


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
    n_classes = classes_for(method, rate, n_classes)
    sample = as_sample(X, y, threat, X_test=X_test, y_test_clean=y_test_clean, groups=groups)
    draws = Draws.of(sample, as_seed(rng), execution, choose=True)
    scan = scan_probes(
        sample, Split(draws.choosing, draws.counted, sample.test is None, draws.seed), execution
    )
    draws, is_forced = replace(draws, geometry=scan.geometry), scan.probe_distances <= sample.threat.radius
    assumed: dict[str, bool] = {
        Assumption.INDEPENDENT_ROWS: sample.test is None and sample.groups is None,
        Assumption.TRUE_TEST_LABELS: sample.test_labels is not None,
        Assumption.EVERY_CLASS_COUNTED: n_classes is not None,
    }
    terms = draws.fresh_set_terms(delta, *applying(assumed))
    terms["assumptions"] = tuple(one for one in terms["assumptions"] if one != Assumption.INDEPENDENT_INPUTS)
    draws.warn_of_repeats(terms["assumptions"])
    return NoiseBound(
        method=method,
        n_train=n_train,
        noise_rate=rate,
        _law=(
            _sharp_law(draws, is_forced, rate, delta)
            if n_classes is None
            else _frontier(draws, is_forced, rate, n_classes, delta)
        ),
        _rows_in_hand=draws.fitted_rows(),
        _forced_line=f"Of {counted(len(is_forced), 'row')} that were counted, the given labels alone make "
        f"{is_forced.sum():,} vulnerable.",
        **terms,
    )


def _sharp_law(draws: Draws, is_forced: NDArray[np.bool_], rate: float, delta: float) -> SharpLaw:
    """The stand-ins are no anchors, since the proof fixes the probes that are open before it draws them."""
    rows = draws.counted_rows
    rest, probes = split_rows(len(rows), draws.seed, min(len(rows) // 3, MOST_PROBES))
    open_probes = part_of(rows, probes[~is_forced[probes]])
    law = sharp_law(open_probes, part_of(rows, rest), draws.balls, rate, delta, draws.generator())
    return replace(law, n_forced=len(probes) - len(open_probes))


def _frontier(
    draws: Draws, is_forced: NDArray[np.bool_], rate: float, n_classes: int, delta: float
) -> Frontier:
    """Theorem 2 on each region less the forced inputs, whose own mass gets a quarter of delta."""
    rows, codes = part_of(draws.geometry.rows, draws.choosing), draws.sample.labels.codes[draws.choosing]
    found = nearest_rows(rows, codes, rows, None, draws.geometry.metric, draws.execution)
    is_clear = found.distances[:, 1] > draws.sample.threat.radius
    choosing, n_forced = draws.choosing[is_clear] if is_clear.any() else draws.choosing, int(is_forced.sum())
    outside = replace(draws, choosing=choosing, counted=draws.counted[~is_forced])
    frontier = trace_frontier(outside, rate, n_classes, 0.75 * delta, n_forced)
    return replace(frontier, _floor=lower_limit(n_forced, len(is_forced), delta / 4))
