"""An audit is the same whether its parts share the near pairs and the threads, or work alone."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import certify
from certify._bounds import NearPairs
from certify._core import side_by_side

THREATS = [
    certify.Threat(0.02),
    certify.Threat(0.03, norm=2),
    certify.Threat(budgets={"a": 0.01, "b": 0.05}),
    certify.Threat(budgets={"a": (0, 0.03), "b": 0.02}, free="c"),
    certify.Threat(0.02, sources=[1]),
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("threat", THREATS)
@settings(max_examples=2)
@given(st.integers(0, 2**32), st.sampled_from([3, 2]), st.booleans())
def test_the_report_is_the_same(monkeypatch, threat, seed, n_jobs, has_groups):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.random(300), "b": rng.random(300), "c": rng.integers(2, size=300)})
    X = X.iloc[rng.integers(300, size=400)].reset_index(drop=True)
    y = certify.corrupt.uniform_noise((3 * X["a"].to_numpy()).astype(int), 0.1, rng=rng)
    options = {"groups": rng.integers(200, size=400) if has_groups else None, "rng": seed}
    listed, list_pairs = [], NearPairs.of
    with monkeypatch.context() as patch:
        patch.setattr(NearPairs, "of", lambda *_: None)
        alone = certify.audit(X, y, threat, n_jobs=1, **options)
        patch.setattr(NearPairs, "of", lambda *given: listed.append(list_pairs(*given)) or listed[0])
        patch.setattr(side_by_side, "_FEWEST_ROWS", 0)
        shared = certify.audit(X, y, threat, n_jobs=n_jobs, **options)
    assert shared.to_json() == alone.to_json()
    assert len(listed) == 1 and listed[0] is not None
