"""The rows of a call, through an encoder if they are texts or pictures."""

from dataclasses import replace
from typing import Any

import numpy as np

from certify._core.saving import PathLike
from certify._data import Sample, Source, Table, as_sample
from certify._embedding import as_raw
from certify._threat import Threat
from certify_kernels import Execution

from .separation import Mask


def sample_and_texts(
    X: Any,
    y: Any,
    threat: Threat,
    execution: Execution,
    *,
    text: str | None,
    encoder: PathLike | None,
    cache: bool,
    has_norm: bool,
    **others: Any,
) -> tuple[Sample, Table | None, Mask]:
    """The texts stay beside their features, since a trigger is plainer in the words.

    The mask marks the rows that the encoder cannot read.
    """
    raw = as_raw(X, y, text, is_wanted=encoder is not None, **others)
    if raw is None:
        sample = as_sample(X, y, threat, **others)
        return sample, None, np.zeros(len(sample), bool)
    kind = raw.items.kind
    if threat.budgets is not None or threat.free or threat.scale or threat.bounds is not None:
        raise ValueError(
            f"the encoder alone measures how near {kind}s are, so give a radius and nothing more"
        )
    network, data = raw.encoded(encoder, execution, cache=cache)
    sample = as_sample(data, None, replace(threat, norm=threat.norm if has_norm else "cosine", ignore=()))
    is_unread = network.is_unread(raw.items)
    if kind != "text":
        return sample, None, is_unread
    import pandas

    return sample, Source(pandas.Series(raw.items.values, dtype=object, name="text"), "X").table(), is_unread
