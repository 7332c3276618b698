"""The threat in plain words, and the guess at one for a caller who gave none.

A guess is measured on the training rows, and never looks at a label.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from certify._core.arrays import Floats, Indices
from certify._core.columns import field_of
from certify._core.options import option
from certify._core.terminal import wrapped
from certify._core.wording import counted, radius_in_full, radius_up
from certify._data import Sample, Table, within_image_range
from certify._threat import Threat, allowed_changes, norm_named, threat_file, threat_lines
from certify_kernels.sparse import SparseRows

from ..checks import evenly_spaced
from ..header import Embedding, Header
from . import Difference, Section, Topic

_ROWS_SAMPLED, _VALUES_SAMPLED = 5000, 2**22
_SHARE_OF_SPREAD = 0.1
_STEPS_OF_A_SCALE = 10
"""A column of whole numbers with this many values is a measurement, which can be off by one."""
_ONE_STEP_AFTER_ROUNDING = 1.6
"""So many steps, as a share of a spread and rounded to one digit, are still one at least."""
_MOST_NARROW_COLUMNS, _MOST_BUDGETS = 40, 2000
_ALIKE = 5
"""Unnamed columns whose spreads are within this factor are taken to share a unit."""


@dataclass(frozen=True)
class ThreatSection(Section):
    template = "threat.html"

    def line(self) -> str:
        threat, embedding, is_given = self.header.threat, self.header.embedding, self.header.radius_given
        if embedding is None:
            line = allowed_changes(threat, is_guess=not is_given)
            return line if is_given else f"A guess, until you give budgets. {line}"
        write = radius_in_full if is_given else radius_up  # A measured default has very many digits.
        distance = f"{norm_named(threat._norm).word} distance {write(threat.radius)}"
        line = f"Swapping the {embedding.kind} for any other within {distance}."
        if is_given:
            return line
        source = next((change for change in embedding.harmless if change.median == threat.radius > 0), None)
        if source is None:
            return f"A guess, since no harmless change moved a typical {embedding.kind}. {line}"
        return f"{line} That is a default: how far the change {source.name!r} moves a typical one."

    def paragraphs(self) -> list[str]:
        """State all that `line` leaves out."""
        paragraphs = [line for line in threat_lines(self.header.threat) if line not in self.line()]
        if not (self.header.radius_given or self.header.embedding):
            paragraphs.append(
                "No threat was given, so this one is a guess from the inputs alone. Give as budgets, or as "
                "the radius, the largest changes that should never alter a label."
            )
        return paragraphs

    def summary_lines(self, topic: Topic) -> list[tuple[str, str]]:
        return [("Threat:", self.line())]

    def explanation(self) -> list[str]:
        return [*map(wrapped, self.paragraphs()), wrapped(harmless_line(self.header.embedding))]

    def difference(self, old: Self) -> Difference:
        was, now = (header.embedding and header.embedding.revision for header in (old.header, self.header))
        return Difference(unlike={"encoders": was != now, "threats": old.header.threat != self.header.threat})


def harmless_line(embedding: Embedding | None) -> str:
    if embedding is None or not embedding.harmless:
        return ""
    moves = ", ".join(
        f"{change.name!r} {change.median:g} ({change.high:g})"
        for change in sorted(embedding.harmless, key=lambda change: -change.median)
    )
    rows = counted(embedding.harmless[0].n_rows, f"training {embedding.kind}")
    return f"The median move (and 90th percentile) of {rows}: {moves}."


def editable_threat(report: Header) -> str:
    """Write the guessed threat of a narrow table as a file for the user to edit."""
    columns = report.data.columns
    if report.radius_given or columns is None:
        return ""
    if (report.threat._n_budgets or len(columns)) > _MOST_NARROW_COLUMNS:
        return ""
    title = f"# Save from here as threat.toml, edit it, and add {option('threat', 'threat.toml')}"
    return f"{title}\n{threat_file(report.threat, columns)}"


def default_threat(sample: Sample, training: Indices, embedding: Embedding | None) -> Threat:
    """Guess a threat. Texts or images may move as far as the largest harmless change moves a typical one."""
    if embedding is None or not (radius := max((change.median for change in embedding.harmless), default=0)):
        return _guessed_threat(sample, training)
    return replace(sample.threat, radius=radius)


def _guessed_threat(sample: Sample, training: Indices) -> Threat:
    """Let each number move by a tenth of its spread. The scale is the sample's, and so is the norm.

    A table gets a budget for each column, which for whole numbers is one step at least, or none. Images, and
    other arrays whose values share a unit, get one radius. In a table of codes alone, one moves by one step.
    """
    table, threat, moving = sample.table, sample.threat, sample.moves.budgeted
    if isinstance(table.values, SparseRows):  # Hashed features leave nearly all columns empty.
        filled = np.union1d(table.values.matrix[training].indices, 0)
        table, moving = table.selected(filled.tolist()), moving[filled]
    size = min(len(training), _ROWS_SAMPLED, max(2, _VALUES_SAMPLED // table.n_columns))
    places = np.flatnonzero(moving & (table.is_numeric | (table.kinds == "number")))
    sampled = training[evenly_spaced(len(training), size)]
    values = table.values[sampled][:, places].astype(np.float64)
    if sample.moves.norm.by_direction:
        directions = np.nan_to_num(values / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-300))
        radius = _round(_SHARE_OF_SPREAD**2 * float(directions.var(axis=0).sum()) / 2) if size else 0
        return replace(
            threat,
            radius=radius,
            budgets=None if table.is_numeric else dict.fromkeys(_fields(table, places), 1),
        )
    amounts = _amounts(values)
    has_one_radius = table.is_numeric and (
        threat.scale is not None or _share_a_unit(sample, sampled, amounts)
    )
    # No real flag or code is off by a fraction, yet a tree may cut anywhere between two of its values.
    is_code = ~(values % 1 > 0).any(axis=0) & (amounts < 1)
    has_only_codes = bool(amounts.any()) and not amounts[~is_code].any()
    if not has_one_radius:
        amounts[is_code] = has_only_codes & (amounts[is_code] > 0)
    if not has_one_radius and threat.scale is not None:
        is_whole = (amounts > 0) & table.holds_integers[places]
        amounts[is_whole] = np.maximum(amounts[is_whole], _ONE_STEP_AFTER_ROUNDING)
    if threat.scale is not None:
        spreads = (
            np.nanstd(values, axis=0)
            if threat.scale == "std"
            else np.fmax.reduce(values) - np.fmin.reduce(values)
        )
        amounts = (
            np.divide(amounts, spreads, out=np.zeros(len(amounts)), where=spreads > 0) if size else amounts
        )
    growth = sample.moves.norm.length_of_ones(int(np.count_nonzero(amounts)))
    if has_one_radius:
        return replace(
            threat, radius=_round(growth * float(np.median(amounts[amounts > 0])) if amounts.any() else 0)
        )
    budgets: dict[object, float] = {}
    for name, amount in zip(_fields(table, places), amounts.tolist(), strict=True):
        budgets[name] = max(_round(amount), budgets.get(name, 0))
    threat = replace(threat, budgets=budgets, whole=None)
    if has_only_codes:  # A step in every column would reach any row, so the attacker gets one in all.
        return replace(threat, radius=1, norm=1 if sample.moves.norm.is_separable else threat.norm)
    return replace(threat, radius=_round(growth) or 1)


def _fields(table: Table, places: Indices) -> list[str | int]:
    return [field_of(table.columns[place].name) for place in places]


def _share_a_unit(sample: Sample, rows: Indices, amounts: Floats) -> bool:
    """Tell pixels, vectors and the like from a table, by these rows alone."""
    table, amounts = sample.table, amounts[amounts > 0]
    if isinstance(table.values, SparseRows):
        return True
    if len(table.shape) != 1 or not len(amounts) or table.n_columns > _MOST_BUDGETS:
        return True
    if within_image_range(replace(sample, table=table.part(rows), test=None))[1]:
        return True
    if table.names is not None:
        return len(set(map(field_of, table.names))) == 1
    # Among many columns, some always vary little, as the corners of a picture do.
    least = amounts.min() if table.n_columns <= _MOST_NARROW_COLUMNS else np.median(amounts)
    return bool(amounts.max() <= _ALIKE * least)


def _amounts(values: Floats) -> Floats:
    """Guess how far each column may move. The outer hundredths are clipped, so a stray -9999 sets nothing."""
    if not len(values):
        return np.zeros(values.shape[1])
    ordered, n_present = np.sort(values, axis=0), np.sum(~np.isnan(values), axis=0)
    low, high = (
        np.take_along_axis(ordered, rank[None], 0)
        for rank in (n_present // 100, n_present - 1 - n_present // 100)
    )
    kept = np.ma.masked_invalid(np.clip(ordered, low, high))
    amounts = _SHARE_OF_SPREAD * np.where(high[0] > low[0], kept.std(axis=0).filled(0), 0)
    is_count = ~(ordered % 1 > 0).any(axis=0) & (
        (np.diff(ordered, axis=0) > 0).sum(axis=0) >= _STEPS_OF_A_SCALE - 1
    )
    return np.where(is_count, np.maximum(amounts, 1), amounts)


def _round(amount: float) -> float:
    return float(f"{amount:.1g}")
