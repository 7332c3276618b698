"""A model that was trained here, beside an ordinary one and the best possible one, on the same rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from certify._bounds import bound_of
from certify._core.options import option
from certify._core.terminal import table, wrapped
from certify._core.wording import counted, percent_down, percent_up
from certify._data import geometry_of, within_image_range
from certify._models import ModelRisk

from ..context import AuditContext
from ..header import Name, as_name
from ..searched import SearchedRows
from . import Headline, PageRegion, Section, Topic, short
from .model import ModelSection

_CLASSES_IN_SUMMARY = 10
_CLEAR_GAIN = 0.9
_TELLING_SHARE = 1 / 4
"""A bound below this share of the model's own count is called too low to judge the model by."""


@dataclass(frozen=True)
class Tally:
    """One model's verdicts on some rows. Those that are neither attacked nor safe are undecided."""

    n_rows: int
    n_wrong: int
    n_attacked: int
    n_safe: int

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(own + vars(other)[name] for name, own in vars(self).items()))

    @property
    def _n_lost(self) -> int:
        return self.n_rows - self.n_safe

    @property
    def _error(self) -> str:
        return percent_up(self.n_wrong / self.n_rows)

    @property
    def _risk(self) -> str:
        """Write the share that is not proved safe, after the share attacked if some rows are undecided."""
        most = percent_up(self._n_lost / self.n_rows)
        if self.n_attacked == self._n_lost:
            return most
        return f"{percent_down(self.n_attacked / self.n_rows).removesuffix('%')}-{most}"


@dataclass(frozen=True)
class ClassTallies:
    label: Name
    trained: Tally
    ordinary: Tally


@dataclass(frozen=True, kw_only=True)
class ModelFile:
    """What was trained and written, in the words of its kind of model."""

    path: str | None
    description: str
    usage: str
    """Says how to load it, and what its outputs mean."""
    classes: tuple[Name, ...]
    sha256: str | None
    """It is None unless the file was read back, and that was judged."""


@dataclass(frozen=True, kw_only=True)
class TrainingSummary:
    file: ModelFile
    n_trained_on: int
    n_choosing: int
    """The rows that were kept from training to choose the thresholds."""
    false_positives: float | None
    ordinary: str
    by_class: tuple[ClassTallies, ...]
    n_unavoidable: int
    """The conflict bound on the judged rows: every classifier loses so many of them."""
    trusted_labels: bool

    @property
    def _totals(self) -> tuple[Tally, Tally]:
        """The verdicts on all rows, of the trained model and of the ordinary one."""
        total = _sum_of([Line(None, True, line.trained, line.ordinary) for line in self.by_class])
        return total.trained, total.ordinary


def tallies(searched: SearchedRows, ordinary: ModelRisk) -> tuple[ClassTallies, ...]:
    """Count both models' verdicts by class, with the trained one's worst class first."""
    labels = searched.sample.test_labels
    assert labels is not None

    def tally(risk: ModelRisk, code: int) -> Tally:
        rows = labels.codes == code
        return Tally(
            *(int(np.sum(rows & own)) for own in (True, risk.misclassified, risk.attacked, risk.safe))
        )

    found = [
        ClassTallies(
            as_name(labels.classes.tolist()[code]), tally(searched.risk, code), tally(ordinary, code)
        )
        for code in np.unique(labels.codes).tolist()
    ]
    return tuple(sorted(found, key=lambda line: line.trained.n_safe / line.trained.n_rows))


def unavoidable_losses(context: AuditContext, searched: SearchedRows) -> int:
    """Prove the conflict bound on the searched rows, under the threat of the model's search."""
    tested = within_image_range(searched.sample)[0]
    assert tested.test_labels is not None
    sample = replace(
        tested,
        table=searched.table,
        labels=tested.test_labels,
        threat=replace(tested.threat, scale=None),
        moves=tested.moves.scaled(context.scan.geometry.divisors),
        ids=None,
        groups=None,
        test=None,
        test_labels=None,
    )
    n_lost = bound_of(sample, geometry_of(sample), context.execution).n_lost
    if n_lost > np.sum(~searched.risk.safe):
        raise RuntimeError(f"every classifier loses {n_lost:,} rows, and yet fewer are not proved safe")
    return n_lost


class Line(NamedTuple):
    """A line of the table. `label` is None in a total."""

    label: Name | None
    moves: bool
    trained: Tally
    ordinary: Tally


