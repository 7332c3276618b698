"""The four keywords that say where and how a call runs. None of them changes a result."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypedDict, TypeVar, cast

from certify_kernels import Execution
from certify_kernels.execution import DEFAULT_MEMORY_LIMIT, Device, usable_cores

from .arguments import as_count
from .progress import progress_display

Function = TypeVar("Function", bound=Callable[..., Any])

_BYTES = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_LEAST_MEMORY_LIMIT = 10**6


class Settings(TypedDict, total=False):
    device: str
    n_jobs: int | None
    progress: bool | None
    memory_limit: int | str | None


def as_execution(
    device: str = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
    **unknown: Any,
) -> Execution:
    if unknown:
        raise TypeError(f"unexpected keyword argument {next(iter(unknown))!r}")
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(device)):  # A torch.device prints as its name.
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}')
    return Execution(
        cast(Device, str(device)), _as_threads(n_jobs), progress_display(progress), _as_bytes(memory_limit)
    )


def takes_settings(function: Function) -> Function:
    """Show the four keywords by name in the signature of a function that takes `**settings`."""
    signature = inspect.signature(function)
    own, shared = (
        [parameter for parameter in source.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        for source in (signature, inspect.signature(as_execution))
    )
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in shared]
    function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
    return function


def _as_threads(n_jobs: int | None) -> int:
    """Count as joblib does: -1 is every core, and -2 all but one."""
    if n_jobs is None:
        return usable_cores()
    if (count := as_count(n_jobs, "n_jobs", least=-(2**31))) == 0:
        raise ValueError("n_jobs must be at least 1, or negative to count back from all cores, not 0")
    return count if count > 0 else max(1, usable_cores() + 1 + count)


def _as_bytes(limit: int | str | None) -> int:
    if limit is None:
        return DEFAULT_MEMORY_LIMIT
    if isinstance(limit, str):
        match = re.fullmatch(rf"(\d+\.?\d*) *({'|'.join(_BYTES)})?", limit.strip().lower())
        if match is None:
            raise ValueError(
                f'memory_limit must be a number of bytes or a size such as "1.5GB", not {limit!r}'
            )
        limit = int(float(match[1]) * _BYTES.get(match[2], 1))
    return as_count(limit, "memory_limit (in bytes)", least=_LEAST_MEMORY_LIMIT)
