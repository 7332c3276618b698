"""Exact attacks and proofs for tree ensembles.

a library's model
   | scikit.py, boosters.py, catboost.py, own.py
Ensemble     one form for all, with the rounding of its sums       ensemble.py
   | Variables: the tests, in terms of the columns that move       variables.py
Forest       the arrays that the kernel searches                   certify_kernels.trees
   | TreeSearch: rounds of branch and bound                        search.py

bent.py serves features that went through quantiles, powers or bins. weighted.py searches weighted sums of
several ensembles for ../members.py, and ramps.py adds a linear function to those.

    Library                        A value x goes left if                                   Sums in
    scikit-learn                   float32(x) <= threshold                                  float64
    its histogram boosting         x <= threshold                                           float64
    XGBoost                        float32(x) < threshold; an unstored zero is missing      float32
    LightGBM                       x <= threshold; in dense rows, sizes up to 1e-35 are 0   float64
    CatBoost                       float32(x) <= threshold                                  float64
    RobustTreeClassifier           float32(x) < threshold                                   exactly
"""

from .boosters import BoosterClassifier, is_lightgbm, with_labels
from .ensemble import EXACT_IN_FLOAT32, is_instance
from .own import OWN_TREES
from .scikit import holds_only_trees
from .search import ensemble_of, native_categories, search_for
from .weighted import WeightedTrees

__all__ = [
    "EXACT_IN_FLOAT32",
    "OWN_TREES",
    "BoosterClassifier",
    "WeightedTrees",
    "ensemble_of",
    "holds_only_trees",
    "is_instance",
    "is_lightgbm",
    "native_categories",
    "search_for",
    "with_labels",
]
