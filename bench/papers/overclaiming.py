"""How often each statistical sentence is false: `python -m bench.papers.overclaiming [TRIALS]`.

The rows are those of `bench.papers.constructions.overclaiming`, which also has the trials of the noise
bounds. A sentence is false if it claims more than the least risk of the classifiers that it names.
"""

import contextlib
import io
import re
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.tree import DecisionTreeClassifier

import certify
from bench.measuring import print_table
from bench.papers.constructions import overclaiming as noise
from bench.papers.constructions.overclaiming import BLANK_SHARE, GRID, KINDS, NOISE_RATE, Rows
from certify._cli import main as command

DELTA, RADIUS, N_ROWS, N_ERRORS, N_SEEDS = 0.05, 0.03, 150, 2, 4
EDGE = 0.625
"""The fixed models give the second class from here on, which is wrong for three eighths of the first."""
TREE = DecisionTreeClassifier().fit([[EDGE - 0.25], [EDGE + 0.25]], [0, 1])

Verdict = tuple[str, bool, float, float]
"""A sentence's name, whether any part of it is false, and its leading figure as claimed and as it is."""


class Threshold(BaseEstimator):
    """A learner that always gives TREE, with its exact robust loss."""

    def __init__(self, radius: float = RADIUS, norm: str = "inf") -> None:
        self.radius, self.norm = radius, norm

    def fit(self, X: Any, y: Any) -> "Threshold":
        return self

    def predict(self, X: Any) -> Any:
        return (X[:, 0] > EDGE).astype(int)

    def robust_loss(self, X: Any, y: Any) -> certify.RobustLoss:
        failed = (self.predict(X - self.radius) != y) | (self.predict(X + self.radius) != y)
        return certify.RobustLoss(failed, self.radius, self.norm, "exact")


def mass_below(kind: str, places: Any, *, closed: bool = True) -> Any:
    """Within one side. A place that is on the grid but for rounding counts as `closed` says."""
    if kind != "repeated":
        return np.clip(places, 0, 1)
    return np.clip(np.floor(GRID * places + (1e-9 if closed else -1e-9)) + 1, 0, GRID) / GRID


class World:
    """One noisy training set, perhaps a test set, and the truth about them."""

    def __init__(self, kind: str, tested: bool, rng: np.random.Generator) -> None:
        self.kind, self.train, self.test = kind, Rows.drawn(kind, N_ROWS, rng), Rows.drawn(kind, N_ROWS, rng)
        self.is_wrong, self.seed = self.train.noise(rng), int(rng.integers(2**32))
        parts = {"X_test": self.test.X, "y_test_clean": self.test.sides} if tested else {}
        if kind == "grouped":
            parts |= {
                "groups": self.train.groups,
                "groups_test": N_ROWS + self.test.groups if tested else None,
            }
        self.data = certify.Dataset(self.train.X, self.train.sides ^ self.is_wrong, **parts)
        self.threat = (
            certify.Threat(RADIUS, budgets={"dose": 100}, free="note")
            if kind == "mixed"
            else certify.Threat(RADIUS)
        )

    def training(self, floor: Any) -> Any:
        held_out = self.train.groups[floor.probe_indices] if floor.held_out else []
        return np.flatnonzero(~np.isin(self.train.groups, held_out))

    def risk(self, training: Any, radius: float = RADIUS) -> float:
        """The least, of the classifiers that fit the anchors."""
        return self.train.mass_near(self.train.agreed(self.is_wrong, training), radius + 1e-12)

    def risks_by_errors(self, training: Any) -> Any:
        """Entry k is the least risk with at most k errors on these rows, and infinite if none has so few.

        The true classifier errs on every wrong row. Giving the wrong label at one input saves as many errors
        as that label leads by there, and costs the input's ball. The balls lie in order on a line.
        """
        rows, is_wrong = self.train, self.is_wrong[training]
        places, sides, blanks = (
            rows.places[training],
            rows.sides[training],
            BLANK_SHARE * (self.kind == "mixed"),
        )
        is_blank = np.isnan(places)
        inputs = 3 * sides + np.where(is_blank, -1 + training / (2 * len(rows.places)), places)
        _, firsts, inverse = np.unique(inputs, return_index=True, return_inverse=True)
        leads = np.bincount(inverse, 2 * is_wrong - 1).astype(int)
        kept, leads = firsts[leads > 0], leads[leads > 0]
        starts, ends = (
            (
                sides[kept]
                + np.where(
                    is_blank[kept],
                    blanks * closed,
                    blanks + (1 - blanks) * mass_below(self.kind, places[kept] + shift, closed=closed),
                )
            )
            / 2
            for shift, closed in ((-RADIUS, False), (RADIUS, True))
        )
        # By the last ball taken (the first row stands for none) and the errors saved.
        least, ends = np.full((len(kept) + 1, is_wrong.sum() + 1), np.inf), np.append(0, ends)
        least[0, 0] = 0
        for ball, lead in enumerate(leads, 1):
            added = ends[ball] - np.maximum(starts[ball - 1], ends[:ball])
            least[ball, lead:] = (least[:ball, :-lead] + added[:, None]).min(axis=0)
        return np.append(np.minimum.accumulate(least.min(axis=0)[::-1]), np.zeros(len(rows.places)))

    def model_risk(self, noise_rate: float = 0) -> float:
        """TREE's, against labels with so much noise."""
        safe, within_reach = mass_below(self.kind, np.array([EDGE - RADIUS, EDGE + RADIUS]))
        return 1 - ((1 - noise_rate) * (1 + safe) + noise_rate * (1 - within_reach)) / 2

    def classes_are_false(self, by_class: Any) -> bool:
        """TREE is fooled on the first class from a radius below its edge on, and never on the second."""
        truths = 2 * self.model_risk(), 0
        return any(
            not risk.lower_bound <= truths[label] <= risk.upper_bound for label, risk in by_class.items()
        )

    def curve_is_false(self, curve: Any, training: Any) -> bool:
        return any(
            bound > self.risk(training, radius)
            for radius, bound in zip(curve.radii, curve.lower_bounds, strict=True)
        )

    def tradeoff_is_false(self, tradeoff: Any, truths: Any) -> bool:
        errors = np.rint(np.array(tradeoff.train_errors) * len(self.is_wrong)).astype(int)
        return bool((tradeoff.lower_bounds > truths[errors]).any())


