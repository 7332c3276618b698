"""The public call, and the same on a sample that is already checked."""

from typing import Any, Unpack

import numpy as np

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.arrays import Floats
from certify._core.settings import Settings, as_execution, takes_settings
from certify._data import (
    Sample,
    as_sample,
    as_seed,
    column_divisors,
    one_of_each_group,
    require_inside,
    within_image_range,
)
from certify._threat import Threat, as_threat
from certify_kernels import Execution

from .breakdown import class_risks
from .driver import decide
from .kinds import as_classifier
from .posing import pose
from .result import ModelRisk
from .timing import Deadline, deadline_after


@takes_settings
def model_risk(
    model: Any,
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    time_limit: float | None = None,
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
    X : array-like of shape (rows, ...), DataFrame or Dataset
        Test rows, which played no part in training or choosing the model. Of a Dataset that has labelled test
        rows, those are taken.
    y : array-like of shape (rows,), or the name of a column
        Their labels. A wrong one raises both ends.
    radius : float or Threat
        What the attacker may do, in the columns of X, before any preprocessing. Images stay within their
        range, unless the threat has `bounds=(None, None)`.
    time_limit : float, optional
        Seconds for the whole call (less compiling, on first use), spread evenly over the rows that are still
        open. Without it each search stops at an effort of its own, and the call within 60 seconds.
        `math.inf` lifts that limit.
    groups : array-like or the name of a column, optional
        Whom each row belongs to. The limits then count one random row of each group.
    norm : {"inf", 1, 2}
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
    sample = as_sample(X, y, threat, groups=groups, model=model)
    return risk_on_sample(model, sample, execution, delta=delta, seed=seed, deadline=deadline)


def risk_on_sample(
    model: Any,
    sample: Sample,
    execution: Execution,
    *,
    delta: float,
    seed: int,
    deadline: Deadline,
    divisors: Floats | None = None,
) -> ModelRisk:
    """On the sample's test rows if it has any, with or without their labels, and else on its own rows.

    A scale is measured on the sample's own rows, unless `divisors` are given.
    """
    if sample.threat.norm == "cosine":
        raise ValueError('a model cannot be attacked under norm="cosine"; use norm=2 on rows of length 1')
    sample, of_images = within_image_range(sample)
    table, labels, groups = (
        (sample.table, sample.labels, sample.groups)
        if sample.test is None
        else (sample.test, sample.test_labels, sample.test_groups)
    )
    require_inside(table, sample.moves.bounds, "X" if sample.test is None else "X_test")
    divisors = column_divisors(sample) if divisors is None else divisors
    reach = sample.moves.scaled(divisors)
    model, rng = as_classifier(model, table, labels or sample.labels), np.random.default_rng(seed)
    problem, asker, obstacle = pose(model, table, labels, sample.threat, reach, execution, rng, deadline.end)
    verdicts = decide(problem, deadline, obstacle)
    is_same = (verdicts.examples == problem.rows) | (np.isnan(verdicts.examples) & np.isnan(problem.rows))
    uses = (~is_same).sum(axis=0)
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
        columns_used={
            table.columns[at].name: int(uses[at]) for at in np.argsort(-uses, kind="stable") if uses[at]
        },
        methods=verdicts.methods,
        obstacle=verdicts.obstacle,
        out_of_time=verdicts.out_of_time,
        _examples=asker.in_form_of_X(verdicts.examples),
        _independent=counted,
        _grouped=groups is not None,
        _labelled=labels is not None,
        _n_movable=int(np.count_nonzero(reach.budgets)),
        _is_table=len(table.shape) < 2,
        _image_range=of_images,
        _has_free_categories=bool((problem.moves.free & (problem.moves.n_categories > 0)).any()),
    )
