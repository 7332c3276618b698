"""Models from files that hold no code.

    read_model: chooses a reader by the file's name, and reads skops      opening.py
       | XGBoost, LightGBM, CatBoost                                      boosters.py
       | ONNX: onnxruntime gives the labels                               onnx_running.py
       |       the proofs read trees, linear models and networks          onnx_graphs.py
       |       a network becomes a torch module                           ../networks/onnx_modules.py
    StoredModel                                                           ../stored.py

limits.py checks the sizes that a file declares before its library sees it. matching.py fits a model to a
sample, for the calls that take a path.
"""

from .matching import matched_to
from .onnx_graphs import search_for
from .opening import read_model

__all__ = ["matched_to", "read_model", "search_for"]
