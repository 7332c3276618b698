"""The law of label noise of Paleka and Sanyal, for users who have a sample and not a distribution."""

from .added import added_noise_bound
from .bound import NoiseBound, noise_bound, sharp_bound, theorem2_bound
from .claims import RepeatedRowsWarning
from .counts import required_samples, theorem1_samples, theorem11_samples
from .covers import CoveringNumber, covering_number
from .dense import DenseBalls, dense_balls
from .draws import LEAST_ROWS, Draws
from .flips import WorstPoisoning, worst_poisoning
from .forecast_table import ForecastSweep, forecast_sweep
from .forecasts import Forecast, forecast, forecast_of
from .frontier import Frontier, trace_frontier
from .noisy_floors import NoisyFloors
from .proxy import ProxyRisk, proxy_risk
from .region import Region, choose_region
from .sharp import HIGHEST_SHARP_RATE
from .theorem11 import PoisonerMatch, match_poisoner

__all__ = [
    "HIGHEST_SHARP_RATE",
    "LEAST_ROWS",
    "CoveringNumber",
    "DenseBalls",
    "Draws",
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
