"""The risk of the caller's own model, in all and by class."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from certify._bounds import RiskTradeoff
from certify._core.arrays import Codes, Indices, Mask
from certify._core.assumptions import Assumption, applying
from certify._core.data_warnings import note
from certify._core.labels import Labels, spelling
from certify._core.options import option
from certify._core.statistics import lower_limit, upper_limit
from certify._core.terminal import table, wrapped
from certify._core.wording import Evidence, confidence, counted, listed, percent_down, percent_up
from certify._data import Sample, is_inside, one_of_each_group, require_inside
from certify._models import (
    NOT_ASKED,
    ClassRisk,
    Hints,
    Predictor,
    as_threshold,
    class_risks,
    deadline_after,
    leading_columns,
    outstanding_class,
    risk_on_sample,
)
from certify._threat import Threat, as_threat, attack_assumptions, inputs_of, threat_lines, within

from ..context import AuditContext
from ..header import Name, as_name
from ..searched import SearchedRows
from . import CLASSES_SHOWN, Difference, Finding, Headline, Section, StoredResult, Topic, above, short
from .classes import ClassShare
from .faults import Fault
from .floor import FloorSummary

_MOST_NETWORK_ROWS, _NETWORK_ROWS_PER_CLASS = 1000, 250
_MOST_CELLS, _MOST_LOCKS = 2**24, 100
_COLUMNS_KEPT, _COLUMNS_NAMED = 20, 3
_CLASSES_NAMED, _CLASSES_COMPARED = 3, 5
_ROWS_EXPECTED = 10
"""A class that should have so many test rows has none by chance once in 22,000 times."""
_FAR_FEWER = 5
_TIME_FOR_PREDICTIONS = 1 / 4
"""The share of the remaining time that one pass over the unchanged rows may take."""


@dataclass(frozen=True, kw_only=True)
class ModelSummary(StoredResult):
    risk: float
    lower_bound: float | None
    evidence: Evidence
    assumptions: tuple[str, ...]
    attack: Literal["pgd", "witnesses", "search"]
    from_data: bool = False
    """Whether the rows are those of X, against their labels. Before version 3, held-out ones had none."""
    n_rows: int
    """With sources or a target, this counts only the rows that attack, and `n_others` the rest."""
    n_attacked: int
    n_wrong: int | None = None
    n_others: int = 0
    n_others_wrong: int = 0
    """It includes any that there was no time to ask the model about."""
    most_risk: float = 1.0
    upper_bound: float | None = None
    train_error: float
    floor: float | None = None
    columns_used: dict[str, int] = field(default_factory=dict, hash=False)
    obstacle: str | None = None
    out_of_time: bool = False
    threat: Threat | None = None
    threshold: float | None = None
    positive_class: Name | None = None
    decision_rule: str | None = None
    by_class: dict[Name, ClassRisk] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        # The keys of a JSON object are text, while each entry keeps its label as it was.
        object.__setattr__(self, "by_class", {risk.label: risk for risk in self.by_class.values()})

    @property
    def _n_undecided(self) -> int:
        return round(self.most_risk * self.n_rows) - self.n_attacked

    @property
    def _has_proofs(self) -> bool:
        """Whether its upper end rests on rows that were proved safe."""
        return self.upper_bound is not None and self.most_risk < 1


@dataclass(frozen=True)
class ModelRequest:
    model: Any
    bounds: Any
    classes: Any
    time_limit: float | None
    threshold: float | None
    unseen: bool
    held_out: bool = False
    """It was trained on the training rows of the split, so the held-out rows are its test set."""


def as_model_request(
    model: Any, bounds: Any, classes: Any, time_limit: float | None, threshold: float | None, unseen: bool
) -> ModelRequest | None:
    deadline_after(time_limit)
    if model is not None:
        return ModelRequest(model, bounds, classes, time_limit, as_threshold(threshold), unseen)
    if not (bounds is None and classes is None and time_limit is None):
        raise ValueError("bounds, classes and time_limit are for the attack on a model, so they need a model")
    if threshold is not None:
        raise ValueError("threshold is a probability of a model's, so it needs a model")
    if unseen:
        raise ValueError(f"{option('unseen')} says that a model never saw the rows, so it needs a model")
    return None


def measure_model(
    context: AuditContext, request: ModelRequest, floor: FloorSummary
) -> tuple[ModelSummary, list[Fault], SearchedRows]:
    """Attack the model on the test rows or those of X, and list what would make a low risk meaningless.

    With no share of delta there are no limits, since the model may have been trained on the rows.
    """
    sample, scan, delta = context.sample, context.scan, context.shares.get("model")
    labels, from_data = sample.labels, sample.test is None
    predictor = Predictor(request.model, sample.table, labels, request.classes, threshold=request.threshold)
    boxed, deadline = _within_bounds(sample, request.bounds), deadline_after(request.time_limit)
    row_codes = predictor.predict_in_time(sample.table, deadline.share(_TIME_FOR_PREDICTIONS))
    if sample.test is None:
        rows, own_labels, ids = _rows_of_data(sample, request.unseen, context.seed), labels, sample.ids
        rows = context.split.probes if request.held_out else rows
        answers = row_codes[rows]
    else:
        rows, own_labels, ids = context.split.probes, sample.test_labels or labels, sample.test_ids
        answers = predictor.predict_in_time(sample.test, deadline.share(_TIME_FOR_PREDICTIONS), rows)
    if not from_data and (warning := predictor.class_order_warning(row_codes, labels.codes)):
        note(warning)

    # A row's class is its label or, where it has none, the model's answer.
    has_labels = from_data or sample.test_labels is not None
    classes = own_labels.codes[rows] if has_labels else answers
    faults, attacks = _faults(context, np.append(row_codes, answers)), sample.goal.attacks(classes)
    in_whole, n_drawn = attacks, len(rows)
    if predictor.is_network:
        chosen, in_whole = _network_sample(classes, attacks, context.seed)
        rows, classes, attacks = rows[chosen], classes[chosen], attacks[chosen]
    tested = _with_test_rows(boxed, rows, own_labels if has_labels else None)
    found = risk_on_sample(
        predictor,
        tested,
        context.execution,
        delta=delta or 0.5,
        seed=context.seed,
        deadline=deadline,
        divisors=scan.geometry.divisors,
        hints=Hints(sample.table, scan.split.training, row_codes),
        if_locked=not predictor.is_network and _has_columns_to_lock(sample),
    )

    has_class = (classes != NOT_ASKED) & (classes < len(own_labels.classes))
    present, codes = np.unique(classes[has_class], return_inverse=True)
    by_class = class_risks(
        [as_name(label) for label in own_labels.classes[present].tolist()],
        codes.astype(np.int32),
        attacked=found.attacked[has_class],
        misclassified=found._unchanged[has_class],
        safe=found.safe[has_class],
        delta=context.shares.get("by_class"),
        two_sided=has_labels,
    )

    n_rows, n_attacked, n_unsafe, n_wrong = (
        int(marked[in_whole].sum()) for marked in (in_whole, found.attacked, ~found.safe, found._unchanged)
    )
    threat = sample.threat
    assumptions = (
        *(_of_unseen_rows(sample) if from_data else context.split.assumptions()),
        *applying({Assumption.ONE_SEED: request.held_out}),
        *attack_assumptions(threat),
        *applying({Assumption.BLIND_COLUMNS: threat._has_budgets or bool(threat.free or threat._rules)}),
        *(line for line in found.assumptions if not (from_data and line == Assumption.INDEPENDENT_TEST_ROWS)),
        *predictor.assumptions,
    )
    summary = ModelSummary(
        risk=n_attacked / n_rows,
        lower_bound=None if delta is None else lower_limit(n_attacked, n_rows, delta / 2),
        evidence="proved" if delta is None else "statistical",
        assumptions=() if delta is None else tuple(dict.fromkeys(assumptions)),
        attack="pgd" if predictor.is_network else "witnesses" if sample.moves.norm.by_direction else "search",
        from_data=from_data,
        n_rows=n_rows,
        n_attacked=n_attacked,
        n_wrong=n_wrong if has_labels else None,
        n_others=int(np.sum(~attacks)),
        n_others_wrong=int(np.sum(~attacks & ~found.safe)),
        most_risk=n_unsafe / n_rows,
        upper_bound=upper_limit(n_unsafe, n_rows, delta / 2) if delta is not None and has_labels else None,
        train_error=float(np.mean(row_codes != labels.codes)),
        floor=_binding_floor(context, boxed, row_codes, floor),
        columns_used={str(name): count for name, count in list(found.columns_used.items())[:_COLUMNS_KEPT]},
        obstacle=found.obstacle,
        out_of_time=found.out_of_time,
        threat=None if found.threat == threat else found.threat,
        threshold=found.threshold,
        positive_class=None if found.positive_class is None else as_name(found.positive_class),
        decision_rule=found.decision_rule,
        by_class=by_class,
    )
    if delta is None:
        found = replace(found, _proof="the model may have been trained on the rows; give a test set")
    elif len(rows) < n_drawn or (attacks & ~in_whole).any():
        found = replace(found, _proof="only a sample of the test rows was searched; call model_risk on them")
    found = found._drawn_from(sample, rows, context.seed, held_out=request.held_out)
    return summary, faults, SearchedRows(tested, rows, None if ids is None else ids[rows], found)


def _rows_of_data(sample: Sample, is_unseen: bool, seed: int) -> Indices:
    """Choose the rows of X to search: as of a test set if they are one, and else all that fit in memory."""
    if is_unseen:
        return one_of_each_group(sample.groups, len(sample), seed)
    most = max(len(sample) // 5, _MOST_CELLS // sample.table.n_columns, 1)
    return np.sort(np.random.default_rng(seed).permutation(len(sample))[:most])


def _of_unseen_rows(sample: Sample) -> tuple[str, ...]:
    if sample.groups is None:
        return (Assumption.INDEPENDENT_ROWS,)
    return Assumption.INDEPENDENT_GROUPS, Assumption.ONE_SEED


def _has_columns_to_lock(sample: Sample) -> bool:
    """Under a plain radius the columns have no roles of their own, as pixels have none."""
    is_table = len(sample.table.shape) == 1 and not sample.threat._is_ball
    return is_table and 1 < int(sample.moves.movable.sum()) <= _MOST_LOCKS


def _binding_floor(context: AuditContext, boxed: Sample, row_codes: Codes, floor: FloorSummary) -> float:
    """Return the floor if it holds for a model with these answers on the training rows, and else 0."""
    if n_unasked := int(np.sum(row_codes == NOT_ASKED)):
        note(
            f"The time ran out before the model had answered {counted(n_unasked, 'training row')}. They "
            "count as errors, so its training error may be far lower, and its floor higher."
        )
    if n_outside := int(np.sum(~is_inside(boxed.table, boxed.moves.bounds))):
        note(
            f"The bounds leave out {counted(n_outside, 'training row')}. Attacks on the model stay inside "
            "them, but those of the floor do not, so the floor need not hold for this model."
        )
        return 0.0
    is_wrong = row_codes != context.sample.labels.codes
    error = float(is_wrong.mean())
    is_bound = (
        not is_wrong[context.scan.anchors].any() if floor.train_error is None else error <= floor.train_error
    )
    return floor.lower_bound if is_bound else 0.0


def bound_by_tradeoff(model: ModelSummary, searched: SearchedRows, tradeoff: RiskTradeoff) -> ModelSummary:
    """Raise the model's floor to that at its training error, unless its bounds leave out training rows."""
    if not is_inside(searched.sample.table, searched.sample.moves.bounds).all():
        return model
    return replace(model, floor=max(model.floor or 0.0, tradeoff.at(model.train_error)))


