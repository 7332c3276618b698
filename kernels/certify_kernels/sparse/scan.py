"""A scan in which either table is sparse."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..blocks import Block, Scan
from .rows import matrix_of


@dataclass(frozen=True, eq=False)
class SparseScan(Scan):
    def blocks(self, title: str) -> Iterator[tuple[slice, slice, Block]]:
        """One block, of matrices, since the index is about as large as the rows themselves."""
        if len(self.queries) and len(self.rows):
            with self.execution.progress(title) as advance:
                tables = matrix_of(self.queries), matrix_of(self.rows), self.query_labels, self.row_labels
                block = Block(*tables, self.rule, self.execution, advance, self.query_keys, self.row_keys)
                yield slice(0, len(self.queries)), slice(0, len(self.rows)), block
