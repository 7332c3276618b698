"""Labelled rows, as a file gives them."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from certify._core.annotations import Annotations


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Labelled rows from a file. Every call takes it in place of X and y.

    Attributes
    ----------
    X, y : ndarray
        The rows and their labels. X is a pandas DataFrame if it has text, dates or missing cells. A .npy
        file stays memory-mapped. With several annotators, y has each row's majority.
    ids : ndarray or None
        What the file calls each row.
    columns : tuple of str or None
        The names of X's columns, if the file has names.
    label_name : str or None
        The column or array that gave y, if that was a single one.
    X_test, y_test_clean : ndarray or None
        The test rows, in X's order of columns, and their labels if those are trusted.
    groups, groups_test : ndarray or None
        Whom each row belongs to, such as a patient.
    ignored : tuple of str
        The file's columns that were left out. A claim holds for the classifiers that do not see them.
    ids_test : ndarray or None
        What the file of test rows calls each.
    """

    X: Any
    y: NDArray[Any]
    ids: NDArray[Any] | None = None
    columns: tuple[str, ...] | None = None
    label_name: str | None = None
    X_test: Any = None
    y_test_clean: NDArray[Any] | None = None
    groups: NDArray[Any] | None = None
    groups_test: NDArray[Any] | None = None
    ignored: tuple[str, ...] = ()
    ids_test: NDArray[Any] | None = None
    _annotations: Annotations | None = field(default=None, kw_only=True)
    """The votes of which y is the majority."""
    # The next two say what the reader made of one row by looking at the others, which poison can change.
    _dependent_cells: dict[str, str] = field(default_factory=dict, kw_only=True)
    """For each column that has cells such as 1,5 or 01/02/2024, one of them."""
    _merges_labels: bool = field(default=False, kw_only=True)

    def __repr__(self) -> str:
        n_test = 0 if self.X_test is None else self.X_test.shape[0]
        return f"Dataset(shape={self.X.shape}, label_name={self.label_name!r}, n_test={n_test})"
