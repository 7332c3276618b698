"""`certify.torch.pgd` on a GPU, beside the plain loop that people write, at the same steps and restarts.

Run as `python -m bench.kernels.gpu_pgd`. Each network first learns Fashion-MNIST for one epoch.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from bench import data
from bench.measuring import print_table, timed
from bench.networks import paper_mnist_network, small_mnist_network
from certify.torch import pgd

NETWORKS = {"small": small_mnist_network, "Manoj and Blum's": paper_mnist_network}
RADIUS, STEP_SIZE, STEPS, RESTARTS = 0.03, 0.003, 40, 3
HEADER = ["Network", "certify's risk", "Plain loop's risk", "certify, s", "Plain loop, times as long"]
_ROWS_PER_ATTACK, _ROWS_PER_UPDATE = 2500, 128


def trained(model: nn.Module, X: Tensor, y: Tensor) -> nn.Module:
    optimizer = torch.optim.Adam(model.parameters())
    for rows, labels in zip(X.split(_ROWS_PER_UPDATE), y.split(_ROWS_PER_UPDATE), strict=True):
        optimizer.zero_grad()
        cross_entropy(model(rows), labels).backward()
        optimizer.step()
    return model.eval().requires_grad_(False)


def with_certify(model: nn.Module, X: Tensor, y: Tensor, restarts: int) -> float:
    budget = {"steps": STEPS, "step_size": STEP_SIZE, "restarts": restarts}
    return pgd(model, X, y, RADIUS, bounds=(0, 1), progress=False, **budget).risk


def with_plain_loop(model: nn.Module, X: Tensor, y: Tensor, restarts: int) -> float:
    n_broken = 0
    for rows, labels in zip(X.split(_ROWS_PER_ATTACK), y.split(_ROWS_PER_ATTACK), strict=True):
        low, high = (rows - RADIUS).clamp(min=0), (rows + RADIUS).clamp(max=1)
        is_broken = model(rows).argmax(1) != labels
        for _ in range(restarts):
            points = low + (high - low) * torch.rand_like(rows)
            for _ in range(STEPS):
                loss = cross_entropy(model(points.requires_grad_()), labels, reduction="sum")
                (slopes,) = torch.autograd.grad(loss, points)
                points = (points.detach() + STEP_SIZE * slopes.sign()).clamp(low, high)
            is_broken |= model(points).argmax(1) != labels
        n_broken += int(is_broken.sum())
    return n_broken / len(X)


def measurements(arrays: dict[str, NDArray[Any]], device: str) -> Iterator[list[str]]:
    X, X_test = (torch.tensor(arrays[name], device=device) / 255 for name in ("X", "X_test"))
    y, y_test = (torch.tensor(arrays[name], device=device).long() for name in ("y", "y_test"))
    for name, network in NETWORKS.items():
        torch.manual_seed(0)
        problem = trained(network().to(device), X, y), X_test, y_test
        runs = []
        for attack in (with_certify, with_plain_loop):
            attack(*problem, 1)  # The first passes load the kernels.
            runs.append(timed(partial(attack, *problem, RESTARTS)))
        (ours, risk), (plain, plain_risk) = runs
        yield [name, f"{risk:.2%}", f"{plain_risk:.2%}", f"{ours:.3g}", f"{plain / ours:.3g}"]


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}; l-infinity {RADIUS}, {STEPS} steps, {RESTARTS} restarts.")
    print_table(HEADER, measurements(data.load("fashion_mnist"), "cuda"))
