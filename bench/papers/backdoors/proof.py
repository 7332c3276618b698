"""The time to reject poisoned MNIST with a verified proof, beside one epoch of adversarial training."""

import tempfile
from pathlib import Path

import certify
from bench import networks
from bench.measuring import hardware, print_table, timed

from .common import RADIUS, Experiment

ALPHA, MAX_LOSS = 0.15, 0.1


def main() -> None:
    experiment = Experiment.from_command_line(__doc__)
    poisoned = experiment.poisoned(ALPHA)
    X, y = poisoned.X, poisoned.y
    certify.screen(X[::20], y[::20], RADIUS, max_loss=MAX_LOSS)  # Loads the compiled kernels.
    screening_time, screening = timed(lambda: certify.screen(X, y, RADIUS, max_loss=MAX_LOSS))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "proof.json")
        screening.conflicts.save(path)
        checking_time, claim = timed(lambda: certify.verify(path, X, y))
    print(screening, claim, f"{len(y):,} rows of {X.dtype} on {hardware()}", sep="\n")

    epoch_time, _ = timed(lambda: networks.small_mnist_learner(RADIUS, epochs=1).fit(X, y))
    times = {"screen": screening_time, "verify": checking_time, "One adversarial epoch": epoch_time}
    print_table(
        ["Step", "Seconds", "Share of the epoch"],
        ([step, f"{seconds:.1f}", f"{seconds / epoch_time:.2f}"] for step, seconds in times.items()),
    )


if __name__ == "__main__":
    main()
