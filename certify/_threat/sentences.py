"""A threat in a sentence. Whatever widens the attack or narrows the classifiers is in the claim itself."""

from collections.abc import Callable
from datetime import timedelta

from certify._core.assumptions import Assumption, applying
from certify._core.wording import listed, radius_up

from .norms import norm_named
from .threat import DAY, Threat

_NAMES_IN_A_CLAIM = 4
_BUDGETS_LISTED = 30
_MOST_GUESSES_LISTED = 8


def within(threat: Threat, write: Callable[[float], str] = radius_up) -> str:
    """Write the words that follow "can be fooled". A claim of robustness passes `radius_down`."""
    norm = norm_named(threat._norm)
    ball = f"within {norm.word} radius {write(threat.radius)}"
    if not threat._is_even:
        is_box = norm.is_separable and threat.radius == 1
        ball = "within the budgets" if is_box else f"{ball} in units of the budgets"
    elif threat.scale:
        ball += f" in units of each column's {_spread(threat)}"
    return f"{ball}, with {listed(threat.free, _NAMES_IN_A_CLAIM)} free," if threat.free else ball


def every_classifier(threat: Threat) -> str:
    if not threat.ignore:
        return "every classifier"
    return f"every classifier blind to {listed(threat.ignore, _NAMES_IN_A_CLAIM)}"


def threat_lines(threat: Threat, scaled_on: str = "the training rows") -> list[str]:
    """State all of the threat that `within` and `every_classifier` leave out."""
    lines = []
    if threat.budgets is not None:
        sizes = {name: size for name, size in threat.budgets.items() if size}
        budgets = [f"{name!r} {_amount(size)}" for name, size in sizes.items()]
        if rest := list(sizes.values())[_BUDGETS_LISTED:]:  # A huge one must not hide among them.
            largest = max(rest, key=lambda size: size / DAY if isinstance(size, timedelta) else size)
            budgets[_BUDGETS_LISTED:] = [f"and {len(rest):,} more of up to {_amount(largest)}"]
        others = "Other columns that are not free" if threat.free else "Other columns"
        lines.append(f"Budgets: {', '.join(budgets) or 'none'}. {others} stay as they are, and so do blanks.")
    for names, role in ((threat.free, "Free"), (threat.ignore, "Ignored")):
        if len(names) > _NAMES_IN_A_CLAIM:
            lines.append(f"{role}: {listed(names, len(names))}.")
    if threat.scale:
        lines.append(f"Each column is measured in units of its {_spread(threat)} among {scaled_on}.")
    if isinstance(threat.bounds, tuple) and all(isinstance(end, float) for end in threat.bounds):
        lines.append("Attacks keep every number between {:.15g} and {:.15g}.".format(*threat.bounds))
    elif threat.bounds not in (None, (None, None)):
        lines.append("Attacks stay within the given bounds.")
    return lines


def allowed_changes(threat: Threat, *, is_guess: bool) -> str:
    """Say briefly how far the columns move. Of many guessed budgets, only the first are listed."""
    if threat.budgets is None:
        change = norm_named(threat._norm).in_plain_words.format(radius_up(threat.radius))
        return f"{change}, in units of each column's {_spread(threat)}." if threat.scale else f"{change}."
    budgets = [f"{name!r} {_amount(size)}" for name, size in threat.budgets.items() if size]
    if is_guess and len(budgets) > _MOST_GUESSES_LISTED:
        first = ", ".join(budgets[:_NAMES_IN_A_CLAIM])
        return f"Each of {len(budgets):,} columns has a budget from its own spread: {first}, and so on."
    return threat_lines(threat)[0]


def attack_assumptions(threat: Threat) -> tuple[str, ...]:
    return applying({Assumption.ANY_POINT: True, Assumption.LENGTH_IGNORED: threat.norm == "cosine"})


def _spread(threat: Threat) -> str:
    return "standard deviation" if threat.scale == "std" else "range"


def _amount(size: float | timedelta) -> str:
    return f"{radius_up(size / DAY)} days" if isinstance(size, timedelta) else radius_up(size)
