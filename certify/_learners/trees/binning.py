"""The training rows, and the boxes that enclose their allowed moves, as bins."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Codes, Floats, Indices, Mask
from certify._threat import Moves
from certify_kernels.boosting import N_BINS, Boxes, find_bins
from certify_kernels.cpu.workers import Workers, spans

from .coding import FeatureCoding

_FAR = np.float32(2.0**126)
"""Training takes a value beyond this for this, which leaves room for a threshold below all."""
_CELLS_AT_ONCE = 2**16
_SAMPLED_CELLS, _FEWEST_SAMPLED, _MOST_SAMPLED = 2**23, 2**10, 2**16


@dataclass(frozen=True, eq=False)
class TrainingRows:
    values: NDArray[Any]
    labels: Codes
    weights: Floats
    counts: Floats
    """How many rows each one stands for."""
    attacks: Mask
    moves: Moves
    coding: FeatureCoding

    def ends(self, rows: Any) -> list[NDArray[np.float32]]:
        """Return these rows' features, and then, if any can move, the least and the greatest of each."""
        values, moves = self.values[rows].astype(np.float64), self.moves
        ends = [self.coding.features(values)]
        if moves.can_move:
            box = np.where(self.attacks[rows, None], moves.box(values), values)
            ends += [self.coding.features(end) for end in box]
            for place in moves.choices.keys() & self.coding.ranks.keys():
                own, ranks = (
                    ends[0][:, place],
                    self.coding.ranks[place][moves.choices[place].astype(np.int64)],
                )
                hull = np.fmin(own, ranks.min()), np.fmax(own, ranks.max())
                ends[1][:, place], ends[2][:, place] = np.where(self.attacks[rows], hull, own)
        for end in ends:
            np.clip(end, -_FAR, _FAR, out=end)
            for place, n_common in self.coding.n_common.items():
                end[:, place] = np.minimum(end[:, place], n_common)
        return ends


