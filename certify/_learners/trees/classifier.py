"""The scikit-learn classifier."""

import copy
from dataclasses import replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import _check_sample_weight, check_is_fitted

from certify._core.arguments import NormLike, Seed, as_count, as_fraction, as_generator
from certify._core.arrays import Floats, Indices
from certify._core.data_warnings import warn
from certify._core.labels import Labels
from certify._core.saving import Output, PathLike, write_text
from certify._core.settings import as_execution
from certify._core.slices import row_slices
from certify._core.wording import listed
from certify._data import Sample, Table, column_divisors, require_inside, within_image_range
from certify._models import deadline_after, risk_on_sample
from certify._threat import Threat
from certify_kernels import Execution
from certify_kernels.boosting import boost
from certify_kernels.cpu.workers import Workers

from ..base import RobustClassifier
from ..linear import MOST_CLASSES
from ..protocol import RobustLoss
from .binning import BinEdges, TrainingRows, boxes_of
from .coding import FeatureCoding
from .fitted import FittedTrees
from .xgboost_file import xgboost_json


class RobustTreeClassifier(RobustClassifier):
    """Boosted trees for two or more classes, trained against every move that a threat allows.

    It lowers a bound on the loss in which each tree gives a row the worst leaf that the attacker can reach.
    Rows whose label is very unlikely count less, so wrong labels need no separate step. Training proves
    nothing: `model_risk` on other rows does, and is quick on these trees. See docs/robust-trees.md.

    Parameters
    ----------
    radius : float or Threat
        The attack's radius, in the units of X. With 0 this is ordinary boosting. Free columns are not used.
    norm : {"inf", 1, 2}
        Training takes the box that encloses the ball, so it suits l-infinity best.
    robustness : float
        The share of each row's weight that goes to its worst case, from 0 to 1. The rest goes to the row as
        it is. A lower share buys clean accuracy with risk.
    n_estimators : int
        The number of trees. Each leaf has a score for every class.
    learning_rate : float
        It scales each tree, after being multiplied by log2 of the number of classes, up to 1.
    max_depth : int
        Most trees stop sooner, where no split gains clearly more than noise would.
    class_weight : dict or "balanced", optional
    random_state : int, Generator or None
        The same rows and seed give the same model on any number of threads.
    n_jobs, progress
        As in `risk_floor`.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_, feature_importances_
        As in scikit-learn's ensembles.

    Examples
    --------
    >>> import numpy as np
    >>> X, y = np.r_[0:20, 30:50][:, None], ["low"] * 20 + ["high"] * 20
    >>> model = RobustTreeClassifier(radius=4).fit(X, y)
    >>> print(model.robust_loss([[20], [22]], ["low", "low"]))
    The model's robust loss within l-infinity radius 4 is 50.0%, 1 of 2 rows (proved).
    """

    _rules = "kept"

    def __init__(
        self,
        radius: float | Threat = 0.0,
        norm: NormLike = "inf",
        *,
        robustness: float = 0.8,
        n_estimators: int = 200,
        learning_rate: float = 0.1,
        max_depth: int = 16,
        class_weight: dict[Any, float] | str | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.radius = radius
        self.norm = norm
        self.robustness = robustness
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on rows of any shape, or on a table.

        Weights that are all whole numbers count as repeats of their rows. Of others, only the ratios count.
        """
        return self._fit(X, y, sample_weight, as_execution(n_jobs=self.n_jobs, progress=self.progress))

    def _fit(self, X: Any, y: Any, sample_weight: Any, execution: Execution) -> Self:
        robustness = as_fraction(self.robustness, "robustness", zero=True, one=True)
        learning_rate = as_fraction(self.learning_rate, "learning_rate", one=True)
        n_trees, max_depth = (
            as_count(self.n_estimators, "n_estimators"),
            as_count(self.max_depth, "max_depth"),
        )
        rng = as_generator(self.random_state)
        self.__dict__.pop("_trees", None)
        sample = self._training_sample(X, y)
        self._spreads, self._read_as_numbers = column_divisors(sample), _categories_as_numbers(sample.table)
        with execution.progress("Growing trees") as advance, Workers(execution.n_threads) as workers:
            rows = self._training_rows(within_image_range(sample)[0], sample_weight)
            binning = BinEdges.of(rows, rng)
            trees = boost(
                boxes_of(rows, binning, robustness, workers),
                len(self.classes_),
                n_trees=n_trees,
                learning_rate=learning_rate,
                max_depth=max_depth,
                rng=rng,
                workers=workers,
                advance=advance,
            )
        self._coding, self._trees = rows.coding, FittedTrees.of(trees, binning)
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return a score for each class or, with two classes, the second's lead over the first."""
        sums = self._sums(X)
        return sums[:, 0] if len(self.classes_) == 2 else sums

    def predict_proba(self, X: Any) -> Floats:
        """Return a probability for each class. Robust training does not keep these calibrated."""
        sums = self._sums(X)
        if len(self.classes_) == 2:
            return np.hstack([1 - expit(sums), expit(sums)])
        return np.asarray(softmax(sums, axis=1))

    def predict(self, X: Any) -> NDArray[Any]:
        """Give each row the label with the highest score, or the first of equal ones."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(np.int64) if scores.ndim == 1 else scores.argmax(axis=1)]

    def robust_loss(self, X: Any, y: Any = None) -> RobustLoss:
        """Measure the share of the rows that some allowed move takes to another label, as `model_risk` does.

        It is exact, unless the search leaves a row undecided; then it is an upper bound.
        """
        sample, codes = self._labelled_queries(X, y)
        if len(self.classes_) == 1:
            return RobustLoss(codes > 0, sample.threat, bound="exact")
        # A row with a label that the model never saw fails, whatever the search says of it.
        is_known, attacks = codes < len(self.classes_), sample.goal.attacks(codes)
        sample = replace(sample, labels=Labels(np.where(is_known, codes, 0).astype(np.int32), self.classes_))
        sample, model = sample.under(sample.threat), self
        if sample.table.names is None:
            # The search leaves out an array's ignored columns, so the model must too.
            model = copy.copy(self)
            model._remember(sample := replace(sample, table=replace(sample.table, _whole=None)))
        execution = as_execution(n_jobs=self.n_jobs, progress=self.progress)
        risk = risk_on_sample(
            model,
            sample,
            execution,
            delta=0.05,
            seed=0,
            deadline=deadline_after(None),
            divisors=self._spreads,
        )
        is_exact = np.all(risk.safe | risk.attacked | ~is_known)
        return RobustLoss(
            ~(risk.safe & is_known),
            risk.threat,
            bound="exact" if is_exact else "upper",
            assumptions=within_image_range(sample)[1],
            attacks=attacks if attacks.any() else None,
        )

    def save(self, path: PathLike) -> None:
        """Write an XGBoost JSON model, which predicts the same without this library.

        It needs XGBoost 3.2 or later, where class i is `classes_[i]`. Only an earlier such file is replaced.
        """
        check_is_fitted(self)
        if len(self.classes_) < 2:
            raise ValueError("XGBoost has no classifier of one class, and y had only one label")
        if self._read_as_numbers:
            warn(
                f"The categories of {listed(self._read_as_numbers)} were taken as numbers, as under any "
                "plain radius. Give them to XGBoost as numbers too, or it will take their codes."
            )
        table, (places, n_inputs) = self._table, self._input_places()
        names = table.names if n_inputs == table.n_columns else None
        categories, classes = self._coding.categories(table), self.classes_.tolist()
        write_text(
            path, xgboost_json(self._trees, places, n_inputs, names, categories, classes), Output.MODEL
        )

    @property
    def feature_importances_(self) -> Floats:
        """Each input's share of the gain of all splits."""
        check_is_fitted(self)
        (places, n_inputs), features = self._input_places(), self._trees.tests["feature"]
        gains = np.bincount(places[features[features >= 0]], self._trees.gains[features >= 0], n_inputs)
        return np.asarray(gains / (gains.sum() or 1))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_trees")

    @property
    def _table(self) -> Table:
        assert self._trained_on is not None
        return self._trained_on.table

    def _input_places(self) -> tuple[Indices, int]:
        """Find the table's columns among the inputs, and count those. An array keeps its ignored columns."""
        table = self._table
        if table.names is not None or table._whole is None:
            return np.arange(table.n_columns), table.n_columns
        return np.array([column.key for column in table.columns], np.int64), table._whole.n_columns

    def _training_rows(self, sample: Sample, sample_weight: Any) -> TrainingRows:
        if len(self.classes_) > MOST_CLASSES:
            raise ValueError(
                f"y has {len(self.classes_):,} labels, and RobustTreeClassifier takes at most "
                f"{MOST_CLASSES}; is y an id or a quantity?"
            )
        if sample.moves.norm.by_direction:
            raise ValueError(
                'trees test one column at a time, so they cannot withstand norm="cosine"; use '
                "RobustLinearClassifier"
            )
        require_inside(sample.table, sample.moves.bounds, "X")
        values, labels = np.asarray(sample.table.values[:]), sample.labels.codes
        weights = _check_sample_weight(sample_weight, labels, dtype=np.float64, ensure_non_negative=True)
        counts = np.ones(len(weights)) if (weights % 1).any() else weights
        if self.class_weight is not None:
            of_class = compute_class_weight(
                self.class_weight, classes=self.classes_, y=sample.labels.values, sample_weight=weights
            )
            if not (of_class >= 0).all():
                raise ValueError(f"class_weight must not be negative, and it is {self.class_weight!r}")
            weights = weights * np.where(weights > 0, of_class[labels], 0)
        if not 0 < weights.sum() < np.inf:
            raise ValueError("the weights of the rows must be finite, and not all zero")
        if not (kept := weights > 0).all():
            values, labels, weights, counts = values[kept], labels[kept], weights[kept], counts[kept]
        return TrainingRows(
            values,
            labels,
            weights * (counts.sum() / weights.sum()),
            counts,
            sample.goal.attacks(labels),
            sample.moves.scaled(self._spreads),
            FeatureCoding.of(sample.table, values, labels, counts),
        )

    def _sums(self, X: Any) -> Floats:
        rows = self._queries(X).table.values
        with Workers(as_execution(n_jobs=self.n_jobs).n_threads) as workers:
            parts = (self._coding.features(rows[part]) for part in row_slices(rows))
            return np.concatenate([self._trees.sums(features, workers) for features in parts])


def _categories_as_numbers(table: Table) -> list[Any]:
    """Name the columns that the caller's frame holds as categories, and the table as numbers."""
    if table.frame is None:
        return []
    types, numbers = table.frame.schema, [column for column in table.columns if not column.categories]
    return [column.name for column in numbers if types[column.key] in (nw.Categorical, nw.Enum)]
