"""Networks: torch modules, `AdversarialTrainer` and scikit-learn's MLPClassifier, bare or in a pipeline."""

import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from certify._core.arrays import Floats, Indices, Mask
from certify._core.labels import Labels

from .problem import Problem, ScoreComparison, Search, SearchResult, Unsupported
from .supported import is_known, require_known_options

if TYPE_CHECKING:
    from .networks import Allowance

_MOST_VARIANTS = 1024
_ROUNDS = 5
_FEWEST_VALUES_AT_ONCE = 4096
_ROWS_INSPECTED = 64
_ACTIVATIONS = ("relu", "tanh", "logistic", "identity")
_TRAINING_OPTIONS = (
    "hidden_layer_sizes solver alpha batch_size learning_rate learning_rate_init power_t max_iter shuffle "
    "random_state tol verbose warm_start momentum nesterovs_momentum early_stopping validation_fraction "
    "beta_1 beta_2 epsilon n_iter_no_change max_fun"
)


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseNetwork:
    """Dense layers with ReLUs between them, as read from a file, under the names of an MLPClassifier's."""

    classes_: Any
    coefs_: list[Any]
    intercepts_: list[Any]
    out_activation_: str
    logits: Callable[[Any], Floats]
    """By the library that the file was made for."""
    activation: str = "relu"


