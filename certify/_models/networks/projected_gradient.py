"""`pgd`, the attack as users call it, and its result."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction, as_generator
from certify._core.arrays import Floats, Mask
from certify._core.assumptions import Assumption, applying
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, MUTED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.rows import row_shape, to_numpy
from certify._core.statistics import lower_limits
from certify._core.wording import Evidence, confidence, counted, listed, percent_down, radius_up
from certify._data import Source, Table, as_sample, as_seed, one_of_each_group, within_image_range
from certify._threat import Threat, as_threat, inputs_of, norm_named, other_rows_line, threat_lines, within
from certify_kernels import NormName

from ..thresholds import Threshold
from .attack import AttackRecord, AttackSettings, attack_and_warn
from .classifier import OutputKind, TorchClassifier
from .estimators import class_names, least_classes, output_numbers, output_of_target
from .inputs import as_batch_size, attacking_rows, gathered, network_moves, network_rows, require_in_box
from .modules import as_module, device_of, evaluating, seeded

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PGDResult(Result):
    """The adversarial examples that an attack found for one model. The true risk may be higher.

    For a sweep, `radius`, `risk` and `lower_bound` are arrays in the order of the caller's radii, and
    `success` has one line per radius.

    Attributes
    ----------
    risk : float or array
        The share of rows that were broken, counting those that were wrong with no attack. If the threat has
        `sources` or a `target`, this and the next figures are shares of the rows that attack.
    lower_bound : float or array
        A Clopper-Pearson lower limit on the model's adversarial risk. The limits of a sweep hold together.
    threat, radius, norm, delta
        The threat (in a sweep, at the largest radius), its ball, and the chance that a limit fails.
    clean_error : float
        The share of rows that were wrong with no attack.
    other_error : float or None
        The same share among the rows that may not move, if there are any.
    success : array of bool
        Whether each row was broken. One that may not move is broken if it is wrong as it is.
    examples : array, shaped like the rows that the model takes
        For a broken row, a point of its ball that the model gets wrong; for any other, the row itself.
        In a sweep, the point found at the least radius, which serves every larger one.
    threshold, positive_class, decision_rule
        As in `ModelRisk`. For another threshold than the default, call `model_risk`.
    warnings : tuple of str
        The text of each `AttackWarning` about the attack's strength.
    assumptions : tuple of str
    evidence : str
        "empirical": an attack can miss examples.
    """

    evidence: ClassVar[Evidence] = "empirical"

    _shown = ("risk", "lower_bound", "radius", "norm")

    risk: Any
    lower_bound: Any
    radius: Any
    threat: Threat
    delta: float
    clean_error: float
    other_error: float | None
    success: Mask
    examples: NDArray[Any]
    threshold: float | None
    positive_class: Any
    decision_rule: str | None
    warnings: tuple[str, ...]
    assumptions: tuple[str, ...]
    _attacks: Mask

    @property
    def norm(self) -> NormName:
        return self.threat._norm

    def _lines(self) -> list[str]:
        n_rows, n_others = int(self._attacks.sum()), int(np.sum(~self._attacks))
        rows, norm = inputs_of(self.threat, counted(n_rows, "row")), norm_named(self.norm).word
        risk = (
            f"adversarial risk on {inputs_of(self.threat)}" if self.threat._has_goal else "adversarial risk"
        )
        others = other_rows_line(self.threat, round((self.other_error or 0) * n_others), n_others)
        is_ball = self.threat._is_ball and not self.threat.scale
        if np.ndim(self.radius) == 0:
            reach = within(self.threat, radius_up)
            where = f"At {norm} radius {radius_up(self.radius)}" if is_ball else f"Moving {reach}"
            lines = [
                f"{where.rstrip(',')}, PGD broke {self.success[self._attacks].sum():,} of {rows} "
                f"({percent_down(self.risk)}). With {confidence(self.delta)} confidence, this model's "
                f"{risk} is at least {percent_down(self.lower_bound)}. {others}".rstrip()
            ]
        else:
            free = f", with {listed(self.threat.free)} free" if self.threat.free else ""
            lines = [
                f"PGD on {rows}. With {confidence(self.delta)} confidence, this model's {risk} "
                f"is at least the limit at every {norm} radius below{free}. {others}".rstrip(),
                f"{'radius':>12} {'broken':>8} {'limit':>8}",
                *(
                    f"{radius_up(radius):>12} {percent_down(found):>8} {percent_down(limit):>8}"
                    for radius, found, limit in zip(*self._by_radius(), strict=True)
                ),
            ]
        lines.append(
            f"With no attack it gets {percent_down(self.clean_error)} of the "
            f"{inputs_of(self.threat, 'rows')} wrong. "
            "The true risk may be higher, since a stronger attack may find more (empirical)."
        )
        # The box is among the assumptions.
        moves = threat_lines(replace(self.threat, bounds=None), write=radius_up)
        return [*lines, self.decision_rule or "", *moves, *(f"Warning: {text}" for text in self.warnings)]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the measured risk and its lower limit against the radius, and return the axes."""
        ax = axes_or_new(ax)
        radii, risks, limits = self._by_radius()
        ax.plot(radii, risks, "o", color=MEASURED_COLOR, label="Found by PGD", clip_on=False)
        # A limit holds from its radius upwards, and says nothing below it.
        label = f"Lower limit, {confidence(self.delta)} confidence"
        ax.step(radii, limits, "_-", where="post", color=BOUND_COLOR, markersize=12, label=label)
        ax.axhline(self.clean_error, color=MUTED_COLOR, linestyle=":", label="Error with no attack")
        ax.set(xlabel=f"Radius ({norm_named(self.norm).word})", ylabel="Adversarial risk", ylim=(0, 1))
        ax.set_xlim(0, 1.05 * radii[-1] or 1)
        ax.legend(frameon=False)
        return ax

    def _by_radius(self) -> list[list[float]]:
        order = np.argsort(np.atleast_1d(self.radius))
        return [
            np.atleast_1d(values)[order].tolist() for values in (self.radius, self.risk, self.lower_bound)
        ]


