"""A table against itself, where no box prunes: each pair is sifted once, for both of its rows.

The rows are cut into teams, which meet as in a round-robin tournament. No team plays twice in a round, so no
two threads write to the same query.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..execution import Advance
from .tiles import LEAF
from .workers import Span, Workers, spans

_LEAST_TEAMS = 16
"""A team that meets itself still sifts each pair twice."""
_LEAST_ROWS, _MOST_ROWS = 128, 2048


def teams_of(n_rows: int, n_threads: int) -> list[Span]:
    """Runs of whole leaves, a power of two in number; or none where the rows are too few."""
    n_teams = 1 << (max(_LEAST_TEAMS, 2 * n_threads, n_rows // _MOST_ROWS) - 1).bit_length()
    edges = (np.arange(n_teams) * n_rows // (n_teams * LEAF) * LEAF).tolist()
    return list(zip(edges, [*edges[1:], n_rows], strict=True)) if n_rows >= n_teams * _LEAST_ROWS else []


def play(teams: list[Span], meet: Callable[[Span, Span], None], workers: Workers, advance: Advance) -> None:
    """Neighbours in the tree meet first, which gives a nearest-row search good limits."""

    def play_some(matches: list[tuple[int, int]], start: int, stop: int) -> None:
        for first, second in matches[start:stop]:
            meet(teams[first], teams[second])

    for day in range(len(teams)):
        matches = [(team, team ^ day) for team in range(len(teams)) if team <= team ^ day]
        workers.run(
            partial(play_some, matches), spans(len(matches), -(-len(matches) // (4 * workers.n_threads)))
        )
        advance(1 / len(teams))
