"""From a point that a search in real numbers has reached to an allowed point near it."""

import numpy as np

from certify._core.arrays import Box, Floats

from .moves import Moves, shares_of

_LENGTH_LOST = 1e-4
"""The share of the ball that a search in float32 may have left unused."""


def on_allowed_values(moves: Moves, rows: Floats, points: Floats, box: Box) -> Floats:
    """Put each cell on a value that it may take: in its box, whole, or the nearest of its choices.

    `Moves.pulled_in` then applies the rules that join several cells.
    """
    cells = np.where(np.isnan(points) & moves.may_blank, np.nan, np.clip(points, *box))
    if not moves.norm.is_separable and (moves.whole & moves.budgeted).any():
        cells = _whole_within_ball(moves, rows, cells)
    cells = np.where(moves.whole, np.rint(cells), cells)
    for column, choices in moves.choices.items():
        wanted, own = points[:, column], rows[:, column]
        nearest = choices[np.abs(wanted[:, None] - choices).argmin(axis=1)]
        gap = np.abs(wanted - nearest)
        is_near = (gap == 0) | ((gap < np.abs(wanted - own)) & (moves.n_categories[column] == 0))
        cells[:, column] = np.where(is_near, nearest, own)
    return cells


def _whole_within_ball(moves: Moves, rows: Floats, cells: Floats) -> Floats:
    """Round the largest fractions up for as long as the ball has room, and the others down.

    Rounding each to the nearest would leave the ball, or lose a move that is spread over many columns.
    """
    steps, order = np.where(moves.budgeted, np.nan_to_num(cells - rows), 0), moves.norm.order
    sides, signs = moves.radius * np.where(moves.budgeted, moves.sides, 1), np.sign(steps)

    def costs(sizes: Floats) -> Floats:
        return np.asarray(shares_of(signs * sizes, sides) ** order)

    def total(sizes: Floats) -> Floats:
        return np.asarray(costs(sizes).sum(axis=1, keepdims=True))

    sizes = np.abs(steps) / np.maximum(total(np.abs(steps)), 1) ** (1 / order)
    whole, real = np.floor(sizes) * moves.whole, sizes * ~moves.whole
    fractions = sizes - real - whole
    ranks = np.argsort(-fractions, axis=1, kind="stable")
    extra = np.take_along_axis(np.where(fractions > 0, costs(whole + 1) - costs(whole), np.inf), ranks, 1)
    used = np.empty_like(extra)
    np.put_along_axis(used, ranks, total(whole) + extra.cumsum(axis=1), 1)
    # A small fraction gets only the length that the whole columns had. A large one may take the others'.
    whole += used <= np.where(fractions < 0.5, total(sizes - real) + _LENGTH_LOST, 1).clip(max=1) + 1e-12
    left = (1 - 1e-9 - total(whole)).clip(min=0)
    real *= (left / np.maximum(total(real), np.maximum(left, 1e-300))) ** (1 / order)
    is_allowed = (moves.distances(rows, cells) <= moves.radius) & ~(steps * moves.whole % 1).any(axis=1)
    return np.where(moves.budgeted & ~is_allowed[:, None], rows + signs * (whole + real), cells)