@dataclass(frozen=True)
class TrainingSection(Section):
    template = "training.html"

    training: TrainingSummary | None
    model: ModelSection

    @property
    def page_region(self) -> PageRegion:
        return PageRegion.TOP

    @property
    def _summary(self) -> TrainingSummary:
        assert self.training is not None
        return self.training

    @property
    def _total(self) -> Line:
        return _sum_of(self._classes)

    @property
    def _classes(self) -> list[Line]:
        return [
            Line(line.label, self.model.attacks(line.label), line.trained, line.ordinary)
            for line in self._summary.by_class
        ]

    def lines(self, most: int) -> list[Line]:
        """List the totals, which keep the rows that attack apart from the others, and the worst classes."""
        lines = []
        for moves in (True, False):
            classes = [line for line in self._classes if line.moves == moves]
            lines += [_sum_of(classes), *classes[:most]] if len(classes) > 1 else classes
        return lines

    def name(self, line: Line) -> str:
        if line.label is not None:
            return repr(line.label)
        return (
            "all" if not self.header.threat._has_goal else "all that attack" if line.moves else "all others"
        )

    @property
    def risk_name(self) -> str:
        return "evade" if self.header.threat._has_goal else "risk"

    def meaning(self, most: int) -> str:
        rows = counted(self._total.trained.n_rows, self.header.data._test_row)
        of_groups = ", one of each group," if self.header.data.n_groups and self.header.data.held_out else ""
        text = (
            f"On {rows}{of_groups} that played no part in training. Error is with no attack, and "
            f"'{self.risk_name}' is the share not proved safe from it."
        )
        if any(tally.n_attacked < tally._n_lost for tally in (self._total.trained, self._total.ordinary)):
            text += " A range starts at the share that was attacked; the rest is undecided."
        if not all(line.moves for line in self._classes):
            text += " The rows with no such share do not attack, and their errors are the false positives."
        if len(self._classes) > most:
            text += f" Of {len(self._classes):,} classes, these are the worst."
        return text

    def notes(self) -> list[tuple[str, str]]:
        """List the sentences that go with the table, each with its label."""
        training = self._summary
        return [
            ("Best:", self._best()),
            ("Baseline:", self._gain()),
            ("Labels:", self._about_labels()),
            ("Rate:", self._about_rate()),
            ("Ordinary:", training.ordinary),
            ("Model:", self._about_file()),
            ("Use:", training.file.usage),
        ]

    def _gain(self) -> str:
        """Set the risk beside that of a constant answer, which no attack can change."""
        if self.header.threat._has_goal:
            return ""  # Evasions and false positives have no common price.
        total, largest = self._total, max(self._classes, key=lambda line: line.trained.n_rows)
        n_attacked, n_others = total.trained.n_attacked, total.trained.n_rows - largest.trained.n_rows
        risk = percent_up(n_others / total.trained.n_rows)
        text = f"Always answering {largest.label!r:.80} has a risk of {risk}."
        # An undecided row may be safe, so only those that were attacked speak against the model.
        if n_attacked > _CLEAR_GAIN * n_others:
            return (
                f"{text} This model is hardly better, if at all: the threat may leave little to learn from."
            )
        if n_attacked >= total.ordinary._n_lost > 0:
            return (
                f"{text} The ordinary model's is no higher than this one's, so this training gained nothing."
            )
        return text

    def _best(self) -> str:
        total, least = self._total.trained, self._summary.n_unavoidable
        n_lost, n_rows = total._n_lost, total.n_rows
        counting = ", counting evasions and other errors alike" if self.header.threat._has_goal else ""
        if n_lost == least:
            return f"It loses {n_lost:,} of these rows{counting}, and no classifier loses fewer (proved)."
        gap = percent_up((n_lost - least) / n_rows)
        if not least:
            return (
                "No conflict was found among these rows, so the bound for every classifier is 0. That this "
                f"one is within {gap} of the best{counting and f'{counting},'} therefore says little."
            )
        text = (
            f"Every classifier loses at least {least:,} of these rows ({percent_down(least / n_rows)})"
            f"{counting}, and this one at most {n_lost:,}: it is within {gap} of the best on them (proved)."
        )
        if least < _TELLING_SHARE * n_lost:
            text += (
                " That gap says little: so few rows conflict that the bound is near 0, and it may take a "
                "model that knows their labels to reach it."
            )
        return text

    def _about_labels(self) -> str:
        if self._summary.trusted_labels:
            return ""
        return (
            f"The {self.header.data._test_row}s' labels are taken as given. Wrong ones count against every "
            "model, so against true labels the risk may differ by as much as their share."
        )

    def _about_rate(self) -> str:
        if (share := self._summary.false_positives) is None:
            return ""
        rows = counted(self._summary.n_choosing, "row")
        return (
            f"Each model's threshold was set for {100 * share:.6g}% false positives on {rows} kept apart for "
            "that. On other rows the rate varies by chance, so compare the errors too."
        )

    def _about_file(self) -> str:
        file, model = self._summary.file, self.model.model
        sentences = [f"{file.description}, from {counted(self._summary.n_trained_on, 'row')}"]
        if file.path is not None:
            sentences[0] += f", in {file.path}"
        if file.sha256:
            sentences.append("The figures are those of that file, read back")
        if model and model.obstacle and model._n_undecided:
            sentences.append(f"Proofs are missing, because {model.obstacle}")
        if model and model.out_of_time:
            sentences.append(f"The search ran out of time; {option('time_limit', 600)} may decide more rows")
        return f"{'. '.join(sentences)}."

    def headlines(self) -> list[Headline]:
        return self.model.headlines() if self.training else []

    def summary_table(self) -> str:
        if self.training is None:
            return ""
        rows = [["", "rows", "error", self.risk_name, "ordinary: error", self.risk_name]]
        for line in self.lines(_CLASSES_IN_SUMMARY):
            cells = [
                cell
                for tally in (line.trained, line.ordinary)
                for cell in (tally._error, tally._risk if line.moves else "-")
            ]
            rows.append([short(self.name(line)), f"{line.trained.n_rows:,}", *cells])
        return f"\n{wrapped(self.meaning(_CLASSES_IN_SUMMARY))}\n{table(rows)}\n"

    def summary_lines(self, topic: Topic) -> list[tuple[str, str]]:
        return self.notes() if self.training else []


def _sum_of(lines: list[Line]) -> Line:
    nothing = Tally(0, 0, 0, 0)
    trained = sum((line.trained for line in lines), nothing)
    return Line(None, lines[0].moves, trained, sum((line.ordinary for line in lines), nothing))