@dataclass(frozen=True, eq=False)
class BinEdges:
    """The columns that the kernels split. A feature with blanks has two: blanks come first, and last."""

    features: Indices
    edges: NDArray[np.float32]
    """A value's bin is the number of edges that it has reached. Each line is filled up with NaN."""
    blank_bins: Indices

    @classmethod
    def of(cls, rows: TrainingRows, rng: np.random.Generator) -> Self:
        """Place the edges between the points and the ends of the boxes, in a sample of the rows."""
        n_rows, n_columns = rows.values.shape
        size = min(max(_SAMPLED_CELLS // n_columns, _FEWEST_SAMPLED), _MOST_SAMPLED)
        chosen = np.arange(n_rows) if n_rows <= size else np.sort(rng.choice(n_rows, size, replace=False))
        parts = [rows.ends(chosen[start:stop]) for start, stop in spans(len(chosen), _rows_at_once(rows))]
        ends, moves, columns = np.concatenate(parts, axis=1), rows.moves, []
        for feature in np.flatnonzero(~moves.free | moves.follows | moves.has_choices).tolist():
            cells = ends[: 1 if moves.fixed[feature] else 3, :, feature]
            is_present = ~np.isnan(cells)
            counts = np.broadcast_to(rows.counts[chosen], cells.shape)[is_present]
            edges, middle = _edges(cells[is_present], counts)
            if is_present.all():  # A later blank goes where the median does.
                columns += [(feature, edges, middle)] * (len(edges) > 0)
            elif is_present.any():
                columns += [(feature, edges, len(edges)), (feature, np.append(-2 * _FAR, edges), 0)]
        lines = np.full((len(columns), N_BINS - 1), np.nan, np.float32)
        for line, (_, edges, _) in zip(lines, columns, strict=True):
            line[: len(edges)] = edges
        features, blank_bins = (np.array([column[at] for column in columns], np.int64) for at in (0, 2))
        return cls(features, lines, blank_bins)


def boxes_of(rows: TrainingRows, binning: BinEdges, robustness: float, workers: Workers) -> Boxes:
    """Bin the rows, merge equal ones, and give `robustness` of each row's weight to its box.

    The order of the result is that of a hash, so neither the order of the rows nor writing repeats as weights
    changes the model.
    """
    n_rows, n_columns = len(rows.labels), len(binning.features)
    bins, hashes = np.empty((3, n_columns, n_rows), np.uint8), np.empty(n_rows, np.uint64)
    multipliers = np.random.default_rng(0).integers(2**64, size=n_columns + 1, dtype=np.uint64) | np.uint64(1)

    def bin_part(start: int, stop: int) -> None:
        ends = rows.ends(slice(start, stop))
        found = np.empty((len(ends), n_columns, stop - start), np.uint8)
        for end, line in zip(ends, found, strict=True):
            find_bins(end, binning.features, binning.edges, binning.blank_bins, line)
        point, low, high = bins[:, :, start:stop] = found[0], found.min(axis=0), found.max(axis=0)
        cells = np.vstack(
            [point | low.astype(np.uint32) << 8 | high.astype(np.uint32) << 16, rows.labels[start:stop]]
        )
        hashes[start:stop] = multipliers @ cells.astype(np.uint64)

    workers.run(bin_part, spans(n_rows, _rows_at_once(rows)), are_brief=True)
    _, firsts, merged = np.unique(hashes, return_index=True, return_inverse=True)
    weights, counts = np.bincount(merged, rows.weights), np.bincount(merged, rows.counts)
    points = np.flatnonzero((bins[1] != bins[2]).any(axis=0)[firsts])
    boxes, moving = np.empty((n_columns, len(firsts) + len(points), 2), np.uint8), firsts[points]
    for column, (point, low, high) in zip(boxes, bins.transpose(1, 0, 2), strict=True):
        own = point[firsts]
        column[:, 0], column[:, 1] = np.append(own, low[moving]), np.append(own, high[moving])
    of_row = np.append(np.arange(len(firsts)), points)
    shares = np.ones(len(of_row))
    shares[points], shares[len(firsts) :] = 1 - robustness, robustness
    labels = rows.labels[firsts[of_row]].astype(np.uint16)
    return Boxes(boxes, labels, weights[of_row] * shares, counts[of_row], points)


def _rows_at_once(rows: TrainingRows) -> int:
    return max(1, _CELLS_AT_ONCE // rows.values.shape[1])


def _edges(values: NDArray[np.float32], counts: Floats) -> tuple[NDArray[np.float32], int]:
    """Choose edges halfway between neighbouring values, and find the bin of the median."""
    distinct, places = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        return distinct[:0], 0
    sizes, n_edges = np.bincount(places, counts), N_BINS - 2
    median = distinct[np.searchsorted(np.cumsum(sizes), sizes.sum() / 2)]
    middles = (distinct[:-1].astype(np.float64) + distinct[1:]) / 2
    edges = np.maximum(middles.astype(np.float32), np.nextafter(distinct[:-1], _FAR))
    if len(edges) > n_edges:
        # Each quantile keeps one edge: that in a wide gap, or next to a frequent value.
        merits = np.diff(distinct.astype(np.float64)) * (sizes[:-1] + sizes[1:])
        for _ in range(3):  # A frequent value fills one quantile, and leaves the others to the rest.
            sizes = np.minimum(sizes, sizes.sum() / n_edges)
        quantiles = np.minimum(np.cumsum(sizes)[:-1] * n_edges // sizes.sum(), n_edges - 1).astype(np.int64)
        best = np.zeros(n_edges)
        np.maximum.at(best, quantiles, merits)
        is_best = merits == best[quantiles]
        edges = edges[is_best][np.unique(quantiles[is_best], return_index=True)[1]]
    return edges, int(np.searchsorted(edges, median, "right"))
