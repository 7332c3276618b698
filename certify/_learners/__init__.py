"""The classifiers that we train against a threat.

    Learner (protocol.py)         what screening and filtering need of anyone's learner
    RobustClassifier (base.py)    ours: a scikit-learn estimator that validates its input
      linear.py                     a linear model, whose robust loss has a closed form
      trees/                        boosted trees, trained on the boxes of the rows
      neighbors.py                  the nearest-neighbour rule on rows that are free of conflicts
      adversarial.py                any PyTorch network, trained on PGD examples
    ordinary.py                   a standard boosted model, to compare them with

Each reports a `RobustLoss`, which says whether it is exact, an upper bound or what an attack found. The
modules load on use, since all but protocol.py import scikit-learn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
