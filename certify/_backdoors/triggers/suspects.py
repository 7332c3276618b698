"""One pass of each search over some rows. Indices count among those rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .directions import MOST_GROUPS, groups, largest_part
from .marks import Mark, Marks
from .origins import origin_of
from .profiles import Profiles
from .rules import deciding_columns, rules
from .shapes import Floats, Indices, rows_by_label
from .views import Views
from .whitening import Whitened

_N_LOOKED_AT = 300
_IN_A_DECIDING_COLUMN = 1e13
"""How many times less likely by chance a value must be, if others of its column decide the label too."""


@dataclass(frozen=True, eq=False)
class Suspect:
    """Rows that look like poison, and what they share: all of `marks`, or a high `features @ weights`."""

    target: int
    rows: Indices
    sources: Indices
    """The labels that the rows seem to come from."""
    overwhelming: bool
    marks: tuple[Mark, ...] = ()
    companions: tuple[Mark, ...] = ()
    """Further marks that nearly all of the rows have, and few others."""
    weights: Floats | None = None
    threshold: float = 0


def by_direction(views: Views, codes: Indices, generator: np.random.Generator) -> Iterator[Suspect]:
    if views.numbers is None:
        return
    space, order = Whitened(views.numbers, generator), generator.permutation(len(codes))
    is_taken = np.zeros(len(codes), bool)
    for group in groups(space, rows_by_label(codes)):
        if (
            is_taken[group.rows].mean() > 0.1
            or (origin := origin_of(group, codes, order, MOST_GROUPS)) is None
        ):
            continue
        part = largest_part(group)
        # A trigger that lands on something like itself scores low, so go as low as is safe.
        cut = np.clip(np.quantile(part.scores[codes != part.target], 0.999), 0.3, 0.5)
        rows = part.label_rows[part.label_scores > cut]
        rows = np.union1d(rows, _exact_bearers(part.rows, part.label_rows, views.marks))
        is_taken[group.rows] = True
        threshold = float(cut - part.offset + space.centre @ part.weights)
        yield Suspect(part.target, rows, *origin, weights=part.weights, threshold=threshold)


def by_marks(views: Views, codes: Indices, generator: np.random.Generator) -> Iterator[Suspect]:
    marks = views.marks
    if not marks.marks:
        return
    profiles = Profiles(views.content, codes, generator.permutation(len(codes)))
    is_doubtful, convicted = profiles.doubtful(), []
    found = rules(marks, codes, is_doubtful)
    deciding = deciding_columns(found, marks)
    for rule in found:
        # Among many columns, a few that make a row look like its label are a direction, and found as one.
        if views.is_wide and is_doubtful[rule.rows].mean() < 0.5:
            continue
        own = tuple(marks.marks[place] for place in rule.marks)
        shared = tuple(marks.marks[place] for place in _shared(rule.rows, marks) if place not in rule.marks)
        # Taking shared marks away is a choice too: enough of it leaves nothing of a few paraphrases.
        n_tried = float(len(marks.marks)) ** ((len(own) + 1) / 2) * 4.0 ** min(len(shared), 12)
        if any(mark.column in deciding for mark in own):
            n_tried *= _IN_A_DECIDING_COLUMN
        if verdict := profiles.judged(rule, views.left_without([*own, *shared]), n_tried):
            convicted.append(
                (
                    verdict.surprise,
                    Suspect(rule.target, rule.rows, verdict.sources, verdict.overwhelming, own, shared),
                )
            )
    is_taken = np.zeros(len(codes), bool)
    for _, suspect in sorted(convicted, key=lambda pair: -pair[0]):
        if not is_taken[suspect.rows].any():
            is_taken[suspect.rows] = True
            yield suspect


def _shared(rows: Indices, marks: Marks) -> Indices:
    """The marks that nearly all of the rows have, and few others."""
    places, counts = np.unique(marks.matrix[rows[:_N_LOOKED_AT]].indices, return_counts=True)
    is_rare = marks.counts[places] - len(rows) < marks.matrix.shape[0] / 4
    return np.asarray(places[(counts >= 0.85 * min(len(rows), _N_LOOKED_AT)) & is_rare])


def _exact_bearers(rows: Indices, label_rows: Indices, marks: Marks) -> Indices:
    """The label's rows that have every mark which these share, if hardly any others do."""
    places = _shared(rows, marks)
    bearers = np.flatnonzero(marks.matrix[:, places].sum(axis=1) == len(places))
    return np.intersect1d(bearers, label_rows) if len(bearers) < 1.2 * len(rows) else rows
