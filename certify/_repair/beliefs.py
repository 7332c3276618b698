"""How likely each label of a sample is wrong, and what it should be."""

import numpy as np
from threadpoolctl import threadpool_limits

from certify._core.arrays import Codes, Indices
from certify._data import Sample
from certify_kernels import Execution
from certify_kernels.sparse import SparseRows

from . import opinions
from .neighbours import near_rows
from .points import Floats, points_of, terms_of
from .pooling import Beliefs, pooled
from .separation import Mask

_MOST_ROWS, _MOST_CELLS, _MOST_LABELS = 200_000, 5 * 10**7, 1000
_DECAYS = (0.6, 0.93)


def beliefs_about(
    sample: Sample,
    seed: int,
    execution: Execution,
    *,
    quick: bool = False,
    given: Floats | None = None,
    skipped: Mask | None = None,
) -> Beliefs:
    """`quick` trains no model but a discriminant, and `given` probabilities stand in for the model.

    The `skipped` rows are not doubted, and have no say about others.
    A large set is cut into random parts that are judged apart, so that time is linear and memory bounded.
    """
    codes, generator = sample.labels.codes, np.random.default_rng([seed, 16])
    groups = np.arange(len(codes)) if sample.groups is None else sample.groups
    lots = generator.permutation(int(groups.max()) + 1)[groups]
    width = max(sample.table.n_columns * (not isinstance(sample.table.values, SparseRows)), 1)
    n_parts = -(-len(codes) // min(_MOST_ROWS, _MOST_CELLS // min(max(width, codes.max() + 1), _MOST_LABELS)))
    beliefs = Beliefs(np.zeros(len(codes)), codes.copy(), np.zeros(len(codes)), np.zeros(len(codes), bool))
    # Threads would change the order of sums, and so the last digits.
    with threadpool_limits(1, "blas"), execution.progress("Judging the labels") as advance:
        for part in range(n_parts):
            rows = np.flatnonzero((lots % n_parts == part) & (True if skipped is None else ~skipped))
            counts = np.bincount(codes[rows])
            labels = np.sort(
                np.argsort(-counts, kind="stable")[: min(_MOST_LABELS, np.count_nonzero(counts))]
            )
            rows = rows[np.isin(codes[rows], labels)]
            if len(labels) > 1:
                own = np.searchsorted(labels, codes[rows]).astype(np.int32)
                theirs = None if given is None else given[np.ix_(rows, labels)]
                found = _of_part(sample, rows, own, lots[rows] // n_parts, generator, quick, theirs)
                beliefs.doubts[rows], beliefs.rival_chances[rows] = found.doubts, found.rival_chances
                beliefs.rivals[rows], beliefs.is_noise[rows] = labels[found.rivals], found.is_noise
            advance(1 / n_parts)
    return beliefs


def _of_part(
    sample: Sample,
    rows: Indices,
    codes: Codes,
    groups: Indices,
    generator: np.random.Generator,
    quick: bool,
    given: Floats | None,
) -> Beliefs:
    table, n_labels, folds = sample.table, int(codes.max()) + 1, groups % opinions.N_FOLDS
    points = points_of(table, rows, codes, generator, by_direction=sample.threat.norm == "cosine")
    neighbours = near_rows(points, groups, generator, effort=1 if quick else 3)
    heard = [
        *(opinions.of_neighbours(neighbours, codes, n_labels, decay) for decay in _DECAYS),
        opinions.of_discriminant(points, codes, n_labels, folds),
    ]
    if given is None and not quick:
        features = points if (terms := terms_of(table, rows)) is None else terms
        given = opinions.cross_validated(features, codes, n_labels, folds, int(generator.integers(2**31)))
    if given is not None:
        heard.append(opinions.of_probabilities(given))
    return pooled(heard, codes, n_labels, generator)
