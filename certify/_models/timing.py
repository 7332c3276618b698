"""The time limit of a call, and how a model is asked without running past it."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_real

DEFAULT_SECONDS = 60.0
_LONG_CALL = 0.25


@dataclass(frozen=True)
class Deadline:
    """The time limit of one call."""

    seconds: float
    end: float
    """It is a time on the clock of `time.monotonic`."""
    is_spent_in_full: bool
    """Whether efforts grow until the end. If not, the clock can stop a search, but never steers it."""

    def share(self, share: float) -> float:
        """Return the moment at which this share of the remaining time will have passed."""
        now = time.monotonic()
        return now + (self.end - now) * share

    def first(self, share: float) -> "Deadline":
        """Return the limit of a step that gets this share of the remaining time."""
        return replace(self, end=self.share(share))

    def later(self, seconds: float) -> "Deadline":
        return replace(self, end=self.end + seconds)


def deadline_after(time_limit: float | None) -> Deadline:
    """Start the clock. Without a limit, the call gets `DEFAULT_SECONDS`."""
    if time_limit is not None and not as_real(time_limit, "time_limit") >= 0:
        raise ValueError(f"time_limit must be a number of seconds, at least 0, not {time_limit!r}")
    seconds = DEFAULT_SECONDS if time_limit is None else float(time_limit)
    return Deadline(seconds, time.monotonic() + seconds, time_limit is not None and math.isfinite(seconds))


class OutOfTime(Exception):
    """The time ran out before the model had been asked about all the rows."""


@dataclass
class BatchTimer:
    """Measures a model's speed, and cuts long calls of it into parts, since a call cannot be stopped."""

    end: float = math.inf
    seconds_a_row: float = 0.0
    """It is measured on a large or a long call, in which the fixed cost of a call matters least."""
    _most_rows: int = 0

    def call(self, function: Callable[[Any], Any], rows: NDArray[Any]) -> NDArray[Any]:
        """Apply the function to the rows, in parts that end in time. Raise `OutOfTime` after `end`."""
        answers, rest = [], rows
        while len(rest):
            if (began := time.monotonic()) >= self.end:
                raise OutOfTime
            affordable = (self.end - began) / max(2 * self.seconds_a_row, 1e-12)
            part = rest if len(rest) <= affordable else rest[: max(1, int(affordable))]
            answers.append(function(part))
            seconds = time.monotonic() - began
            if len(part) >= self._most_rows or seconds > _LONG_CALL:
                self.seconds_a_row, self._most_rows = seconds / len(part), len(part)
            rest = rest[len(part) :]
        return np.concatenate(answers or [function(rows)])

    @contextmanager
    def until(self, end: float) -> Iterator[None]:
        """Use this end within the block."""
        kept, self.end = self.end, end
        try:
            yield
        finally:
            self.end = kept
