"""The time that a call has, and asking a model without running past it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_real

DEFAULT_SECONDS = 60.0
_LONG_CALL = 0.25


@dataclass(frozen=True)
class Deadline:
    seconds: float
    end: float
    """On the clock of `time.monotonic`."""
    is_spent_in_full: bool
    """Whether efforts grow until the end. If not, the clock can only stop a search, and never steers it."""


def deadline_after(time_limit: float | None) -> Deadline:
    if time_limit is not None and not as_real(time_limit, "time_limit") >= 0:
        raise ValueError(f"time_limit must be a number of seconds, at least 0, not {time_limit!r}")
    seconds = DEFAULT_SECONDS if time_limit is None else float(time_limit)
    return Deadline(seconds, time.monotonic() + seconds, time_limit is not None and math.isfinite(seconds))


class OutOfTime(Exception):
    """The model was not asked about all the rows. The driver catches it."""


@dataclass
class Pace:
    """A call of a model cannot be stopped, so a long one is made in parts."""

    end: float = math.inf
    seconds_a_row: float = 0.0
    """From a large or a long call, in which the fixed cost of a call matters least."""
    _most_rows: int = 0

    def ask(self, answers_for: Callable[[Any], Any], rows: NDArray[Any]) -> NDArray[Any]:
        answers, rest = [], rows
        while len(rest):
            if (began := time.monotonic()) >= self.end:
                raise OutOfTime
            affordable = (self.end - began) / max(2 * self.seconds_a_row, 1e-12)
            part = rest if len(rest) <= affordable else rest[: max(1, int(affordable))]
            answers.append(answers_for(part))
            seconds = time.monotonic() - began
            if len(part) >= self._most_rows or seconds > _LONG_CALL:
                self.seconds_a_row, self._most_rows = seconds / len(part), len(part)
            rest = rest[len(part) :]
        return np.concatenate(answers or [answers_for(rows)])