def as_estimator(
    model: Any, rows: Any, row_shape: tuple[int, ...], labels: Labels, classes: Any = None
) -> Any:
    """A torch module with `predict` and `classes_` added, and any other model as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        return model
    from .networks import LabelledModule

    return LabelledModule(model, rows, row_shape, labels, classes)


def search_for(problem: Problem) -> Search | None:
    estimator = problem.estimator
    if is_known(estimator, "sklearn.neural_network", "MLPClassifier"):
        require_known_options(estimator, _TRAINING_OPTIONS, activation=_ACTIVATIONS)
        if estimator.n_outputs_ not in _output_counts(estimator):
            raise Unsupported("the MLPClassifier does not choose one of several classes")
    elif not (
        isinstance(estimator, DenseNetwork)
        or is_known(estimator, "certify._models.networks.predictions", "LabelledModule")
        or is_known(estimator, "certify._models.networks.trainer", "AdversarialTrainer")
    ):
        return None
    try:
        import certify._models.networks  # noqa: F401
    except ModuleNotFoundError:
        raise Unsupported("proofs for networks need the `torch` extra") from None
    return _NetworkSearch(problem)


def _output_counts(perceptron: Any) -> tuple[int, ...]:
    n_classes = len(perceptron.classes_)
    return (n_classes,) if perceptron.out_activation_ == "softmax" else (1,) if n_classes == 2 else ()


class _NetworkSearch:
    """A free category or blank has few states, so a row is examined once for each choice of them all."""

    def __init__(self, problem: Problem) -> None:
        from .networks import Examiner, classifier_of, preprocessed

        moves, features = problem.moves, problem.features
        self.problem, self.rounds, self._states = problem, _ROUNDS, _states(problem)
        self._moving = np.flatnonzero((moves.budgets > 0) & (moves.n_categories == 0))
        sample = problem.rows[:: -(-len(problem.rows) // _ROWS_INSPECTED)]
        given = features.transform(sample)
        self._classifier = classifier_of(problem.estimator, given)
        if self._classifier.n_values != given.shape[1]:
            raise Unsupported("the trainer ignores columns of an array; drop them, or name them in a frame")
        columns = np.arange(len(moves.budgets))
        self._is_bare = (
            not self._states
            and np.array_equal(features.source, np.where(moves.budgets > 0, columns, -1))
            and bool(((features.slope == 1) & (features.offset == 0))[self._moving].all())
            and np.isnan(features.if_missing[self._moving]).all()
            and np.array_equal(given, sample)
        )
        if self._is_bare:
            self._moving = columns
        else:
            self._follows = np.isin(features.source, self._moving) & (features.slope != 0)
            places = np.where(self._follows, np.searchsorted(self._moving, features.source), 0)
            slopes = np.where(self._follows, features.slope, 0)
            self._classifier = preprocessed(self._classifier, places, slopes, self._inputs(sample))
        allowance = self._allowance(np.zeros(len(self._moving), bool))
        self._examiner, self._is_too_slow = Examiner(self._classifier, moves.radius, allowance), False
        self._efforts = np.zeros(len(problem.rows), np.int64)
        self._found, self._safe = np.zeros((2, len(problem.rows)), bool)
        self._examples = problem.rows.copy()
        self._labels = problem.outputs_of_labels(problem.estimator.classes_)

    @property
    def obstacle(self) -> str | None:
        return self._examiner.obstacle

    @property
    def method(self) -> str:
        if self.obstacle is not None or self._examiner.trace is None:
            return "projected gradient descent"
        return (
            "projected gradient descent, and linear bound propagation with a margin for the worst rounding "
            f"of plain {self._examiner.precision} arithmetic"
        )

    def compare(self, rows: Floats, points: Floats) -> ScoreComparison:
        """The examiner compares a module with its trace. An MLP or a file is also asked for its scores."""
        from scipy.special import softmax

        estimator, (logits, tolerance) = self.problem.estimator, self._examiner.logits(self._inputs(points))
        if self.obstacle is not None:
            raise Unsupported(self.obstacle)
        classes, feed = self.problem.codes_of(estimator.classes_), self.problem.features.feed
        own = estimator.logits(feed(points)) if isinstance(estimator, DenseNetwork) else None
        found = ScoreComparison.of_classes(logits, own, tolerance, classes)
        if not hasattr(estimator, "predict_proba"):
            return found
        return replace(found, read=softmax(logits, axis=1), own=estimator.predict_proba(feed(points)))

    def attempt(self, indices: Indices, effort: int, deadline: float) -> SearchResult:
        if len(due := indices[self._efforts[indices] <= effort]):
            # A round on two small rows costs as much as on a hundred, so later rows are examined with them.
            is_waiting = (self._efforts == effort) & ~(self._found | self._safe)
            is_waiting[due] = False
            room = max(0, _FEWEST_VALUES_AT_ONCE // self._classifier.n_values - len(due))
            room = min(room, self._classifier.rows_per_pass or room)
            self._examine(np.append(due, np.flatnonzero(is_waiting)[:room]), effort, deadline)
        spent = np.full(len(indices), effort + 1 >= self._examiner.n_efforts)
        return SearchResult(
            examples=self._examples[indices],
            found=self._found[indices],
            safe=self._safe[indices],
            spent=spent,
        )

    def _examine(self, indices: Indices, effort: int, deadline: float) -> None:
        rows, labels, n_moving = self.problem.rows[indices], self._labels[indices], len(self._moving)
        examples, found, safe = rows.copy(), np.zeros(len(rows), bool), np.ones(len(rows), bool)
        for allowance, owners, variants in self._variants(rows):
            inputs, outputs = self._inputs(variants), labels[owners]
            broken, points = self._examiner.attack(
                inputs, outputs, effort, self.problem.rng, deadline, allowance
            )
            found[owners[broken]] = True
            safe &= ~found
            tried = safe[owners]
            proved, points[tried] = self._prove(inputs[tried], outputs[tried], effort, deadline, allowance)
            safe[owners[tried][~proved]] = False
            cells = variants[:, self._moving]
            variants[:, self._moving] = np.where(np.isnan(cells), cells, points[:, :n_moving])
            kept = broken | safe[owners]
            examples[owners[kept]] = variants[kept]
        if self.obstacle is not None:
            if self._safe.any():
                raise Unsupported(self.obstacle)
            safe[:] = False
        self._examples[indices] = self.problem.moves.pulled_in(rows, examples)
        self._found[indices], self._safe[indices], self._efforts[indices] = found, safe, effort + 1

    def _prove(
        self, inputs: Floats, outputs: Indices, effort: int, deadline: float, allowance: "Allowance"
    ) -> tuple[Mask, Floats]:
        """One proof about a slow network can outlast the limit, so the attack keeps half of the time."""
        if self._classifier.rows_per_pass is None or not len(inputs):
            return self._examiner.prove(inputs, outputs, effort, deadline, allowance)
        now = time.monotonic()
        share = 0 if self._is_too_slow else (deadline - now) / 2
        proved, points = self._examiner.prove(inputs, outputs, effort, now + share, allowance)
        self._is_too_slow |= not proved.any() and time.monotonic() - now > share / 2
        return proved, points

    def _variants(self, rows: Floats) -> Iterator[tuple["Allowance", Indices, Floats]]:
        """The rows in every state, grouped by their blanks, with the row that each variant comes from."""
        choices = np.array(list(itertools.product(*self._states.values())))
        for part in np.array_split(
            choices, min(len(choices), -(-len(choices) * len(rows) // _MOST_VARIANTS))
        ):
            owners = np.repeat(np.arange(len(rows)), len(part))
            variants = rows[owners]
            variants[:, list(self._states)] = np.tile(part, (len(rows), 1))
            blanks = np.isnan(variants[:, self._moving])
            patterns = {pattern.tobytes(): pattern for pattern in blanks}
            for pattern in patterns.values():
                alike = (blanks == pattern).all(1)
                yield self._allowance(pattern), owners[alike], variants[alike]

    def _inputs(self, rows: Floats) -> Floats:
        """The numbers that move, and then each feature less what those add to it."""
        if self._is_bare:
            return rows
        features = self.problem.features
        moves_on = self._follows & ~np.isnan(rows[:, features.source])
        offsets = np.where(moves_on, features.offset, features.transform(rows))
        return np.hstack([np.nan_to_num(rows[:, self._moving]), offsets])

    def _allowance(self, blanks: Mask) -> "Allowance":
        from .networks import Allowance

        moves, n_offsets = self.problem.moves, self._classifier.n_values - len(blanks)

        def padded(values: Floats, fill: float) -> Floats:
            return np.append(np.where(blanks, fill, values[self._moving]), np.full(n_offsets, fill))

        box = padded(moves.low, -np.inf), padded(moves.high, np.inf)
        return Allowance(moves.norm.name, padded(moves.budgets, 0), box if np.isfinite(box).any() else None)


def _states(problem: Problem) -> dict[int, list[float]]:
    """For each free column that has a choice of them. One present value stands for all those of a number."""
    moves, states = problem.moves, {}
    may_be_blank = moves.may_blank | np.isnan(problem.rows).any(0)
    for column in np.flatnonzero(moves.free & (may_be_blank | (moves.n_categories > 0))).tolist():
        present = range(moves.n_categories[column]) or [np.clip(0, moves.low[column], moves.high[column])]
        states[column] = [*map(float, present), *[np.nan] * int(may_be_blank[column])]
    if (count := math.prod(map(len, states.values()))) > _MOST_VARIANTS:
        raise Unsupported(
            f"the free categories and blanks make {count:,} combinations, and a network is examined for "
            f"{_MOST_VARIANTS:,} at most"
        )
    return states
