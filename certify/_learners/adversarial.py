"""Adversarial training of a torch module, as a scikit-learn estimator."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from certify._core.arguments import (
    NormLike,
    Seed,
    as_count,
    as_fraction,
    as_generator,
    as_radius,
)
from certify._core.arrays import Indices, Mask
from certify._core.assumptions import Assumption, applying
from certify._core.data_warnings import warn
from certify._core.labels import Labels
from certify._core.progress import progress_display
from certify._core.wording import counted
from certify._data import Sample, within_image_range
from certify._models.networks import (
    AttackSettings,
    IntervalBounds,
    OutputKind,
    TorchClassifier,
    attacking_rows,
    class_names,
    gathered,
    labels_by,
    measured_loss,
    network_moves,
    network_rows,
    output_numbers,
    output_of_target,
    require_in_box,
    seeded,
    shrink_for_intervals,
    training_examples,
    without_autocast,
)
from certify._threat import Moves, Threat, as_threat
from certify._threat.tensors import TensorMoves
from certify_kernels.execution import Advance, Device

from .base import RobustClassifier
from .protocol import RobustLoss, threat_of_learner

_FEWEST_EPOCHS = 2
_PEAK_RATE = 0.003


class _Method(NamedTuple):
    bound_weight: float
    """The share of the loss that is on interval bounds. The rest is on PGD's examples."""
    steps: int
    n_updates: int


_METHODS = {"pgd": _Method(0, 7, 1800), "mtl-ibp": _Method(0.25, 1, 18_000), "ibp": _Method(1, 1, 18_000)}


@dataclass(frozen=True, eq=False)
class _TrainingSettings:
    """The checked settings of `AdversarialTrainer`."""

    moves: Moves
    attacks: Mask
    """The rows that may move."""
    epochs: int
    batch_size: int
    optimizer: Callable[[Iterator[nn.Parameter]], torch.optim.Optimizer] | None
    warmup: float
    attack: AttackSettings
    bound_weight: float


