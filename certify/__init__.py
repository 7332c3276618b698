"""Checkable bounds on the adversarial risk that noisy or poisoned labels force on a model.

Start with `audit`. The public API is the names in `__init__.pyi`, and `certify.corrupt`, `certify.datasets`
and `certify.torch`. Each loads on first use, so that the command starts quickly.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("corrupt", "datasets", "torch")]


def __dir__() -> list[str]:
    """Leave out `torch`, so that listing the members needs no PyTorch."""
    return [*__all__, "corrupt", "datasets"]
