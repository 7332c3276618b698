"""The kinds of evidence, and numbers in sentences, rounded so that the sentence stays true."""

import unicodedata
from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Literal

Evidence = Literal["proved", "statistical", "empirical"]

_NAMES_LISTED = 12


def with_assumptions(lines: Iterable[object], assumptions: tuple[str, ...]) -> str:
    """Join the lines that are not empty, and list the assumptions below them."""
    assumed = ["Assumptions:", *(f"- {sentence}" for sentence in assumptions)] if assumptions else []
    return "\n".join([*(str(line) for line in lines if line), *assumed])


def listed(names: Sequence[object], most: int = _NAMES_LISTED) -> str:
    """List names in quotes, so that the caller's text cannot pass for ours."""
    shown = [repr(name) for name in names]
    if len(shown) > most:
        shown[most - 2 : -2] = ["..."]
    return ", ".join(shown)


def loosely(text: str) -> str:
    """Normalise a text's case, width, spacing and invisible characters."""
    spaced = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return "".join(filter(str.isprintable, spaced))


def percent_down(share: float) -> str:
    """Round down, for "at least": to one decimal, or to two significant digits under 1%."""
    return _percent(share, ROUND_FLOOR)


def percent_up(share: float) -> str:
    """Round up, for "at most"."""
    return _percent(share, ROUND_CEILING)


def confidence(delta: float) -> str:
    """Write a confidence level: 0.05 gives "95%"."""
    level = (100 - 100 * Decimal(str(delta))).quantize(Decimal("1e-6"), ROUND_FLOOR)
    return f"{level.normalize():f}%"


def radius_up(radius: float) -> str:
    """Round up to six digits, since a lower bound on the risk holds at any larger radius."""
    return _significant(radius, ROUND_CEILING)


def radius_down(radius: float) -> str:
    """Round down to six digits, since a claim of robustness holds at any smaller radius."""
    return _significant(radius, ROUND_FLOOR)


def radius_in_full(radius: float) -> str:
    """Write every digit, for a claim with two ends. With whole steps, 2.9999999 is far from 3."""
    return radius_up(radius) if float(radius_up(radius)) == radius else repr(float(radius))


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _percent(share: float, rounding: str) -> str:
    value = 100 * Decimal(str(share))
    if value in (0, 100):
        return f"{value:.0f}%"
    return f"{value.quantize(Decimal(1).scaleb(min(-1, value.adjusted() - 1)), rounding):f}%"


def _significant(number: float, rounding: str) -> str:
    value = Decimal(str(number))
    if value.is_finite():
        value = value.quantize(Decimal(1).scaleb(value.adjusted() - 5), rounding)
    return f"{float(value):.12g}"
