"""Adversarial training as a scikit-learn estimator."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from certify._core.arguments import NormLike, Seed, as_count, as_fraction, as_generator, as_norm, as_radius
from certify._core.labels import as_labels
from certify._core.progress import progress_display
from certify._core.rows import as_rows, as_rows_like, row_shape
from certify._core.wording import counted
from certify._inputs import RobustLoss
from certify_kernels.execution import Device

from .allowance import Allowance
from .arguments import as_bounds, as_step_size
from .attack.pgd import BOX_ASSUMPTION, pgd
from .classifier import Classifier, Outputs
from .loaders import gathered
from .model_state import seeded, without_autocast
from .predictions import class_names, labels_by, output_numbers
from .training_loop import Recipe, train

_FEWEST_EPOCHS, _FEWEST_UPDATES = 2, 1800


class AdversarialTrainer(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Train a network on PGD examples in place of its rows. It is a learner for `certify.screen`.

    Parameters
    ----------
    make_model : callable
        Takes no argument and returns a new `torch.nn.Module`. Each fit calls it, under the seed.
    radius : float
        In the units of X. Radius 0 is ordinary training.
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
        `steps`, `step_size` and `restarts` of the `pgd` call in `robust_loss`.
    outputs : {"auto", "logits", "probabilities"}
        How to read the model, as for `pgd`.
    rng : int or numpy.random.Generator
    device : {"auto", "cpu", "cuda"}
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
        radius: float,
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
        outputs: Outputs = "auto",
        rng: Seed = 0,
        device: Device = "auto",
        progress: bool | None = None,
    ) -> None:
        self.make_model, self.radius, self.norm, self.bounds = make_model, radius, norm, bounds
        self.epochs, self.batch_size, self.optimizer, self.warmup = epochs, batch_size, optimizer, warmup
        self.steps, self.step_size, self.restarts = steps, step_size, restarts
        self.eval_steps, self.eval_step_size, self.eval_restarts = eval_steps, eval_step_size, eval_restarts
        self.outputs, self.rng, self.device, self.progress = outputs, rng, device, progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train a new model. X and y are as for `pgd`."""
        X, y = gathered(X, y)
        rows, shape = as_rows(X), row_shape(X)
        labels, recipe = as_labels(y, len(rows)), self._recipe(rows, shape)
        self._evaluation()  # A mistake there should not wait for the end of training.
        device = _as_device(self.device)
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            without_autocast(),
            seeded(as_generator(self.rng), device) as draws,
        ):
            classifier = Classifier(
                self._new_model().to(device).eval(), rows, shape, self.outputs, len(labels.classes)
            )
            classes = class_names(labels, classifier.n_classes)
            if not 2 <= len(classes) <= classifier.n_classes:
                raise ValueError(
                    f"y has {counted(len(classes), 'different label')}, and the model has "
                    f"{classifier.n_classes} classes"
                )
            if len(classes) < classifier.n_classes:
                narrowed = _FirstClasses(classifier, len(classes)).eval()
                classifier = Classifier(narrowed, rows, shape, "logits")
            numbers = output_numbers(labels, len(classes), classes)[0]
            with progress_display(self.progress)("Training") as advance:
                self.loss_curve_ = train(classifier, rows, numbers, recipe, draws, advance)
        self.model_, self.classes_, self._classifier = classifier.model, classes, classifier
        self._template = X.iloc[:0] if hasattr(X, "iloc") else np.empty((0, *shape))
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The label of each row."""
        rows = self._rows(X)
        return labels_by(self._classifier, self.classes_, rows)

    def robust_loss(self, X: Any, y: Any = None) -> RobustLoss:
        """The share of these rows that PGD breaks. It is empirical: a stronger attack may find more."""
        X, y = gathered(X, y)
        rows, classifier = self._rows(X), self._classifier
        numbers = output_numbers(as_labels(y, len(rows)), len(self.classes_), self.classes_)[0]
        found = pgd(
            self.model_,
            rows.reshape(len(rows), *classifier.row_shape),
            np.maximum(numbers, 0),
            as_radius(self.radius),
            norm=self.norm,
            bounds=self.bounds,
            outputs=classifier.reading,
            output_key=classifier.key,
            rng=self.rng,
            progress=self.progress,
            **self._evaluation(),
        )
        notes = (*([] if self.bounds is None else [BOX_ASSUMPTION]), *found.warnings)
        return RobustLoss(found.success | (numbers < 0), found.radius, found.norm, "lower", notes)

    def _rows(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        return as_rows_like(X, "the new rows", self._template)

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

    def _recipe(self, rows: NDArray[Any], shape: tuple[int, ...]) -> Recipe:
        batch_size = as_count(self.batch_size, "batch_size")
        enough = max(_FEWEST_EPOCHS, math.ceil(_FEWEST_UPDATES / math.ceil(len(rows) / batch_size)))
        if not (self.optimizer is None or callable(self.optimizer)):
            raise TypeError("optimizer must be a function of the parameters, such as torch.optim.Adam")
        return Recipe(
            radius=as_radius(self.radius),
            allowance=Allowance(
                as_norm(self.norm), np.ones(rows.shape[1]), as_bounds(self.bounds, rows, shape)
            ),
            epochs=enough if self.epochs is None else as_count(self.epochs, "epochs"),
            batch_size=batch_size,
            optimizer=self.optimizer,
            warmup=as_fraction(self.warmup, "warmup", zero=True, one=True),
            steps=as_count(self.steps, "steps"),
            step_size=as_step_size(self.step_size),
            restarts=as_count(self.restarts, "restarts"),
        )

    def _evaluation(self) -> dict[str, Any]:
        return {
            "steps": as_count(self.eval_steps, "eval_steps"),
            "step_size": as_step_size(self.eval_step_size, "eval_step_size"),
            "restarts": as_count(self.eval_restarts, "eval_restarts"),
        }


class _FirstClasses(nn.Module):
    """Drops the outputs that no label stands for, as when a sample lacks a rare class."""

    def __init__(self, classifier: Classifier, count: int) -> None:
        super().__init__()
        self.whole, self.classifier, self.count = classifier.model, classifier, count

    def forward(self, rows: Tensor) -> Tensor:
        return self.classifier.logits(rows)[:, : self.count]


def _as_device(device: Device) -> torch.device:
    if device not in ("auto", "cpu", "cuda"):
        raise ValueError(f'device must be "auto", "cpu" or "cuda", not {device!r}')
    if device == "cuda" and not torch.cuda.is_available():
        raise ValueError('device is "cuda", but PyTorch finds no GPU')
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")