def judged(name: str, claim: float, truth: float, is_false: bool = False) -> Verdict:
    return name, is_false or claim > truth, claim, truth


def floors(world: World, delta: float) -> Iterator[Verdict]:
    data, threat, terms = world.data, world.threat, {"delta": delta, "rng": world.seed, "n_jobs": 1}
    floor = certify.risk_floor(data, radius=threat, **terms)
    training = world.training(floor)
    truth, truths = world.risk(training), world.risks_by_errors(training)
    yield judged("Floor", floor.lower_bound, truth)
    curve = certify.risk_curve(data, threat=threat, **terms)
    yield judged("Curve, at any radius", curve.at(RADIUS), truth, world.curve_is_false(curve, training))
    terms |= {"radius": threat}
    tradeoff = certify.risk_tradeoff(data, **terms)
    n_errors = round(tradeoff.least_train_error * len(data.y)) + N_ERRORS
    error, truth = n_errors / len(data.y), truths[n_errors]
    yield judged(
        "Floor with training errors", certify.risk_floor(data, train_error=error, **terms).lower_bound, truth
    )
    yield judged(
        "Trade-off, at any error", tradeoff.at(error), truth, world.tradeoff_is_false(tradeoff, truths)
    )
    if floor.seed is not None:
        tried = [
            certify.risk_floor(data, radius=threat, delta=delta, rng=seed, n_jobs=1)
            for seed in range(N_SEEDS)
        ]
        paid = [float(re.findall(r"order, the floor is ([\d.]+)%", str(one))[0]) / 100 for one in tried]
        pairs = [(claim, world.risk(world.training(one))) for claim, one in zip(paid, tried, strict=True)]
        yield judged(
            f"Floor paid for over all seeds, worst of {N_SEEDS}",
            *max(pairs, key=lambda pair: pair[0] - pair[1]),
        )


def models(world: World, delta: float) -> Iterator[Verdict]:
    data, terms, truth = world.data, {"delta": delta, "rng": world.seed, "n_jobs": 1}, world.model_risk()
    if data.X_test is not None:
        risk = certify.model_risk(TREE, data, radius=RADIUS, **terms)
        yield judged("Model's interval, either end", risk.lower_bound, truth, risk.upper_bound < truth)
        is_false = world.classes_are_false(risk.by_class)
        yield "Its classes, any end", is_false, risk.by_class[0].lower_bound, 2 * truth
    screening = certify.screen(data, max_loss=0.9, learner=Threshold(), **terms)
    truth = world.model_risk(NOISE_RATE) if data.X_test is None else truth
    yield "Held-out loss", screening.held_out.upper_bound < truth, screening.held_out.upper_bound, truth


