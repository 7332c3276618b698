"""`certify demo`: measure, fix and train, on a simulated table whose true labels are known."""

from typing import TYPE_CHECKING, Any

import numpy as np

from certify._core.saving import Output
from certify._core.settings import as_execution
from certify._core.terminal import wrapped
from certify._core.wording import percent_down
from certify._data import Dataset
from certify._files import check_outputs
from certify._threat import Threat

from .console import say
from .reports import Html

if TYPE_CHECKING:
    from certify._report import Report

_N_ROWS, _N_TEST, _NOISE_RATE = 6000, 2000, 0.1
_COLUMNS = ("income", "debt", "age")
_INDENT = 10


def demo(html: Html = None) -> None:
    """Show what wrong labels cost, and the model that gets it back. It needs no network."""
    check_outputs({Output.PAGE: html}, [])
    from certify._bounds import risk_floor
    from certify.corrupt import uniform_noise

    rng = np.random.default_rng(0)
    (X, truth), (X_test, test_truth) = _applicants(_N_ROWS, rng), _applicants(_N_TEST, rng)
    y, threat = uniform_noise(truth, _NOISE_RATE), Threat(budgets={"income": 2000, "debt": 2000, "age": 5})
    clean, noisy = (
        Dataset(X, labels, columns=_COLUMNS, X_test=X_test, y_test_clean=test_truth) for labels in (truth, y)
    )
    is_wrong = y != truth
    say(
        wrapped(
            f"Here are {_N_ROWS:,} simulated loan applicants, of whom {is_wrong.sum()} were given the wrong "
            "label. An applicant can misstate income and debt by 2,000, and age by 5 years. Risks are "
            f"measured on {_N_TEST:,} others, against their true labels."
        )
        + "\n"
    )
    clean_floor, report = risk_floor(clean, radius=threat), _trained(noisy, threat)
    if html:
        report._save_page(html)
    assert report.training is not None
    trained, ordinary = report.training._totals
    first = [row.index for row in report.rows[: is_wrong.sum()]]
    steps = {
        "Measure:": "Every classifier that fits the noisy labels can be fooled on at least "
        f"{percent_down(report.floor.lower_bound)} of applicants. With correct labels that floor is "
        f"{percent_down(clean_floor.lower_bound)}. Ordinary boosted trees, which fit only some of the wrong "
        f"ones, are fooled on {ordinary._risk} of the test rows.",
        "Fix:": f"Of the first {len(first)} rows that the audit says to re-check, {is_wrong[first].sum()} "
        "have a wrong label.",
        "Train:": f"From the same noisy labels, robust trees are fooled on {trained._risk}, and every other "
        f"row is proved safe. No classifier can be under "
        f"{percent_down(report.training.n_unavoidable / trained.n_rows)} on those rows. With no attack their "
        f"error is {trained._error}, and that of the ordinary ones {ordinary._error}.",
    }
    lines = [wrapped(text, f"{label:{_INDENT}}", _INDENT) for label, text in steps.items()]
    lines += [
        "\nNow try your own table:",
        "  certify audit  DATA.csv --label y --budget COLUMN=AMOUNT --html report.html",
        "  certify repair DATA.csv --label y --budget COLUMN=AMOUNT --out fixed.csv",
        "  certify train  DATA.csv --label y --budget COLUMN=AMOUNT --out model.json",
    ]
    say("\n".join(lines))


def _applicants(count: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """Draw rows, and their true labels. Those who repay have the higher income and the lower debt."""
    repays = rng.random(count) < 0.6
    income, debt = rng.normal(np.where(repays, 62, 38), 7), rng.normal(np.where(repays, 20, 36), 6)
    X = np.column_stack([1000 * income, 1000 * debt.clip(0), rng.uniform(21, 70, count)]).astype(np.int64)
    return X, np.where(repays, "repays", "defaults")


def _trained(data: Dataset, threat: Threat) -> "Report":
    from certify._report import audit_training

    from .tree_training import TreeKind

    return audit_training(TreeKind(None), data, threat, trusted_labels=True, execution=as_execution())
