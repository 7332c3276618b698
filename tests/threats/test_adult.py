"""The census files as they were published."""

import json

import pytest

from bench.data import ADULT_BUDGETS, ADULT_COLUMNS
from tests.cli.conftest import certify as certify
from tests.real_data import real_file


@pytest.mark.parametrize(
    ("flags", "n_left_out", "n_vulnerable", "floor"),
    [
        ("", 2, 0, 0),
        ("--free fnlwgt", 2, 2489, 0.1483),
        ("--ignore fnlwgt", 2123, 1917, 0.1136),
        ("--free fnlwgt --free occupation --free workclass", 2, 6168, 0.3726),
    ],
)
def test_the_known_counts(certify, flags, n_left_out, n_vulnerable, floor):
    files = f"{real_file('adult-train.csv')} --test {real_file('adult-test.csv')}"
    budgets = " ".join(f"--budget {name}={size}" for name, size in ADULT_BUDGETS.items())
    reading = f"--names {','.join(ADULT_COLUMNS)} --label income"
    report = json.loads(certify(f"audit {files} {reading} {budgets} {flags} --json --certificate c.json").out)
    assert (report["data"]["n_left_out"], report["floor"]["n_vulnerable"]) == (n_left_out, n_vulnerable)
    assert report["floor"]["lower_bound"] == pytest.approx(floor, abs=5e-4)
    assert not any("near copy" in warning for warning in report["warnings"])
    assert any("'fnlwgt' is fixed" in warning for warning in report["warnings"]) == (not flags)
    assert certify(f"verify c.json {files}").code == 0
