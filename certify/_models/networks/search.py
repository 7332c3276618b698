"""Networks as a kind of model for `model_risk`: a torch module, an `AdversarialTrainer`, an MLPClassifier.

Every model is shown to this module, so it imports torch only once a model has turned out to be a network."""

import copy
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify._core.arrays import Floats, Indices, Mask
from certify._core.labels import Labels
from certify._threat import Moves

from ..expressions import Link
from ..problem import Problem, ScoreComparison, Search, SearchResult, Unsupported
from ..supported import is_known, require_known_options
from .states import States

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
class StoredNetwork:
    """A network that was read from a file."""

    classes_: Any
    module: Callable[[], Any]
    """Builds it as a torch module that gives probabilities, or raises `Unsupported`."""
    logits: Callable[[Any], Floats]
    """Computes the logits with the library that the file was made for."""
    link: Link | None = None
    """How the file's probability follows from the logits, if that is known."""


def is_module(model: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)


def as_estimator(
    model: Any, rows: Any, row_shape: tuple[int, ...], labels: Labels, classes: Any = None
) -> Any:
    """Give a torch module `predict` and `classes_`. Any other model comes back as it is."""
    if not is_module(model):
        return model
    from .estimators import LabelledModule

    return LabelledModule(model, rows, row_shape, labels, classes)


def search_for(problem: Problem) -> Search | None:
    estimator = problem.estimator
    if is_known(estimator, "sklearn.neural_network", "MLPClassifier"):
        require_known_options(estimator, _TRAINING_OPTIONS, activation=_ACTIVATIONS)
        if estimator.n_outputs_ not in _output_counts(estimator):
            raise Unsupported("the MLPClassifier does not choose one of several classes")
    elif not (
        isinstance(estimator, StoredNetwork)
        or is_known(estimator, "certify._models.networks.estimators", "LabelledModule")
        or is_known(estimator, "certify._learners.adversarial", "AdversarialTrainer")
    ):
        return None
    try:
        import torch  # noqa: F401
    except ModuleNotFoundError:
        raise Unsupported("proofs for networks need the `torch` extra") from None
    return _NetworkSearch(problem)


def _output_counts(perceptron: Any) -> tuple[int, ...]:
    n_classes = len(perceptron.classes_)
    return (n_classes,) if perceptron.out_activation_ == "softmax" else (1,) if n_classes == 2 else ()


