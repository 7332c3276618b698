"""The other end of a tolerance: training rows that do change a prediction."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Codes, Indices
from certify._core.labels import Labels, spelling
from certify._core.wording import counted

from .base import SuspectRows
from .cells import RowCells, group_digests, label_rank
from .partition import PartitionClassifier, fingerprint, part_numbers, rows_by_part
from .radius import RadiusVoteClassifier

_COPIES_TRIED = (1, 2, 4, 8, 16, 32, 64)
_NUDGE = 2.0**-40
_CANDIDATES_AT_ONCE = 512


@dataclass(frozen=True, eq=False, repr=False)
class PoisonAttack:
    """Rows to insert and to delete, after which training again gives another prediction."""

    X: Any
    """The rows to insert. A table has its dates as days since 1970, which the model takes for the same."""
    y: NDArray[Any]
    groups: list[str] | None
    deleted: Indices
    """The positions of training rows."""
    size: int
    """It counts rows, or groups if the model was trained with those."""
    prediction: Any

    def __repr__(self) -> str:
        groups = "" if self.groups is None else f", in {counted(self.size, 'group')} together,"
        return (
            f"Inserting {counted(len(self.y), 'row')} and deleting {len(self.deleted):,}{groups} changes the "
            f"prediction to {self.prediction!r:.80}."
        )


def attack_on_radius(model: RadiusVoteClassifier, query: RowCells, item: Any) -> PoisonAttack:
    """Insert copies of the input, with the label that needs the fewest. Nothing smaller changes it."""
    execution = model._execution()
    votes = model._votes(query, execution)
    winners, classes = model._winners(query, votes, execution), model.classes_.tolist()
    counts, winner, size = votes.least[0], int(winners[0]), max(1, int(votes.leads(winners)[0]) + 1)
    wins = counts + size + (np.arange(len(counts)) < winner) > counts[winner]
    wins[winner] = False
    label = classes[wins.argmax()] if wins.any() else _earliest_label(classes)
    rows = (
        [item] * size
        if model._reading.is_encoded
        else model._reading.rows(query.take(np.zeros(size, np.int64)))
    )
    return PoisonAttack(rows, np.array([label] * size), None, np.zeros(0, np.int64), size, label)


def _earliest_label(classes: list[Any]) -> Any:
    number = min(-1, 2 * int(label_rank(classes[0])[1]) - 1)
    return spelling(number) if isinstance(classes[0], str) else number


def attack_on_parts(
    model: PartitionClassifier, query: RowCells, item: Any, training: SuspectRows
) -> PoisonAttack:
    """Turn the winner's parts one by one, the cheapest first, and fit each again to see that it turned.

    A part gets copies of the input, changed in the last digits so that they hash to it. Where no such copy
    can be written, or copies do not turn it, its rows of the winning label are deleted.
    """
    if fingerprint(training, model._n_parts) != model._fingerprint:
        raise ValueError("these are not the rows, labels and groups that the model was trained on")
    rows, n_classes = rows_by_part(training, model._n_parts), len(model.classes_)
    if n_classes < 2:
        raise ValueError("the model knows only one label, and the search invents none")
    answers = dict(
        zip(model._members.parts.tolist(), model._members.answers(query)[:, 0].tolist(), strict=True)
    )

    def counts() -> Indices:
        return np.bincount([answer for answer in answers.values() if answer >= 0], minlength=n_classes)

    winner = int(counts().argmax())
    rival = int(np.where(np.arange(n_classes) == winner, -1, counts()).argmax())
    targets = [part for part, answer in answers.items() if answer == winner]
    is_grouped = training.groups is not None
    names = _group_names(model._n_parts, targets) if is_grouped else {}
    copies = dict.fromkeys(names, query) if is_grouped else _copies(model, query, targets)
    inserted: dict[int, int] = {}
    deleted: list[int] = []
    for n_copies, part in ((n, part) for n in (*_COPIES_TRIED, 0) for part in targets):
        if counts().argmax() != winner:
            break
        if answers[part] != winner or (n_copies and part not in copies):
            continue
        own = rows[part]
        kept = own if n_copies else own[training.labels.codes[own] != winner]
        cells, labels = training.cells.take(kept), training.labels.codes[kept]
        if n_copies:
            cells = cells.joined(copies[part].take(np.zeros(n_copies, np.int64)))
            labels = np.append(labels, np.full(n_copies, rival, np.int32))
        if (answer := _answer(model, training, part, cells, labels, query)) != winner:
            answers[part] = answer
            inserted |= {part: n_copies} if n_copies else {}
            deleted += np.setdiff1d(own, kept).tolist()
    if counts().argmax() == winner or not counts().any():
        raise ValueError("the search found no rows that change this prediction")
    owners = [part for part, n_copies in inserted.items() for _ in range(n_copies)]
    new = RowCells(np.vstack([query.numbers[:0], *(copies[part].numbers for part in owners)]))
    new = replace(new, words=query.take(np.zeros(len(owners), np.int64)).words)
    n_groups = len(np.unique(np.asarray(training.groups)[deleted].astype(str))) if is_grouped else 0
    return PoisonAttack(
        model._reading.rows(new) if item is None else [item] * len(owners),
        model.classes_[[rival] * len(owners)],
        [names[part] for part in owners] if is_grouped else None,
        np.array(sorted(deleted), np.int64),
        len(inserted) + n_groups if is_grouped else len(owners) + len(deleted),
        model.classes_.tolist()[counts().argmax()],
    )


def _answer(
    model: PartitionClassifier,
    training: SuspectRows,
    part: int,
    cells: RowCells,
    labels: Codes,
    query: RowCells,
) -> int:
    if not len(cells):
        return -1
    own = replace(training, cells=cells, labels=Labels(labels, model.classes_), digests=cells.digests())
    members = model._trainer.fit_each([(part, cells.take(own.order), labels[own.order])])
    return int(model._trainer.joined(np.array([part]), members).answers(query)[0, 0])


def _copies(model: PartitionClassifier, query: RowCells, parts: list[int]) -> dict[int, RowCells]:
    """Find for each part a row that hashes to it, and is the input but for one number's last digits."""
    values, found = query.floats(), dict[int, RowCells]()
    if model._reading.is_encoded or np.isnan(values).all():
        return found
    place, wanted = np.nanargmax(np.abs(values[0])), set(parts)
    for steps in _batches(model._n_parts):
        numbers = np.repeat(values, len(steps), axis=0)
        numbers[:, place] -= steps * _NUDGE * (values[0, place] or 1)
        candidates = RowCells(numbers, query.take(np.zeros(len(steps), np.int64)).words)
        for at, part in enumerate(part_numbers(candidates.digests(), model._n_parts).tolist()):
            if part in wanted and part not in found:
                found[part] = candidates.take(np.array([at]))
        if len(found) == len(wanted):
            break
    return found


def _group_names(n_parts: int, parts: list[int]) -> dict[int, str]:
    found, wanted = dict[int, str](), set(parts)
    for numbers in _batches(n_parts):
        names = [f"attacker {number}" for number in numbers.tolist()]
        for part, name in zip(
            part_numbers(group_digests(names, len(names)), n_parts).tolist(), names, strict=True
        ):
            if part in wanted:
                found.setdefault(part, name)
        if len(found) == len(wanted):
            break
    return found


def _batches(n_parts: int) -> Iterator[Indices]:
    """Number enough candidates that nearly every part gets one, up to a few million."""
    for start in range(0, min(20 * n_parts, 2**22), _CANDIDATES_AT_ONCE):
        yield np.arange(start, start + _CANDIDATES_AT_ONCE)