class AdversarialTrainer(RobustClassifier):
    """Train a network on PGD examples, or on bounds that proofs use. It is a learner for `certify.screen`.

    Parameters
    ----------
    make_model : callable
        Takes no argument and returns a new `torch.nn.Module`. Each fit calls it, under the seed.
    radius : float or Threat
        In the units of X. Radius 0 is ordinary training. Every rule is honoured, and a free column
        needs bounds.
    norm : {"inf", 2, 1}
    bounds : (low, high), optional
        The box that examples stay in, as for `pgd`.
    method : {"pgd", "mtl-ibp", "ibp"}
        "pgd" trains on examples. For a network that is to be proved safe, "mtl-ibp" puts a quarter of the
        loss on interval bounds over the threat's box. "ibp" puts all of it there, which makes proofs quicker
        and costs accuracy. Both need a module that proofs can read, and first scale its hidden weights down.
    epochs : int, optional
        By default as many as make 1,800 updates, or 18,000 on bounds, and at least 2.
    batch_size : int
    optimizer : callable, optional
        Takes the parameters and returns a `torch.optim.Optimizer`, whose rate is left alone. By default
        Adam, with a one-cycle rate that peaks at 0.003.
    warmup : float
        The share of training over which the radius rises from 0.
    steps, step_size, restarts
        The attack in training: fixed steps on the cross-entropy, from random starts. By default there
        are 7, or 1 for "mtl-ibp", each 2 / `steps` of the radius. Of several runs, each row takes the one
        with the greatest loss.
    eval_steps, eval_step_size, eval_restarts
        `steps`, `step_size` and `restarts` of the attack in `robust_loss`.
    proof_time : float
        The most seconds that `robust_loss` spends on a proof. With 0 it tries none.
    outputs : {"auto", "logits", "probabilities"}
        How to read the model, as for `pgd`.
    rng : int or numpy.random.Generator
    device : {"auto", "cpu", "cuda", "cuda:0", ...}
    progress : bool, optional
        By default, on for a terminal or notebook.

    Attributes
    ----------
    model_ : torch.nn.Module
        The trained model, in evaluation mode.
    classes_ : array
        The label of each of its classes.
    loss_curve_ : list of float
        The mean loss of each epoch, on the attacked rows or their bounds.

    Examples
    --------
    >>> import torch
    >>> from certify.torch import AdversarialTrainer
    >>> X, y = [[-1.0], [-0.6], [0.6], [1.0]], ["low", "low", "high", "high"]
    >>> trainer = AdversarialTrainer(
    ...     lambda: torch.nn.Linear(1, 2), 0.3, epochs=30, optimizer=lambda p: torch.optim.Adam(p, 0.1)
    ... ).fit(X, y)
    >>> trainer.predict([[0.8]]).tolist(), float(trainer.robust_loss(X, y))
    (['high'], 0.0)
    """

    _takes_scalar_rows, _rules = True, "kept"

    def __init__(
        self,
        make_model: Callable[[], nn.Module],
        radius: float | Threat,
        norm: NormLike = "inf",
        *,
        bounds: Any = None,
        method: Literal["pgd", "mtl-ibp", "ibp"] = "pgd",
        epochs: int | None = None,
        batch_size: int = 64,
        optimizer: Callable[[Iterator[nn.Parameter]], torch.optim.Optimizer] | None = None,
        warmup: float = 0.3,
        steps: int | None = None,
        step_size: float | None = None,
        restarts: int = 1,
        eval_steps: int = 20,
        eval_step_size: float | None = None,
        eval_restarts: int = 3,
        proof_time: float = 10,
        outputs: OutputKind = "auto",
        rng: Seed = 0,
        device: Device = "auto",
        progress: bool | None = None,
    ) -> None:
        self.make_model, self.radius, self.norm, self.bounds = make_model, radius, norm, bounds
        self.epochs, self.batch_size, self.optimizer, self.warmup = epochs, batch_size, optimizer, warmup
        self.steps, self.step_size, self.restarts = steps, step_size, restarts
        self.eval_steps, self.eval_step_size, self.eval_restarts = eval_steps, eval_step_size, eval_restarts
        self.method, self.proof_time = method, proof_time
        self.outputs, self.rng, self.device, self.progress = outputs, rng, device, progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train a new model. X and y are as for `pgd`; of a `certify.Dataset`, the training rows are used."""
        before = dict(self.__dict__)
        try:
            self._fit(*gathered(X, y))
        except BaseException:  # An earlier model must not be left with the new data's classes and columns.
            self.__dict__ = before
            raise
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the label of each row."""
        rows = network_rows(self._queries(X).table)
        return labels_by(self._classifier, self.classes_, rows)

    def robust_loss(self, X: Any, y: Any = None, *, max_loss: float | None = None) -> RobustLoss:
        """Measure the share of these rows that an attacker can get a wrong label for.

        It is exact if each row is broken or proved safe within `proof_time`. Otherwise it is an upper bound,
        if one of at most `max_loss` is proved. Otherwise it is what PGD finds, and a stronger attack may find
        more. If the threat has `sources` or a `target`, it is a share of the rows that attack.
        """
        queries, codes = self._labelled_queries(*gathered(X, y))
        moves, of_images, attacks = self._moves, self._of_images, attacking_rows(queries, codes)
        try:
            require_in_box(queries.table, moves.bounds)
        except ValueError:
            if not of_images:
                raise
            moves, of_images = moves.with_bounds(None), ()  # These rows have no such range.
        of_box = of_images or applying({Assumption.WITHIN_BOUNDS: moves.bounds is not None})
        failed, bound, notes = measured_loss(
            self._classifier,
            network_rows(queries.table),
            np.where(codes < len(self.classes_), codes, -1).astype(np.int64),
            moves,
            *self._evaluation(),
            None if max_loss is None else as_fraction(max_loss, "max_loss", zero=True, one=True),
            as_generator(self.rng),
            self.progress,
            self._target,
            attacks,
        )
        return RobustLoss(failed, self._threat, bound=bound, assumptions=(*of_box, *notes), attacks=attacks)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _current_threat(self) -> Threat:
        return as_threat(threat_of_learner(self), bounds=self.bounds)

    def _fit(self, X: Any, y: Any) -> None:
        sample, self._of_images = within_image_range(self._training_sample(X, y))
        rows, labels, settings = network_rows(sample.table), sample.labels, self._settings(sample)
        self._evaluation()  # A mistake there should not wait for the end of training.
        device, rng = _as_device(self.device), as_generator(self.rng)
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            without_autocast(),
            seeded(rng, device) as draws,
        ):
            classifier, classes = self._untrained(rows, sample.table.shape, labels, device)
            numbers = output_numbers(labels, len(classes), classes)[0]
            self._target = output_of_target(sample.threat.target, classes)
            with progress_display(self.progress)("Training") as advance:
                self.loss_curve_ = _train(classifier, rows, numbers, self._target, settings, draws, advance)
        self.model_, self.classes_, self._classifier = classifier.model, classes, classifier
        self._threat, self._moves = threat_of_learner(self), settings.moves

    def _untrained(
        self, rows: NDArray[Any], shape: tuple[int, ...], labels: Labels, device: torch.device
    ) -> tuple[TorchClassifier, NDArray[Any]]:
        """Build a new model, and return it with the label of each of its classes."""
        model = self._new_model().to(device).eval()
        classifier = TorchClassifier(model, rows, shape, self.outputs, len(labels.classes))
        if _METHODS[self.method].bound_weight:  # Only now do lazy layers have weights.
            shrink_for_intervals(model)
        classes = class_names(labels, classifier.n_classes)
        if not 2 <= len(classes) <= classifier.n_classes:
            are_many_floats = classes.dtype.kind == "f" and len(classes) > 1
            raise ValueError(
                f"y has {counted(len(classes), 'different label')}, and the model has "
                f"{classifier.n_classes} classes{'; is y continuous?' if are_many_floats else ''}"
            )
        if len(classes) < classifier.n_classes:
            classifier = TorchClassifier(
                _FirstClasses(classifier, len(classes)).eval(), rows, shape, "logits"
            )
        return classifier, classes

    def _new_model(self) -> nn.Module:
        if isinstance(self.make_model, nn.Module) or not callable(self.make_model):
            raise TypeError("make_model must be a function that builds a new model, such as lambda: Net()")
        model = self.make_model()
        if not isinstance(model, nn.Module):
            raise TypeError(f"make_model must return a torch.nn.Module, not {type(model).__name__}")
        # With `lambda: model`, a second fit would start from the first one's weights, and change them.
        if {*model.parameters()} & {p for p in self.make_model().parameters() if p.requires_grad}:
            raise ValueError("make_model must build new weights at each call; use copy.deepcopy(model)")
        return model

    def _settings(self, sample: Sample) -> _TrainingSettings:
        moves = network_moves(sample)
        require_in_box(sample.table, moves.bounds)
        if moves.unbounded.any():
            place = int(moves.unbounded.argmax())
            raise ValueError(
                f"training cannot draw the free column {sample.table.columns[place].name!r} from all "
                "numbers; give it bounds, or ignore it"
            )
        if not isinstance(self.method, str) or self.method not in _METHODS:
            raise ValueError(f'method must be "pgd", "mtl-ibp" or "ibp", not {self.method!r:.40}')
        if (method := _METHODS[self.method]).bound_weight:
            _require_box(sample, moves)
        batch_size = as_count(self.batch_size, "batch_size")
        enough = max(_FEWEST_EPOCHS, math.ceil(method.n_updates / math.ceil(len(sample) / batch_size)))
        if not (self.optimizer is None or callable(self.optimizer)):
            raise TypeError("optimizer must be a function of the parameters, such as torch.optim.Adam")
        return _TrainingSettings(
            moves=moves,
            attacks=sample.goal.attacks(sample.labels.codes),
            epochs=enough if self.epochs is None else as_count(self.epochs, "epochs"),
            batch_size=batch_size,
            optimizer=self.optimizer,
            warmup=as_fraction(self.warmup, "warmup", zero=True, one=True),
            attack=AttackSettings.of(
                method.steps if self.steps is None else self.steps, self.step_size, self.restarts
            ),
            bound_weight=method.bound_weight,
        )

    def _evaluation(self) -> tuple[AttackSettings, float]:
        """Validate the settings of `robust_loss`: those of its attack, and the seconds for its proof."""
        attack = AttackSettings.of(self.eval_steps, self.eval_step_size, self.eval_restarts, "eval_")
        return attack, math.inf if self.proof_time == math.inf else as_radius(self.proof_time, "proof_time")


