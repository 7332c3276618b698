"""A threat in a sentence. Whatever widens the attack or narrows the classifiers is in the claim itself."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from certify._core.assumptions import Assumption, applying
from certify._core.wording import counted, listed, percent_up, radius_in_full

from .norms import norm_named
from .threat import DAY, Budget, Threat, sides_of

_NAMES_IN_A_CLAIM = 4
_BUDGETS_LISTED = 30
_MOST_GUESSES_LISTED = 8


def within(threat: Threat, write: Callable[[float], str] = radius_in_full) -> str:
    """Write the words that follow "can be fooled".

    Only a claim with one end may round: `radius_up` for a least risk, and `radius_down` for a greatest.
    """
    norm = norm_named(threat._norm)
    ball = f"within {norm.word} radius {write(threat.radius)}"
    if not threat._is_even:
        is_box = norm.is_separable and threat.radius == 1
        ball = "within the budgets" if is_box else f"{ball} in units of the budgets"
    elif threat.scale:
        ball += f" in units of each column's {_spread(threat)}"
    if threat.max_changes or threat.choices or threat.derived or threat.target is not None:
        ball += " and rules" if ball == "within the budgets" else " under the rules"
    return f"{ball}, with {listed(threat.free, _NAMES_IN_A_CLAIM)} free," if threat.free else ball


def inputs_of(threat: Threat, noun: str = "inputs") -> str:
    """Name the inputs of which a risk is a share: those that attack."""
    if threat.sources is not None:
        return f"{noun} labelled {_either(threat.sources)}"
    return noun if threat.target is None else f"{noun} not labelled {threat.target!r:.80}"


def lost_rows_line(threat: Threat) -> str:
    """Say what a loss on all rows counts, if only some of them attack."""
    if not threat._has_goal:
        return ""
    return (
        f"That counts the {inputs_of(threat, 'rows')} that evade together with the other rows that are "
        "misclassified, as a share of all. A classifier can trade one kind for the other."
    )


def other_rows_line(threat: Threat, n_wrong: int, n_others: int, noun: str = "row") -> str:
    """State the plain error of the rows that may not move, since one answer for all stops every attack."""
    if not threat._has_goal:
        return ""
    if not n_others:
        return f"No {noun} has another label, so the model's errors on other inputs are not known."
    share = percent_up(n_wrong / n_others)
    return f"With no attack, it gets {n_wrong:,} of the {counted(n_others, f'other {noun}')} wrong ({share})."


def every_classifier(threat: Threat) -> str:
    if not threat.ignore:
        return "every classifier"
    return f"every classifier blind to {listed(threat.ignore, _NAMES_IN_A_CLAIM)}"


def threat_lines(
    threat: Threat, scaled_on: str = "the training rows", write: Callable[[float], str] = radius_in_full
) -> list[str]:
    """State all of the threat that `within` and `every_classifier` leave out. `write` is as for `within`."""
    lines = []
    if threat.budgets is not None:
        sizes = {name: size for name, size in threat.budgets.items() if size}
        budgets = [f"{name!r} {_amount(size, write)}" for name, size in sizes.items()]
        if rest := list(sizes.values())[_BUDGETS_LISTED:]:  # A huge or a tiny one must not hide among them.
            ends = sorted(
                (end for size in rest for end in sides_of(size)),
                key=lambda size: size / DAY if isinstance(size, timedelta) else size,
            )
            span = " to ".join(dict.fromkeys(_amount(end, write) for end in (ends[0], ends[-1])))
            budgets[_BUDGETS_LISTED:] = [f"and {len(rest):,} more of {span}"]
        others = "Other columns that are not free" if threat.free else "Other columns"
        others = "Columns that no rule names" if threat.choices or threat.derived else others
        lines.append(f"Budgets: {', '.join(budgets) or 'none'}. {others} stay as they are, and so do blanks.")
    lines += rule_lines(threat)
    for names, role in ((threat.free, "Free"), (threat.ignore, "Ignored")):
        if len(names) > _NAMES_IN_A_CLAIM:
            lines.append(f"{role}: {listed(names, len(names))}.")
    if threat.scale:
        lines.append(f"Each column is measured in units of its {_spread(threat)} among {scaled_on}.")
    if isinstance(threat.bounds, tuple) and all(isinstance(end, float) for end in threat.bounds):
        lines.append("Attacks keep every number between {:.15g} and {:.15g}.".format(*threat.bounds))
    elif isinstance(threat.bounds, Mapping) and (kept := _bounds_by_column(threat.bounds)):
        lines.append(f"Attacks keep {', '.join(kept)}.")
    elif threat.bounds not in (None, (None, None)):
        lines.append("Attacks stay within the given bounds.")
    return lines


def rule_lines(threat: Threat) -> list[str]:
    """State the rules, of which one-way budgets stand among the budgets."""
    lines = []
    if isinstance(threat.whole, tuple):
        sizes = {name: size for name, size in (threat.budgets or {}).items() if size}
        is_all = len(sizes) > 1 and set(sizes) == set(threat.whole)
        lines.append(f"Whole steps only, in {'all of those' if is_all else listed(threat.whole)}.")
        under_one = (name for name, size in sizes.items() if name in threat.whole)
        stuck = [name for name in under_one if 0 < threat.radius * max(sides_of(sizes[name])) < 1]
        if stuck and threat.scale is None:
            lines[0] += f" So {listed(stuck)} cannot move at radius {radius_in_full(threat.radius)}."
    if threat.max_changes is not None:
        aside = ", derived ones aside" if threat.derived else ""
        lines.append(f"An attack changes at most {counted(threat.max_changes, 'column')}{aside}.")
    lines += [f"{name!r} may become {_either(values)}." for name, values in (threat.choices or {}).items()]
    lines += [f"{name!r} follows the formula {text!r}." for name, text in (threat.derived or {}).items()]
    if threat._has_goal:
        success = "" if threat.target is None else f", and only the answer {threat.target!r:.80} is a success"
        lines.append(f"Only {inputs_of(threat, 'rows')} attack{success}.")
    return lines


def allowed_changes(threat: Threat, *, is_guess: bool) -> str:
    """Say briefly how far the columns move. Of many guessed budgets, only the first are listed."""
    if threat.budgets is None:
        change = norm_named(threat._norm).in_plain_words.format(radius_in_full(threat.radius))
        change += f", in units of each column's {_spread(threat)}." if threat.scale else "."
        return " ".join([change, *rule_lines(threat)])
    budgets = [f"{name!r} {_amount(size)}" for name, size in threat.budgets.items() if size]
    if is_guess and len(budgets) > _MOST_GUESSES_LISTED:
        first = ", ".join(budgets[:_NAMES_IN_A_CLAIM])
        return f"Each of {len(budgets):,} columns has a budget from its own spread: {first}, and so on."
    return " ".join([threat_lines(threat)[0], *rule_lines(threat)])


def attack_assumptions(threat: Threat) -> tuple[str, ...]:
    has_rules = bool(threat.whole or threat.max_changes or threat.choices or threat.derived)
    point = Assumption.ALLOWED_POINT if has_rules else Assumption.ANY_POINT
    return applying({point: True, Assumption.LENGTH_IGNORED: threat.norm == "cosine"})


def _bounds_by_column(bounds: Mapping[Any, Any]) -> list[str]:
    """Word each column's bounds, since tight ones weaken the attacker. Arrays and long lists get no words."""
    if len(bounds) > _BUDGETS_LISTED or any(
        isinstance(end, tuple) for ends in bounds.values() for end in ends
    ):
        return []
    forms = {
        (True, True): "between {0:.15g} and {1:.15g}",
        (True, False): "at {0:.15g} or more",
        (False, True): "at {1:.15g} or less",
    }
    return [
        f"{name!r} {forms[low is not None, high is not None].format(low, high)}"
        for name, (low, high) in bounds.items()
        if (low, high) != (None, None)
    ]


def _spread(threat: Threat) -> str:
    return "standard deviation" if threat.scale == "std" else "range"


def _either(values: tuple[Any, ...]) -> str:
    return listed(values[:1]) if len(values) == 1 else f"{listed(values[:-1])} or {values[-1]!r}"


def _amount(size: Budget, write: Callable[[float], str] = radius_in_full) -> str:
    if isinstance(size, tuple):
        fall, rise = sides_of(size)
        return f"{'-' if fall else ''}{_amount(fall, write)} to {'+' if rise else ''}{_amount(rise, write)}"
    return f"{write(size / DAY)} days" if isinstance(size, timedelta) else write(size)
