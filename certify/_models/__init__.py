"""The adversarial risk of one model, from both sides. `problem.py` says how a kind of model plugs in."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
