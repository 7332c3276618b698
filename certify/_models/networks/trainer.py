"""Adversarial training as a scikit-learn estimator."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from certify._core.arguments import (
    NormLike,
    Seed,
    as_count,
    as_fraction,
    as_generator,
    as_radius,
)
from certify._core.assumptions import Assumption, applying
from certify._core.labels import Labels
from certify._core.progress import progress_display
from certify._core.wording import counted
from certify._data import Sample, within_image_range
from certify._learners import RobustLoss, threat_of_learner
from certify._threat import Threat, as_threat
from certify_kernels.execution import Device

from .arguments import allowance_of, network_rows, require_in_box
from .attack.search import Plan
from .classifier import Classifier, Outputs
from .estimator_inputs import Columns, training_sample
from .model_state import seeded, without_autocast
from .predictions import class_names, labels_by, output_numbers
from .training_loop import Recipe, train
from .training_loss import measured_loss

_FEWEST_EPOCHS, _FEWEST_UPDATES = 2, 1800


class AdversarialTrainer(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Train a network on PGD examples in place of its rows. It is a learner for `certify.screen`.

    Parameters
    ----------
    make_model : callable
        Takes no argument and returns a new `torch.nn.Module`. Each fit calls it, under the seed.
    radius : float or Threat
        In the units of X. Radius 0 is ordinary training. A free column needs bounds.
    norm : {"inf", 2, 1}
    bounds : (low, high), optional
        The box that examples stay in, as for `pgd`.
    epochs : int, optional
        By default as many as make 1,800 updates, and at least 2.
    batch_size : int
    optimizer : callable, optional
        Takes the parameters and returns a `torch.optim.Optimizer`, whose rate is left alone. By default
        Adam, with a one-cycle rate that peaks at 0.003.
    warmup : float
        The share of training over which the radius rises from 0.
    steps, step_size, restarts
        The attack in training: fixed steps on the cross-entropy, from random starts. By default a step is
        2 / `steps` of the radius. Of several runs, each row takes the one with the greatest loss.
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
        The mean loss of each epoch, on the attacked rows.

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

    def __init__(
        self,
        make_model: Callable[[], nn.Module],
        radius: float | Threat,
        norm: NormLike = "inf",
        *,
        bounds: Any = None,
        epochs: int | None = None,
        batch_size: int = 64,
        optimizer: Callable[[Iterator[nn.Parameter]], torch.optim.Optimizer] | None = None,
        warmup: float = 0.3,
        steps: int = 7,
        step_size: float | None = None,
        restarts: int = 1,
        eval_steps: int = 20,
        eval_step_size: float | None = None,
        eval_restarts: int = 3,
        proof_time: float = 10,
        outputs: Outputs = "auto",
        rng: Seed = 0,
        device: Device = "auto",
        progress: bool | None = None,
    ) -> None:
        self.make_model, self.radius, self.norm, self.bounds = make_model, radius, norm, bounds
        self.epochs, self.batch_size, self.optimizer, self.warmup = epochs, batch_size, optimizer, warmup
        self.steps, self.step_size, self.restarts = steps, step_size, restarts
        self.eval_steps, self.eval_step_size, self.eval_restarts = eval_steps, eval_step_size, eval_restarts
        self.proof_time = proof_time
        self.outputs, self.rng, self.device, self.progress = outputs, rng, device, progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train a new model. X and y are as for `pgd`; of a `certify.Dataset`, the training rows are used."""
        sample = training_sample(X, y, as_threat(threat_of_learner(self), bounds=self.bounds))
        sample, of_images = within_image_range(sample)
        rows, labels, recipe = network_rows(sample.table), sample.labels, self._recipe(sample)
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
            with progress_display(self.progress)("Training") as advance:
                self.loss_curve_ = train(classifier, rows, numbers, recipe, draws, advance)
        self.model_, self.classes_, self._classifier = classifier.model, classes, classifier
        self._columns, self._threat, self._allowance = (
            Columns.of(sample),
            threat_of_learner(self),
            recipe.allowance,
        )
        self._of_images = of_images
        self.n_features_in_ = self._columns.count
        self.__dict__.pop("feature_names_in_", None)
        if sample.table.names is not None:
            self.feature_names_in_ = np.array(sample.table.names, object)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The label of each row."""
        check_is_fitted(self)
        return labels_by(self._classifier, self.classes_, network_rows(self._columns.table(X)))

    def robust_loss(self, X: Any, y: Any = None, *, max_loss: float | None = None) -> RobustLoss:
        """The share of these rows that an attacker can get a wrong label for.

        It is exact if each row is broken or proved safe within `proof_time`. Otherwise it is an upper bound,
        if one of at most `max_loss` is proved. Otherwise it is what PGD finds, and a stronger attack may find
        more.
        """
        check_is_fitted(self)
        table, labels = self._columns.labelled(X, y)
        allowance, of_images = self._allowance, self._of_images
        try:
            require_in_box(table, allowance.box)
        except ValueError:
            if not of_images:
                raise
            allowance, of_images = replace(allowance, box=None), ()  # These rows have no such range.
        of_box = of_images or applying({Assumption.WITHIN_BOUNDS: allowance.box is not None})
        failed, bound, notes = measured_loss(
            self._classifier,
            network_rows(table),
            output_numbers(labels, len(self.classes_), self.classes_)[0],
            self._threat.radius,
            allowance,
            *self._evaluation(),
            None if max_loss is None else as_fraction(max_loss, "max_loss", zero=True, one=True),
            as_generator(self.rng),
            self.progress,
        )
        return RobustLoss(failed, self._threat, bound=bound, assumptions=(*of_box, *notes))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _untrained(
        self, rows: NDArray[Any], shape: tuple[int, ...], labels: Labels, device: torch.device
    ) -> tuple[Classifier, NDArray[Any]]:
        """A new model, and the label of each of its classes."""
        model = self._new_model().to(device).eval()
        classifier = Classifier(model, rows, shape, self.outputs, len(labels.classes))
        classes = class_names(labels, classifier.n_classes)
        if not 2 <= len(classes) <= classifier.n_classes:
            are_many_floats = classes.dtype.kind == "f" and len(classes) > 1
            raise ValueError(
                f"y has {counted(len(classes), 'different label')}, and the model has "
                f"{classifier.n_classes} classes{'; is y continuous?' if are_many_floats else ''}"
            )
        if len(classes) < classifier.n_classes:
            classifier = Classifier(_FirstClasses(classifier, len(classes)).eval(), rows, shape, "logits")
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

    def _recipe(self, sample: Sample) -> Recipe:
        allowance = allowance_of(sample)
        require_in_box(sample.table, allowance.box)
        for place in np.flatnonzero(allowance.unbounded).tolist():
            raise ValueError(
                f"training cannot draw the free column {sample.table.columns[place].name!r} from all "
                "numbers; give it bounds, or ignore it"
            )
        batch_size = as_count(self.batch_size, "batch_size")
        enough = max(_FEWEST_EPOCHS, math.ceil(_FEWEST_UPDATES / math.ceil(len(sample) / batch_size)))
        if not (self.optimizer is None or callable(self.optimizer)):
            raise TypeError("optimizer must be a function of the parameters, such as torch.optim.Adam")
        return Recipe(
            radius=sample.threat.radius,
            allowance=allowance,
            epochs=enough if self.epochs is None else as_count(self.epochs, "epochs"),
            batch_size=batch_size,
            optimizer=self.optimizer,
            warmup=as_fraction(self.warmup, "warmup", zero=True, one=True),
            attack=Plan.of(self.steps, self.step_size, self.restarts),
        )

    def _evaluation(self) -> tuple[Plan, float]:
        plan = Plan.of(self.eval_steps, self.eval_step_size, self.eval_restarts, "eval_")
        return plan, math.inf if self.proof_time == math.inf else as_radius(self.proof_time, "proof_time")


class _FirstClasses(nn.Module):
    """Drops the outputs that no label stands for, as when a sample lacks a rare class."""

    def __init__(self, classifier: Classifier, count: int) -> None:
        super().__init__()
        self.whole, self.classifier, self.count = classifier.model, classifier, count

    def forward(self, rows: Tensor) -> Tensor:
        return self.classifier.logits(rows)[:, : self.count]


def _as_device(device: Device | torch.device) -> torch.device:
    name = str(device)
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or such as "cuda:0", not {device!r}')
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name != "cpu" and (torch.device(name).index or 0) >= torch.cuda.device_count():
        raise ValueError(f'device is "{name}", but PyTorch finds no GPU there')
    return torch.device(name)
