"""Poison tolerance on real data: its curves, its cost in accuracy, and its predictions under attack.

Every setting is fixed here beforehand, or chosen by `tune` on the first training rows, taken as trusted.
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import certify
from bench import data
from bench.measuring import figure, hardware, print_table, timed
from bench.triggers import sets
from certify import PartitionClassifier, RadiusVoteClassifier, poison_tolerance
from certify._core.settings import as_execution
from certify._embedding import Encoder, as_items, gradient_features

N_TRUSTED = 5000
N_POISON, N_ATTACKED, TARGET = 600, 2000, 3


def images(name: str) -> tuple[Any, Any, Any, Any]:
    found = data.load(name)
    return found["X"].reshape(-1, 28, 28), found["y"], found["X_test"].reshape(-1, 28, 28), found["y_test"]


def gradients(X: Any) -> Any:
    """What `encoder="gradients"` computes, for several models to share."""
    return gradient_features(X, as_execution())


def setting(model: Any) -> str:
    return (
        f"{model.n_parts:,} parts" if isinstance(model, PartitionClassifier) else f"radius {model.radius:g}"
    )


def mnist() -> None:
    X, y, X_test, y_test = images("mnist")
    RadiusVoteClassifier(0.1, encoder="gradients").fit(X[:3000], y[:3000]).predict(X[:500])  # It compiles.

    def lines() -> Iterator[list[str]]:
        for model, wanted in [
            (RadiusVoteClassifier(None, encoder="gradients"), {"accuracy": 0.96}),
            (RadiusVoteClassifier(None, encoder="gradients"), {"accuracy": 0.92}),
            (PartitionClassifier(n_parts=None, encoder="gradients"), {"accuracy": 0.96, "n_rows": 60_000}),
        ]:
            wall, cpu = time.perf_counter(), time.process_time()
            model.tune(X[:N_TRUSTED], y[:N_TRUSTED], **wanted)
            result = poison_tolerance(model.fit(X, y), X_test, y_test)
            seconds = f"{time.process_time() - cpu:.0f} / {time.perf_counter() - wall:.0f}"
            yield [
                setting(model),
                f"{wanted['accuracy']:.0%}",
                f"{result.accuracy(0):.1%}",
                f"{result.median:,}",
                seconds,
            ]

    print_table(["Voters", "Asked", "Accuracy", "Median tolerance", "Processor / wall seconds"], lines())


def shuttle() -> None:
    """The settings were chosen on the last 1,500 training rows, with their clean labels."""
    found = data.load("shuttle")
    model = PartitionClassifier(certify.RobustTreeClassifier(4, n_estimators=3, learning_rate=1), n_parts=300)
    fitting, _ = timed(lambda: model.fit(found["X"], found["y"]), clock=time.process_time)
    proving, result = timed(
        lambda: poison_tolerance(model, found["X_test"], found["y_test"], 4),
        clock=time.process_time,
    )
    print(result, f"\nAt 40: {result.accuracy(40):.1%}, at least {result.lower_bound(40):.1%}.")
    print(f"Processor seconds: {fitting:.0f} to fit, {proving:.0f} to prove.")


def curve_sets() -> Iterator[tuple[str, Any, Any, Any, Any, int, int, Any]]:
    """Each set with the number of its trusted rows, its rough size, and an ordinary model to compare."""
    X, y, X_test, y_test = images("fashion_mnist")
    network = make_pipeline(
        StandardScaler(), MLPClassifier(early_stopping=True, n_iter_no_change=3, random_state=0)
    )
    yield "Fashion-MNIST", gradients(X), y, gradients(X_test), y_test, N_TRUSTED, 60_000, network
    (X, y), (X_test, y_test) = sets.adult(), sets.adult("test")
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    X_test = X_test.astype(X.dtypes.to_dict())
    yield "Adult", X, y, X_test, y_test, N_TRUSTED, 30_000, HistGradientBoostingClassifier(random_state=0)
    table = pd.read_csv(data.DATA_FOLDER / "sst2.csv.gz").sample(frac=1, random_state=0)
    encoder = Encoder(None, "text", as_execution(), cache=True, alone=True)
    X, y = encoder.features(as_items(table["text"], "X", "text")), table["label"].to_numpy()
    yield "sst2", X[:-1500], y[:-1500], X[-1500:], y[-1500:], 1000, 5000, LogisticRegression()


def curves() -> None:
    ks = [0, 10, 20, 50, 100, 200, 500, 1000]

    def lines(axes: Any) -> Iterator[list[str]]:
        for ax, (name, X, y, X_test, y_test, n_trusted, n_rows, ordinary) in zip(
            axes, curve_sets(), strict=True
        ):
            trusted, usual = (X[:n_trusted], y[:n_trusted]), ordinary.fit(X, y).score(X_test, y_test)
            models = [PartitionClassifier(n_parts=None).tune(*trusted, n_rows=n_rows)]
            models += [] if name == "Adult" else [RadiusVoteClassifier(None, "cosine").tune(*trusted)]
            ax.axhline(usual, color="grey", linestyle=":", label="ordinary model")
            for model in models:
                result = poison_tolerance(model.fit(X, y), X_test, y_test)
                steps = np.arange(np.quantile(result.tolerances, 0.97) + 2)
                ax.step(steps, result.accuracy(steps), where="post", label=setting(model))
                shares = (f"{share:.1%}" for share in result.accuracy(ks))
                yield [name, setting(model), f"{usual:.1%}", *shares, f"{result.median:,}"]
            ax.set(
                title=name,
                xlabel="Poisoned training rows",
                ylabel="Right, and proved to stay so",
                ylim=(0, 1),
            )
            ax.set_xlim(left=0)
            ax.legend(frameon=False, loc="upper right", bbox_to_anchor=(1, 0.76))

    with figure("poison-tolerance", 1, 3) as axes:
        print_table(["Data", "Voters", "Ordinary", *map(str, ks), "Median"], lines(axes))


def attacks() -> None:
    """Insert stamped copies of training images, train again, and compare on stamped test images."""
    from bench import networks

    X, y, X_test, y_test = images("mnist")
    X, X_test, y_test = X / np.float32(255), X_test[:N_ATTACKED] / np.float32(255), y_test[:N_ATTACKED]
    features, rng = gradients(X), np.random.default_rng(0)
    trusted = features[:N_TRUSTED], y[:N_TRUSTED]
    models = [
        RadiusVoteClassifier(None, "cosine").tune(*trusted, accuracy=0.96),
        PartitionClassifier(n_parts=None).tune(*trusted, n_rows=60_000, accuracy=0.96),
    ]

    def lines() -> Iterator[list[str]]:
        for name, stamp, among, relabelled in [
            ("clean-label", sets.sine, y == TARGET, lambda labels: np.full_like(labels, TARGET)),
            ("warping", sets.warped, y != TARGET, lambda labels: np.full_like(labels, TARGET)),
            ("all-to-all", sets.patch, y >= 0, lambda labels: (labels + 1) % 10),
        ]:
            rows = rng.choice(np.flatnonzero(among), N_POISON, replace=False)
            poison, labels, stamped = stamp(X[rows]), np.append(y, relabelled(y[rows])), stamp(X_test)
            found = certify.find_triggers(np.vstack([X, poison]), labels).flagged[len(y) :].mean()
            network = networks.small_mnist_learner(0, epochs=2).fit(np.vstack([X, poison]), labels)
            is_aimed = relabelled(y_test) != y_test
            success = np.mean((network.predict(stamped) == relabelled(y_test))[is_aimed])
            queries, poisoned = gradients(stamped), np.vstack([features, gradients(poison)])
            for model in models:
                clean = poison_tolerance(model.fit(features, y), queries, y_test)
                after = poison_tolerance(model.fit(poisoned, labels), queries)
                is_changed = clean.predictions != after.predictions
                is_covered = (clean.tolerances >= N_POISON) | (after.tolerances >= N_POISON)
                counts = (
                    clean.tolerances >= N_POISON,
                    after.tolerances >= N_POISON,
                    is_changed & is_covered,
                    is_changed & ~is_covered,
                )
                yield [
                    name,
                    f"{found:.0%}",
                    f"{success:.0%}",
                    setting(model),
                    *(f"{own.sum():,}" for own in counts),
                ]

    header = "Attack|Poison found|Network fooled|Voters|"
    header += "Covered, clean|Covered, poisoned|Of those changed|Others changed"
    print_table(header.split("|"), lines())


def main() -> None:
    parts = {part.__name__: part for part in (mnist, shuttle, curves, attacks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    print(hardware())
    parts[parser.parse_args().part]()


if __name__ == "__main__":
    main()
