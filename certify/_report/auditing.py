"""Every bound that applies, from one split and one share-out of delta."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from certify._backdoors.triggers import TriggerSummary, triggers_in
from certify._bounds import (
    RiskCurve,
    RiskFloor,
    RiskTradeoff,
    blame_scores,
    bound_of,
    floor_with_errors,
    scan_probes,
    tradeoff_of,
)
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.data_warnings import collected_warnings, note
from certify._core.saving import PathLike
from certify._core.settings import Settings, as_execution, takes_settings
from certify._data import Sample, as_sample, as_seed, misordered, split_of
from certify._embedding import as_raw
from certify._files import is_image_folder, read_data
from certify._threat import Scale, Threat, as_threat

from .checks import warn_about
from .coverage import measure_coverage
from .embedded import default_threat, embedded_rows
from .model import ModelRequest, as_model_request, model_part
from .neighbors import Neighbors, measure_neighbors
from .noise import NoiseRequest, as_noise_request, noise_bounds
from .parts import Conflicts, Curve, Data, Fault, Floor, Tradeoff
from .report import Report
from .rows import class_shares, pairs_of, rows_to_recheck
from .sentences import FAULTS
from .setting import Setting, share_out
from .shuffling import seem_shuffled
from .thumbnails import thumbnails

_TARGET_RISKS = (0.1, 0.05, 0.01)


@takes_settings
def audit(
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    text: str | None = None,
    encoder: PathLike | None = None,
    cache: bool = True,
    harmless: Any = None,
    model: Any = None,
    bounds: Any = None,
    classes: Any = None,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    ids: Any = None,
    ignore: Any = (),
    scale: Scale | None = None,
    train_error: float | None = None,
    time_limit: float | None = None,
    noise_rate: float | None = None,
    n_train: int | None = None,
    clean_labels: bool = False,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> Report:
    """Bound the adversarial risk that the labels force on a model, and list the rows to re-check.

    The report has the floor at the radius, at all radii and at all training errors, blame, the conflict bound
    and each class's share. Its claims hold together with probability at least `1 - delta`.

    Parameters
    ----------
    X : array-like, tensor, DataFrame or Dataset
        The training inputs. A `Dataset` from `read_data` brings its own labels, ids and test set.
        Texts or images, as `embed` takes them, or a folder with a subfolder of images for each class, are
        audited through an encoder, by default in the cosine norm.
    y : array-like or str
        Their labels, which may be noisy; or the name of a DataFrame's column.
    radius : float or Threat, optional
        The attack's radius, in the units of X. Without it, the audit guesses that each number may move by a
        tenth of its spread, and reads the floor from the curve. For texts or images it takes the distance
        that harmless changes move them.
    text : str, optional
        The column of a DataFrame that holds the text to audit. Its other columns are left out.
    encoder : str or path, optional
        As in `embed`.
    cache : bool
        With False, no features of texts or images are read from the disk or kept on it.
    harmless : callable or dict of callables, optional
        Changes that should never alter a label, in place of the usual ones. Each takes a string or a Pillow
        image, and returns one.
    model : optional
        Anything that `model_risk` takes. Its risk, in all and by class, has a lower confidence limit only
        with `X_test`, and an upper one only with `y_test_clean` too.
    bounds : (low, high), optional
        The box that attacks on the model stay in, by default the range of images. (None, None) asks for
        none.
    classes : sequence, optional
        The label of each of the module's outputs, if those are not 0, 1, ... or the labels in sorted order.
    X_test, y_test_clean, groups : optional
        As in `risk_floor`. DataFrames are matched by column name, and `y_test_clean` may name a column.
    ids : array-like or str, optional
        What to call each row, or the name of a column. By default, a DataFrame's index.
    ignore : str or iterable of str
        Columns that no model sees, as in `Threat`.
    scale : {"range", "std"}, optional
        Measure each column, and so the radius, in units of its own spread among the anchors.
    train_error : float, optional
        The floor is then for every classifier that gets at most this share of the labels wrong.
    time_limit : float, optional
        Seconds for the search of the model, as in `model_risk`.
    noise_rate : float, optional
        Adds the bounds for a fresh training set in which each label is wrong with this probability.
    n_train : int, optional
        The size of that set. By default, that of X.
    clean_labels : bool
        Says that `y` is correct, which adds the forecast for these rows under that noise.
    norm, delta, rng, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Returns
    -------
    Report

    Warns
    -----
    DataWarning
        If one column dominates the distance, a column looks like a row id, test rows repeat training rows,
        or labels look mistyped.

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((5000, 2))
    >>> y = certify.corrupt.uniform_noise(X[:, 0] > 0.5, 0.1)
    >>> report = certify.audit(X, y, radius=0.05)
    >>> report.floor.lower_bound > 0.9, report.delta_shares
    (True, {'floor': 0.045, 'curve': 0.0025, 'tradeoff': 0.0025})
    >>> worst = report.rows[0].index
    >>> bool(y[worst] != (X[worst, 0] > 0.5))
    True
    """
    threat = as_threat(1 if radius is None else radius, norm, scale=scale, ignore=ignore)
    delta, seed, execution = as_fraction(delta, "delta"), as_seed(rng), as_execution(**settings)
    request, attacked = (
        as_noise_request(noise_rate, n_train, clean_labels),
        as_model_request(model, bounds, classes, time_limit),
    )
    if train_error is not None:
        train_error = as_fraction(train_error, "train_error", zero=True, one=True)
    for name, frame, values in (("y", X, y), ("ids", X, ids), ("y_test_clean", X_test, y_test_clean)):
        if trouble := misordered(frame, values, name):
            raise ValueError(trouble)
    with collected_warnings() as doubts:
        if isinstance(X, str | Path) and is_image_folder(Path(X)):
            X, X_test = read_data(X, test=X_test), None
        others = {"X_test": X_test, "y_test_clean": y_test_clean, "groups": groups, "ids": ids}
        embedded = None
        if raw := as_raw(X, y, text, is_wanted=encoder is not None or harmless is not None, **others):
            is_cosine = norm is DEFAULT_NORM and not isinstance(radius, Threat)
            threat = replace(threat, norm="cosine" if is_cosine else threat.norm, ignore=())
            embedded = embedded_rows(raw, threat, encoder, harmless, model, execution, cache=cache)
            X, y, others = embedded.data, None, {}
        sample = as_sample(X, y, threat, model=model, **others)
        split = split_of(sample, seed)
        embedding = embedded.measured(sample, split.training) if embedded else None
        if radius is None:
            sample = sample.under(default_threat(sample, split.training, embedding))
        warn_about(sample, radius_given=radius is not None)
        scan = scan_probes(replace(split, sample=sample), execution, max_radius=np.inf)
        setting = Setting(scan, seed, radius is not None, execution)
        searched = embedded.for_triggers(sample) if embedded else sample
        report = _audited(setting, delta, train_error, request, attacked, searched)
        if embedded and embedding:
            report = embedded.in_own_terms(report, embedding)
        for fault in report.faults:
            note(FAULTS[fault])
    return replace(report, warnings=tuple(doubts))


def _audited(
    setting: Setting,
    delta: float,
    train_error: float | None,
    request: NoiseRequest | None,
    attacked: ModelRequest | None,
    searched: Sample,
) -> Report:
    scan, sample, execution = setting.scan, setting.sample, setting.execution
    radius, neighbors = sample.threat.radius, measure_neighbors(setting)
    applies = {
        "floor": setting.radius_given or train_error is not None,
        "curve": True,
        "tradeoff": True,
        **dict.fromkeys(request.claims if request else (), True),
        **dict.fromkeys(("model", "by_class"), attacked is not None and sample.test is not None),
    }
    shares = share_out(delta, [claim for claim, holds in applies.items() if holds])
    curve = scan.curve(shares["curve"])
    floor: RiskFloor | RiskCurve = scan.floor(shares["floor"]) if setting.radius_given else curve
    # These go first because they can still refuse the request.
    if train_error is not None:
        floor = floor_with_errors(scan, train_error, shares["floor"], execution)
    noise = None if request is None else noise_bounds(setting, request, shares)
    has_risk = len(scan.left_out) or (scan.probe_distances <= radius).any()
    tradeoff = tradeoff_of(scan, shares["tradeoff"], execution) if has_risk else None
    headline = _floor(floor, radius, train_error)
    measured, model_faults = (
        model_part(setting, attacked, shares, headline, tradeoff) if attacked else (None, [])
    )
    scores = blame_scores(scan.geometry, setting.codes, radius, execution)
    rows = rows_to_recheck(setting, scores)
    conflicts = bound_of(sample, scan.geometry, execution)
    search = triggers_in(searched, np.random.default_rng(setting.seed), execution)
    faults: dict[Fault, bool] = {
        "one_class": len(sample.labels.classes) == 1,
        "shuffled_labels": seem_shuffled(sample, neighbors, setting.seed),
        "contradictory_rows": headline.lower_bound == 0 and len(scan.left_out) > len(scan.anchors),
    }
    return Report(
        radius=radius,
        radius_given=setting.radius_given,
        norm=sample.threat._norm,
        scale=sample.threat.scale,
        threat=sample.threat,
        delta=delta,
        delta_shares=shares,
        seed=setting.seed,
        data=_data(setting, curve, neighbors),
        faults=(*(fault for fault, holds in faults.items() if holds), *model_faults),
        coverage=measure_coverage(setting, neighbors),
        pairs=pairs_of(sample.table, rows),
        warnings=(),
        floor=headline,
        tradeoff=None if tradeoff is None else _tradeoff(tradeoff),
        curve=_curve(curve),
        conflicts=Conflicts(
            conflicts.lower_bound, conflicts.evidence, conflicts.assumptions, conflicts.upper_bound
        ),
        noise=noise,
        model=measured,
        triggers=tuple(map(TriggerSummary.of, search.triggers)),
        classes=class_shares(setting, radius, scores),
        rows=rows,
        thumbnails=thumbnails(sample.table, rows),
        _certificate=floor._document(),
    )


def _data(setting: Setting, curve: RiskCurve, neighbors: Neighbors) -> Data:
    sample = setting.sample
    return Data(
        n_rows=len(sample),
        row_shape=sample.table.shape,
        columns=sample.table.names,
        label_name=sample.label_name,
        n_anchors=curve.n_anchors,
        n_left_out=curve.n_left_out,
        n_probes=curve.n_probes,
        held_out=curve.held_out,
        labelled=curve.labelled,
        neighbor_distance=neighbors.distance,
        rival_distance=neighbors.rival_distance,
        n_groups=None if sample.groups is None else int(sample.groups.max()) + 1,
    )


def _floor(claim: RiskFloor | RiskCurve, radius: float, train_error: float | None) -> Floor:
    n_vulnerable = (
        int(np.sum(claim.probe_distances <= radius)) if isinstance(claim, RiskCurve) else claim.n_vulnerable
    )
    return Floor(
        lower_bound=claim.at(radius) if isinstance(claim, RiskCurve) else claim.lower_bound,
        evidence=claim.evidence,
        assumptions=claim.assumptions,
        estimate=n_vulnerable / claim.n_probes,
        n_vulnerable=n_vulnerable,
        n_probes=claim.n_probes,
        positive_from=claim.positive_from if claim.positive_from < np.inf else None,
        train_error=train_error,
    )


def _tradeoff(found: RiskTradeoff) -> Tradeoff:
    steps = (tuple(values.tolist()) for values in (found.train_errors, found.lower_bounds, found.upper_ends))
    errors, bounds, ends = steps
    target = next((risk for risk in _TARGET_RISKS if risk <= found.lower_bound), None)
    needed = None if target is None else found.error_needed(target)
    return Tradeoff(
        found.lower_bound, found.evidence, found.assumptions, errors, bounds, ends, target, needed
    )


def _curve(curve: RiskCurve) -> Curve:
    estimates = np.searchsorted(np.sort(curve.probe_distances), curve.radii, side="right") / curve.n_probes
    return Curve(*(tuple(values.tolist()) for values in (curve.radii, curve.lower_bounds, estimates)))
