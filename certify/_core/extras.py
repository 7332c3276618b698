"""Libraries that only an extra installs."""

from importlib import import_module
from pathlib import Path
from typing import Any


def library(module: str, extra: str, path: Path) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ImportError(f"reading {path} needs {module}, from certify's extra named {extra}") from None
