"""The commands of docs/measurements/experiments.md, in miniature."""

import sys
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")

from matplotlib import pyplot

from bench import data, measuring, networks
from bench.papers.constructions import real
from bench.papers.experiments import common, conjecture, human_noise, image_networks, noise_rate


@pytest.fixture(autouse=True)
def _an_empty_folder(tmp_path, monkeypatch):
    for module in (common, networks, measuring):
        monkeypatch.setattr(module, "result_path", tmp_path.joinpath)
    monkeypatch.setattr(data, "DATA_FOLDER", tmp_path)
    monkeypatch.setattr(sys, "argv", ["experiment"])
    yield
    pyplot.close("all")


def small_images(n_rows=20):
    """In the layout of CIFAR-10. An image's brightness is its class."""
    y = np.arange(n_rows) % 2
    X = (200 * y[:, None, None, None] + np.random.default_rng(0).integers(9, size=(n_rows, 4, 4, 3))).astype(
        np.uint8
    )
    noisy = y ^ (np.arange(n_rows) < 2)
    return {"X": X, "y": noisy, "y_clean": y, "y_uniform": noisy, "X_test": X + 1, "y_test": y}


@pytest.mark.parametrize(
    ("make", "n_weights"), [(image_networks.resnet34, 21_282_122), (image_networks.densenet121, 6_956_298)]
)
def test_the_papers_networks_have_their_usual_size(make, n_weights):
    import torch

    with torch.device("meta"):
        network = make(10)
        assert network(torch.empty(2, 3, 32, 32)).shape == (2, 10)
    assert sum(weights.numel() for weights in network.parameters()) == n_weights


@pytest.mark.parametrize(
    ("has_gpu", "files", "chosen", "said"),
    [
        (True, ["cifar10", "cifar100"], ["CIFAR-10", "CIFAR-100"], ""),
        (True, ["cifar10"], ["CIFAR-10-features"], "needs `python -m bench.fetch cifar100`."),
        (False, ["cifar10", "cifar100"], ["CIFAR-10-features"], "needs a GPU."),
    ],
)
def test_the_papers_protocol_needs_a_gpu_and_its_data(has_gpu, files, chosen, said, monkeypatch, capsys):
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_gpu)
    for name in files:
        (data.DATA_FOLDER / f"{name}.npz").touch()
    tasks = common.chosen_tasks(None, [human_noise.FEATURES], human_noise.PAPER_TASKS)
    assert [task.name for task in tasks] == chosen
    assert capsys.readouterr().out.strip().rpartition("protocol ")[2] == said


@pytest.mark.parametrize(
    ("module", "line"),
    [(noise_rate, "| 0% | 100% | 0% | 0% (0%) |"), (human_noise, "| Clean | 0% | 100% | 0% |")],
)
def test_figures_2_and_3_on_images_with_a_small_network(module, line, monkeypatch, capsys):
    np.savez(data.DATA_FOLDER / "cifar10.npz", **small_images())
    task = next(task for task in module.PAPER_TASKS if task.name == "CIFAR-10")
    small = replace(task, layers=lambda: networks.perceptron(48, 32, 10), epochs=20)
    monkeypatch.setattr(module, "PAPER_TASKS", {small: "cifar10"})
    monkeypatch.setattr(common.Task, "risks", few_steps)
    monkeypatch.setattr(sys, "argv", ["experiment", "--tasks", "CIFAR-10"])
    module.main()
    assert line in capsys.readouterr().out and len(list(data.DATA_FOLDER.glob("*.png"))) == 1


def few_steps(task, model, radii):
    return common.pgd(model, task.arrays["X_test"], task.arrays["y_test"], radii, steps=1, restarts=1).risk


def test_figure_6_says_when_fashion_mnist_stands_in(monkeypatch, capsys):
    def load(name):
        if name not in present:
            raise FileNotFoundError(name)
        return small_images()

    monkeypatch.setattr(real, "load", load)
    for present in (["fashion_mnist"], ["fashion_mnist", "cifar10"]):
        real.distances()
        printed = capsys.readouterr().out
        assert ("stands in" in printed) == ("| CIFAR-10 | l2 |" not in printed) == (len(present) == 1)


def test_a_network_that_fits_noise_is_fooled_where_a_clean_one_is_proved_safe():
    clean, noisy = (conjecture.measured(16, 64, 200, rate, 30) for rate in (0, 0.2))
    assert clean.fitted_share == noisy.fitted_share == 1
    assert noisy.risk.attacked.mean() > 0.2 + (1 - clean.risk.safe.mean())