class _FirstClasses(nn.Module):
    """Drops the outputs that no label stands for, as when a sample lacks a rare class."""

    def __init__(self, classifier: TorchClassifier, count: int) -> None:
        super().__init__()
        self.whole, self.classifier, self.count = classifier.model, classifier, count

    def forward(self, rows: Tensor) -> Tensor:
        return self.classifier.logits(rows)[:, : self.count]


def _require_box(sample: Sample, moves: Moves) -> None:
    """Refuse a threat whose box has no end, and warn if the box is larger than the threat."""
    if moves.derived:
        lower, upper = moves.box(network_rows(sample.table).astype(np.float64))
        if len(cells := np.argwhere(~np.isfinite(upper - lower))):
            row, name = cells[0, 0], sample.table.columns[cells[0, 1]].name
            raise ValueError(
                f"the formula of {name!r} has no bound near row {row}, so no interval holds it; give its "
                'parents bounds, or use method="pgd"'
            )
    if moves.max_changes is not None or not moves.norm.is_separable:
        warn(
            "The intervals cover the whole box around the threat, in which all columns move at once by as "
            "much as each may alone. That is a larger threat than yours, and may cost much accuracy."
        )


def _as_device(device: Device | torch.device) -> torch.device:
    name = str(device)
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or such as "cuda:0", not {device!r}')
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name != "cpu" and (torch.device(name).index or 0) >= torch.cuda.device_count():
        raise ValueError(f'device is "{name}", but PyTorch finds no GPU there')
    return torch.device(name)


