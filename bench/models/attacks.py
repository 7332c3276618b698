"""`certify.torch.pgd` against Foolbox, torchattacks and AutoAttack.

    python -m bench.models.attacks equal        # the same steps and restarts for all
    python -m bench.models.attacks autoattack   # the default against AutoAttack's standard suite

Times are CPU seconds on one thread, so other work on the machine hardly changes them.
docs/measurements/networks.md says how to install the peers.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import foolbox
import numpy as np
import torch
import torchattacks
from pyautoattack import AutoAttack
from torch import Tensor, nn

from bench.measuring import hardware, print_table
from bench.networks import letter, mnist, perceptron, small_mnist_learner, trained_once
from certify.torch import AdversarialTrainer, pgd

STEPS = 40
MOST_REPEATS, SECONDS_OF_REPEATS = 5, 8
ORDERS = {"linf": np.inf, "l2": 2, "l1": 1}
NETWORKS = ("mnist-adversarial", "mnist-ordinary", "letter-adversarial", "letter-ordinary")
# Radius and step. The first pair is Manoj and Blum's; the others step by a sixteenth of the radius.
BALLS = {
    "mnist": {"linf": (0.3, 0.01), "l2": (2.0, 2 / 16), "l1": (10.0, 10 / 16)},
    "letter": {"linf": (0.05, 0.05 / 16), "l2": (0.15, 0.15 / 16), "l1": (0.3, 0.3 / 16)},
}
FOOLBOX_ATTACKS = {
    "linf": foolbox.attacks.LinfPGD,
    "l2": foolbox.attacks.L2PGD,
    "l1": partial(foolbox.attacks.SparseL1DescentAttack, random_start=True),
}


@dataclass(frozen=True)
class Problem:
    """Test rows between 0 and 1 and shaped as images, since the peers assume both."""

    model: nn.Module
    X: Tensor
    y: Tensor
    norm: str
    radius: float
    step_size: float

    def risk_of(self, examples: Tensor) -> float:
        """One judge for all. The peers' examples leave the ball by rounding, which it forgives."""
        lengths = torch.linalg.vector_norm((examples - self.X).flatten(1), ORDERS[self.norm], dim=1)
        allowed = (lengths <= self.radius * (1 + 1e-4)) & ((examples - 0.5).flatten(1).abs().amax(1) <= 0.5)
        with torch.no_grad():
            return float((allowed & (self.model(examples).argmax(1) != self.y)).float().mean())


Attack = Callable[[Problem], Tensor]


def problem_for(network: str, norm: str, n_rows: int) -> Problem:
    name, training = network.split("-")
    radius = BALLS[name]["linf"][0] if training == "adversarial" else 0
    if name == "mnist":
        arrays, learner = mnist(), small_mnist_learner(radius)
    else:
        arrays = letter()
        arrays |= {key: arrays[key].reshape(-1, 1, 4, 4) for key in ("X", "X_test")}
        learner = AdversarialTrainer(partial(perceptron, 16, 128, 128, 26), radius, bounds=(0, 1), epochs=20)
    # Frozen, or Foolbox would also spend time on the gradients of the weights.
    model = trained_once(network, learner, arrays["X"], arrays["y"]).requires_grad_(False)
    X, y = torch.tensor(arrays["X_test"][:n_rows]), torch.tensor(arrays["y_test"][:n_rows]).long()
    return Problem(model, X, y, norm, *BALLS[name][norm])


def with_certify(problem: Problem, **settings: float) -> Tensor:
    ball = {"radius": problem.radius, "norm": problem.norm, "bounds": (0, 1)}
    found = pgd(problem.model, problem.X, problem.y, **ball, rng=torch.initial_seed(), **settings)
    return torch.from_numpy(found.examples)


def with_foolbox(problem: Problem, restarts: int) -> Tensor:
    attack = FOOLBOX_ATTACKS[problem.norm](abs_stepsize=problem.step_size, steps=STEPS).repeat(restarts)
    model = foolbox.PyTorchModel(problem.model, (0, 1), device="cpu")
    _, examples, _ = attack(model, problem.X, problem.y, epsilons=problem.radius)
    return examples


def with_torchattacks(problem: Problem, restarts: int) -> Tensor:
    """Its MultiAttack is how it restarts: each run takes the rows that the earlier ones left."""
    kind = {"linf": torchattacks.PGD, "l2": torchattacks.PGDL2}[problem.norm]
    runs = [kind(problem.model, problem.radius, problem.step_size, STEPS) for _ in range(restarts)]
    return (runs[0] if restarts == 1 else torchattacks.MultiAttack(runs))(problem.X, problem.y)


def with_autoattack(problem: Problem) -> Tensor:
    attack = AutoAttack(
        problem.model, norm=problem.norm.capitalize(), eps=problem.radius, seed=torch.initial_seed()
    )
    if problem.norm != "linf" and problem.X.shape[-1] < 5:
        attack.attacks_to_run.remove("square")  # In these norms it divides by zero on so small an image.
    return attack.run_standard_evaluation(problem.X, problem.y, batch_size=len(problem.X))[0]


def contenders(comparison: str, norm: str, restarts: int) -> dict[str, Attack]:
    if comparison == "autoattack":
        return {"certify, default": with_certify, "AutoAttack": with_autoattack}
    budget = {"steps": STEPS, "restarts": restarts}
    return {
        "certify, fixed step": lambda problem: with_certify(problem, step_size=problem.step_size, **budget),
        "certify, adaptive": partial(with_certify, **budget),
        "Foolbox": partial(with_foolbox, restarts=restarts),
        **({} if norm == "l1" else {"torchattacks": partial(with_torchattacks, restarts=restarts)}),
    }


def compared(problem: Problem, attacks: dict[str, Attack]) -> Iterator[tuple[str, ...]]:
    """Attacks take turns, under new seeds, until a comparison has lasted long enough to be steady."""
    with_certify(problem, steps=2, restarts=1)  # The first passes set up torch's kernels.
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in attacks}
    deadline = time.process_time() + SECONDS_OF_REPEATS
    for seed in range(MOST_REPEATS):
        for name, attack in attacks.items():
            torch.manual_seed(seed)
            started = time.process_time()
            examples = attack(problem)
            runs[name].append((time.process_time() - started, problem.risk_of(examples)))
        if time.process_time() > deadline:
            break
    ours = None
    for name, measured in runs.items():
        seconds, risks = np.transpose(measured)
        ours = ours or seconds.min()
        yield name, f"{risks.mean():.1%}", f"{seconds.min():.3g}", f"{seconds.min() / ours:.1f}"


def measurements(options: argparse.Namespace) -> Iterator[tuple[str, ...]]:
    for network, norm in product(options.networks, options.norms):
        problem = problem_for(network, norm, options.rows)
        for line in compared(problem, contenders(options.comparison, norm, options.restarts)):
            yield network, f"{norm} {problem.radius:g}", *line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("comparison", choices=["equal", "autoattack"])
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--norms", nargs="+", choices=list(ORDERS), default=["linf"])
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--restarts", type=int, default=10)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{hardware()}; torch {torch.__version__}; {options.rows} rows")
    print_table(
        ["Network", "Ball", "Attack", "Risk", "Seconds", "Time over certify's"], measurements(options)
    )


if __name__ == "__main__":
    main()
