"""The boosted trees of `certify train`: fitting them, writing their file, and reading it back."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from certify._core.arguments import as_fraction
from certify._core.data_warnings import note
from certify._core.labels import Labels
from certify._core.wording import counted
from certify._learners import RobustTreeClassifier
from certify._models import matched_to, read_model
from certify._report import ModelFile, Trained, TrainingTask, as_name

_OLDEST_XGBOOST = (3, 2)
_CLASSES_NAMED = 6


@dataclass(frozen=True)
class TreeKind:
    out: Path
    robustness: float | None
    progress: bool | None

    def __post_init__(self) -> None:
        if self.out.suffix.lower() != ".json":
            raise ValueError(f"--out must end in .json, since XGBoost goes by the name, and it is {self.out}")
        if self.robustness is not None:
            as_fraction(self.robustness, "--robustness", zero=True, one=True)

    def train(self, task: TrainingTask) -> Trained:
        model = RobustTreeClassifier(
            task.sample.threat,
            random_state=task.seed,
            n_jobs=task.execution.n_threads,
            progress=self.progress,
        )
        if self.robustness is not None:
            model.set_params(robustness=self.robustness)
        model.fit(task.part(task.rows))
        threshold = task.threshold
        if (choosing := task.false_positives) is not None:
            cut = choosing.cut(model.decision_function(task.part(choosing.rows)))
            threshold = float(expit(np.floor(cut * 2**16) / 2**16 + 2**-17))
        model.save(self.out)
        judged = self._read_back(model, task)
        classes = tuple(map(as_name, model.classes_.tolist()))
        file = ModelFile(
            path=str(self.out),
            description=f"{counted(model.n_estimators, 'boosted tree')} at robustness {model.robustness:g}",
            usage=self._usage(classes, threshold, "category" in task.sample.table.kinds),
            classes=classes,
            sha256=getattr(judged, "sha256", None),
        )
        return Trained(judged, threshold, file)

    def _read_back(self, model: RobustTreeClassifier, task: TrainingTask) -> Any:
        if not _has_xgboost():
            note(
                "XGBoost 3.2 or later is not installed, so the figures are those of the trees as they were "
                "written, and the file was not read back."
            )
            return model
        own_labels = Labels(np.empty(0, np.int32), model.classes_)
        return matched_to(read_model(self.out), replace(task.sample, labels=own_labels, test_labels=None))

    def _usage(self, classes: tuple[Any, ...], threshold: float | None, has_categories: bool) -> str:
        outputs = ", ".join(f"{at} is {label!r:.40}" for at, label in enumerate(classes[:_CLASSES_NAMED]))
        if len(classes) > _CLASSES_NAMED:
            outputs += ", and so on as in its attribute certify_classes"
        call = "m.predict(X)" if threshold is None else f"m.predict_proba(X)[:, 1] >= {threshold!r}"
        return f"m = xgboost.XGBClassifier(); m.load_model({str(self.out)!r}); {call}. Output {outputs}." + (
            " Give text columns pandas' type 'category'." if has_categories else ""
        )


def _has_xgboost() -> bool:
    try:
        import xgboost
    except ImportError:
        return False
    return tuple(int(part) for part in xgboost.__version__.split(".")[:2]) >= _OLDEST_XGBOOST
