"""The bounds of a report in one list, each with the classifiers and the inputs that it speaks of."""

from typing import NamedTuple

from certify._core.assumptions import Assumption
from certify._core.wording import confidence, counted, percent_down, percent_up

from . import model_words
from .contents import Contents
from .parts import Bound, Conflicts, Embedding, ModelRisk, Noise, NoiseBound
from .sentences import fits, headline, tradeoff_line

_CLAIM_PHRASES = {
    "floor": "the floor",
    "curve": "the floor at all radii",
    "tradeoff": "the trade-off",
    "sharp": "the noise bound",
    "theorem2": "Theorem 2",
    "forecast": "the forecast",
    "model": "your model",
    "by_class": "its classes",
}


class Finding(NamedTuple):
    name: str
    bound: Bound | ModelRisk
    about: str
    """Which classifiers it speaks of, and on which inputs."""
    headline: str = ""

    @property
    def share(self) -> float:
        if self.bound.lower_bound is not None:
            return self.bound.lower_bound
        return self.bound.risk if isinstance(self.bound, ModelRisk) else 0

    @property
    def sentence(self) -> str:
        return self.headline or self.in_full

    @property
    def in_full(self) -> str:
        share = f"at least {percent_down(self.share)} fooled" if self.share else "no risk shown"
        return f"{self.name}: {share} ({self.bound.evidence}). {self.about}"


def findings(report: Contents) -> list[Finding]:
    """Every bound at the report's radius."""
    found = [
        Finding(
            "Risk floor",
            report.floor,
            f"Every classifier that {fits(report)}, on new inputs.",
            headline(report),
        ),
        Finding("Conflict bound", report.conflicts, _about_conflicts(report.conflicts, report.embedding)),
    ]
    if report.tradeoff is not None:
        line = tradeoff_line(report.tradeoff)
        about = f"Every classifier that fits as many of these labels as any can. {line}"
        found.append(Finding("Trade-off", report.tradeoff, about, line))
    if report.noise is not None:
        found += _noise_findings(report.noise)
    if report.model is not None:
        line, safe = model_words.sentence(report, report.model), percent_down(1 - report.model.most_risk)
        about = f"{line} Of {counted(report.model.n_attacked, 'row')}, {safe} are proved safe."
        found.append(Finding("Your model", report.model, about, line))
    return found


def assumptions(report: Contents) -> dict[str, list[str]]:
    """Each sentence once, under the names of the bounds that rest on it."""
    users: dict[str, list[str]] = {}
    for finding in findings(report):
        for sentence in finding.bound.assumptions:
            users.setdefault(sentence, []).append(finding.name)
    grouped: dict[str, list[str]] = {}
    for sentence, names in users.items():
        grouped.setdefault(", ".join(names), []).append(sentence)
    return grouped


def delta_line(report: Contents) -> str:
    shares = [
        f"{share:g} for {_CLAIM_PHRASES.get(name, name)}" for name, share in report.delta_shares.items()
    ]
    if len(shares) == 1:
        return f"The floor holds at all radii together with {confidence(report.delta)} confidence."
    return (
        f"The claims hold together with {confidence(report.delta)} confidence: the chance of error, "
        f"{report.delta:g}, is shared out as {', '.join(shares[:-1])} and {shares[-1]}."
    )


def _about_conflicts(conflicts: Conflicts, embedding: Embedding | None) -> str:
    if conflicts.upper_bound == 0:
        best = "No two rows with different labels lie within twice the radius."
    elif conflicts.upper_bound == conflicts.lower_bound:
        best = "The best possible one does exactly that well."
    else:
        best = f"The best possible one is fooled on at most {percent_up(conflicts.upper_bound)} of them."
    if embedding is not None:
        return (
            "Only classifiers of the encoder's features, attacked among the features, where a point need not "
            f"be that of any {embedding.kind}; on the training rows as labelled. {best}"
        )
    return f"Every classifier of any kind, on the training rows as labelled. {best}"


def _noise_findings(noise: Noise) -> list[Finding]:
    rate = f"{100 * noise.noise_rate:.4g}%"
    grouped = {
        Assumption.INDEPENDENT_GROUPS,
        Assumption.INDEPENDENT_TEST_GROUPS,
        Assumption.UNGROUPED_TEST_ROWS,
    }
    size = counted(noise.n_train, "group" if grouped & set(noise.theorem2.assumptions) else "row")
    fresh = (
        f"Every classifier that fits a fresh training set of {size}, each label wrong with chance {rate}, on "
        "new inputs."
    )
    found = []
    if noise.sharp is not None:
        found.append(Finding("Noise bound", noise.sharp, fresh + _rows_needed(noise.sharp)))
        fresh = "The same claim, by Theorem 2 of Paleka and Sanyal."
    found.append(Finding("Theorem 2", noise.theorem2, fresh + _rows_needed(noise.theorem2)))
    if noise.forecast is not None:
        rows, assumed = "these rows", noise.forecast.assumptions
        if Assumption.FITS_REPEATED_ANCHORS in assumed:
            rows = "the rows not held out (less any identical ones whose labels differ)"
        elif Assumption.FITS_AGREED_LABELS in assumed:
            rows += " (less any identical ones whose labels differ)"
        about = f"Every classifier that fits {rows}, were each mislabelled with chance {rate}."
        found.append(Finding("Forecast", noise.forecast, about))
    return found


def _rows_needed(bound: NoiseBound) -> str:
    target = f"{100 * bound.target_risk:g}%"
    if bound.required_samples is None:
        return f" From these rows it cannot reach {target} at any size."
    return f" It reaches {target} from {counted(bound.required_samples, 'row')}."
