"""The time that a call has, and asking a model without running past it."""

import math
import time
from dataclasses import dataclass

from certify._core.arguments import as_real

DEFAULT_SECONDS = 60.0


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