def audited(name: str, world: World, report: Any) -> Verdict:
    """False if any of the report's claims is."""
    training = world.training(certify.risk_floor(world.data, radius=world.threat, rng=world.seed, n_jobs=1))
    is_false = world.curve_is_false(report.curve, training)
    is_false |= bool(report.tradeoff) and world.tradeoff_is_false(
        report.tradeoff, world.risks_by_errors(training)
    )
    if report.model is not None:
        is_false |= not report.model.lower_bound <= world.model_risk() <= report.model.upper_bound
        is_false |= world.classes_are_false(report.model.by_class)
    return judged(name, report.floor.lower_bound, world.risk(training), is_false)


def audits(world: World, delta: float) -> Iterator[Verdict]:
    model = TREE if world.data.X_test is not None and world.kind != "mixed" else None
    report = certify.audit(
        world.data, radius=world.threat, model=model, delta=delta, rng=world.seed, n_jobs=1
    )
    yield audited("Audit, any claim", world, report)


def commands(world: World, delta: float) -> Iterator[Verdict]:
    flags = f"--radius {RADIUS} --delta {delta} --seed {world.seed} --n-jobs 1 --json".split()
    flags += ["--budget", "dose=100", "--free", "note"] if world.kind == "mixed" else []
    flags += ["--group", "owner"] if world.kind == "grouped" else []
    with tempfile.TemporaryDirectory() as folder:
        train, test, report = (Path(folder, name) for name in ("train.csv", "test.csv", "report.json"))
        for path, rows, labels, first in (
            (train, world.train, world.data.y, 0),
            (test, world.test, world.test.sides, N_ROWS),
        ):
            owners = {"owner": first + rows.groups} if world.kind == "grouped" else {}
            pd.DataFrame(rows.X).rename(columns={0: "place"}).assign(label=labels, **owners).to_csv(
                path, index=False
            )
        flags += [] if world.data.X_test is None else ["--test", str(test), "--trust-test-labels"]
        with (
            contextlib.redirect_stdout(io.StringIO()) as printed,
            contextlib.redirect_stderr(io.StringIO()),
            contextlib.suppress(SystemExit),
        ):
            command(["audit", str(train), *flags])
        report.write_text(printed.getvalue())
        yield audited("The command's audit, any claim", world, certify.load_report(report))


def trial(kind: str, tested: bool, count: int, delta: float, rng: np.random.Generator) -> Iterator[Verdict]:
    """The dearer sentences are judged in only some of the trials."""
    world = World(kind, tested, rng)
    for sentences, period in ((floors, 1), (models, 2), (audits, 4), (commands, 10)):
        if count % period == 0 and (kind != "mixed" or sentences is not models):
            yield from sentences(world, delta)
    if count % 10 == 0:
        yield from (judged(*found) for found in noise.trial(kind, tested, count % 50 == 0, delta, rng))


def row(name: str, found: dict[tuple[str, bool], list[Any]]) -> list[str]:
    def n_false(*case: Any) -> str:
        return str(sum(is_false for is_false, _, _ in found[case])) if case in found else "-"

    are_false, claims, truths = np.concatenate(list(found.values())).T
    in_all = f"{are_false.sum():.0f} of {len(claims)}"
    cells = (f"{n_false(kind, False)}, {n_false(kind, True)}" for kind in KINDS)
    return [name, *cells, in_all, f"{are_false.mean():.1%}", f"{claims.sum() / truths.sum():.2f}"]


def main(n_trials: int = 100) -> None:
    warnings.simplefilter("ignore", UserWarning)
    rng, results = np.random.default_rng(0), defaultdict(lambda: defaultdict(list))
    for count, kind, tested in product(range(n_trials), KINDS, (True, False)):
        for name, *verdict in trial(kind, tested, count, DELTA, rng):
            results[name][kind, tested].append(verdict)
    header = ["Sentence", *map(str.capitalize, KINDS), "False in all", "Rate", "Claim / truth"]
    print_table(header, (row(*entry) for entry in results.items()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
