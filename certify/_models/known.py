"""Whether an object is just what its library made. Only then do its fitted values say how it predicts."""

import inspect
import sys
from collections.abc import Collection
from functools import cache, cached_property
from types import FunctionType
from typing import Any

from .options import SCIKIT_LEARN
from .problem import Unsupported

_ANSWERING = ("predict", "predict_proba", "decision_function", "transform")


def is_known(value: Any, module: str, *names: str) -> bool:
    """Whether the value is of one of these classes. If the module is not loaded, it is not.

    Raises `Unsupported` for a subclass, which may do anything, and where a method was replaced.
    """
    found = (getattr(sys.modules.get(module), name, None) for name in names)
    classes = [known for known in found if isinstance(known, type) and isinstance(value, known)]
    if not classes:
        return False
    # A library that speeds up another may put its own classes under the other's names.
    if type(value) not in classes or _package(type(value).__module__) != _package(module):
        raise Unsupported(
            f"{type(value).__name__} is a subclass of {classes[0].__name__}, and may work in its own way"
        )
    require_own_methods(value)
    return True


def is_scikit_learn(value: Any, module: str, *names: str) -> bool:
    """As `is_known`, for a module of scikit-learn. It also raises for an option that is not known."""
    if not is_known(value, f"sklearn.{module}", *names):
        return False
    harmless, allowed = SCIKIT_LEARN.get(type(value).__name__) or SCIKIT_LEARN[module]
    require_known_options(value, harmless, **allowed)
    return True


def require_own_methods(*values: Any) -> None:
    """No method was replaced, on these objects or on their classes."""
    kinds: set[type] = {type(value) for value in values}
    replaced = [(name, kind) for kind in kinds for name in _replaced_in_class(kind)]
    for value in values:
        kind: type = type(value)
        replaced += [(name, kind) for name in _methods(kind).intersection(getattr(value, "__dict__", ()))]
    if replaced:
        name, kind = min(replaced, key=str)
        raise Unsupported(f"the method {name} of the {kind.__name__} was replaced")


def require_known_options(estimator: Any, harmless: str, **allowed: Collection[Any]) -> None:
    """Each option of a scikit-learn estimator is `harmless` at any value, or has an `allowed` value.

    An option that a later release adds passes at its default, which keeps the earlier behaviour.
    """
    parameters, names = inspect.signature(type(estimator).__init__).parameters, harmless.split()
    for name, value in estimator.get_params(deep=False).items():
        default = parameters[name].default if name in parameters else None
        if name not in names and not any(_is_same(value, known) for known in allowed.get(name, [default])):
            shown = repr(value) if isinstance(value, str | int | float) else f"a {type(value).__name__}"
            raise Unsupported(
                f"the proofs do not cover {type(estimator).__name__} with {name} set to {shown}"
            )


def _is_same(value: Any, known: Any) -> bool:
    if not (isinstance(value, str | int | float) and isinstance(known, str | int | float)):
        return value is known
    return value == known or (value != value and known != known)


def _package(module: str) -> str:
    return module.partition(".")[0]


@cache
def _methods(kind: type) -> frozenset[str]:
    """A wrapper may hand on the answering methods without having them."""
    members = [member for base in kind.__mro__ for member in vars(base).items()]
    return frozenset(_ANSWERING).union(
        name
        for name, member in members
        if inspect.isroutine(member) and not isinstance(member, cached_property)
    )


def _replaced_in_class(kind: type) -> list[str]:
    """By where a function was written, since a wrapper copies the name and module of what it wraps."""
    packages = {_package(base.__module__) for base in kind.__mro__} | {"typing_extensions"}

    def is_foreign(name: str, member: Any) -> bool:
        if isinstance(member, FunctionType):
            home = _package(member.__globals__.get("__name__", ""))
            return home not in packages and home not in sys.stdlib_module_names
        return name in _ANSWERING and _package(type(member).__module__) not in packages

    return [
        name
        for base in kind.__mro__
        for name, member in vars(base).items()
        if not name.startswith("__") and is_foreign(name, member)
    ]
