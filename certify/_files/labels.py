"""Labels that were written as text: one class for each label that the writer meant."""

import ast
import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.options import option
from certify._core.wording import listed, loosely

from .options import Options

# Codes such as 007 keep their zeros, and so stay text.
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,14})(\.[0-9]*)?([eE][+-]?0?[0-9])?|[+-]?[0-9]+,[0-9]{1,2}")
_PAIRS_SHOWN = 4
_OBJECT = re.compile(r"""\{["'][^"']*["']:""")
_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?[0-9][0-9.]*+|True|False"""
# As JSON, Python and NumPy write a list, or as Label Studio writes several choices.
_LIST = re.compile(rf"""(?:\{{["']choices["']: ?)?\[((?:[ ,]*+(?:{_ITEM}))*) *\]\}}?""")
_SET_OR_TUPLE = re.compile(rf"""[({{]((?:[ ,]*+(?=["'])(?:{_ITEM}))+),?[)}}]""")


def tidy_labels(labels: NDArray[Any], options: Options, place: Callable[[int], str]) -> NDArray[Any]:
    """Strip text labels, and make them integers if all spell one. Other arrays pass through."""
    if labels.dtype.kind not in "OU" or labels.ndim != 1:
        return labels
    written, case = labels.tolist(), options.label_case
    try:
        meant = {label: str.strip(label) for label in dict.fromkeys(written)}
    except TypeError:  # Not all are text.
        return labels
    if not options.as_written:
        meant = _one_each(meant, lambda label: place(written.index(label)))
    meant = {label: unicodedata.normalize("NFC", text) for label, text in meant.items()}
    for label, text in meant.items():
        if not text:
            raise ValueError(f"{place(written.index(label))}: the label is empty; fill it or remove its row")
        if re.search(r"[\r\n]", text):
            raise ValueError(
                f"{place(written.index(label))}: the label runs over several lines; is a quote left open?"
            )
    whole = {label: _whole_number(text) for label, text in meant.items()}
    if None not in whole.values():
        return np.fromiter(map(whole.get, written), np.int64, len(written))
    if case != "keep" and any(text != usual for text, usual in usual_spellings(meant.values()).items()):
        commonest_first = [label for label, _ in Counter(written).most_common()]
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
    if labels.dtype == object and all(label == text for label, text in meant.items()):
        return labels
    return np.fromiter(map(meant.get, written), object, len(written))


def _one_each(meant: dict[str, str], place: Callable[[str], str]) -> dict[str, str]:
    """A list of one label stands for that label. Several are refused, in a list or joined."""
    has_intervals = any(text.startswith("(") or text.endswith(")") for text in meant.values())
    members = {label: _items(text, has_intervals) for label, text in meant.items()}
    alone = {items[0] for items in members.values() if len(items) == 1}
    orders: dict[frozenset[str], list[str]] = {}
    shared = _shared_parts(alone)
    for label, items in members.items():
        if meant[label].startswith(("[[", "[{")) or (items and _OBJECT.match(items[0])):
            raise ValueError(f"{place(label)}: {meant[label]!r:.60} marks parts of the row, and is no class")
        if len(items) == 1:
            parts = re.split(r" *[,;|#] *" if re.search("[,;|#]", items[0]) else " ", items[0])
            parts = list(dict.fromkeys(parts))
            is_reordered = orders.setdefault(frozenset(parts), parts) != parts
            # No sentence has one of these marks between two letters.
            is_listed = re.search(r"[^\W\d][,;|][^\W\d]", items[0]) and alone.intersection(parts)
            if is_reordered or is_listed or alone.issuperset(parts) or shared.intersection(parts):
                items = parts
        if len(items) > 1:
            raise ValueError(
                f"{place(label)}: the row has several labels ({listed(items):.200}), but it must have one. "
                "Keep one label for each row or, if each way of writing them is a class of its own, use "
                f"{option('as_written')}"
            )
    return {label: items[0] if items else "" for label, items in members.items()}


def _shared_parts(labels: set[str]) -> set[str]:
    """Find the parts that open one joined label and follow in another, as 2 does in `1,2` and `2,3`.

    Parts in one place alone may be levels of a hierarchy, or the digits around a decimal comma.
    """
    joined = [re.split("[,;|]", label) for label in labels if re.fullmatch(r"\w+([,;|]\w+)+", label)]
    following = {part for first, *rest in joined for part in rest if part != first}
    if following <= {"0", "5"}:  # These are halves, such as 0,5 and 5,0.
        return set()
    return following.intersection(parts[0] for parts in joined)


def _items(text: str, has_intervals: bool) -> list[str]:
    """List the different labels in a list. Any other text is one label, as [0, 10] is beside (10, 20]."""
    found = _LIST.fullmatch(text) or _SET_OR_TUPLE.fullmatch(text)
    items = re.findall(_ITEM, found[1]) if found else []
    if not found or (has_intervals and len(items) == 2 and items[0][0] not in "'\""):
        return [text]
    return list(dict.fromkeys(_unquoted(item).strip() for item in items))


def _unquoted(item: str) -> str:
    if item[0] not in "'\"":
        return item
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return str(json.loads(item) if item[0] == '"' else ast.literal_eval(item))
    return item[1:-1]


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each label to the first that differs from it at most in case, spacing, a final dot or zeros."""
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
