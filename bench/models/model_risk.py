"""`model_risk` on tree ensembles, beside dtai-veritas.

python -m bench.models.model_risk [--models forest ...]

Both get the same fitted model, rows, box and cores, and each is timed from the model to its verdicts. veritas
runs in one forked process for each core, on the trees pruned to each row's box, which is its faster way here.
It does not read histogram boosting or pipelines. Our kernels are compiled before the clock starts.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import pandas
import veritas
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import certify
from bench.data import ADULT_BUDGETS, ADULT_COLUMNS, DATA_FOLDER, load
from bench.measuring import hardware, print_table, timed
from certify_kernels.execution import usable_cores

MODELS = {
    "forest": partial(RandomForestClassifier, random_state=0),
    "xgboost": xgboost.XGBClassifier,
    "lightgbm": partial(lightgbm.LGBMClassifier, verbose=-1),
    "histogram": partial(HistGradientBoostingClassifier, random_state=0),
}
RADIUS, COMMONEST_CLASS, TIME_LIMIT = 4, 6, 60
VERITAS_SECONDS_A_ROW = 0.5

_gains: list[Any] = []
"""For each label, the trees whose sum is positive where the model prefers the other. Forks inherit them."""


def veritas_verdict(lower: list[float], upper: list[float], label: int) -> str:
    config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
    config.ignore_state_when_worse_than = 0.0 if label else 1e-9  # Class 0 wins a tie.
    config.stop_when_num_solutions_exceeds, config.focal_eps = 1, 0.2
    box = [veritas.Interval(low, high) for low, high in zip(lower, upper, strict=True)]
    search = config.get_search(_gains[label].prune(box), box)
    reason = search.step_for(VERITAS_SECONDS_A_ROW, 10)
    return "attacked" if search.num_solutions() else "safe" if reason.name == "NO_MORE_OPEN" else "undecided"


def run_veritas(model: Any, X: Any, y: Any) -> tuple[float, Any]:
    """The CPU seconds that it took to read the model, and the verdicts."""
    start = time.process_time()
    trees = veritas.get_addtree(model, silent=True)
    _gains[:] = trees, trees.negate_leaf_values()
    reading = time.process_time() - start
    # A change is measured in float64, where 4 + 1e-35 is 4. LightGBM has thresholds at 1e-35, and
    # the others round their input to float32.
    slack = np.spacing(float(RADIUS)) / 4 * isinstance(model, lightgbm.LGBMClassifier)
    lower, upper = X - RADIUS - slack, np.nextafter(X + RADIUS + slack, np.inf)  # Its upper ends are open.
    rows = zip(lower.tolist(), upper.tolist(), y.tolist(), strict=True)
    with multiprocessing.get_context("fork").Pool(usable_cores()) as pool:
        return reading, np.array(pool.starmap(veritas_verdict, rows, 25))


def measured(work: Callable[[], Any]) -> tuple[float, float, Any]:
    """Seconds, CPU seconds (of child processes too) and the result. A short run is the best of three."""
    runs: list[tuple[float, float, Any]] = []
    while len(runs) < 3 and not (runs and runs[0][1] > 1.5):
        start = cpu_seconds()
        seconds, result = timed(work)
        runs.append((seconds, cpu_seconds() - start, result))
    return min(run[0] for run in runs), min(run[1] for run in runs), runs[0][2]


def cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def ours(model: Any, X: Any, y: Any, threat: Any) -> tuple[float, float, certify.ModelRisk]:
    return measured(partial(certify.model_risk, model, X, y, threat, time_limit=TIME_LIMIT, progress=False))


def shuttle_rows(names: list[str], labels: list[str], n_rows: int, alone: bool) -> Iterator[list[object]]:
    data = load("shuttle")
    X, y = data["X_test"][:n_rows].astype(float), (data["y_test"][:n_rows] != COMMONEST_CLASS).astype(int)
    for kind in labels:
        for name in names:
            y_train = data["y" if kind == "noisy" else "y_clean"] != COMMONEST_CLASS
            model = MODELS[name]().fit(data["X"].astype(float), y_train.astype(int))
            seconds, cpu, risk = ours(model, X, y, RADIUS)
            row = [
                name,
                kind,
                f"{risk.attacked.mean():.1%}",
                risk.undecided.sum(),
                f"{seconds:.3g}",
                f"{cpu:.3g}",
            ]
            if alone or name == "histogram":
                yield [*row, *[""] * 6]
                continue
            seconds, theirs, (reading, verdicts) = measured(partial(run_veritas, model, X, y))
            n_open = (verdicts == "undecided").sum()
            n_differing = ((verdicts == "safe") & risk.attacked | (verdicts == "attacked") & risk.safe).sum()
            yield [
                *row,
                n_open,
                *(f"{value:.3g}" for value in (seconds, theirs, reading, theirs / cpu)),
                n_differing,
            ]


def adult_rows(names: list[str], n_rows: int) -> Iterator[list[object]]:
    train, test = (
        pandas.read_csv(DATA_FOLDER / f"adult-{part}.csv", names=ADULT_COLUMNS, skipinitialspace=True)
        for part in ("train", "test")
    )
    y_train, y = (frame.pop("income").str.startswith(">").to_numpy(int) for frame in (train, test))
    words = train.select_dtypes(exclude="number").columns.tolist()
    for name in names:
        steps = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), words),
            remainder=StandardScaler(),
            sparse_threshold=0.3 if name in ("xgboost", "lightgbm") else 0,
        )
        model = make_pipeline(steps, MODELS[name]()).fit(train, y_train)
        for free in ([], ["fnlwgt", "occupation", "workclass"]):
            threat = certify.Threat(budgets=ADULT_BUDGETS, free=free)
            seconds, cpu, risk = ours(model, test[:n_rows], y[:n_rows], threat)
            yield [
                name,
                len(free),
                f"{risk.attacked.mean():.1%}",
                risk.undecided.sum(),
                f"{seconds:.3g}",
                f"{cpu:.3g}",
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--sets", nargs="+", choices=["clean", "noisy", "adult"])
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--alone", action="store_true", help="leave out veritas")
    given = parser.parse_args()
    sets = given.sets or ["clean", "noisy", "adult"]
    print(hardware())
    certify.model_risk(RandomForestClassifier(2).fit([[0], [1]], [0, 1]), [[0], [1]], [0, 1], 1)
    if labels := [name for name in sets if name != "adult"]:
        header = ["Shuttle", "Labels", "Attacked", "Undecided", "Seconds", "CPU", "veritas: undecided"]
        header += ["Seconds", "CPU", "Of that, reading", "Ratio of CPU", "Verdicts that differ"]
        print_table(header, shuttle_rows(given.models, labels, given.rows, given.alone))
    if "adult" in sets:
        header = ["Adult", "Free columns", "Attacked", "Undecided", "Seconds", "CPU"]
        print_table(header, adult_rows(given.models, given.rows))


if __name__ == "__main__":
    main()
