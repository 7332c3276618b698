"""A model from a file, whose classes are matched to the labels of the data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.labels import as_labels, spelling
from certify._core.wording import listed


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredModel:
    answer: Callable[[Any], Any]
    """From rows to the file's own classes, by the library that the file was made for."""
    estimator: Any
    """What a kind of model recognises."""
    own_classes: list[Any]
    n_features_in_: int
    feature_names: list[str] | None
    takes_categories: bool = False
    """Text must come in pandas' type for categories."""
    classes_: Any = None
    """The label for each of `own_classes`, once `matched`."""
    assumptions: tuple[str, ...] = ()

    def predict(self, X: Any) -> NDArray[Any]:
        return self.labels_of(np.ravel(self.answer(X)))

    def labels_of(self, values: Any) -> NDArray[Any]:
        given, known = as_labels(values, None, "the model's answer"), [*map(spelling, self.own_classes)]
        if strange := [value for value in given.classes.tolist() if spelling(value) not in known]:
            raise ValueError(
                f"the model answers {listed(strange, 4)}, and its classes are {listed(known, 6)}"
            )
        places = np.array([known.index(spelling(value)) for value in given.classes.tolist()])
        return np.asarray(self.classes_[places[given.codes]])

    def matched(self, y: Any, named: list[str] | None = None) -> "StoredModel":
        """By `named`, or else by spelling, or else class i is the i-th label in sorted order."""
        labels, own = as_labels(y, None).classes, [*map(spelling, self.own_classes)]
        by_spelling = {spelling(label): label for label in labels.tolist()}
        advice = "give --classes, the label of each of the model's classes in order"
        if named is not None:
            if not len(set(named)) == len(named) == len(own) or not set(by_spelling) <= set(named):
                raise ValueError(
                    f"--classes must name {len(own)} different labels, one for each of the model's classes, "
                    f"with all those of the data among them: {listed(list(by_spelling), 6)}"
                )
        elif set(by_spelling) <= set(own):
            named = own
        elif own == [str(number) for number in range(len(labels))]:
            named = list(by_spelling)
        else:
            raise ValueError(
                f"the model's classes are {listed(self.own_classes, 6)}, and the labels are "
                f"{listed(labels.tolist(), 6)}; {advice}"
            )
        spare = self.own_classes if named is own else named
        classes = [by_spelling.get(name, other) for name, other in zip(named, spare, strict=True)]
        pairs = ", ".join(f"{old} is {new!r}" for old, new in zip(own[:6], classes, strict=False))
        return replace(
            self,
            classes_=np.array(classes, labels.dtype if len(classes) == len(labels) else object),
            assumptions=()
            if named == own
            else (f"Of the model's classes, {pairs}{', ...' * (len(own) > 6)}.",),
        )
