"""Which rows attack, and which answers are a success."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Codes, Mask
from certify._core.labels import spelling
from certify._core.wording import listed

from .threat import Threat


@dataclass(frozen=True)
class Goal:
    """A threat's `sources` and `target` as codes. By default every row attacks, and any error succeeds."""

    sources: tuple[int, ...] | None = None
    target: int | None = None

    @property
    def is_given(self) -> bool:
        return self.sources is not None or self.target is not None

    def attacks(self, labels: Codes) -> Mask:
        """Mark the rows that may move."""
        if self.sources is not None:
            return np.isin(labels, self.sources)
        return np.ones(len(labels), bool) if self.target is None else np.asarray(labels != self.target)

    def succeeds(self, labels: Codes, answers: Codes) -> Mask:
        """Tell which answers count against the model. For a row that may not move, any wrong one does."""
        if self.target is None:
            return np.asarray(answers != labels)
        return np.asarray(np.where(self.attacks(labels), answers == self.target, answers != labels))


def resolve_goal(threat: Threat, classes: NDArray[Any], *, has_model: bool) -> tuple[Threat, Goal]:
    """Find the sources and the target among the labels, and spell them as those are.

    With a model, the rows may lack the target. Its code is then past the classes, until the model gives one.
    """
    if not threat._has_goal:
        return threat, Goal()
    labels: list[Any] = classes.tolist()
    codes: dict[str, int] = {spelling(label): code for code, label in reversed(list(enumerate(labels)))}
    # The command gives every label as text.
    codes = {str(label).lower(): code for code, label in enumerate(labels) if isinstance(label, bool)} | codes
    codes = {str(label): code for code, label in enumerate(labels)} | codes

    def code_of(label: Any, argument: str) -> int:
        if spelling(label) not in codes and not (has_model and argument == "target"):
            raise ValueError(f"{argument} names the label {label!r}, and the rows have only {listed(labels)}")
        return codes.get(spelling(label), len(labels))

    def spelt(code: int, given: Any) -> Any:
        return labels[code] if code < len(labels) and isinstance(labels[code], str | int | float) else given

    sources = {code_of(label, "sources"): label for label in threat.sources or ()}
    target = None if threat.target is None else code_of(threat.target, "target")
    if target in sources or (not sources and len(labels) == 1 and target == 0):
        raise ValueError(f"the rows that would attack already have the target's label, {threat.target!r}")
    threat = replace(
        threat,
        sources=[spelt(*source) for source in sorted(sources.items())] or None,
        target=None if target is None else spelt(target, threat.target),
    )
    return threat, Goal(tuple(sorted(sources)) or None, target)
