"""The adversarial risk of one model: the public call, its result, and the risk of each class."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, Unpack

import numpy as np

from certify._certificates import Document, write_certificate
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.arrays import Codes, Floats, Indices, Mask
from certify._core.assumptions import Assumption, applying
from certify._core.data_warnings import warn
from certify._core.labels import Labels, spelling
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, MUTED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.saving import PathLike
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.statistics import lower_limit, upper_limit
from certify._core.wording import (
    Evidence,
    confidence,
    counted,
    listed,
    percent_down,
    percent_up,
)
from certify._data import (
    Sample,
    as_sample,
    as_seed,
    column_divisors,
    one_of_each_group,
    require_inside,
    within_image_range,
)
from certify._threat import (
    Goal,
    Threat,
    UnderThreat,
    as_threat,
    attack_assumptions,
    inputs_of,
    other_rows_line,
    threat_lines,
    within,
)
from certify_kernels import Execution

from .certificates.proof import ModelProof, proof_of
from .encoding import encode_problem
from .files import matched_to, read_model
from .findings import Findings, hinted_only, searched
from .hints import HintAttack, Hints, with_training_rows
from .predictor import NOT_ASKED, Predictor
from .timing import Deadline, deadline_after

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Name = TypeVar("Name")

_NOTABLE_EXCESS = 0.05
_CLEAR_LEAD = 0.1
_COLUMNS_NAMED = 5
_COLUMNS_OF_A_NARROW_THREAT = 12
_CLASSES_NAMED, _CLASSES_DRAWN = 3, 10


@dataclass(frozen=True)
class ClassRisk:
    """The rows of one class by their verdict, and the limits for new inputs of that class.

    The counts are of the rows that the limits rest on, which with groups is one row of each. Only in a report
    can a limit be None, and that is where the same limit of the whole model is.
    """

    label: Any
    n_rows: int
    n_attacked: int
    n_misclassified: int
    n_safe: int
    lower_bound: float | None
    upper_bound: float | None

    @property
    def risk(self) -> float:
        """The share of its rows that are attacked."""
        return self.n_attacked / max(1, self.n_rows)


def class_risks(
    labels: Sequence[Any],
    codes: Codes,
    *,
    attacked: Mask,
    misclassified: Mask,
    safe: Mask,
    delta: float | None,
    two_sided: bool = True,
) -> dict[Any, ClassRisk]:
    """Bound the risk of each class, the worst first. All limits hold together with probability `1 - delta`.

    Given the labels of independent rows, each class's count is binomial, so `delta` is shared among the
    classes that have rows. A class with none has the limits 0 and 1, which cannot be wrong.
    """
    counts = np.transpose(
        [np.bincount(codes[rows], minlength=len(labels)) for rows in (..., attacked, misclassified, safe)]
    )
    n_present = max(1, int(np.count_nonzero(counts[:, 0])))
    risks = []
    for label, (n_rows, n_attacked, n_wrong, n_safe) in zip(labels, counts.tolist(), strict=True):
        lower = upper = None
        if delta is not None:
            share = delta / (2 * n_present)
            lower = lower_limit(n_attacked, n_rows, share)
            upper = upper_limit(n_rows - n_safe, n_rows, share) if two_sided else None
        risks.append(ClassRisk(label, n_rows, n_attacked, n_wrong, n_safe, lower, upper))
    risks.sort(key=lambda risk: (risk.lower_bound or 0, risk.risk), reverse=True)
    return {risk.label: risk for risk in risks}


def outstanding_class(risks: Iterable[ClassRisk], overall: float) -> ClassRisk | None:
    """Find the worst class whose risk is well above the share `overall`, and not by chance alone."""
    for risk in risks:
        least = (
            lower_limit(risk.n_attacked, risk.n_rows, 0.01) if risk.lower_bound is None else risk.lower_bound
        )
        if risk.risk >= overall + _NOTABLE_EXCESS and least > overall:
            return risk
    return None


def leading_columns(uses: Mapping[Name, int], n_movable: int, most: int) -> list[Name]:
    """List up to `most` columns that clearly more attacks change than the first column left unnamed.

    `uses` has the most used first. Where the columns tie, as pixels do, none is named.
    """
    counts = [*uses.values(), 0][: max(n_movable, len(uses))][: most + 1]
    return [
        name
        for name, count in zip(uses, counts, strict=False)
        if count - counts[-1] > max(_CLEAR_LEAD * count, 2 * math.sqrt(count))
    ]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelRisk(Result, UnderThreat):
    """What is known of one model on each test row, and the interval for its risk on new inputs.

    Attributes
    ----------
    lower_bound, upper_bound : float
        With probability `1 - delta`, the model's adversarial risk lies between them. If the threat has
        `sources` or a `target`, it is a share of the inputs that attack.
    by_class : dict
        For each label, the worst first, a `lower_bound` and an `upper_bound` of the risk on inputs with that
        label, from `n_attacked` and `n_safe` of `n_rows`. They hold together with probability `1 - delta`,
        and together with the interval of the whole with probability `1 - 2 * delta`.
    attacked, safe, undecided : boolean ndarray
        Each row is one of these. A row that the model gets wrong as it is counts as attacked, unless it may
        move and the answer is not the threat's `target`. Any other row that may not move is safe.
    misclassified : boolean ndarray
    examples
        In the form of X. For an attacked row, an input that the model gets wrong; for any other, the row.
    columns_used : dict
        For each column but the derived ones, how many of the attacks change it, the most used first.
    if_locked : dict
        If the call asked for it: for each column that can move, the least and the greatest number of
        attacking rows that still evade if that one column is locked. The best to lock is first.
    threshold : float or None
        For a model of two classes, the probability from which it predicts `positive_class`: the one given,
        a wrapper's, or the default. For a model that decides by a raw score, it is that score.
    positive_class
    decision_rule : str or None
        The same in words, which also say who wins a tie.
    methods : tuple of str
    obstacle : str or None
        What kept rows from being proved safe, other than time.
    out_of_time : bool
        Whether the time limit ended the search with rows still undecided.
    """

    evidence: ClassVar[Evidence] = "statistical"
    _shown = ("lower_bound", "upper_bound", "radius", "norm")

    threat: Threat
    delta: float
    attacked: Mask
    safe: Mask
    misclassified: Mask
    by_class: dict[Any, ClassRisk]
    columns_used: dict[str | int, int]
    threshold: float | None
    positive_class: Any
    decision_rule: str | None
    if_locked: dict[str | int, tuple[int, int]]
    methods: tuple[str, ...]
    obstacle: str | None
    out_of_time: bool
    _examples: Any
    _independent: Indices
    """The rows that the confidence limits count: all or one of each group, as far as they may move."""
    _attacks: Mask
    """The rows that may move."""
    _unchanged: Mask
    """The rows that count as attacked as they are."""
    _grouped: bool
    _labelled: bool
    _has_free_categories: bool
    _n_movable: int
    _is_table: bool
    _image_range: tuple[str, ...]
    """The assumption that names the range of images, if the attack kept to one."""
    _proof: ModelProof | str
    """What a certificate needs, or why there is none."""

    def save_certificate(self, path: PathLike) -> None:
        """Write a certificate that `certify.verify` checks against the test rows and the model.

        It holds the cells that the attacks change. `save` writes a record of the figures, without those.
        """
        write_certificate(path, self._document())

    def _document(self) -> Document:
        if isinstance(self._proof, str):
            raise ValueError(f"there is no certificate of this model's risk, because {self._proof}")
        return self._proof.document(self)

    def _drawn_from(self, sample: Sample, rows: Indices, seed: int, *, held_out: bool = False) -> "ModelRisk":
        """Tell the certificate that these rows were searched: all of the sample's, or one of each group.

        If `held_out`, they are the probes of `split_of(sample, seed)`, and the model was trained on the rest.
        """
        if isinstance(self._proof, str):
            return self
        return replace(self, _proof=self._proof.drawn_from(sample, rows, seed, held_out))

    @property
    def examples(self) -> Any:
        return self._examples

    @property
    def undecided(self) -> Mask:
        return np.asarray(~(self.attacked | self.safe))

    @property
    def lower_bound(self) -> float:
        return lower_limit(
            int(self.attacked[self._independent].sum()), len(self._independent), self.delta / 2
        )

    @property
    def upper_bound(self) -> float:
        n_unsafe = int((~self.safe[self._independent]).sum()) if self._labelled else len(self._independent)
        return upper_limit(n_unsafe, len(self._independent), self.delta / 2)

    @property
    def assumptions(self) -> tuple[str, ...]:
        point = attack_assumptions(self.threat)[0]
        return self._image_range + applying(
            {
                Assumption.INDEPENDENT_TEST_ROWS: not self._grouped,
                Assumption.INDEPENDENT_TEST_GROUPS: self._grouped,
                Assumption.UNSEEN_TEST_ROWS: True,
                Assumption.GIVEN_LABELS: self._labelled,
                Assumption.BLIND_RADIUS: True,
                Assumption.GIVEN_SCALE: self.scale is not None,
                Assumption(point): True,
                Assumption.KNOWN_CATEGORIES: self._has_free_categories,
                Assumption.STEADY_MODEL: True,
            }
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the rows by verdict, the intervals of the whole and by class, and any leading columns."""
        from matplotlib.ticker import PercentFormatter

        ax, start = axes_or_new(ax), 0.0
        for name, rows, color in [
            ("Wrong as it is", self._unchanged, "#55160c"),
            ("Attacked", self.attacked & ~self._unchanged, BOUND_COLOR),
            ("Undecided", self.undecided, "#d0d5dd"),
            ("Proved safe", self.safe, MEASURED_COLOR),
        ]:
            rows = rows[self._attacks]
            ax.barh(0, rows.mean(), left=start, color=color, label=f"{name}: {rows.sum():,}")
            start += rows.mean()
        names = [inputs_of(self.threat, "Test rows")]
        intervals = [(f"Risk, {confidence(self.delta)} confidence", self.lower_bound, self.upper_bound)]
        if len(self.by_class) > 1:
            intervals += [
                (f"Risk of {risk.label!r:.24}", risk.lower_bound or 0, risk.upper_bound or 1)
                for risk in list(self.by_class.values())[:_CLASSES_DRAWN]
            ]
        for name, *ends in intervals:
            ax.plot(ends, [len(names)] * 2, "|-", color="black", markersize=12, clip_on=False)
            names.append(name)
        for column in self._leading_columns:
            ax.barh(len(names), self.columns_used[column] / self._attacks.sum(), 0.6, color=MUTED_COLOR)
            names.append(f"Attacked by changing {column!r:.24}")
        ax.set_yticks(range(len(names)), names, parse_math=False)
        ax.set(xlim=(0, 1), ylim=(len(names) - 0.4, -0.6))
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        return ax

    @property
    def _leading_columns(self) -> list[str | int]:
        return leading_columns(self.columns_used, self._n_movable, _COLUMNS_NAMED) if self._is_table else []

    def _worst_class(self) -> str:
        worst = outstanding_class(self.by_class.values(), float(self.attacked[self._independent].mean()))
        if worst is None or self.threat._has_goal:  # A class that cannot move is no part of the whole.
            return ""
        return (
            f" Of those labelled {worst.label!r:.80}, it is at least {percent_down(worst.lower_bound or 0)} "
            f"(a second claim, also with {confidence(self.delta)} confidence)."
        )

    def _classes_line(self) -> str:
        if len(self.by_class) < 2:
            return ""
        intervals = [
            f"{risk.label!r:.80} {percent_down(risk.lower_bound or 0)} to "
            f"{percent_up(risk.upper_bound or 1)} ({risk.n_attacked:,} of {risk.n_rows:,} attacked)"
            for risk in list(self.by_class.values())[:_CLASSES_NAMED]
        ]
        n_more = len(self.by_class) - len(intervals)
        more = f"; and {n_more:,} more in by_class" if n_more else ""
        return (
            f"By class, the worst first, with {confidence(self.delta)} confidence for all of them together: "
            f"{'; '.join(intervals)}{more}."
        )

    def _other_rows(self) -> str:
        n_wrong, n_others = int(self.misclassified[~self._attacks].sum()), int(np.sum(~self._attacks))
        return f" {other_rows_line(self.threat, n_wrong, n_others, 'test row')}".rstrip()

    def _locks_line(self) -> str:
        counts = [
            f"{name!r} {least:,}" + (f" to {most:,}" if most > least else "")
            for name, (least, most) in list(self.if_locked.items())[:_COLUMNS_NAMED]
        ]
        more = f"; and {n:,} more in if_locked" if (n := len(self.if_locked) - len(counts)) else ""
        return f"Rows that still evade if one column is locked: {'; '.join(counts)}{more}." if counts else ""

    def _lines(self) -> list[str]:
        n_rows, n_attacked, n_safe, n_wrong = (
            int(np.sum(rows & self._attacks)) for rows in (True, self.attacked, self.safe, self._unchanged)
        )
        n_open = n_rows - n_attacked - n_safe
        most = f" and at most {percent_up(self.upper_bound)}" if self.upper_bound < 1 else ""
        or_all = "" if most else ", and perhaps on all"
        used = [f"{name!r} ({self.columns_used[name]:,})" for name in self._leading_columns]
        n_groups = counted(len(self._independent), "group")
        reach = within(self.threat)
        wrong = f" ({n_wrong:,} wrong with no change)" if self._labelled else ""
        return [
            f"With {confidence(self.delta)} confidence, this model can be fooled {reach} on at "
            f"least {percent_down(self.lower_bound)}{most} of {inputs_of(self.threat)}{or_all}."
            f"{self._worst_class()}{self._other_rows()}",
            f"Of {inputs_of(self.threat, counted(n_rows, 'test row'))}: {n_attacked:,} attacked{wrong}, "
            f"{n_safe:,} proved safe, {n_open:,} undecided.",
            self.decision_rule or "",
            self._classes_line(),
            f"The limits count one row of each of {n_groups}." if self._grouped else "",
            "With no test labels, a safe row is one whose label cannot be changed. It may be a wrong one."
            if not self._labelled
            else "",
            f"Proofs are missing, because {self.obstacle}." if self.obstacle and n_open else "",
            f"The time limit ran out with {counted(n_open, 'row')} undecided." if self.out_of_time else "",
            "A longer time_limit may decide more rows."
            if self.out_of_time or (n_open and not self.obstacle)
            else "",
            f"The columns that most attacks change: {', '.join(used)}." if used else "",
            self._locks_line(),
            f"The rows were searched by {'; then by '.join(self.methods)}." if self.methods else "",
            *threat_lines(self.threat, "the rows of X"),
        ]


