"""The certificate of the conflict bound."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from certify._core.labels import Labels
from certify_kernels import Rows

from .claims import ConflictClaim
from .digests import labels_digest, rows_digest
from .storing import Document, new_document


def conflict_document(
    rows: Rows,
    labels: Labels,
    claim: ConflictClaim,
    pairs: NDArray[np.integer],
    cycles: Iterable[Sequence[int]] = (),
    clusters: Iterable[NDArray[np.integer]] = (),
) -> Document:
    """Witnesses that share no row. Two rows conflict when their labels differ and their balls meet.

    A pair in conflict loses one row. A cycle, in which each row conflicts with the next, loses half of its
    rows, rounded up. A cluster loses a least vertex cover of its conflicts.
    """
    data = {"X": rows_digest(rows), "y": labels_digest(labels)}
    return new_document(claim, data=data, pairs=pairs, cycles=list(cycles), clusters=list(clusters))
