"""Attacks on networks, proofs about them, and adversarial training. No other package uses torch."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "Networks need PyTorch: install certify's `torch` extra", name="torch"
    ) from None

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
