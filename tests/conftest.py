import os

from hypothesis import HealthCheck, Phase, settings

os.environ.setdefault("MPLBACKEND", "agg")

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