@takes_settings
def model_risk(
    model: Any,
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    threshold: float | None = None,
    X_train: Any = None,
    time_limit: float | None = None,
    if_locked: bool = False,
    groups: Any = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> ModelRisk:
    """Bound one model's adversarial risk from both sides.

    Each test row ends as attacked, with an example that the model's own `predict` gets wrong; as safe, with a
    proof that there is none; or as undecided. The lower end counts the attacked rows, and the upper end all
    that are not safe, so both hold however soon the search stops.

    Parameters
    ----------
    model
        A fitted classifier or pipeline, or a function from a batch of rows to labels. There are proofs for
        the kinds that docs/model-risk.md lists. Any other is attacked, and its upper end is 100%.
        It may also be the path of a file that `--model` takes, whose hash a certificate then names.
    X : array-like of shape (rows, ...), DataFrame or Dataset
        Test rows, which played no part in training or choosing the model. Of a Dataset that has test rows,
        those are taken. If they have no labels, an attack is any change of the model's label.
    y : array-like of shape (rows,), or the name of a column
        Their labels. A wrong one raises both ends.
    radius : float or Threat
        What the attacker may do, in the columns of X, before any preprocessing. Images stay within their
        range, unless the threat has `bounds=(None, None)`.
    threshold : float, optional
        The second of two classes is predicted from this probability up, in place of the model's own rule.
        The probability is its `predict_proba`, a booster's output, or the softmax of a module's logits.
    X_train : array-like or DataFrame, optional
        The model's training rows, as hints: one that lies within the threat of a test row, and that the model
        gives another label, is an attack. Of a Dataset with test rows, its training rows serve by default.
    time_limit : float, optional
        Seconds for the whole call (less compiling, on first use), spread evenly over the rows that are still
        open. Without it each search stops at an effort of its own, and the call within 60 seconds.
        `math.inf` lifts that limit.
    if_locked : bool
        Also count, for each column, the rows that still evade if it is locked. That takes up to 30% of the
        time limit, and more if the first search leaves some.
    groups : array-like or the name of a column, optional
        Whom each row belongs to. The limits then count one random row of each group.
    norm : {"inf", 1, 2, "cosine"}
        Under the cosine distance only the training rows attack, and no row is proved safe.
    delta : float
        The interval misses the risk with probability at most this, half of it at each end. The intervals of
        `by_class` are a second claim: that any of them misses has probability at most this too.
    rng, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Returns
    -------
    ModelRisk

    Examples
    --------
    >>> import certify
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree = DecisionTreeClassifier().fit([[0], [2], [4], [9]], ["a", "b", "a", "a"])
    >>> risk = certify.model_risk(tree, [[0.5], [8]], ["a", "a"], radius=1)
    >>> risk.attacked, risk.safe, tree.predict(risk.examples)
    (array([ True, False]), array([False,  True]), array(['b', 'a'], dtype='<U1'))
    """
    deadline = deadline_after(time_limit)
    threat, execution = as_threat(radius, norm), as_execution(**settings)
    delta, seed = as_fraction(delta, "delta"), as_seed(rng)
    if is_file := isinstance(model, str | os.PathLike):
        model = read_model(Path(model))
    sample = as_sample(X, y, threat, groups=groups, model=model, rules="kept")
    if is_file:
        model = matched_to(model, sample)
        for sentence in model.assumptions:
            warn(sentence)
    sample, hints = with_training_rows(sample, X_train)
    return risk_on_sample(
        model,
        sample,
        execution,
        delta=delta,
        seed=seed,
        deadline=deadline,
        hints=hints,
        threshold=threshold,
        if_locked=if_locked,
    )


def risk_on_sample(
    model: Any,
    sample: Sample,
    execution: Execution,
    *,
    delta: float,
    seed: int,
    deadline: Deadline,
    divisors: Floats | None = None,
    hints: Hints | None = None,
    threshold: float | None = None,
    if_locked: bool = False,
    replay: Callable[..., Findings] | None = None,
) -> ModelRisk:
    """Bound the risk on the sample's test rows, with or without their labels, or else on its own rows.

    `model` may be a `Predictor` for the sample's labels, which has its own threshold. A scale is measured on
    the sample's own rows, unless `divisors` are given. The verifier's `replay` stands in for the search.
    """
    has_search = not sample.moves.norm.by_direction
    if not has_search and hints is None:
        raise ValueError(
            'under norm="cosine" only training rows can attack a model: give X_train, or use norm=2 on rows '
            "of length 1"
        )
    sample, of_images = (sample, ()) if replay else within_image_range(sample)
    table, labels, groups = (
        (sample.table, sample.labels, sample.groups)
        if sample.test is None
        else (sample.test, sample.test_labels, sample.test_groups)
    )
    require_inside(table, sample.moves.bounds, "X" if sample.test is None else "X_test")
    divisors = column_divisors(sample) if divisors is None else divisors
    moves, rng = sample.moves.scaled(divisors), np.random.default_rng(seed)
    predictor = model
    if not isinstance(model, Predictor):
        predictor = Predictor(model, table, labels or sample.labels, threshold=threshold)
    sample = replace(sample, goal=(goal := _goal_of(sample, labels, predictor)))
    if has_search:
        problem, encoded, obstacle = encode_problem(
            predictor, table, labels, moves, execution, rng, deadline.end, hints.table if hints else None
        )
        problem, table, predictions = replace(problem, goal=goal), encoded.table, encoded.predictions
        # Hints and examples are the table's own values, in which no number is a code.
        moves = replace(moves.recoded(table.columns, {}), may_blank=problem.moves.may_blank)
    else:
        predictions = predictor.predict_in_time(table, deadline.share(1 / 2))
    expected = predictions if labels is None else labels.codes
    if warning := predictor.class_order_warning(predictions, expected):
        warn(warning)
    attacks, unchanged = (
        goal.attacks(expected),
        goal.succeeds(expected, predictions) & (predictions != NOT_ASKED),
    )
    correct, hinted = np.where(attacks & ~unchanged, predictions, NOT_ASKED), None
    if hints is not None:
        hinted = HintAttack(hints, predictor, sample, table, correct, moves, divisors, execution, deadline)
        deadline = hinted.deadline

    if replay is not None:
        found = replay(problem, encoded, moves, obstacle)
    elif has_search:
        # Undoing changes asks the model about each, and a threat with no rules may move every pixel.
        is_narrow = not sample.threat._is_ball and moves.movable.sum() <= _COLUMNS_OF_A_NARROW_THREAT
        is_short = if_locked or is_narrow or bool(sample.threat._rules)
        found = searched(problem, encoded, moves, hinted, deadline, obstacle, is_short, if_locked)
    else:
        assert hinted is not None
        found = hinted_only(hinted, predictions, expected, goal)
    verdicts, uses, locks = found.verdicts, found.uses, found.if_locked

    counted, by_class = one_of_each_group(groups, len(table), seed), {}
    if labels is not None:
        present, codes = np.unique(labels.codes, return_inverse=True)
        by_class = class_risks(
            labels.classes[present].tolist(),
            codes[counted].astype(np.int32),
            attacked=verdicts.attacked[counted],
            misclassified=verdicts.misclassified[counted],
            safe=verdicts.safe[counted],
            delta=delta,
        )
    return ModelRisk(
        threat=sample.threat,
        delta=delta,
        attacked=verdicts.attacked,
        safe=verdicts.safe,
        misclassified=verdicts.misclassified,
        by_class=by_class,
        **predictor.threshold.fields,
        columns_used={
            table.columns[at].name: int(uses[at]) for at in np.argsort(-uses, kind="stable") if uses[at]
        },
        if_locked={table.columns[at].name: locks[at] for at in sorted(locks, key=lambda at: locks[at][::-1])},
        methods=verdicts.methods,
        obstacle=verdicts.obstacle,
        out_of_time=verdicts.out_of_time,
        _examples=found.examples,
        _independent=counted[attacks[counted]],
        _attacks=attacks,
        _unchanged=unchanged,
        _grouped=groups is not None,
        _labelled=labels is not None,
        _n_movable=int(np.sum(~moves.fixed & ~moves.follows)),
        _is_table=len(table.shape) < 2,
        _image_range=of_images,
        _has_free_categories=found.has_free_categories,
        _proof=proof_of(sample, predictor, predictions, divisors, seed, found.cells),
    )


def _goal_of(sample: Sample, labels: Labels | None, predictor: Predictor) -> Goal:
    """Check the threat's sources against the test rows, and code its target as the model's answers are."""
    goal, target = sample.goal, sample.threat.target
    if not goal.is_given:
        return goal
    if labels is None:
        raise ValueError("the threat has sources or a target, so the test rows need labels")
    if target is not None and hasattr(predictor.model, "classes_"):
        classes = np.asarray(predictor.model.classes_)
        # The command gives every label as text.
        spellings = [(spelling(label), str(label), str(label).lower()) for label in classes.tolist()]
        places = [
            at for form in range(3) for at, own in enumerate(spellings) if own[form] == spelling(target)
        ]
        if not places:
            raise ValueError(
                f"the target is {target!r}, and the model answers only {listed(classes.tolist())}"
            )
        goal = replace(goal, target=int(predictor.codes_of(classes)[places[0]]))
    elif target is not None:
        goal = replace(goal, target=int(predictor.codes_of([target])[0]))
    if not goal.attacks(labels.codes).any():
        raise ValueError(f"only {inputs_of(sample.threat, 'rows')} attack, and the test rows have none")
    return goal