def pgd(
    model: Any,
    X: Any,
    y: Any = None,
    radius: Any = None,
    *,
    norm: NormLike = DEFAULT_NORM,
    bounds: Any = None,
    groups: Any = None,
    steps: int = 40,
    step_size: float | None = None,
    restarts: int = 15,
    starts: Any = None,
    classes: Any = None,
    outputs: OutputKind = "auto",
    output_key: int | str | None = None,
    batch_size: int | None = None,
    delta: float = 0.05,
    rng: Seed = 0,
    progress: bool | None = None,
) -> PGDResult:
    """Measure a model's adversarial risk by projected gradient descent.

    The model is attacked in evaluation mode, on its own device and in its own dtype, and is left as it was.
    Each example is checked again for ball, box, rules and label before it counts.

    Parameters
    ----------
    model : torch.nn.Module or torch.export.ExportedProgram
        Returns logits, log-probabilities or probabilities: one per class, or one in all for two classes.
    X : array, tensor, DataFrame, certify.Dataset, DataLoader or torch Dataset
        Rows in the shape and units that the model takes. A loader yields (rows, labels) or dictionaries.
        Of a `certify.Dataset` that has test rows, those are attacked.
    y : array of labels, or the name of a column
        The true labels. Leave it out with a loader, or name its keys: ``y=("image", "label")``.
    radius : float or Threat, or a sequence of them
        In the units of X. A sequence is a sweep, whose threats may differ only in their radius. Every rule
        of a Threat is honoured.
    norm : {"inf", 2, 1}
    bounds : (low, high), optional
        The box that examples stay in. Each side is a number, None, or an array that broadcasts to a row.
        Images in bytes or from 0 to 1 get that range by default, and ``(None, None)`` asks for no box.
    groups : array, or the name of a column, optional
        Whom each row belongs to. The limit then counts one random row of each group.
    steps : int
        Gradient steps in each run.
    step_size : float, optional
        Gives the classic attack: steps of this length on the cross-entropy, from random starts. By default
        the loss is a margin, the step adapts, and each run after the first aims at one rival class.
    restarts : int
        The number of runs in all. Each works on the rows that are still unbroken. With no `step_size`,
        a third of them are spent on the rows that came nearest to breaking.
    starts : array, optional
        Points to try and to climb from: one per row, shaped like X, or several, along a second axis. Those
        outside the ball are ignored. With a floor's test rows as X, pass ``X_train[floor.witnesses]``; a
        model that fits its training rows then loses at least the floor's count.
    classes : sequence, optional
        The label of each of the model's classes, in order. By default the labels 0, 1, ... stand for
        themselves; any others, one per class, are taken in sorted order.
    outputs : {"auto", "logits", "probabilities"}
        How to read the model. A single output decides at 0 as a logit and at 1/2 as a probability.
    output_key : int or str, optional
        The place or name of the scores, if the model returns several things. By default the one named
        `logits`, or else the narrowest that has room for the labels.
    batch_size : int, optional
        By default a loader's own, or from 32 to 4,096 by the size of a row.
    delta : float
        The probability with which the lower limit may fail.
    rng : int or numpy.random.Generator
    progress : bool, optional
        By default, on for a terminal or notebook.

    Returns
    -------
    PGDResult

    Warns
    -----
    AttackWarning
        If gradients vanish or are not finite, or outputs are random or NaN.

    Examples
    --------
    >>> import torch
    >>> from certify.torch import pgd
    >>> model = torch.nn.Linear(1, 2, bias=False)
    >>> _ = model.load_state_dict({"weight": torch.tensor([[-1.0], [1.0]])})
    >>> X, y = [[-0.9], [-0.1], [0.3], [0.8]], [0, 0, 1, 1]
    >>> pgd(model, X, y, 0.2).success
    array([False,  True, False, False])
    >>> pgd(model, X, y, [0, 0.2, 0.5, 1]).risk
    array([0.  , 0.25, 0.5 , 1.  ])
    """
    model, delta = as_module(model), as_fraction(delta, "delta")
    batch_size = getattr(X, "batch_size", None) if batch_size is None else batch_size
    threat, radii = _as_sweep(radius, norm, bounds)
    sample = as_sample(*gathered(X, y), threat, groups=groups, model=model, rules="kept")
    sample, of_images = within_image_range(sample)
    table, labels, groups, name = sample.table, sample.labels, sample.groups, "X"
    if sample.test is not None:
        if sample.test_labels is None:
            raise ValueError("the Dataset's test rows have no trusted labels, which PGD needs")
        table, labels, groups, name = sample.test, sample.test_labels, sample.test_groups, "X_test"
    rows, moves = network_rows(table, name), network_moves(sample)
    require_in_box(table, moves.bounds, name)
    settings, batch_size = (
        AttackSettings.of(steps, step_size, restarts),
        as_batch_size(batch_size, table.n_columns),
    )
    starts, attacks = _as_starts(starts, table), attacking_rows(sample, labels.codes)
    with evaluating(model) as module, seeded(as_generator(rng), device_of(model)) as generator:
        classifier = TorchClassifier(
            module, rows, table.shape, outputs, least_classes(labels, classes), output_key
        )
        numbers, assumed = output_numbers(labels, classifier.n_classes, classes)
        if numbers.max() < 0:
            raise ValueError(f"no label of y, such as {labels.classes.tolist()[0]!r}, is among the classes")
        names = np.asarray(class_names(labels, classifier.n_classes) if classes is None else classes).tolist()
        target = output_of_target(sample.threat.target, names)
        record = AttackRecord(classifier, rows, numbers, moves, starts, target, attacks)
        attack_and_warn(record, settings, np.unique(radii), batch_size, generator, progress)
    success = record.broken_at <= radii[..., None]
    counted_rows = one_of_each_group(groups, len(rows), 0 if groups is None else as_seed(rng))
    counted_rows = counted_rows[attacks[counted_rows]]
    limits = lower_limits(
        success[..., counted_rows].sum(-1), len(counted_rows), delta / len(np.unique(radii))
    )
    risk, limit, radius = (
        v if radii.ndim else float(v) for v in (success[..., attacks].mean(-1), limits, radii)
    )
    conditions: dict[str, bool] = {
        Assumption.INDEPENDENT_TEST_ROWS: groups is None,
        Assumption.INDEPENDENT_TEST_GROUPS: groups is not None,
        Assumption.UNSEEN_TEST_ROWS: True,
        Assumption.TRUE_TEST_LABELS: True,
        Assumption.WITHIN_BOUNDS: moves.bounds is not None and not of_images,
    }
    threshold = Threshold.default(names[-1]) if classifier.n_classes == 2 else Threshold()
    return PGDResult(
        risk=risk,
        lower_bound=limit,
        radius=radius,
        threat=sample.threat,
        delta=delta,
        clean_error=float(record.clean_errors[attacks].mean()),
        other_error=None if attacks.all() else float(record.clean_errors[~attacks].mean()),
        success=success,
        examples=record.examples.reshape(len(rows), *table.shape),
        **threshold.fields,
        warnings=record.warnings(),
        assumptions=(*applying(conditions), *of_images, *assumed),
        _attacks=attacks,
    )


def _as_sweep(radius: Any, norm: NormLike, bounds: Any) -> tuple[Threat, Floats]:
    """Return the threat at the largest radius, and the radii in the caller's shape."""
    given = to_numpy(radius)
    if given.ndim > 1 or given.size == 0:
        raise ValueError(f"radius must be a number or a flat list of numbers, not shape {given.shape}")
    threats = [as_threat(value, norm, bounds=bounds) for value in given.ravel().tolist()]
    largest = max(threats, key=lambda threat: threat.radius)
    if any(replace(threat, radius=largest.radius) != largest for threat in threats):
        raise ValueError("the threats of a sweep may differ only in their radius")
    return largest, np.reshape([threat.radius for threat in threats], given.shape)


def _as_starts(starts: Any, table: Table) -> list[NDArray[Any]]:
    if starts is None:
        return []
    if len(starts) != len(table):
        raise ValueError(f"starts has {counted(len(starts), 'row')} for the {len(table):,} of X")
    several = len(row_shape(starts)) > len(table.shape)
    return [
        network_rows(Source(points, "starts").table_like(table), "starts")
        for points in (to_numpy(starts).swapaxes(0, 1) if several else [starts])
    ]
