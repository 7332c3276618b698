"""What plain Algorithm A.3 removes in one pass and in two, and what training learns from the rest."""

from collections.abc import Iterator

import numpy as np

from bench.measuring import hardware, print_table
from certify._backdoors.filtering import cross_predicted
from certify._data import as_sample
from certify._threat import Threat
from certify.corrupt import PoisonedSet

from .common import FILTERED_SETS, RADIUS, Array, Experiment, percents, removed_shares, set_columns

EPOCHS = (2, 10)
"""Of ordinary training on the kept rows. The longer it runs, the fewer poisoned rows it needs."""


def kept_by_passes(experiment: Experiment, poisoned: PoisonedSet, n_passes: int) -> Array:
    keep, learner = np.ones(len(poisoned.y), bool), experiment.learner(RADIUS)
    for seed in range(n_passes):
        sample, every = (
            as_sample(poisoned.X[keep], poisoned.y[keep], Threat(RADIUS)),
            np.ones(keep.sum(), bool),
        )
        keep[keep] = (
            cross_predicted(sample, learner, every, np.random.default_rng(seed)) == sample.labels.codes
        )
    return keep


def lines(experiment: Experiment) -> Iterator[list[object]]:
    for n_passes in (1, 2):
        for alpha, replace in FILTERED_SETS if n_passes == 1 else FILTERED_SETS[1:]:
            poisoned = experiment.poisoned(alpha, replace)
            keep = kept_by_passes(experiment, poisoned, n_passes)
            kept = poisoned.X[keep], poisoned.y[keep]
            model = experiment.learner(0).fit(*kept)
            test_error = np.mean(model.predict(experiment.data["X_test"]) != experiment.data["y_test"])
            shares = [*removed_shares(poisoned, keep), test_error]
            for epochs in EPOCHS:
                shares.append(experiment.backdoor_success(experiment.learner(0, epochs).fit(*kept)))
            yield [
                n_passes,
                *set_columns(alpha, replace),
                np.sum(keep & poisoned.is_poison),
                *percents(shares),
            ]


def main() -> None:
    experiment = Experiment.from_command_line(__doc__)
    print(experiment, "on", hardware())
    header = ["Passes", "Alpha", "Originals", "Poisoned rows left", "Poison removed", "Clean rows removed"]
    print_table(
        [*header, "Test error", *(f"Backdoor success, {n} epochs" for n in EPOCHS)], lines(experiment)
    )


if __name__ == "__main__":
    main()