class _TrainingLoss:
    """The loss of a batch: the cross-entropy on examples, on interval bounds, or a mixture of the two.

    The mixture is that of De Palma et al., "Expressive losses for verified robustness via convex
    combinations".
    """

    def __init__(
        self,
        classifier: TorchClassifier,
        rows: NDArray[Any],
        target: int | None,
        settings: _TrainingSettings,
        generator: torch.Generator,
    ) -> None:
        self._classifier, self._target, self._settings, self._generator = (
            classifier,
            target,
            settings,
            generator,
        )
        some = classifier.tensor(rows[:3])
        self._moves, self._can_move = TensorMoves(settings.moves, some), settings.moves.can_move
        self._bounds = IntervalBounds(classifier, some) if settings.bound_weight else None
        # The bounds read the stored statistics. Were those to follow the weights, no gradient would know it.
        layers = classifier.model.modules() if settings.bound_weight else ()
        self._held = [layer for layer in layers if getattr(layer, "running_mean", None) is not None]

    def __call__(self, points: Tensor, labels: Tensor, attacks: Mask, share: float) -> Tensor:
        """Let the rows that `attacks` marks move by this share of the radius."""
        weight, model = self._settings.bound_weight, self._classifier.model
        examples = points
        if self._can_move and weight < 1 and attacks.any():
            model.eval()  # The attack's passes must not feed the statistics of batch normalisation.
            examples = self._examples(points, labels, attacks, share)
        model.train()
        for layer in self._held:
            layer.eval()
        logits = self._classifier.logits(examples)
        loss = nn.functional.cross_entropy(logits, labels)
        if self._bounds is None:
            return loss
        moving = torch.from_numpy(attacks[:, None]).to(points.device)
        low, high = (points.lerp(end, share * moving.to(points.dtype)) for end in self._moves.box(points))
        worst = self._bounds.worst_logits(low, high, labels)
        if self._target is not None:  # Another class may win near the row, though not at the row itself.
            is_target = torch.arange(worst.shape[1], device=worst.device) == self._target
            worst = torch.where(is_target, worst, logits - logits.gather(1, labels[:, None]))
        on_bounds = nn.functional.cross_entropy(worst, labels)
        return on_bounds if weight == 1 else loss.lerp(on_bounds, weight)

    def _examples(self, points: Tensor, labels: Tensor, attacks: Mask, share: float) -> Tensor:
        at, examples = slice(None) if attacks.all() else torch.from_numpy(attacks), points.clone()
        allowed = self._moves.around(points[at], share * self._settings.moves.radius)
        examples[at] = training_examples(
            self._classifier, allowed, labels[at], self._settings.attack, self._generator, self._target
        )
        return examples


def _train(
    classifier: TorchClassifier,
    rows: NDArray[Any],
    labels: Indices,
    target: int | None,
    settings: _TrainingSettings,
    generator: torch.Generator,
    advance: Advance,
) -> list[float]:
    """Train the model in place, leave it in evaluation mode, and return each epoch's mean loss.

    A value is read back from the device only once an epoch.
    """
    model, n_batches = classifier.model, math.ceil(len(rows) / settings.batch_size)
    n_updates = settings.epochs * n_batches
    optimizer, schedule = _optimizer(model, settings, n_updates)
    loss_of = _TrainingLoss(classifier, rows, target, settings, generator)
    losses = []
    for epoch in range(settings.epochs):
        total = torch.zeros((), device=classifier.device)
        # Batches of nearly one size, since batch normalisation cannot train on a last batch of one row.
        for position, batch in enumerate(np.array_split(torch.randperm(len(rows)).numpy(), n_batches)):
            points = classifier.tensor(rows[batch])
            targets = torch.from_numpy(labels[batch]).to(classifier.device)
            done = (epoch * n_batches + position + 1) / n_updates
            share = done / settings.warmup if done < settings.warmup else 1
            loss = loss_of(points, targets, settings.attacks[batch], share)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            if schedule is not None:
                schedule.step()
            total += loss.detach() * len(batch)
            advance(1 / n_updates)
        losses.append(float(total) / len(rows))
        if not math.isfinite(losses[-1]):
            raise FloatingPointError(
                f"the loss is {losses[-1]} in epoch {epoch + 1}; scale X, or lower the optimizer's rate"
            )
    optimizer.zero_grad()
    model.eval()
    return losses


def _optimizer(
    model: nn.Module, settings: _TrainingSettings, n_updates: int
) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler | None]:
    if settings.optimizer is not None:
        return settings.optimizer(model.parameters()), None
    adam = torch.optim.Adam(model.parameters(), fused=True)
    return adam, torch.optim.lr_scheduler.OneCycleLR(adam, _PEAK_RATE, total_steps=n_updates)
