"""Running the search on several threads, within a deadline."""

import math
import time
from queue import SimpleQueue
from threading import Timer

import numpy as np

from ..cpu.workers import Workers, spans
from ..execution import Execution
from . import dual
from .boxes import STATES
from .layout import FRAME, NODE, Floats, Forest, Integers, Outcome, Queries, Scratch
from .search import search_rows

_MOST_FRAMES = 4096
_MOST_NODES = 2**23


class Searcher:
    """Searches one forest. Each thread's working memory is kept between calls, and touched only as needed."""

    def __init__(self, forest: Forest, execution: Execution) -> None:
        self._forest, self._n_threads = forest, execution.n_threads
        self._spare: SimpleQueue[tuple[Scratch, dual.Workspace | None]] = SimpleQueue()
        self._bytes = execution.memory_limit // execution.n_threads

    def search(
        self, queries: Queries, steps: int, deadline: float, most_points: int = 1, *, is_dual: bool = False
    ) -> tuple[Integers, Floats, Integers]:
        """Return each row's outcome, its points, and how many of those there are.

        A row that ends as safe with some points is safe unless one of those fools the model. With room
        for one point and none found, that place holds the point at which a rival came nearest to winning.
        `is_dual` asks for the search with a Lagrangian bound, whose points are described there.
        """
        n_rows, width = queries.rows.shape
        outcomes, n_points = np.full(n_rows, Outcome.OUT_OF_STEPS, np.int64), np.zeros(n_rows, np.int64)
        points = np.zeros((n_rows, most_points, width))

        def task(start: int, end: int) -> None:
            scratch, work = self._spare.get()
            rest = start, end, steps, workers.stop, outcomes, points, n_points
            try:
                if is_dual:
                    work = work or dual.new_workspace(self._forest, len(scratch.nodes) // 4)
                    dual.search_rows(self._forest, queries, scratch, work, *rest)
                else:
                    search_rows(self._forest, queries, scratch, *rest)
            finally:
                self._spare.put((scratch, work))

        while self._spare.qsize() < min(self._n_threads, n_rows):
            self._spare.put((self._new_scratch(), None))
        with Workers(self._n_threads) as workers:
            alarm = Timer(min(deadline - time.monotonic(), 1e6), workers.stop.fill, [True])
            if math.isfinite(deadline):
                alarm.start()
            try:
                workers.run(task, spans(n_rows, -(-n_rows // (8 * self._n_threads))))
            finally:
                alarm.cancel()
        return outcomes, points, n_points

    def _new_scratch(self) -> Scratch:
        width = len(self._forest.is_category)
        box_shape = (width + 1, STATES + self._forest.members.shape[1])
        n_frames = min(_MOST_FRAMES, max(8, self._bytes // (32 * math.prod(box_shape))))
        n_nodes = min(_MOST_NODES, self._bytes // (2 * NODE.itemsize)) + len(self._forest.roots)
        frames = np.zeros(n_frames, FRAME)
        frames["box"] = np.arange(n_frames)
        return Scratch(
            nodes=np.empty(n_nodes, NODE),
            levels=np.empty((2, n_nodes + 1, 2), np.int32),
            frames=frames,
            boxes=np.empty((n_frames + 2, *box_shape), np.int64),
            regrets=np.zeros((width, 4)),
            credits=np.zeros((2 * width, 4), np.int64),
            home=np.zeros(width, np.int64),
            point=np.zeros(width, np.int64),
        )
