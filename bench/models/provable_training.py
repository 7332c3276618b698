"""How many MNIST test rows `model_risk` proves safe at 0.1, after training with each method's defaults."""

import argparse
import time

import torch

import certify
from bench.measuring import hardware, print_table, timed
from bench.networks import mnist, small_mnist_learner

RADIUS, N_ROWS = 0.1, 1000


def line(method: str, radius: float, epochs: int | None) -> list[object]:
    arrays, learner = mnist(), small_mnist_learner(radius, method=method, epochs=epochs)
    training, trainer = timed(lambda: learner.fit(arrays["X"], arrays["y"]), clock=time.process_time)
    X, y = arrays["X_test"][:N_ROWS], arrays["y_test"][:N_ROWS]
    proving, risk = timed(
        lambda: certify.model_risk(trainer.model_, X, y, certify.Threat(RADIUS, bounds=(0, 1))),
        clock=time.process_time,
    )
    shares = (f"{rows.mean():.1%}" for rows in (risk.misclassified, risk.safe, risk.undecided))
    return [method, radius, len(trainer.loss_curve_), f"{training:.0f}", *shares, f"{proving:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["mtl-ibp", "ibp", "pgd"])
    parser.add_argument("--radius", type=float, default=RADIUS, help="the radius of training")
    parser.add_argument("--epochs", type=int)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{hardware()}; torch {torch.__version__}")
    header = [
        "Method",
        "Trained at",
        "Epochs",
        "CPU seconds to train",
        "Wrong",
        "Proved safe",
        "Undecided",
        "CPU seconds to prove",
    ]
    print_table(header, (line(method, options.radius, options.epochs) for method in options.methods))


if __name__ == "__main__":
    main()
