"""Checkable bounds on the adversarial risk that noisy or poisoned labels force on a model.

Start with `audit`. The public API is the names below, and `certify.corrupt`, `certify.datasets` and
`certify.torch`. Each loads on first use, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import corrupt as corrupt
    from . import datasets as datasets
    from ._backdoors import *  # noqa: F403
    from ._backdoors import PrunedNearestNeighbor as PrunedNearestNeighbor
    from ._backdoors import RobustLinearClassifier as RobustLinearClassifier
    from ._certificates import *  # noqa: F403
    from ._embedding import embed as embed
    from ._files import *  # noqa: F403
    from ._floor import *  # noqa: F403
    from ._inputs import Dataset as Dataset
    from ._inputs import Threat as Threat
    from ._label_noise import *  # noqa: F403
    from ._models import ModelRisk as ModelRisk
    from ._models import model_risk as model_risk
    from ._repair import LabelRanking as LabelRanking
    from ._repair import Repair as Repair
    from ._repair import RepairOutcome as RepairOutcome
    from ._repair import rank_labels as rank_labels
    from ._repair import repair as repair
    from ._report import *  # noqa: F403
    from ._triggers import Trigger as Trigger
    from ._triggers import TriggerSearch as TriggerSearch
    from ._triggers import find_triggers as find_triggers

    __version__: str

_PUBLIC_NAMES = {
    "_report": "audit load_report DataWarning Report",
    "_files": "read_data",
    "_embedding": "embed",
    "_inputs": "Dataset Threat",
    "_floor": """
        blame conflict_bound nearest_other_label risk_curve risk_floor risk_tradeoff witness_attack
        ConflictBound NearestOtherLabel RiskCurve RiskFloor RiskTradeoff WitnessAttack
    """,
    "_repair": "rank_labels repair LabelRanking Repair RepairOutcome",
    "_models": "model_risk ModelRisk",
    "_certificates": "verify InvalidCertificate",
    "_label_noise": """
        added_noise_bound choose_region covering_number dense_balls forecast forecast_sweep match_poisoner
        noise_bound proxy_risk required_samples theorem11_samples theorem1_samples worst_poisoning
        CoveringNumber DenseBalls Forecast ForecastSweep Frontier NoiseBound PoisonerMatch ProxyRisk Region
        RepeatedRowsWarning WorstPoisoning
    """,
    "_triggers": "find_triggers Trigger TriggerSearch",
    "_backdoors": """
        backdoor_cost filter_backdoors fit_filtered margin_test memorization_capacity screen
        sign_change_capacity BackdoorCost FilteredFit Filtering HeldOutLoss Learner MarginTest
        MemorizationCapacity PrunedNearestNeighbor RobustLinearClassifier RobustLoss Screening
        SignChangeCapacity
    """,
}
_SUBPACKAGE_OF = {name: subpackage for subpackage, names in _PUBLIC_NAMES.items() for name in names.split()}
_PUBLIC_MODULES = ("corrupt", "datasets", "torch")

if not TYPE_CHECKING:  # A type checker would take these to mean that any name exists.
    __all__ = sorted(_SUBPACKAGE_OF)

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name in _PUBLIC_MODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _SUBPACKAGE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_SUBPACKAGE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "corrupt", "datasets"]