class _NetworkSearch:
    """Hands the rows of a problem to a `NetworkAnalyzer`, with any preprocessing made part of the network."""

    def __init__(self, problem: Problem) -> None:
        from .analyzer import NetworkAnalyzer
        from .estimators import classifier_of, preprocessed

        moves, features = problem.moves, problem.features
        features.require_straight("a network")
        self.problem, self.rounds, self._states = problem, _ROUNDS, States(moves, problem.rows)
        parents = np.array([place for rule in moves.derived for place in rule.parents], np.int64)
        self._moving = np.union1d(np.flatnonzero(self._states.are_searched), parents)
        sample = problem.rows[:: -(-len(problem.rows) // _ROWS_INSPECTED)]
        given = features.transform(sample)
        self._classifier = classifier_of(problem.estimator, given)
        if self._classifier.n_values != given.shape[1]:
            raise Unsupported("the trainer ignores columns of an array; drop them, or name them in a frame")
        columns = np.arange(moves.n_columns)
        self._takes_rows_as_they_are = (
            not self._states.columns
            and np.array_equal(features.source, np.where(moves.fixed, -1, columns))
            and bool(((features.slope == 1) & (features.offset == 0))[self._states.are_searched].all())
            and np.isnan(features.if_missing[self._states.are_searched]).all()
            and np.array_equal(given, sample)
        )
        if self._takes_rows_as_they_are:
            self._moving = columns
        else:
            self._follows = np.isin(features.source, self._moving) & (features.slope != 0)
            places = np.where(self._follows, np.searchsorted(self._moving, features.source), 0)
            slopes = np.where(self._follows, features.slope, 0)
            self._classifier = preprocessed(self._classifier, places, slopes, self._inputs(sample))
        if problem.cut is not None:
            if not problem.cut.is_finite:
                raise Unsupported("the model's probability never crosses its threshold")
            self._classifier = copy.copy(self._classifier)
            self._classifier.cut = problem.cut
        target = problem.output_of_target(problem.estimator.classes_)
        self._analyzer = NetworkAnalyzer(
            self._classifier,
            self._input_moves(np.zeros(len(self._moving), bool), 0),
            None if target < 0 or self._classifier.n_classes == 2 else target,
        )
        self._attacks = problem.goal.attacks(problem.labels)
        self._is_too_slow = False
        self._rounds_done = np.zeros(len(problem.rows), np.int64)
        self._found, self._safe = np.zeros((2, len(problem.rows)), bool)
        self._examples = problem.rows.copy()
        self._labels = problem.outputs_of_labels(problem.estimator.classes_)

    @property
    def obstacle(self) -> str | None:
        return self._analyzer.obstacle

    @property
    def method(self) -> str:
        if self.obstacle is not None or self._analyzer.trace is None:
            return "projected gradient descent"
        return (
            "projected gradient descent, and linear bound propagation with a margin for the worst rounding "
            f"of plain {self._analyzer.precision} arithmetic"
        )

    def compare(self, rows: Floats, points: Floats) -> ScoreComparison:
        """Compare the trace with an MLP's or a file's scores. The analyzer compares it with the module."""
        from scipy.special import softmax

        estimator, (logits, tolerance) = self.problem.estimator, self._analyzer.logits(self._inputs(points))
        if self.obstacle is not None:
            raise Unsupported(self.obstacle)
        if self.problem.cut is not None:
            logits = logits + np.array([0, self.problem.cut.middle])
        classes, feed = self.problem.codes_of(estimator.classes_), self.problem.features.feed
        own = estimator.logits(feed(points)) if isinstance(estimator, StoredNetwork) else None
        found = ScoreComparison.of_classes(logits, own, tolerance, classes)
        if not hasattr(estimator, "predict_proba"):
            return found
        return replace(found, read=softmax(logits, axis=1), own=estimator.predict_proba(feed(points)))

    def attempt(self, indices: Indices, effort: int, deadline: float) -> SearchResult:
        if len(due := indices[self._rounds_done[indices] <= effort]):
            # A round on two small rows costs as much as on a hundred, so later rows are analysed with them.
            is_waiting = (self._rounds_done == effort) & ~(self._found | self._safe) & self._attacks
            is_waiting[due] = False
            room = max(0, _FEWEST_VALUES_AT_ONCE // self._classifier.n_values - len(due))
            room = min(room, self._classifier.rows_per_pass or room)
            self._run_round(np.append(due, np.flatnonzero(is_waiting)[:room]), effort, deadline)
        spent = np.full(len(indices), effort + 1 >= self._analyzer.n_rounds)
        return SearchResult(
            examples=self._examples[indices],
            found=self._found[indices],
            safe=self._safe[indices],
            spent=spent,
        )

    def _run_round(self, indices: Indices, effort: int, deadline: float) -> None:
        rows, labels, n_moving = self.problem.rows[indices], self._labels[indices], len(self._moving)
        examples, found, safe = rows.copy(), np.zeros(len(rows), bool), np.ones(len(rows), bool)
        for moves, owners, variants in self._variants(rows, safe):
            inputs, outputs = self._inputs(variants), labels[owners]
            broken, points = self._analyzer.attack(inputs, outputs, effort, self.problem.rng, deadline, moves)
            found[owners[broken]] = True
            safe &= ~found
            tried = safe[owners]
            proved, points[tried] = self._prove(inputs[tried], outputs[tried], effort, deadline, moves)
            safe[owners[tried][~proved]] = False
            if (tried := tried & ~safe[owners]).any():
                broken[tried] = self._analyzer.are_attacks(
                    inputs[tried], outputs[tried], points[tried], moves
                )
                found[owners[broken]] = True
            cells = variants[:, self._moving]
            variants[:, self._moving] = np.where(np.isnan(cells), cells, points[:, :n_moving])
            kept = broken | safe[owners]
            examples[owners[kept]] = variants[kept]
        if self.obstacle is not None:
            if self._safe.any():
                raise Unsupported(self.obstacle)
            safe[:] = False
        self._examples[indices] = self.problem.moves.pulled_in(rows, examples)
        self._found[indices], self._safe[indices], self._rounds_done[indices] = found, safe, effort + 1

    def _prove(
        self, inputs: Floats, outputs: Indices, effort: int, deadline: float, moves: Moves
    ) -> tuple[Mask, Floats]:
        """Try proofs. One about a slow network can outlast the limit, so the attack keeps half the time."""
        if self._classifier.rows_per_pass is None or not len(inputs):
            return self._analyzer.prove(inputs, outputs, effort, deadline, moves)
        now = time.monotonic()
        share = 0 if self._is_too_slow else (deadline - now) / 2
        proved, points = self._analyzer.prove(inputs, outputs, effort, now + share, moves)
        self._is_too_slow |= not proved.any() and time.monotonic() - now > share / 2
        return proved, points

    def _variants(self, rows: Floats, safe: Mask) -> Iterator[tuple[Moves, Indices, Floats]]:
        """Yield the rows in every state, with the row that each one comes from.

        Those that have the same blanks, and as many changes left, come together. A row that its
        variants do not cover is cleared in `safe`.
        """
        for owners, variants, n_changes, uncovered in self._states.of(rows):
            safe[uncovered] = False
            keys = np.column_stack([np.isnan(variants[:, self._moving]), n_changes])
            for key in {key.tobytes(): key for key in keys}.values():
                alike = (keys == key).all(1)
                yield self._input_moves(key[:-1] > 0, int(key[-1])), owners[alike], variants[alike]

    def _inputs(self, rows: Floats) -> Floats:
        """Return the network's inputs: the numbers that move, then each feature less what those add to it."""
        if self._takes_rows_as_they_are:
            return rows
        features = self.problem.features
        moves_on = self._follows & ~np.isnan(rows[:, features.source])
        offsets = np.where(moves_on, features.offset, features.transform(rows))
        return np.hstack([np.nan_to_num(rows[:, self._moving]), offsets])

    def _input_moves(self, blanks: Mask, n_changes: int) -> Moves:
        """Return the moves on what `_inputs` gives, in which these blanks and the offsets are fixed.

        A variant has made `n_changes` already, to reach its state.
        """
        offsets = np.full(self._classifier.n_values - len(blanks), -1)
        moves = self._states.moves_after(n_changes)
        return moves.take(np.append(np.where(blanks, -1, self._moving), offsets), formulas=True)
