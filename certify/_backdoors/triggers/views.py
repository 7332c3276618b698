"""The searched rows of a table, as each search sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from certify_kernels import Rows

from .features import MOST_COLUMNS, Features
from .marks import Mark, Marks, common_words, exact_values, phrases, ranges
from .shapes import Floats, Indices, Mask
from .words import is_text

if TYPE_CHECKING:
    from certify._core.columns import Column

WIDE = 100
"""With more numeric columns, the rows are taken for images or embeddings."""
_VALUES_PER_SLICE = 2**22


@dataclass(frozen=True)
class Views:
    rows: Indices
    features: Features | None
    numbers: Floats | None
    """The features of each row, if there are numeric columns."""
    marks: Marks
    content: Any
    """What the rules' rows are compared by: `numbers` if those are wide, and else coarse marks."""
    places: dict[Any, list[int]]
    """The features of `content` that belong to a column, or to a column and a word."""

    @property
    def is_wide(self) -> bool:
        return self.content is self.numbers

    def only(self, kept: Mask) -> "Views":
        numbers = None if self.numbers is None else self.numbers[kept]
        marks = Marks(self.marks.matrix[kept], self.marks.marks).rarest()
        content = numbers if self.is_wide else self.content[kept]
        return Views(self.rows[kept], self.features, numbers, marks, content, self.places)

    def left_without(self, marks: Sequence[Mark]) -> Mask:
        is_left = np.ones(self.content.shape[1], bool)
        for column, value in marks:
            for key in [(column, word) for word in value.split()] if isinstance(value, str) else [column]:
                is_left[self.places.get(key, [])] = False
        return is_left


def views_of(
    values: Rows, rows: Indices, columns: Sequence["Column"], generator: np.random.Generator
) -> Views:
    numeric = np.flatnonzero([not column.categories for column in columns])
    step = max(1, _VALUES_PER_SLICE // len(columns))
    some = values[np.sort(generator.permutation(rows)[: max(50, min(step // 8, 5000))])]
    features = Features(some, numeric, generator) if len(numeric) else None
    is_huge = len(numeric) > MOST_COLUMNS
    mostly_zero = numeric[(some != 0).mean(axis=0)[numeric] < 0.3] if len(numeric) > WIDE else numeric[:0]
    listed = np.setdiff1d(np.arange(len(columns)), numeric) if is_huge else np.arange(len(columns))

    numbers, cells, present = list[Floats](), np.empty((len(listed), len(rows)), some.dtype), []
    for start in range(0, len(rows), step):
        block = values[rows[start : start + step]]
        numbers += [features(block)] if features else []
        cells[:, start : start + step] = block[:, listed].T
        present.append(sparse.csr_array((block != 0)[:, mostly_zero]))
    by_column = dict(zip(listed.tolist(), cells, strict=True))
    nonzero = Marks(
        sparse.vstack(present, "csr", np.float32), [Mark(place, None) for place in mostly_zero.tolist()]
    )
    stacked = np.concatenate(numbers) if features else None

    texts = [
        phrases(by_column.pop(place), place, columns[place].categories)
        for place in listed.tolist()
        if is_text(columns[place].categories)
    ]
    exact = {
        place: list(
            exact_values(
                column, place, is_category=bool(columns[place].categories), is_wide=len(numeric) > WIDE
            )
        )
        for place, column in by_column.items()
    }
    marks = Marks.joined([Marks.of(chain.from_iterable(exact.values()), len(rows)), nonzero, *texts]).rarest()
    if features and len(numeric) > WIDE:
        places = {
            column: [place] for column, place in zip(numeric.tolist(), features.places.tolist(), strict=True)
        }
        return Views(rows, features, stacked, marks, stacked, places)
    steps = (
        exact[place] if columns[place].categories else ranges(column, place)
        for place, column in by_column.items()
    )
    coarse = Marks.joined([Marks.of(chain.from_iterable(steps), len(rows)), *map(common_words, texts)])
    return Views(rows, features, stacked, marks, _weighted(coarse), _places(coarse))


def _weighted(coarse: Marks) -> sparse.csr_array:
    """A rare word says more than a common one, up to a point."""
    shares = coarse.counts / coarse.matrix.shape[0]
    return sparse.csr_array(coarse.matrix * (shares + 0.03) ** -0.5, dtype=np.float32)


def _places(coarse: Marks) -> dict[Any, list[int]]:
    places: dict[Any, list[int]] = {}
    for place, (column, value) in enumerate(coarse.marks):
        places.setdefault((column, value) if isinstance(value, str) else column, []).append(place)
    return places
