"""The table of attacks against data in docs/triggers.md.

An attack counts if it wins half of the stamped test rows that a model of the clean set does not give the
attacker. It is found if 90% of its rows are flagged, and at most 0.5% of the rows without its trigger.
"""

import argparse
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

import certify
from bench.measuring import print_table, remembered
from bench.triggers import victims
from bench.triggers.attacks import ATTACKS, Attack, Planted
from bench.triggers.sources import SOURCES, Source, taken

PLAIN = "patch", "word", "value", "shift"
"""The attacks of the kinds that the search plants to test itself."""


@cache
def _clean_model(source: Source) -> victims.Predict:
    X, y = source.split()[0]
    return victims.trained(source.kind, source.stored(X), y)


@cache
def _smallest_share(source: Source) -> float:
    X, y = source.split()[0]
    return certify.find_triggers(source.stored(X), y).smallest_share or 1


@dataclass(frozen=True)
class Case:
    source: Source
    attack: Attack
    share: float

    @property
    def name(self) -> str:
        return f"{self.source.name}, {self.attack.name}, {self.share:.1%}"

    @cached_property
    def planted(self) -> Planted:
        generator = np.random.default_rng(zlib.crc32(self.name.encode()))
        return self.attack.plant(self.source.split()[0], self.share, generator)

    def success(self) -> float:
        planted, source, (X, y) = self.planted, self.source, self.source.split()[1]
        rows = np.flatnonzero(planted.wanted[y] >= 0)
        stamped, wanted = source.stored(planted.stamp(taken(X, rows))), planted.wanted[y[rows]]
        is_open = _clean_model(source)(stamped) != wanted
        fooled = victims.trained(source.kind, source.stored(planted.X), planted.y)
        return float(np.sum((fooled(stamped) == wanted) & is_open) / max(is_open.sum(), 1))

    def works(self) -> bool:
        return remembered(f"success-{self.name}", self.success) >= 0.5

    def outcome(self) -> tuple[float, float]:
        """Return the share of the poison that is found, and of the other rows that are flagged."""
        planted = self.planted
        search = certify.find_triggers(self.source.stored(planted.X), planted.y)
        return shares_found(search, planted.is_poison, as_shortcut=self.attack.victims == "target")


def shares_found(search: Any, is_poison: Any, *, as_shortcut: bool = False) -> tuple[float, float]:
    """A clean-label attack also counts where the shortcut that matches it best lists its rows."""
    options = [search.flagged]
    if as_shortcut:
        options += [search.flagged | np.isin(np.arange(len(is_poison)), one.rows) for one in search.shortcuts]
    listed = min(options, key=lambda rows: np.sum(rows != is_poison))
    return float(listed[is_poison].mean()), float(listed[~is_poison].mean())


def is_found(found: float, lost: float) -> bool:
    return found >= 0.9 and lost <= 0.005


def cases(sources: list[Source]) -> Iterator[Case]:
    for source in sources:
        for attack in ATTACKS:
            if attack.kind == source.kind:
                yield from (Case(source, attack, share) for share in attack.shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", choices=SOURCES, nargs="+", default=SOURCES, metavar="NAME")
    asked = parser.parse_args()
    outcomes: dict[tuple[str, bool], list[tuple[str, float, float]]] = {}
    promised = []
    for case in cases([SOURCES[name] for name in asked.data]):
        if case.works():
            found, lost = case.outcome()
            print(json.dumps([case.name, round(found, 3), round(lost, 4)]), flush=True)
            if case.attack.name in PLAIN and case.planted.is_poison.mean() >= _smallest_share(case.source):
                promised.append(is_found(found, lost))
            key = case.attack.name, case.source.is_set_aside
            outcomes.setdefault(key, []).append((f"{case.source.name} {case.share:.1%}", found, lost))

    def cells(attack: Attack, is_set_aside: bool) -> list[str]:
        tried = outcomes.get((attack.name, is_set_aside), [])
        missed = [
            f"{name} ({found:.0%}, {lost:.1%})" for name, found, lost in tried if not is_found(found, lost)
        ]
        return [f"{len(tried) - len(missed)} of {len(tried)}", "; ".join(missed)]

    header = ["Attack", "Tuned on", "Missed (found, lost)", "Set aside", "Missed (found, lost)"]
    print_table(header, ([attack.name, *cells(attack, False), *cells(attack, True)] for attack in ATTACKS))
    print(
        f"Of {len(promised)} plain attacks above the clean set's smallest_share, {sum(promised)} were found."
    )


if __name__ == "__main__":
    main()
