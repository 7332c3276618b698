"""The trees of our own `RobustTreeClassifier`."""

from typing import Any

import numpy as np

from certify._core.arrays import Floats
from certify._data import as_frame

from ..problem import Unsupported
from ..supported import is_known
from .ensemble import Ensemble, Nodes, float32_below

OWN_TREES = "certify._learners.trees.classifier", "RobustTreeClassifier"


def read_own(model: Any) -> Ensemble | None:
    if not is_known(model, *OWN_TREES):
        return None
    trees, coding, (places, n_inputs) = model._trees, model._coding, model._input_places()
    keys = [str(key).strip() for key in dict.fromkeys(column.key for column in model._table.columns)]

    def checked(inputs: Any) -> Any:
        """Require that the model takes the inputs by their places, since the search does."""
        frame = as_frame(inputs, "X") if model._table.names else None
        if frame is not None and model._table.frame is not None:
            is_alike = [str(key).strip() for key in frame.columns] == keys
        else:
            is_alike = np.prod(np.shape(inputs)[1:]) == n_inputs
        if not is_alike:
            raise Unsupported("the model gets other columns than in training, or gets them in another order")
        return inputs

    def encode(inputs: Any) -> Floats:
        features = coding.features(model._queries(checked(inputs)).table.values[:])
        values = np.zeros((len(features), n_inputs))
        values[:, places] = features
        return values

    def nodes_of(part: slice) -> Nodes:
        tests = trees.tests[part]
        of_categories = np.flatnonzero(np.isin(tests["feature"], list(coding.ranks))).tolist()
        return Nodes(
            feature=np.where(tests["feature"] < 0, -1, places[tests["feature"]]),
            threshold=tests["threshold"],
            missing_left=tests["missing_left"],
            left=tests["left"],
            right=tests["left"] + 1,
            scores=trees.scores[part],
            listed={
                node: np.arange(np.ceil(max(0, tests["threshold"][node])), dtype=int)
                for node in of_categories
            },
        )

    return Ensemble(
        trees=[nodes_of(part) for part in trees.parts()],
        first_class=np.full(len(trees.roots), len(model.classes_) == 2, np.int64),
        base=np.zeros(len(model.classes_)),
        classes=model.classes_,
        raw_scores=lambda inputs: model.decision_function(checked(inputs)),
        edges_of=float32_below,
        encode=encode,
        categories=coding.categories(model._table),
    )
