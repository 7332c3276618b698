"""`learner="auto"`: the linear learner, or the trees on a table where they are shown to do better.

The choice is made anew for each fit, from that fit's own rows. So it is a part of one learner, and the rows
that judge the model, whether held out or in the other half, have no say in it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from certify import _learners
from certify._core.arrays import Indices, Mask
from certify._core.statistics import lower_limit
from certify._data import Sample, split_rows
from certify._learners import Learner
from certify._threat import Threat
from certify_kernels.sparse import SparseRows

_MOST_COLUMNS, _MOST_ROWS = 200, 10_000
_CHANCE_OF_FALSE_LEAD = 0.05


@dataclass(frozen=True)
class AutoLearner:
    radius: Threat
    n_jobs: int | None = None

    def chosen(
        self, sample: Sample, rows: Indices, failures: Callable[[Learner, Indices, Indices], Mask]
    ) -> Learner:
        """Compare the two on a fifth of these rows. `failures` fits on some rows, and judges others."""
        linear = _learners.RobustLinearClassifier(self.radius)
        if not _is_table(sample):
            return linear
        if len(rows) > _MOST_ROWS:
            rows = rows[split_rows(len(rows), 0, _MOST_ROWS)[1]]
        groups = np.unique(rows if sample.groups is None else sample.groups[rows], return_inverse=True)[1]
        is_judged = np.isin(groups, split_rows(int(groups.max()) + 1, 1)[1])
        fitted, judged = rows[~is_judged], rows[is_judged]
        if not len(fitted):
            return linear
        by_linear = failures(linear, fitted, judged)
        if not _leads(int(by_linear.sum()), 0):  # Not even perfect trees could show a lead.
            return linear
        trees = _learners.RobustTreeClassifier(self.radius, n_jobs=self.n_jobs, progress=False)
        by_trees = failures(trees, fitted, judged)
        return (
            trees
            if _leads(int(np.sum(by_linear & ~by_trees)), int(np.sum(by_trees & ~by_linear)))
            else linear
        )


def _is_table(sample: Sample) -> bool:
    table = sample.table
    is_narrow = len(table.shape) < 2 and table.n_columns <= _MOST_COLUMNS
    return is_narrow and not (isinstance(table.values, SparseRows) or sample.moves.norm.by_direction)


def _leads(n_won: int, n_lost: int) -> bool:
    """Run a sign test on the rows that only one of the two loses."""
    return lower_limit(n_won, n_won + n_lost, _CHANCE_OF_FALSE_LEAD) > 0.5
