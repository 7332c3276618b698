"""The attack as users call it."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from certify._core.arguments import NormLike, Seed, as_count, as_fraction, as_generator, as_norm, as_radius
from certify._core.labels import as_labels
from certify._core.progress import progress_display
from certify._core.rows import as_rows, as_rows_like, row_shape, to_numpy
from certify._core.statistics import lower_limits
from certify._core.wording import counted

from ..allowance import Allowance
from ..arguments import as_batch_size, as_bounds, as_step_size
from ..classifier import AttackWarning, Classifier, Outputs
from ..loaders import gathered
from ..model_state import evaluating, seeded
from ..modules import as_module, device_of
from ..predictions import least_classes, output_numbers
from .findings import Findings
from .result import PGDResult
from .search import Search

BOX_ASSUMPTION = "The attack stays within the given bounds."


def pgd(
    model: nn.Module,
    X: Any,
    y: Any = None,
    radius: Any = None,
    *,
    norm: NormLike = "inf",
    bounds: Any = None,
    steps: int = 40,
    step_size: float | None = None,
    restarts: int = 15,
    starts: Any = None,
    classes: Any = None,
    outputs: Outputs = "auto",
    output_key: int | str | None = None,
    batch_size: int | None = None,
    delta: float = 0.05,
    rng: Seed = 0,
    progress: bool | None = None,
) -> PGDResult:
    """Measure a model's adversarial risk by projected gradient descent.

    The model is attacked in evaluation mode, on its own device and in its own dtype, and is left as it was.
    Each example is checked again for ball, box and label before it counts.

    Parameters
    ----------
    model : torch.nn.Module
        Returns logits, log-probabilities or probabilities: one per class, or one in all for two classes.
    X : array, tensor, DataFrame, DataLoader or Dataset
        Rows in the shape and units that the model takes. A loader yields (rows, labels).
    y : array of labels
        The true labels. Leave it out with a loader.
    radius : float or sequence of floats
        In the units of X. A sequence is a sweep.
    norm : {"inf", 2, 1}
    bounds : (low, high), optional
        The box that examples stay in. Each side is a number, None, or an array that broadcasts to a row.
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
        outside the ball are ignored. With a floor's probes as X, pass ``X_train[floor.witnesses]``; a model
        that fits the anchors then loses at least the floor's count.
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
    model = as_module(model)
    batch_size = getattr(X, "batch_size", None) if batch_size is None else batch_size
    X, y = gathered(X, y)
    if y is None:
        raise TypeError("y is required unless X is a DataLoader or a Dataset")
    radii, norm, delta = _as_radii(radius), as_norm(norm), as_fraction(delta, "delta")
    rows, shape = as_rows(X), row_shape(X)
    labels, box = as_labels(y, len(rows)), as_bounds(bounds, rows, shape)
    steps, restarts = as_count(steps, "steps"), as_count(restarts, "restarts")
    step_size, batch_size = as_step_size(step_size), as_batch_size(batch_size, rows.shape[1])
    starts = _as_starts(starts, X, rows)
    with evaluating(model) as borrowed, seeded(as_generator(rng), device_of(model)) as generator:
        classifier = Classifier(borrowed, rows, shape, outputs, least_classes(labels, classes), output_key)
        numbers, assumed = output_numbers(labels, classifier.n_classes, classes)
        if numbers.max() < 0:
            raise ValueError(f"no label of y, such as {labels.classes.tolist()[0]!r}, is among the classes")
        found = Findings(classifier, rows, numbers, Allowance(norm, np.ones(rows.shape[1]), box), starts)
        with progress_display(progress)("PGD") as advance:
            Search(found, steps, step_size, restarts, generator).run(np.unique(radii), batch_size, advance)
    troubles = found.troubles()
    for trouble in troubles:
        warnings.warn(trouble, AttackWarning, stacklevel=2)
    success = found.broken_at <= radii[..., None]
    limits = lower_limits(success.sum(-1), len(rows), delta / len(np.unique(radii)))
    risk, limit, radius = (v if radii.ndim else float(v) for v in (success.mean(-1), limits, radii))
    return PGDResult(
        risk=risk,
        lower_bound=limit,
        radius=radius,
        norm=norm,
        delta=delta,
        clean_error=found.clean_error,
        success=success,
        examples=found.examples.reshape(len(rows), *shape),
        warnings=troubles,
        assumptions=(
            "The rows are independent draws that the model was not trained on, and their labels are true.",
            *assumed,
            *([] if box is None else [BOX_ASSUMPTION]),
        ),
    )


def _as_radii(radius: Any) -> NDArray[np.float64]:
    if radius is None:
        raise TypeError("radius is required")
    given = to_numpy(radius)
    if given.ndim > 1 or given.size == 0:
        raise ValueError(f"radius must be a number or a flat list of numbers, not shape {given.shape}")
    return np.reshape([as_radius(value) for value in given.ravel().tolist()], given.shape)


def _as_starts(starts: Any, X: Any, rows: NDArray[Any]) -> list[NDArray[Any]]:
    if starts is None:
        return []
    if len(starts) != len(rows):
        raise ValueError(f"starts has {counted(len(starts), 'row')} for the {len(rows):,} of X")
    several = len(row_shape(starts)) > len(row_shape(X))
    return [
        as_rows_like(points, "starts", X)
        for points in (to_numpy(starts).swapaxes(0, 1) if several else [starts])
    ]