def _faults(context: AuditContext, answers: Codes) -> list[Fault]:
    labels, split = context.sample.labels, context.split
    faults: list[Fault] = []
    # A model that was not asked about every row may give other labels to the rest.
    if len(labels.classes) > 1 and answers.min() == answers.max():
        faults.append("constant_model")
    n_expected = np.bincount(labels.codes) / len(labels.codes) * len(split.probes)
    common = np.flatnonzero(n_expected >= _ROWS_EXPECTED)
    if not split.held_out and split.probe_codes is not None and not np.isin(common, split.probe_codes).all():
        faults.append("untested_class")
    return faults


def _within_bounds(sample: Sample, bounds: Any) -> Sample:
    """Add the bounds, which must hold the attacked rows. With a test set, training rows may lie outside."""
    if bounds is None:
        return sample
    boxed = sample.under(as_threat(sample.threat, bounds=bounds))
    require_inside(sample.test or sample.table, boxed.moves.bounds, "X" if sample.test is None else "X_test")
    return boxed


def _network_sample(classes: Codes, attacks: Mask, seed: int) -> tuple[Indices, Mask]:
    """Choose the rows to search, and mark those among them that are a fair sample of all that attack.

    The others fill up the rare classes, or may not move and so cost nothing. The choice looks at nothing but
    the classes, so the rows of each class are a fair sample of it too.
    """
    order = np.random.default_rng(seed).permutation(len(classes))
    is_fair = np.zeros(len(classes), bool)
    is_fair[order[attacks[order]][:_MOST_NETWORK_ROWS]] = True
    present, is_chosen = np.unique(classes), is_fair | ~attacks
    quota = min(_NETWORK_ROWS_PER_CLASS, -(-_MOST_NETWORK_ROWS // len(present)))
    for code in present:
        is_chosen[order[classes[order] == code][:quota]] = True
    return np.flatnonzero(is_chosen), is_fair[is_chosen]


def _with_test_rows(sample: Sample, rows: Indices, labels: Labels | None) -> Sample:
    """Take these as the test rows. Any limits count only independent ones, so groups no longer matter."""
    return replace(
        sample,
        test=(sample.test or sample.table).part(rows),
        test_labels=labels and replace(labels, codes=labels.codes[rows]),
        test_groups=None,
        test_ids=None,
    )


@dataclass(frozen=True)
class ModelSection(Section):
    template = "model.html"
    claim_names: ClassVar[dict[str, str]] = {"model": "your model", "by_class": "its classes"}

    model: ModelSummary | None
    floor: float
    shares: tuple[ClassShare, ...]

    @property
    def classes(self) -> list[ClassRisk]:
        """The risk of each class, the worst first, and those that attack before the others."""
        risks = self.model.by_class.values() if self.model else ()
        return sorted(risks, key=lambda risk: not self.attacks(risk.label))

    @property
    def attackers(self) -> list[ClassRisk]:
        return [risk for risk in self.classes if self.attacks(risk.label)]

    def attacks(self, label: Name) -> bool:
        threat = self.header.threat
        if threat.sources is not None:
            return spelling(label) in map(spelling, threat.sources)
        return threat.target is None or spelling(label) != spelling(threat.target)

    @property
    def rows(self) -> str:
        """Name the rows of which the risk is a share."""
        return inputs_of(self.header.threat, counted(self.model.n_rows if self.model else 0, "row"))

    @property
    def _kind_of_rows(self) -> str:
        """Two risks can be compared only if this is the same."""
        if self.model is None or not self.header.data.held_out:
            return "a test set"
        if not self.model.from_data:
            return "held-out rows with no labels"
        return "rows that it may have seen" if self.model.lower_bound is None else "a test set"

    @property
    def is_by_answer(self) -> bool:
        """Whether the test rows have no labels, so that a row's class is the model's own answer."""
        return not (self.header.data.labelled or self.header.data.held_out)

    def _of_class(self, risk: ClassRisk) -> str:
        return f"{'that it calls' if self.is_by_answer else 'labelled'} {risk.label!r:.80}"

    def limits(self, risk: ModelSummary | ClassRisk) -> str:
        if self.model and self.header.threat._has_goal and self.attackers == [risk]:
            risk = self.model  # That class is the whole, which has the narrower limits.
        if risk.lower_bound is None and isinstance(risk, ClassRisk) and not self.attacks(risk.label):
            return percent_up(risk.risk)
        if risk.lower_bound is None:
            return percent_down(risk.risk)
        if risk.upper_bound is None:
            return f"at least {percent_down(risk.lower_bound)}"
        return f"{percent_down(risk.lower_bound)} to {percent_up(risk.upper_bound)}"

    def headlines(self) -> list[Headline]:
        if (model := self.model) is None:
            return []
        threat = self.header.threat
        reach, worst = within(threat), outstanding_class(self.attackers, model.risk)
        if model.lower_bound is not None:
            subject = "'s answer can be changed" if model.upper_bound is None else " can be fooled"
            line = f"With {confidence(self.header.delta)} confidence, your model{subject} {reach} on "
            line += f"{self.limits(model)} of {inputs_of(threat)}"
            if worst is not None:
                line += f", and on {self.limits(worst)} of those {self._of_class(worst)}"
        elif model.from_data:
            share = counted_share(model.n_attacked, model._n_undecided, model.n_rows)
            line = f"Your model can be fooled {reach} on {share} of {self.rows}"
            if worst is not None:
                share = counted_share(worst.n_attacked, _n_open(worst), worst.n_rows)
                line += f", and on {share} of those {self._of_class(worst)}"
        else:
            line = (
                f"Your model's answer can be changed {reach} on {percent_down(model.risk)} of "
                f"{counted(model.n_rows, 'row')} that it may have been trained on"
            )
            if worst is not None:
                line += f", and {percent_down(worst.risk)} of those labelled {worst.label!r:.80} evade it"
        if threat._has_goal and model.threshold is not None:
            line += f", at a threshold of {model.threshold:.6g}"
        if worst is None and threat._has_goal and len(self.attackers) == 1:
            worst = self.attackers[0]
        if worst is not None:
            caption = f"of {worst.label!r:.40} rows attacked"
        else:
            caption = "of source rows attacked" if threat._has_goal else "of rows attacked"
        return [
            Headline(
                Topic.MODEL, f"{line}.", percent_down((worst or model).risk), caption, self._other_rows()
            )
        ]

    def _other_rows(self) -> str:
        """State the error on the rows that may not move, since one answer for all stops every attack."""
        if (model := self.model) is None or not self.header.threat._has_goal:
            return ""
        if not model.n_others:
            return "No row has another label, so its false positives are not known."
        others, share = self.classes[len(self.attackers) :], percent_up(model.n_others_wrong / model.n_others)
        if len(self.classes) == 2 and len(self.shares) <= 2:
            rows = f"{counted(model.n_others, 'row')} {self._of_class(others[0])}"
            return f"False positives: {model.n_others_wrong:,} of {rows} ({share})."
        rows = counted(model.n_others, "other row")
        return f"With no attack, it gets {model.n_others_wrong:,} of {rows} wrong ({share})."

    def summary_lines(self, topic: Topic) -> list[tuple[str, str]]:
        lines, has_goal, attackers = [], self.header.threat._has_goal, self.attackers
        for risk in attackers[:_CLASSES_NAMED]:
            line = f"{risk.n_attacked:,} of {counted(risk.n_rows, 'row')} {self._of_class(risk)} "
            line += f"{'evades' if risk.n_attacked == 1 else 'evade'} it"
            if not has_goal or len(attackers) > 1:
                line += f" ({self.limits(risk)})"
            if risk.n_misclassified:
                line += f", {risk.n_misclassified:,} with no change"
            if has_goal:
                line += f"; {risk.n_safe:,} proved safe"
            if n_open := _n_open(risk):
                line += f"; {n_open:,} undecided"
            lines.append(f"{line}.")
        if len(attackers) > _CLASSES_NAMED:
            lines.append(f"That is the worst {_CLASSES_NAMED} of {len(attackers):,} classes.")
        title = "Evasions:" if has_goal else "By class:"
        return [
            *(("" if place else title, line) for place, line in enumerate(lines)),
            ("Model:", self.details()),
        ]

    def columns_named(self) -> list[str]:
        shape = self.header.data.row_shape
        if self.model is None or len(shape) > 1:
            return []
        n_movable = self.header.threat._n_movable(math.prod(shape))
        return leading_columns(self.model.columns_used, n_movable, _COLUMNS_NAMED)

    def details(self) -> str:
        """State all that the headline and the classes leave out."""
        if (model := self.model) is None:
            return ""
        lines = [model.decision_rule] if model.decision_rule else []
        if model.lower_bound is None and model.from_data:
            is_part = model.n_rows + model.n_others < self.header.data.n_rows
            lines.append(
                f"It may have been trained on these rows{', a random part of all' if is_part else ''}."
            )
            if self.header.radius_given:
                lines.append(f"If it never saw them, {option('unseen')} adds limits for new inputs.")
            else:
                lines.append("For limits on new inputs, give a test set.")
        elif model.lower_bound is None:
            lines.append("For limits on new inputs, give a test set.")
        elif model.upper_bound is None:
            lines.append("Rows that it gets wrong as they are, and an upper end, need trusted test labels.")
        if model.threat is not None:
            lines += [
                line for line in threat_lines(model.threat) if line not in threat_lines(self.header.threat)
            ]
        if model.floor is None:  # Reports of version 1 did not place a model on the trade-off.
            binds = ", so the floor need not hold for it" if model.train_error else ""
            lines.append(f"It fits {percent_down(round(1 - model.train_error, 12))} of the labels{binds}.")
        elif model.floor or self.floor:
            error, floor = percent_up(model.train_error), percent_down(model.floor)
            at = f"error of {error} on these labels" if model.from_data else f"training error of {error}"
            lines.append(f"At its {at} the floor is {floor}.")
        if named := self.columns_named():
            lines.append(f"Attacks mostly change {listed(named)}.")
        if model.obstacle and model.most_risk > model.risk:
            lines.append(f"Proofs are missing, because {model.obstacle}.")
        if model.out_of_time:
            lines.append(f"Its time ran out; {option('time_limit', 600)} may decide more rows.")
        return " ".join(lines)

    def explanation(self) -> list[str]:
        if not self.classes:
            return []
        lines = [["class", "rows", "attacked", "wrong as is", "proved safe", "risk"]]
        for risk in self.classes[:CLASSES_SHOWN]:
            counts = risk.n_rows, risk.n_attacked, risk.n_misclassified, risk.n_safe
            lines.append([short(risk.label), *(f"{count:,}" for count in counts), self.limits(risk)])
        source = "its own answer" if self.is_by_answer else "label"
        title = f"Your model by {source}, the worst first"
        if len(self.attackers) < len(self.classes):
            title += (
                f". Only {inputs_of(self.header.threat, 'rows')} move; the others count where they are wrong"
            )
        return [f"{wrapped(f'{title}:')}\n{table(lines)}"]

    def findings(self) -> list[Finding]:
        if (model := self.model) is None:
            return []
        line = " ".join(filter(None, [self.headlines()[0].sentence, self._other_rows(), self.details()]))
        about = f"{line} Of {self.rows}, {percent_down(1 - model.most_risk)} are proved safe."
        share = model.risk if model.lower_bound is None else model.lower_bound
        return [Finding("Your model", model, share, about, line)]

    def difference(self, old: Self) -> Difference:
        was, now = ({risk.label: risk for risk in section.attackers} for section in (old, self))
        risen, worst = self._risen_classes(old, 0), [*now, *was]
        labels = list(dict.fromkeys([*worst[:1], *risen, *worst]))[:_CLASSES_COMPARED]
        by_class = [
            (f"on {label!r:.24}", _interval(was.get(label)), _interval(now.get(label))) for label in labels
        ]
        if len(labels) == 1 and old.header.threat._has_goal and self.header.threat._has_goal:
            figures = [(f"model's risk on {labels[0]!r:.16}", _interval(old.model), _interval(self.model))]
        else:
            figures = [("model's risk", _interval(old.model), _interval(self.model)), *by_class]
        figures.append(("its error on other rows", _other_error(old.model), _other_error(self.model)))
        if (
            old.model
            and self.model
            and old.model.decision_rule
            and old.model.threshold != self.model.threshold
        ):
            before, after = (
                None if side.threshold is None else f"{side.threshold:.6g}"
                for side in (old.model, self.model)
            )
            figures.append(("its threshold", before, after))
        if (old.model is None) != (self.model is None):
            return Difference(
                figures, not_compared=[f"the {'new' if old.model else 'old'} audit has no model"]
            )
        if (kinds := (old._kind_of_rows, self._kind_of_rows))[0] != kinds[1]:
            cause = "the old model was attacked on {}, and the new on {}".format(*kinds)
            if "a test set" in kinds:
                cause = "only one model was attacked on a test set"
            return Difference(figures, not_compared=[cause])
        if new := [label for label, risk in now.items() if was and label not in was and risk.n_attacked]:
            cause = f"the old audit has no class {listed(new, _CLASSES_COMPARED)}"
            return Difference(figures, not_compared=[cause])
        return Difference(figures)

    def regressions(self, old: Self, rise: float, *, is_comparable: bool) -> list[str]:
        if not is_comparable or old.model is None or self.model is None:
            return []
        if old._kind_of_rows != self._kind_of_rows:
            return []
        found = []
        if _upper_end(self.model) - _upper_end(old.model) > rise:
            found.append("the model's upper end rose")
        elif _rise(old.model, self.model) > rise:
            found.append("the model's risk rose")
        if risen := self._risen_classes(old, rise):
            found.append(f"the model's risk rose on {listed(risen, _CLASSES_COMPARED)}")
        # A lower threshold stops attacks at the other rows' cost, which must not pass for a gain.
        before = {risk.label: risk for risk in old.classes}
        others = (risk for risk in self.classes[len(self.attackers) :] if risk.label in before)
        if worse := [risk.label for risk in others if _rise(before[risk.label], risk) > rise]:
            found.append(f"the model's error with no attack rose on {listed(worse, _CLASSES_COMPARED)}")
        return found

    def _risen_classes(self, old: Self, least: float) -> list[Name]:
        """List the classes of both models whose risk rose by more than this, the greatest rise first."""
        if old._kind_of_rows != self._kind_of_rows:  # Their classes are made in different ways.
            return []
        was = {risk.label: risk for risk in old.classes}
        rises = {risk.label: _rise(was[risk.label], risk) for risk in self.attackers if risk.label in was}
        return sorted((label for label in rises if rises[label] > least), key=lambda label: -rises[label])

    def failures(self, limit: float) -> list[str]:
        found = []
        if self.model is not None and (upper_end := self.model.upper_bound or 1) > limit:
            threat = self.header.threat
            among = f" on {inputs_of(threat)}" if threat._has_goal else ""
            found.append(f"the model's upper end of {percent_up(upper_end)}{among} {above(limit)}")
        if found and self.header.threat._has_goal and len(self.attackers) == 1:
            return found  # That class is the whole.
        if failed := [risk for risk in self.attackers if (risk.lower_bound or 0) > limit]:
            worst, *others = failed
            more = f", and so is that of {len(others):,} more" if others else ""
            found.append(
                f"the model's risk on the class {worst.label!r:.80}, of at least "
                f"{percent_down(worst.lower_bound or 0)}, {above(limit)}{more}"
            )
        return found

    def missing_evidence(self, limit: float) -> list[str]:
        if self.model is None or not self.model._has_proofs:
            return []
        if self.header.threat._has_goal and not self.model.n_others:
            return [
                "no test row has a label that does not attack, so the model's false positives are unknown"
            ]
        share = self.header.delta_shares.get("by_class", 0) / max(1, 2 * len(self.classes))
        for risk in self.attackers:
            n_open = _n_open(risk)
            rows = f"of the {counted(risk.n_rows, 'row')} of the class {risk.label!r:.80}"
            # The class would fail if its undecided rows were attacked.
            if n_open and lower_limit(risk.n_attacked + n_open, risk.n_rows, share) > limit:
                return [f"{n_open:,} {rows} are undecided; a longer --time-limit may decide them"]
            # It has so few rows that it could not fail even if all of them were attacked.
            if risk.risk > limit >= lower_limit(risk.n_rows, risk.n_rows, share):
                return [f"attacks succeed on {risk.n_attacked:,} {rows}, which takes more test rows to judge"]
        return [
            f"the class {share.label!r:.80} has {counted(share.n_rows, 'training row')}, but "
            f"{counted(share.n_probes, 'test row')}"
            for share in self.shares
            if not self.model.from_data and self._is_undertested(share)
        ][:1]

    def _is_undertested(self, share: ClassShare) -> bool:
        """Tell whether a class of the training set has no test row, or far fewer than its share of them."""
        n_expected = share.n_rows / self.header.data.n_rows * self.header.data.n_probes
        if share.n_probes == 0:
            return share.n_rows >= _ROWS_EXPECTED
        return n_expected >= 2 * _ROWS_EXPECTED and share.n_probes < n_expected / _FAR_FEWER


def counted_share(n_attacked: int, n_undecided: int, n_rows: int) -> str:
    """Write the share of rows that can be fooled, as a range if some are undecided."""
    least = percent_down(n_attacked / n_rows)
    if not n_undecided:
        return least
    most = (n_attacked + n_undecided) / n_rows
    return f"{least} to {percent_up(most)}" if most < 1 else f"at least {least}"


def _n_open(risk: ClassRisk) -> int:
    return risk.n_rows - risk.n_attacked - risk.n_safe


def _rise(old: ModelSummary | ClassRisk, new: ModelSummary | ClassRisk) -> float:
    """Measure a rise in both the share and its lower limit.

    The share alone would jump with one row of a small class, and the limit alone with more test rows.
    """
    if old.lower_bound is None or new.lower_bound is None:
        return new.risk - old.risk
    return min(new.risk - old.risk, new.lower_bound - old.lower_bound)


def _upper_end(model: ModelSummary) -> float:
    """With no limits, the rows of X that are not proved safe stand in."""
    return model.upper_bound or (model.most_risk if model.from_data else 1)


def _other_error(model: ModelSummary | None) -> str | None:
    return percent_up(model.n_others_wrong / model.n_others) if model and model.n_others else None


def _interval(risk: ModelSummary | ClassRisk | None) -> str | None:
    if risk is None:
        return None
    if risk.lower_bound is None:
        return f"{percent_down(risk.risk)} measured"
    return f"{percent_down(risk.lower_bound)} to {percent_up(risk.upper_bound or 1)}"
