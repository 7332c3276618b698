"""A row is safe if all but `needed - 1` rivals stay behind `guards` friends, wherever the row moves.

The triangle inequality settles that for the rivals far away. Each of the others is compared with each friend.
"""

import time
from dataclasses import dataclass

import numpy as np

from certify._core.arrays import Floats, Indices, Mask
from certify._core.slices import row_slices

from ..affine import rooms, steepest
from ..moves import ORDERS
from .memory import Memory

_ROWS_A_SCAN = 32
_CELLS_A_STEP = 2**20


@dataclass(frozen=True)
class Regions:
    """Where the rows can go. Each array has an entry for each row."""

    points: Floats
    """The rows as the classifier's inputs."""
    down: Floats
    up: Floats
    """In the user's columns."""
    below: Floats
    above: Floats
    """The least and the greatest change of each input."""
    reach: Floats
    """The furthest in all, by the classifier's metric."""
    doubt: Floats
    """The most that rounding takes from a lead. Under l2 both are differences of squares."""


class Bounds:
    def __init__(self, memory: Memory) -> None:
        self._memory, affine, moves = memory, memory.affine, memory.problem.moves
        # No two columns share an input, so their shifts add up as the coordinates of one vector do.
        alone, slopes = np.zeros(len(moves.budgets)), affine.slopes.tocoo()
        combine = {"l1": np.add, "l2": np.hypot, "linf": np.maximum}[memory.norm]
        combine.at(alone, slopes.col, np.abs(slopes.data) * moves.budgets[slopes.col] * moves.radius)
        theirs, ours = ORDERS[memory.norm], ORDERS[moves.norm]
        self._in_ball = np.linalg.norm(alone, np.inf if ours <= theirs else 2 if ours == 2 else theirs)

    def prove(self, rows: Floats, own: Indices, near: Indices, n_friends: int, deadline: float) -> Mask:
        memory, regions, safe = self._memory, self._regions(rows), np.zeros(len(rows), bool)
        points, reach, is_friend = regions.points, regions.reach, memory.labels[near] == own[:, None]
        distances = np.where(is_friend, memory.lengths(memory.rows[near] - points[:, None]), np.inf)
        guarded = np.sort(distances, axis=1)[:, memory.guards - 1] + reach
        limits = reach + (
            np.sqrt(guarded**2 + regions.doubt) if memory.norm == "l2" else guarded + regions.doubt
        )
        hopeful = np.argsort(limits)[: np.isfinite(limits).sum()]
        for scanned in (hopeful[part] for part in row_slices(hopeful[:, None], _ROWS_A_SCAN)):
            listed = memory.rivals_within(points[scanned], own[scanned], limits[scanned].max())
            for at, within in zip(scanned, listed, strict=True):
                if time.monotonic() >= deadline:
                    return safe
                rivals = memory.rows[within] - points[at]
                lengths = memory.lengths(rivals)
                rivals = rivals[np.argsort(lengths)[: np.sum(lengths <= limits[at])]]
                friends = memory.rows[near[at, is_friend[at]][:n_friends]] - points[at]
                safe[at] = self._are_kept_out(rivals, friends, regions, at)
        return safe

    def _regions(self, rows: Floats) -> Regions:
        memory, affine = self._memory, self._memory.affine
        points, (down, up) = affine.inputs_of(rows), rooms(rows, memory.problem.moves)
        ends = -down @ affine.slopes.T, up @ affine.slopes.T
        below, above = np.minimum(*ends), np.maximum(*ends)
        parts = [np.minimum(memory.lengths(np.maximum(-below, above)), self._in_ball)]
        for free in (free for free in affine.free if len(free.inputs)):
            given = points[:, free.inputs]
            below[:, free.inputs] = free.values.min(axis=0) - given
            above[:, free.inputs] = free.values.max(axis=0) - given
            parts.append(np.max([memory.lengths(values - given) for values in free.values], axis=0))
        reach = memory.lengths(np.column_stack(parts))
        doubt = memory.doubt(memory.lengths(np.abs(points) + affine.shifts) + reach)
        return Regions(points, down, up, below, above, reach, doubt)

    def _are_kept_out(self, rivals: Floats, friends: Floats, regions: Regions, at: int) -> bool:
        """Both are relative to the row. The nearest rivals come first, so that a lost row ends soon."""
        needed, n_in, start = self._memory.needed, 0, 0
        while start < len(rivals) and n_in < needed:
            end = start + max(1, min(4 * start + 8 * needed, _CELLS_A_STEP // friends.size))
            leads = self._least_leads(rivals[start:end, None], friends, regions, at)
            n_in += int(np.sum((leads > regions.doubt[at]).sum(axis=1) < self._memory.guards))
            start = end
        return n_in < needed

    def _least_leads(self, rivals: Floats, friends: Floats, regions: Regions, at: int) -> Floats:
        """For each rival and each friend, a lower bound on how much nearer the friend stays."""
        memory, below, above = self._memory, regions.below[at], regions.above[at]
        if memory.norm == "l2":  # The difference of the squares is linear in the move.
            slopes, leads = 2 * (friends - rivals), (rivals**2).sum(axis=2) - (friends**2).sum(axis=1)
            for free in memory.affine.free:
                shifts = free.values - regions.points[at, free.inputs]
                leads += (slopes[..., free.inputs] @ shifts.T).min(axis=2)
            in_columns = slopes.reshape(leads.size, -1) @ memory.affine.slopes
            falls = steepest(in_columns, regions.down[at], regions.up[at], memory.problem.moves)[1]
            return np.asarray(leads - falls.reshape(leads.shape))
        if memory.norm == "l1":  # In each coordinate the lead falls all the way from the friend to the rival.
            worst = np.where(rivals > friends, above, below)
            in_box = (np.abs(rivals - worst) - np.abs(friends - worst)).sum(axis=2)
        else:
            nearest = np.maximum(below - rivals, rivals - above).max(axis=2)
            in_box = nearest - np.maximum(above - friends, friends - below).max(axis=1)
        in_ball = memory.lengths(rivals) - memory.lengths(friends) - 2 * regions.reach[at]
        return np.asarray(np.maximum(in_box, in_ball))
