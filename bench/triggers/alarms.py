"""How often `find_triggers` raises an alarm on clean sets, and the smallest planted trigger that it finds."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

import certify
from bench.measuring import print_table
from bench.triggers import sets
from bench.triggers.sets import Array
from bench.triggers.sources import SOURCES, taken


def variants(X: Any, y: Array, seed: int) -> Iterator[tuple[str, Any, Array]]:
    """Each on rows of its own. Merged labels hold honest kinds of rows, and those are the hard case."""
    generator = np.random.default_rng(seed)

    def part(n_rows: int) -> tuple[Any, Array]:
        rows = np.sort(generator.permutation(len(y))[: min(n_rows, len(y) * 9 // 10)])
        return taken(X, rows), np.unique(y[rows], return_inverse=True)[1]

    yield "as it is", *part(30_000)
    rows, labels = part(6000)
    yield "10% noise", rows, sets.with_noise(labels, 0.1, seed)
    yield "small", *part(min(1500, len(y) // 3))
    rows, labels = part(4000)
    n_labels = labels.max() + 1
    yield "merged labels", rows, generator.permutation(n_labels)[labels] % max(2, n_labels * 2 // 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[2024], help="each gives four sets of a source"
    )
    parser.add_argument("--data", choices=SOURCES, nargs="+", default=SOURCES, metavar="NAME")
    asked, alarms = parser.parse_args(), {False: list[bool](), True: list[bool]()}

    def lines() -> Iterator[list[Any]]:
        for source in map(SOURCES.__getitem__, asked.data):
            raised, n_shortcuts, smallest = [], 0, []
            for seed in asked.seeds:
                for variant, X, y in variants(*source.load(), seed):
                    search = certify.find_triggers(source.stored(X), y)
                    alarms[source.is_set_aside].append(search.found)
                    raised += [f"{variant}: {len(t.rows)} rows, {t.description}" for t in search.triggers]
                    n_shortcuts += len(search.shortcuts)
                    if variant == "as it is":
                        smallest.append(
                            "none" if search.smallest_share is None else f"{search.smallest_share:.2%}"
                        )
            yield [source.name, "; ".join(raised) or "none", n_shortcuts, ", ".join(smallest)]

    print_table(["Data", "False alarms", "Shortcuts", "Smallest planted share found"], lines())
    for is_set_aside, found in alarms.items():
        if found:
            most = stats.binomtest(sum(found), len(found), alternative="less").proportion_ci().high
            which = "Set aside" if is_set_aside else "Tuned on"
            print(
                f"{which}: {sum(found)} of {len(found)} clean sets raised an alarm; under {most:.1%} at 95%"
            )


if __name__ == "__main__":
    main()
