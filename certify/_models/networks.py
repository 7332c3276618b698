"""Networks: torch modules, `AdversarialTrainer` and scikit-learn's MLPClassifier, bare or in a pipeline."""

import itertools
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from certify._core.labels import Labels

from .moves import Floats, Indices, Mask
from .problem import Findings, Problem, Search, Unsupported

if TYPE_CHECKING:
    from certify._networks import Examiner

_MOST_VARIANTS = 1024
_ROUNDS = 5
_FEWEST_VALUES_AT_ONCE = 4096
_ROWS_INSPECTED = 64


def as_estimator(
    model: Any, rows: Any, row_shape: tuple[int, ...], labels: Labels, classes: Any = None
) -> Any:
    """A torch module with `predict` and `classes_` added, and any other model as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        return model
    from certify._networks import LabelledModule

    return LabelledModule(model, rows, row_shape, labels, classes)


def search_for(problem: Problem) -> Search | None:
    # A subclass that predicts in its own way is no longer the network that its weights describe.
    owner = getattr(getattr(type(problem.estimator), "predict", None), "__qualname__", "").split(".")[0]
    if owner not in ("MLPClassifier", "LabelledModule", "AdversarialTrainer"):
        return None
    if owner == "MLPClassifier" and problem.estimator.n_outputs_ not in _output_counts(problem.estimator):
        raise Unsupported("the MLPClassifier does not choose one of several classes")
    try:
        import certify._networks  # noqa: F401
    except ModuleNotFoundError:
        raise Unsupported("proofs for networks need the `torch` extra") from None
    return _NetworkSearch(problem)


def _output_counts(perceptron: Any) -> tuple[int, ...]:
    n_classes = len(perceptron.classes_)
    return (n_classes,) if perceptron.out_activation_ == "softmax" else (1,) if n_classes == 2 else ()


class _NetworkSearch:
    """A free category or blank has few states, so a row is examined once for each choice of them all."""

    def __init__(self, problem: Problem) -> None:
        from certify._networks import classifier_of, preprocessed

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
        self._examiners: dict[bytes, Examiner] = {}
        self._whole = self._examiner(np.zeros(len(self._moving), bool))
        self.obstacle = self._whole.obstacle
        self._efforts = np.zeros(len(problem.rows), np.int64)
        self._found, self._safe = np.zeros((2, len(problem.rows)), bool)
        self._examples = problem.rows.copy()
        classes = problem.estimator.classes_
        self._labels = problem.outputs_of_labels(classes)
        answers = problem.codes_of(classes)[self._whole.outputs(self._inputs(sample))]
        if np.mean(answers == problem.predict(sample)) < 0.9:  # Near a tie they may differ by rounding.
            raise Unsupported("the model's predictions are not those of its network")

    @property
    def method(self) -> str:
        if self.obstacle is not None:
            return "projected gradient descent"
        return (
            "projected gradient descent, and linear bound propagation with a margin for the worst rounding "
            f"of plain {self._whole.precision} arithmetic"
        )

    def attempt(self, indices: Indices, effort: int, deadline: float) -> Findings:
        if len(due := indices[self._efforts[indices] <= effort]):
            # A round on two small rows costs as much as on a hundred, so later rows are examined with them.
            is_waiting = (self._efforts == effort) & ~(self._found | self._safe)
            is_waiting[due] = False
            room = max(0, _FEWEST_VALUES_AT_ONCE // self._classifier.n_values - len(due))
            self._examine(np.append(due, np.flatnonzero(is_waiting)[:room]), effort, deadline)
        spent = np.full(len(indices), effort + 1 >= self._whole.n_efforts)
        return Findings(
            examples=self._examples[indices],
            found=self._found[indices],
            safe=self._safe[indices],
            spent=spent,
        )

    def _examine(self, indices: Indices, effort: int, deadline: float) -> None:
        rows, labels, n_moving = self.problem.rows[indices], self._labels[indices], len(self._moving)
        examples, found, safe = rows.copy(), np.zeros(len(rows), bool), np.ones(len(rows), bool)
        for examiner, owners, variants in self._variants(rows):
            inputs, outputs = self._inputs(variants), labels[owners]
            broken, points = examiner.attack(inputs, outputs, effort, self.problem.rng, deadline)
            cells = variants[:, self._moving]
            variants[:, self._moving] = np.where(np.isnan(cells), cells, points[:, :n_moving])
            examples[owners[broken]], found[owners[broken]] = variants[broken], True
            safe &= ~found
            tried = safe[owners]
            safe[owners[tried][~examiner.prove(inputs[tried], outputs[tried], effort, deadline)]] = False
        self._examples[indices] = self.problem.moves.pulled_in(rows, examples)
        self._found[indices], self._safe[indices], self._efforts[indices] = found, safe, effort + 1

    def _variants(self, rows: Floats) -> Iterator[tuple["Examiner", Indices, Floats]]:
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
                yield self._examiner(pattern), owners[alike], variants[alike]

    def _inputs(self, rows: Floats) -> Floats:
        """The numbers that move, and then each feature less what those add to it."""
        if self._is_bare:
            return rows
        features = self.problem.features
        moves_on = self._follows & ~np.isnan(rows[:, features.source])
        offsets = np.where(moves_on, features.offset, features.transform(rows))
        return np.hstack([np.nan_to_num(rows[:, self._moving]), offsets])

    def _examiner(self, blanks: Mask) -> "Examiner":
        from certify._networks import Allowance, Examiner

        if (key := blanks.tobytes()) not in self._examiners:
            moves, n_offsets = self.problem.moves, self._classifier.n_values - len(blanks)

            def padded(values: Floats, fill: float) -> Floats:
                return np.append(np.where(blanks, fill, values[self._moving]), np.full(n_offsets, fill))

            box = padded(moves.low, -np.inf), padded(moves.high, np.inf)
            allowance = Allowance(
                moves.norm, padded(moves.budgets, 0), box if np.isfinite(box).any() else None
            )
            self._examiners[key] = Examiner(self._classifier, moves.radius, allowance)
        return self._examiners[key]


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
