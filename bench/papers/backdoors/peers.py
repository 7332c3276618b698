"""Algorithm A.3 beside ART's two filters and cleanlab, on the same poisoned and clean sets."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from art.defences.detector.poison import ActivationDefence, SpectralSignatureDefense
from art.estimators.classification import PyTorchClassifier
from cleanlab.filter import find_label_issues
from sklearn.model_selection import StratifiedKFold

from bench.measuring import hardware, print_table
from certify.corrupt import PoisonedSet

from .common import FILTERED_SETS, Array, Experiment, percents, removed_shares
from .filtering import kept_by_passes


def spectral_signatures(experiment: Experiment, poisoned: PoisonedSet, *, told_alpha: bool) -> Array:
    """It needs the poison's share. On the clean set it is told the smallest one of the experiment."""
    settings = {"expected_pp_poison": max(0.05, float(poisoned.is_poison.mean()))} if told_alpha else {}
    defence = SpectralSignatureDefense(*_art_arguments(experiment, poisoned), **settings)
    return np.array(defence.detect_poison()[1], bool)


def activation_clustering(experiment: Experiment, poisoned: PoisonedSet, *, analysis: str) -> Array:
    """With the settings, and the two analyses, of ART's example mnist_poison_detection.py."""
    np.random.seed(0)  # noqa: NPY002 (ART's clustering draws from the global generator)
    defence = ActivationDefence(*_art_arguments(experiment, poisoned))
    found = defence.detect_poison(nb_clusters=2, nb_dims=10, reduce="PCA", cluster_analysis=analysis)
    return np.array(found[1], bool)


def confident_learning(experiment: Experiment, poisoned: PoisonedSet) -> Array:
    """On out-of-sample probabilities, from cleanlab's default of five stratified folds."""
    X, y = poisoned.X, poisoned.y
    probabilities = np.empty((len(y), 10))
    for fitted, judged in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        probabilities[judged] = experiment.learner(0).fit(X[fitted], y[fitted]).probabilities(X[judged])
    return ~find_label_issues(y, probabilities, n_jobs=1)


def _art_arguments(experiment: Experiment, poisoned: PoisonedSet) -> tuple[Any, Array, Array]:
    """Both methods are meant for the last hidden layer, and ART reads the last layer that it is given."""
    network: Any = experiment.learner(0).fit(poisoned.X, poisoned.y).network
    classifier = PyTorchClassifier(network[:-1], torch.nn.CrossEntropyLoss(), (1, 28, 28), nb_classes=10)
    return classifier, poisoned.X, np.eye(10)[poisoned.y]


FILTERS: dict[str, Callable[[Experiment, PoisonedSet], Array]] = {
    "Algorithm A.3": partial(kept_by_passes, n_passes=1),
    "ART spectral signatures, default": partial(spectral_signatures, told_alpha=False),
    "ART spectral signatures, told alpha": partial(spectral_signatures, told_alpha=True),
    "ART activation clustering, smaller": partial(activation_clustering, analysis="smaller"),
    "ART activation clustering, distance": partial(activation_clustering, analysis="distance"),
    "cleanlab": confident_learning,
}


def cells(experiment: Experiment, name: str) -> Iterator[str]:
    def measure(alpha: float, replace: bool) -> list[float]:
        poisoned = experiment.poisoned(alpha, replace)
        return removed_shares(poisoned, FILTERS[name](experiment, poisoned))

    for alpha, replace in FILTERED_SETS:
        key = "-".join([*name.replace(",", "").split(), f"{alpha:g}", str(replace)])
        yield " / ".join(filter(None, percents(experiment.remembered(key, partial(measure, alpha, replace)))))


def main() -> None:
    experiment = Experiment.from_command_line(__doc__)
    print(experiment, "on", hardware(), "\nPoison removed / clean rows removed")
    sets = [f"{a:g}, {'replaced' if replace else 'kept'}" if a else "Clean" for a, replace in FILTERED_SETS]
    print_table(["Filter", *sets], ([name, *cells(experiment, name)] for name in FILTERS))


if __name__ == "__main__":
    main()
