"""The law of label noise of Paleka and Sanyal, for users who have a sample and not a distribution.

    bound.py       noise_bound, added_noise_bound    by sharp.py, or by the frontier of region.py
    region.py      choose_region                     Theorem 2 and Eq. 8
    forecasts.py   forecast, forecast_sweep          the risk floor under many draws of the noise
    poisoning.py   worst_poisoning, proxy_risk, match_poisoner
    covering.py    covering_number
    dense.py       dense_balls

Regions, covers and poisoners all choose balls by maximum coverage (coverage.py), and the first two then move
the centres off the rows (centers.py). sample_sizes.py has the theorems' formulas. A statistical call starts
with `split_inputs` (inputs.py): it chooses from the split's training rows, and counts only its probes.
results.py has the base classes of the results.
"""

from .bound import NoiseBound, added_noise_bound, noise_bound, sharp_bound, theorem2_bound
from .covering import CoveringNumber, covering_number
from .dense import DenseBalls, dense_balls
from .forecasts import Forecast, ForecastSweep, NoisyFloors, forecast, forecast_of, forecast_sweep
from .inputs import LEAST_ROWS
from .poisoning import PoisonerMatch, ProxyRisk, WorstPoisoning, match_poisoner, proxy_risk, worst_poisoning
from .region import Frontier, Region, choose_region, trace_frontier
from .results import RepeatedRowsWarning
from .sample_sizes import required_samples, theorem1_samples, theorem11_samples
from .sharp import HIGHEST_SHARP_RATE

__all__ = [
    "HIGHEST_SHARP_RATE",
    "LEAST_ROWS",
    "CoveringNumber",
    "DenseBalls",
    "Forecast",
    "ForecastSweep",
    "Frontier",
    "NoiseBound",
    "NoisyFloors",
    "PoisonerMatch",
    "ProxyRisk",
    "Region",
    "RepeatedRowsWarning",
    "WorstPoisoning",
    "added_noise_bound",
    "choose_region",
    "covering_number",
    "dense_balls",
    "forecast",
    "forecast_of",
    "forecast_sweep",
    "match_poisoner",
    "noise_bound",
    "proxy_risk",
    "required_samples",
    "sharp_bound",
    "theorem1_samples",
    "theorem2_bound",
    "theorem11_samples",
    "trace_frontier",
    "worst_poisoning",
]
