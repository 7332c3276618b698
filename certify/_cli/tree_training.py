"""The boosted trees of `certify train`: fitting them, writing their file, and reading it back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from certify._core.arguments import as_fraction
from certify._core.data_warnings import note
from certify._core.options import option
from certify._core.wording import counted, listed
from certify._data import Table
from certify._learners import RobustTreeClassifier
from certify._models import matched_to, read_model
from certify._report import ModelFile, Trained, TrainingTask, as_name
from certify_kernels import Execution

_OLDEST_XGBOOST = (3, 2)
_CLASSES_NAMED = 6


@dataclass(frozen=True)
class TreeKind:
    out: Path | None
    """Without it nothing is written, and the trees are judged as they are."""
    robustness: float | None = None

    def __post_init__(self) -> None:
        if self.out is not None and self.out.suffix.lower() != ".json":
            raise ValueError(f"--out must end in .json, since XGBoost goes by the name, and it is {self.out}")
        if self.robustness is not None:
            as_fraction(self.robustness, "--robustness", zero=True, one=True)

    def fitter(self, task: TrainingTask) -> Callable[[Execution], RobustTreeClassifier]:
        _require_writable(task.sample.table)
        model = RobustTreeClassifier(
            task.sample.threat, random_state=task.seed, n_jobs=task.execution.n_threads
        )
        if self.robustness is not None:
            model.set_params(robustness=self.robustness)
        return partial(model._fit, task.part(task.rows), None, None)

    def finished(self, model: RobustTreeClassifier, task: TrainingTask) -> Trained:
        threshold = task.threshold
        if (choosing := task.false_positives) is not None:
            threshold = choosing.threshold(model.predict_proba(task.part(choosing.rows))[:, 1])
        judged = model if self.out is None else _written(model, self.out, task)
        classes = tuple(map(as_name, model.classes_.tolist()))
        file = ModelFile(
            path=None if self.out is None else str(self.out),
            description=f"{counted(model.n_estimators, 'boosted tree')} at robustness {model.robustness:g}",
            usage="" if self.out is None else _usage(self.out, classes, threshold, task.sample.table),
            classes=classes,
            sha256=getattr(judged, "sha256", None),
        )
        return Trained(judged, threshold, file)


def _require_writable(table: Table) -> None:
    """Refuse, before the training, a column that XGBoost could not take."""
    for column in table.columns:
        leave_out = f"leave it out with {option('ignore', column.name)}"
        if column.kind == "date":
            raise ValueError(
                f"an XGBoost model takes no dates, and {column.name!r} has them; {leave_out}, or write it as "
                "a number, such as an age in days"
            )
        if foreign := [name for name in column.categories if not str(name).isascii()]:
            raise ValueError(
                f"XGBoost confuses categories that are not ASCII, and {column.name!r} has "
                f"{listed(foreign, 4)}; rename those, or {leave_out}"
            )


def _written(model: RobustTreeClassifier, out: Path, task: TrainingTask) -> Any:
    """Write the file, and return the model to judge: that which XGBoost reads from it, if it is installed."""
    model.save(out)
    if _has_xgboost():
        return matched_to(read_model(out), task.sample)
    note(
        "XGBoost 3.2 or later is not installed, so the file was not read back. The figures are those of the "
        "trees that it was made from."
    )
    return model


def _usage(out: Path, classes: tuple[Any, ...], threshold: float | None, table: Table) -> str:
    call, answers = "m.predict(X)", list(map(str, range(len(classes))))
    if threshold is not None:
        call, answers = f"m.predict_proba(X)[:, 1] >= {threshold!r}", ["False", "True"]
    named = zip(answers, classes[:_CLASSES_NAMED], strict=False)
    outputs = ", ".join(f"{answer} for {label!r:.40}" for answer, label in named)
    if answers == list(map(str, classes)):
        outputs = "with the labels themselves"
    elif len(classes) > _CLASSES_NAMED:
        outputs += ", and so on as in the booster's attribute certify_classes"
    inputs = f"X has the {counted(table.n_columns, 'column')} that it was trained on, in order"
    if len(table.shape) > 1:
        inputs = f"X has each row flattened to {table.n_columns:,} values"
    elif "category" in table.kinds:
        inputs += ", with text as pandas' type 'category'"
    return f"m = xgboost.XGBClassifier(); m.load_model({str(out)!r}); {call}. It answers {outputs}. {inputs}."


def _has_xgboost() -> bool:
    try:
        import xgboost
    except ImportError:
        return False
    return tuple(int(part) for part in xgboost.__version__.split(".")[:2]) >= _OLDEST_XGBOOST
