"""Items that the encoder cannot read. Their features say nothing of them, so they must be near nothing."""

import hashlib
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Codes
from certify._core.data_warnings import warn
from certify._core.options import option
from certify._core.wording import counted, loosely

from .cache import Entry
from .items import Items

_MOST_UNREAD = 0.1
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def unread_keys(sides: list[Items], entries: list[list[Entry]], encoder: str) -> set[bytes]:
    """Texts that are mostly unknown words, and different items that reach the network as one input.

    Texts that differ only in case or spacing do not count as different. Many unread items are refused.
    """
    unread: set[bytes] = set()
    by_input: dict[bytes, dict[bytes, tuple[Items, int]]] = {}
    for items, side in zip(sides, entries, strict=True):
        for row, (key, entry) in enumerate(zip(items.keys, side, strict=True)):
            if entry.is_unknown:
                unread.add(key)
            else:
                by_input.setdefault(entry.input_digest, {}).setdefault(key, (items, row))
    for alike in by_input.values():
        if len(alike) > 1 and len({_essence(*place) for place in alike.values()}) > 1:
            unread.update(alike)
    for items, side in zip(sides, entries, strict=True):
        if rows := [row for row, key in enumerate(items.keys) if key in unread]:
            finding, remedy = _described(items, rows, side[rows[0]], encoder)
            if len(rows) > _MOST_UNREAD * len(items) and len(unread) > 1:
                raise ValueError(f"{finding}. {remedy}")
            warn(
                f"{finding[0].upper()}{finding[1:]}. Those count as near nothing, and their labels are not "
                f"judged. {remedy}."
            )
    return unread


def check_case_is_idle(items: Items, entries: list[Entry], codes: Codes, encoder: str) -> None:
    """A change of case is harmless as a rule, but not in a set whose labels follow it."""

    def n_fitted(inputs: list[bytes]) -> int:
        rising = reversed(Counter(zip(inputs, codes.tolist(), strict=True)).most_common())
        return sum({own: count for (own, _), count in rising}.values())

    if items.kind != "text":
        return
    n_lost = n_fitted(items.keys) - n_fitted([entry.input_digest for entry in entries])
    if n_lost > max(1, _MOST_UNREAD * len(items)):
        raise ValueError(
            f"the encoder {encoder!r} is blind to case and spacing, which alone set {n_lost:,} of the "
            f"{counted(len(items), 'text')} in {items.source} apart from texts with another label. Choose "
            f"one that reads them, such as {option('encoder', _MULTILINGUAL)}"
        )


def placeholder(key: bytes, width: int) -> NDArray[np.float32]:
    """A direction that the item's content fixes. In many dimensions it is nearly orthogonal to any other."""
    direction = np.frombuffer(hashlib.shake_256(key).digest(width), np.uint8) - 127.5
    return np.asarray(direction / np.linalg.norm(direction), np.float32)


def _essence(items: Items, row: int) -> str | bytes:
    return loosely(items.values[row]).replace(" ", "") if items.kind == "text" else items.content(row)


def _described(items: Items, rows: list[int], first: Entry, encoder: str) -> tuple[str, str]:
    """The finding, with the cause in the first of the rows, and the remedy."""
    remedy = f"Choose an encoder that reads them, such as {option('encoder', _MULTILINGUAL)}"
    if items.kind == "image":
        cause = "differs from another only in what the encoder never sees, such as its rim or later frames"
        remedy = f"Save them as 8-bit pictures that show the difference, or try {option('encoder', 'NAME')}"
    elif first.is_unknown:
        cause = "is mostly in signs that it does not know"
    elif first.is_cut:
        cause = "differs from another only after the start that it reads"
        remedy = (
            f"Cut off what they share, or choose an encoder for longer texts with {option('encoder', 'NAME')}"
        )
    else:
        cause = "differs from another only in signs that it drops, such as emoji or accents"
    finding = (
        f"the encoder {encoder!r} cannot tell {len(rows):,} of the {counted(len(items), items.kind)} in "
        f"{items.source} from others: {items.name(rows[0])}, for one, {cause}"
    )
    return finding, remedy
