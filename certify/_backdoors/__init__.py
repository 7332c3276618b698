"""Accepting, rejecting and filtering a training set that may hold a backdoor (Manoj and Blum).

    filtering.py    drops the rows that look like poison; it may screen first
    screening.py    accepts a set with its robust model, or rejects it, by three kinds of evidence:
      _bounds         conflicts, which bound the robust loss of every classifier
      evaluation.py   the robust loss of a fitted learner, on its own and on held-out rows
      choice.py       which of our learners to fit, if the caller does not say
      triggers/       a search for triggers of any size; `audit` and `repair` run it too

capacity.py and margin.py hold the paper's results on linear models, which the rest does not use. patterns.py
validates a trigger that the caller gives, and plots.py draws figures beside the limit that decides a verdict.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
