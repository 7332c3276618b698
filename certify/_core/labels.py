"""Integer codes for the caller's labels, which may be any hashable values."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .data_warnings import warn
from .rows import to_numpy
from .wording import counted, listed


@dataclass(frozen=True, eq=False)
class Labels:
    codes: NDArray[np.int32]
    classes: NDArray[Any]
    """The caller's values, sorted where they can be: `classes[codes]` gives the labels back."""

    def codes_of(self, other: Any, n_rows: int, name: str) -> NDArray[np.int32]:
        """Code further labels in the same way. Unseen ones get codes from `len(classes)` up."""
        found = as_labels(other, n_rows, name)
        known = {label: code for code, label in enumerate(self.classes.tolist())}
        spellings = {_loose_spelling(label): label for label in known}
        if _are_text(found.classes) != _are_text(self.classes) and known.keys().isdisjoint(
            found.classes.tolist()
        ):
            raise ValueError(
                f"{name} has labels such as {found.classes.tolist()[0]!r} where y has "
                f"{self.classes.tolist()[0]!r}; write the labels of both in the same way"
            )
        for label in found.classes.tolist():
            # Counting "1" as another class than 1 would make every probe look vulnerable.
            if label not in known and _loose_spelling(label) in spellings:
                raise ValueError(
                    f"{name} has the label {label!r} where y has {spellings[_loose_spelling(label)]!r}; "
                    "write the labels of both in the same way"
                )
            known.setdefault(label, len(known))
        return np.array([known[label] for label in found.classes.tolist()], np.int32)[found.codes]

    @property
    def values(self) -> NDArray[Any]:
        return self.classes[self.codes]

    def continued(self, other: Any, n_rows: int, name: str) -> "Labels":
        """Code the trusted labels of further rows. Their classes start with these, so codes agree."""
        found = as_labels(other, n_rows, name)
        codes = self.codes_of(found.classes, len(found.classes), name)
        unseen = found.classes[codes >= len(self.classes)].tolist()
        if not unseen:
            return Labels(codes[found.codes], self.classes)
        # Such a row is fooled by any anchor near it, so a misspelling would pass for risk.
        both = f"{name} has {listed(unseen, 6)}, and y has {listed(self.classes.tolist(), 6)}"
        if len(unseen) == len(found.classes):
            raise ValueError(f"no label of {name} occurs in y: {both}; write both in the same way")
        n_unseen = int(np.sum(codes[found.codes] >= len(self.classes)))
        warn(
            f"The labels of {n_unseen:,} of {counted(n_rows, 'row')} never occur in y: {both}. They count as "
            "classes that no model learns; if they are misspelt, the bounds are false."
        )
        return Labels(codes[found.codes], np.fromiter([*self.classes.tolist(), *unseen], object))


def spelling(value: Any) -> str:
    """Spell 1, 1.0, True and "1" alike, since file formats turn one into another."""
    if isinstance(value, numbers.Real | np.bool_):
        number: Any = value
        is_whole = isinstance(value, numbers.Integral) or float(number).is_integer()
        return str(int(number) if is_whole else float(number))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def as_labels(y: Any, n_rows: int | None, name: str = "y") -> Labels:
    """Check and code one label per row. `n_rows=None` takes any number of them."""
    values = _as_vector(y, name)
    if n_rows is not None and len(values) != n_rows:
        raise ValueError(f"{name} has {len(values):,} labels for {n_rows:,} rows")
    missing = [is_missing(label) for label in values] if values.dtype == object else values != values
    missing = np.ma.getmaskarray(y).ravel() | missing if np.ma.isMaskedArray(y) else missing
    if np.any(missing):
        raise ValueError(f"{name} has no label at row {np.argmax(missing)}")
    if values.dtype != object:
        classes, codes = np.unique(values, return_inverse=True)
        return Labels(codes.astype(np.int32), classes)
    try:
        distinct = list(dict.fromkeys(values))
    except TypeError as error:
        raise TypeError(f"{name} must hold one hashable label per row ({error})") from None
    try:
        distinct = sorted(distinct)
    except TypeError:
        distinct.sort(key=repr)
    code_of = {label: code for code, label in enumerate(distinct)}
    return Labels(np.array([code_of[label] for label in values], np.int32), np.fromiter(distinct, object))


def _as_vector(y: Any, name: str) -> NDArray[Any]:
    if isinstance(y, list | tuple):
        labels = [label[0] if isinstance(label, list) and len(label) == 1 else label for label in y]
        # Tensors hash by identity, which would give each row a class of its own.
        labels = [
            to_numpy(label).squeeze().tolist() if hasattr(label, "shape") else label for label in labels
        ]
        kinds = set(map(type, labels))
        # NumPy would turn [1, "1"] into two equal strings, tuples into a second axis, and 2**63 into a float.
        is_plain = kinds in ({bool}, {float}, {str}) or (kinds == {int} and max(map(abs, labels)) < 2**63)
        return np.array(labels) if is_plain else np.fromiter(labels, object)
    values = to_numpy(y)
    if values.ndim == 2 and values.shape[1] == 1:
        return values[:, 0]
    if values.ndim == 0:
        raise TypeError(f"{name} must hold one label per row, not {type(y).__name__}")
    if values.ndim > 1:
        raise ValueError(
            f"{name} must hold one label per row, not shape {values.shape}; for one-hot use argmax"
            + ("; for several annotators, list their columns of a DataFrame X" if name == "y" else "")
        )
    return values


def _are_text(classes: NDArray[Any]) -> bool:
    return all(isinstance(label, str) for label in classes.tolist())


def is_missing(label: Any) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value.
        return True
    except ValueError:  # Nor has an array, which is refused later as unhashable.
        return False


def _loose_spelling(label: Any) -> str | float:
    text = (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip().casefold()
    try:
        number = float(text)
    except ValueError:
        return text
    return number if number.is_integer() else f"{number:.6g}"
