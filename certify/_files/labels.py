"""Labels that were written as text: one class for each label that the writer meant."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .columns import loosely
from .options import LabelCase, option

# Codes such as 007 keep their zeros, and so stay text.
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,14})(\.[0-9]*)?([eE][+-]?0?[0-9])?|[+-]?[0-9]+,0{1,2}")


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
        for label in commonest_first:
            if case is None and usual[meant[label]] != meant[label]:
                raise ValueError(
                    f"{place(written.index(label))}: the label {meant[label]!r} differs from "
                    f"{usual[meant[label]]!r} only in case or spacing; use {option('label_case', 'merge')} "
                    f"if they are one class, or {option('label_case', 'keep')} if they are two"
                )
            meant[label] = usual[meant[label]]
    return np.array([meant[label] for label in written], object)


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each label, the first one that differs from it at most in case, spacing or a trailing .0."""
    first: dict[object, str] = {}
    spellings = {}
    for label in labels:
        number = _whole_number(label.strip())
        spellings[label] = first.setdefault(loosely(label) if number is None else number, label)
    return spellings


def _whole_number(text: str) -> int | None:
    if not _NUMBER.fullmatch(text):
        return None
    number = Decimal(text.replace(",", "."))
    return int(number) if number == int(number) and abs(number) < 2**63 else None
