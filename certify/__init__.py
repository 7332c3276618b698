"""Checkable bounds on the adversarial risk that noisy or poisoned labels force on a model."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

_SUBPACKAGES = ("_floor", "_certificates", "_label_noise", "_backdoors", "_files", "_report")


def __getattr__(name: str) -> Any:
    if name in ("corrupt", "datasets"):
        return import_module(f"{__name__}.{name}")
    for subpackage in _SUBPACKAGES:
        if not name.startswith("_") and find_spec(f"{__name__}.{subpackage}"):
            module = import_module(f"{__name__}.{subpackage}")
            if name in getattr(module, "__all__", ()):
                return getattr(module, name)
    raise AttributeError(f"module 'certify' has no attribute {name!r}")
