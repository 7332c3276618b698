"""The law of label noise of Paleka and Sanyal, for users who have a sample and not a distribution."""

from .bound import NoiseBound, noise_bound
from .claims import RepeatedRowsWarning
from .counts import required_samples, theorem1_samples, theorem11_samples
from .covers import CoveringNumber, covering_number
from .dense import DenseBalls, dense_balls
from .forecasting import Forecast, forecast
from .frontier import Frontier
from .matching import PoisonerMatch, match_poisoner
from .poisoning import WorstPoisoning, worst_poisoning
from .proxy import ProxyRisk, proxy_risk
from .region import Region, choose_region
from .sweeps import ForecastSweep, forecast_sweep

__all__ = [
    "CoveringNumber",
    "DenseBalls",
    "Forecast",
    "ForecastSweep",
    "Frontier",
    "NoiseBound",
    "PoisonerMatch",
    "ProxyRisk",
    "Region",
    "RepeatedRowsWarning",
    "WorstPoisoning",
    "choose_region",
    "covering_number",
    "dense_balls",
    "forecast",
    "forecast_sweep",
    "match_poisoner",
    "noise_bound",
    "proxy_risk",
    "required_samples",
    "theorem1_samples",
    "theorem11_samples",
    "worst_poisoning",
]
