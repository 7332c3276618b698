import gc
import os

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.internal.conjecture import providers

os.environ.setdefault("MPLBACKEND", "agg")
os.environ["CERTIFY_COMPILE_AT_ONCE"] = "1"  # Small tests would otherwise never reach the tuned searches.
gc.set_threshold(50_000)

# Hypothesis also draws constants from whichever of our modules are loaded, which would make the examples
# depend on the order of the tests.
providers._get_local_constants = lambda: providers._local_constants

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# For bench/mutation.py, which needs to know only whether a test fails.
settings.register_profile("unshrunk", phases=[Phase.explicit, Phase.generate])


@pytest.fixture(autouse=True, scope="module")
def _frozen_survivors():
    """The libraries hold millions of objects, which each full collection of garbage would visit again."""
    gc.collect()
    gc.freeze()
