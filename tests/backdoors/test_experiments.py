import re
import sys

import pytest

from tests.real_data import real_data

pytest.importorskip("torch")

from bench import networks
from bench.papers.backdoors import common, tables


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    real_data("mnist")
    for module in (common, networks):
        monkeypatch.setattr(module, "result_path", tmp_path.joinpath)

    def printed(arguments):
        monkeypatch.setattr(sys, "argv", ["tables", *arguments.split()])
        tables.main()
        return capsys.readouterr().out

    return printed


def test_each_target_has_its_own_published_table_and_a_second_run_trains_nothing(run, monkeypatch):
    arguments = "--protocol reduced --n-rows 12 --epochs 1 --targets 1 9 --alphas 0.3"
    first = run(arguments)
    assert re.findall(r"Table (\d+): target (\d)", first) == [("5", "1"), ("13", "9")]
    assert re.findall(r"Test robust loss \| adversarial .*\((.*)\)", first) == ["0.14", "0.20"]
    assert " of 20 cells" in first
    monkeypatch.delattr(common.AdversarialTrainer, "fit")
    assert run(arguments) == first


def test_a_gpu_selects_the_papers_protocol(monkeypatch):
    for has_gpu, protocol in ((False, "reduced"), (True, "paper")):
        monkeypatch.setattr("torch.cuda.is_available", lambda answer=has_gpu: answer)
        assert common.shared_arguments(None).parse_args([]).protocol == protocol
