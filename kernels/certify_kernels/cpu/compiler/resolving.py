"""Resolving each call's types once. Numba does so in every round of its inference, and again to lower it."""

from functools import cache
from typing import Any

from numba import types

_BUILT_IN: dict[Any, Any] = {}
"""These are the signatures of calls whose code is the same for every caller, such as sums of numbers."""


class RememberedTypes:
    """A typing context for one function."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._calls: dict[Any, Any] = {}
        self.resolve_setitem = cache(context.resolve_setitem)
        self.resolve_getattr = cache(context.resolve_getattr)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        key = function, tuple(arguments), tuple(dict(keywords).items())
        if found := self._calls.get(key) or _BUILT_IN.get(key):
            return found
        found = self._context.resolve_function_type(function, arguments, keywords)
        # Resolving also picks code that counts references or not, as the caller does. A number has none.
        if found and isinstance(found.return_type, types.Number | types.Boolean):
            is_built_in = (
                isinstance(function, types.Function) and function.get_impl_key(found) is function.typing_key
            )
            (_BUILT_IN if is_built_in else self._calls)[key] = found
        return found
