"""What a certificate's author may choose, and the sentence of a claim would not show.

Each could make a true claim read as a false one, so the verifier states it. A line is empty if there is
nothing to state.
"""

from typing import Any

import numpy as np

from certify._core.labels import spelling
from certify._core.wording import counted, listed
from certify._data import Table

from ..predictor import Predictor
from ..problem import Problem
from ..stored import MOST_CLASSES_NAMED, StoredModel


def classes_line(predictor: Predictor) -> str:
    """State the labels that the certificate gives to the classes, unless the assumptions have them all."""
    model = predictor.model
    if predictor.is_network:
        own = list(range(len(model.classes_)))
    elif isinstance(model, StoredModel) and len(model.own_classes) > MOST_CLASSES_NAMED:
        own = model.own_classes
    else:
        return ""
    pairs = zip(own, np.asarray(model.classes_).tolist(), strict=True)
    renamed = [f"{old!r} for {new!r}" for old, new in pairs if spelling(old) != spelling(new)]
    return f"The certificate takes the model's class {', '.join(renamed)}." if renamed else ""


def bounds_line(problem: Problem) -> str:
    """Say how much the bounds take from the attacker, since a claim does not list many of them."""
    moves = problem.moves
    is_tight = moves.budgeted & (moves.high - moves.low < moves.reach.max(axis=0))
    if not is_tight.any():
        return ""
    return (
        f"In {is_tight.sum():,} of the {counted(int(moves.budgeted.sum()), 'column')} with a budget, the "
        "bounds lie closer together than the budget reaches."
    )


def categories_line(new: dict[int, list[Any]], known: dict[int, list[Any]], table: Table) -> str:
    """Name the categories that only the attacks bring. They may come from training rows, or be invented."""
    parts = []
    for place, values in new.items():
        texts = {spelling(value).strip() for value in known.get(place, ())}
        if unknown := [value for value in values if spelling(value).strip() not in texts]:
            parts.append(f"{listed(unknown)!s:.200} in {table.columns[place].name!r}")
    if not parts:
        return ""
    return (
        f"Attacks use categories that neither these rows nor the model list: {'; '.join(parts)}. The lower "
        "end holds only if an attacker may use those too."
    )
