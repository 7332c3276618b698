"""Labels that were written as text: one class for each label that the writer meant."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.options import option
from certify._core.wording import loosely

from .options import LabelCase

# Codes such as 007 keep their zeros, and so stay text.
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,14})(\.[0-9]*)?([eE][+-]?0?[0-9])?|[+-]?[0-9]+,[0-9]{1,2}")
_PAIRS_SHOWN = 4


def tidy_labels(labels: NDArray[Any], case: LabelCase | None, place: Callable[[int], str]) -> NDArray[Any]:
    """Text without surrounding spaces, or integers if every label spells one. Other arrays pass through."""
    if labels.dtype.kind not in "OU" or labels.ndim != 1:
        return labels
    written = labels.tolist()
    if not all(isinstance(label, str) for label in written):
        return labels
    counts = Counter(written)
    meant = {label: unicodedata.normalize("NFC", label.strip()) for label in counts}
    for label, text in meant.items():
        if not text:
            raise ValueError(f"{place(written.index(label))}: the label is empty; fill it or remove its row")
        if re.search(r"[\r\n]", text):
            raise ValueError(
                f"{place(written.index(label))}: the label runs over several lines; is a quote left open?"
            )
    whole = {label: _whole_number(text) for label, text in meant.items()}
    if None not in whole.values():
        return np.array([whole[label] for label in written], np.int64)
    if case != "keep":
        commonest_first = [label for label, _ in counts.most_common()]
        usual = usual_spellings(meant[label] for label in commonest_first)
        odd = [label for label in commonest_first if usual[meant[label]] != meant[label]]
        if odd and case is None:
            pairs = [f"{meant[label]!r} differs from {usual[meant[label]]!r}" for label in odd[:_PAIRS_SHOWN]]
            raise ValueError(
                f"{place(written.index(odd[0]))}: the label {', and '.join(pairs)} only in case, spacing, a "
                f"final dot or trailing zeros; use {option('label_case', 'merge')} if they are one class, or "
                f"{option('label_case', 'keep')} if they are two"
            )
        meant = {label: usual[text] for label, text in meant.items()}
    return np.array([meant[label] for label in written], object)


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each label, the first one that differs from it at most in case, spacing, a final dot or zeros."""
    first: dict[object, str] = {}
    spellings = {}
    for label in labels:
        number = _number(label.strip())
        text = loosely(label)
        spellings[label] = first.setdefault(text.rstrip(".") or text if number is None else number, label)
    return spellings


def _number(text: str) -> Decimal | None:
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def _whole_number(text: str) -> int | None:
    number = _number(text)
    return int(number) if number is not None and number == int(number) and abs(number) < 2**63 else None
