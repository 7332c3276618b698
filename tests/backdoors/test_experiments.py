import sys

import pytest

from tests.real_data import real_data

pytest.importorskip("torch")

from bench import networks
from bench.backdoors import common, table3


def test_table_3_is_printed_and_a_second_run_trains_nothing(tmp_path, monkeypatch, capsys):
    real_data("mnist")
    monkeypatch.setattr(sys, "argv", ["table3", "--n-rows", "40", "--target", "7"])
    for module in (common, networks):
        monkeypatch.setattr(module, "result_path", tmp_path.joinpath)
    table3.main()
    first = capsys.readouterr().out
    assert first.count("\n| ") == 11
    monkeypatch.delattr(common.AdversarialTrainer, "fit")
    table3.main()
    assert capsys.readouterr().out == first
