"""What the attacker may do."""

import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import KW_ONLY, dataclass, fields, replace
from datetime import timedelta
from typing import Any, Literal, cast, get_args

import numpy as np

from certify._core.arguments import DEFAULT_NORM, NormLike, as_count, as_radius
from certify._core.columns import Name
from certify._core.labels import spelling
from certify._core.rows import to_numpy
from certify_kernels import NormName

from .formulas import Formula
from .norms import as_norm

Scale = Literal["range", "std"]

DAY = timedelta(days=1)

Budget = float | timedelta | tuple[Any, Any]
"""How far a column may move either way, or its least and its greatest change."""

_RULES = ("whole", "max_changes", "choices", "derived", "sources", "target")
_WITHOUT_RULES: dict[str, Any] = dict.fromkeys(_RULES[1:])


@dataclass(frozen=True, eq=False, repr=False)
class Threat:
    """What an attacker may do to a row. It goes wherever a radius goes.

    A change to a column is the difference of two values in float64, divided by the column's budget. The norm
    of those changes may be at most the radius, ties included. A missing cell stays missing and a present one
    stays present, unless the column is free. Columns are given by name or by position.

    Parameters
    ----------
    radius : float
        It multiplies every budget.
    norm : {"inf", 2, 1, "cosine"}
        With "cosine" the radius is 1 - cos, and the rows' lengths do not count.
    budgets : mapping of column to amount, optional
        How far each column may move, in its own units; for dates, days or a `timedelta`. A column that is
        not named is then fixed. By default every number has budget 1, and categories and dates are fixed.
        A pair, such as (-1000, 0), is the least and the greatest change.
    free : columns
        The attacker sets these to any value.
    ignore : columns
        No model sees these, so rows that differ only in them are identical.
    scale : {"range", "std"}, optional
        Measure each number, and so its budget, in units of its spread among the training rows.
    bounds : (low, high), or a mapping of column to (low, high), optional
        A box that holds every row and every attack, such as (0, 1) for images. An end is a number, an array
        that broadcasts to one row, or None.
    whole : columns or bool, optional
        These move in whole steps. By default, those of an integer or boolean type that `budgets` names.
        True is every number with a budget, and False none.
    max_changes : int, optional
        At most so many columns change, derived ones aside.
    choices : mapping of column to values, optional
        The values that a category may be changed to. It may also stay as it is.
    derived : mapping of column to formula, optional
        Columns that follow others, as in {"ratio": "debt / income"}. The data must obey each formula.
    sources : labels, optional
        Only rows with these labels attack. The risk is then a share of those rows.
    target : label, optional
        Only this answer is a success. Without `sources`, the rows of all other labels attack.

    Examples
    --------
    >>> import pandas, certify
    >>> people = pandas.DataFrame({"age": [30, 33, 33], "job": ["cook", "cook", "nurse"]})
    >>> threat = certify.Threat(budgets={"age": 2})
    >>> certify.conflict_bound(people, ["no", "yes", "no"], threat).pairs
    array([[0, 1]])
    """

    radius: float = 1
    norm: NormLike = "inf"
    _: KW_ONLY
    budgets: Mapping[Any, Any] | None = None
    free: Any = ()
    ignore: Any = ()
    scale: Scale | None = None
    bounds: Any = None
    whole: Any = None
    max_changes: int | None = None
    choices: Mapping[Any, Any] | None = None
    derived: Mapping[Any, str] | None = None
    sources: Any = None
    target: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.scale, str | None) or self.scale not in (None, *get_args(Scale)):
            raise ValueError(
                f'scale must be None, "range" or "std", not {self.scale!r:.40}; for amounts of your own, '
                "use Threat(budgets=...)"
            )
        checked = {
            "radius": as_radius(self.radius),
            "norm": as_norm(self.norm).name,
            "budgets": _as_budgets(self.budgets),
            "free": as_names(self.free, "free"),
            "ignore": as_names(self.ignore, "ignore"),
            "bounds": _as_bounds(self.bounds),
            "whole": _as_whole(self.whole, self.budgets is not None),
            "max_changes": None if self.max_changes is None else as_count(self.max_changes, "max_changes"),
            "choices": _as_choices(self.choices),
            "derived": _as_derived(self.derived),
            "sources": None if self.sources is None else _as_values(self.sources, "sources"),
            "target": None if self.target is None else _as_value(self.target, "target"),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        require_one_role([*(self.budgets or ()), *self._unmeasured, *self.ignore])
        if self.target is not None and spelling(self.target) in map(spelling, self.sources or ()):
            raise ValueError(f"the label {self.target!r} cannot be both among the sources and the target")
        if self.norm == "cosine" and (self.whole or self.max_changes or self.choices or self.derived):
            raise ValueError("cosine distance compares directions, so it takes no rules about columns")
        if self.norm == "cosine" and (self.scale or self.bounds or not self._is_even):
            raise ValueError("cosine distance compares directions, so it takes no budgets, scale or bounds")

    @property
    def _norm(self) -> NormName:
        return cast(NormName, self.norm)

    @property
    def _has_budgets(self) -> bool:
        """Whether the threat names the columns that move, so that all others are fixed."""
        return self.budgets is not None

    @property
    def _is_even(self) -> bool:
        """Whether the radius alone says how far every column that moves may go."""
        return all(amount in (0, 1) for amount in (self.budgets or {}).values())

    @property
    def _is_ball(self) -> bool:
        """Whether the threat gives no column a role of its own."""
        has_roles = self.budgets is not None or self._unmeasured or self.ignore
        return not (has_roles or self.whole or self.max_changes)

    @property
    def _unmeasured(self) -> tuple[Name, ...]:
        """The columns that change with no budget."""
        return (*self.free, *(self.choices or ()), *(self.derived or ()))

    @property
    def _has_goal(self) -> bool:
        """Whether the labels decide which rows attack."""
        return self.sources is not None or self.target is not None

    @property
    def _rules(self) -> list[str]:
        """Name the rules that keep the allowed set from being a symmetric ball, whole steps aside."""
        is_one_way = any(isinstance(size, tuple) for size in (self.budgets or {}).values())
        given = [name for name in _WITHOUT_RULES if getattr(self, name) is not None]
        return ["one-way budgets", *given] if is_one_way else given

    def _widened(self) -> "Threat":
        """Return the least threat with no rule but whole steps that allows all that this one does."""
        budgets = self.budgets and {name: max(sides_of(size)) for name, size in self.budgets.items()}
        return replace(self, budgets=budgets, free=self._unmeasured, **_WITHOUT_RULES)

    def _narrowed(self) -> "Threat":
        """Return a symmetric threat under which a real row reaches only rows that it reaches under this.

        The threat must name its budgets. Real rows obey the formulas, so derived columns are free.
        """
        sizes = {name: min(sides_of(size)) for name, size in (self.budgets or {}).items()}
        kept = [*(name for name, size in sizes.items() if size), *self.free][: self.max_changes]
        budgets = {name: size for name, size in sizes.items() if name in kept}
        free = [*(name for name in self.free if name in kept), *(self.derived or ())]
        whole = [name for name in self.whole or () if name in kept]
        return replace(self, budgets=budgets, free=free, whole=whole, **_WITHOUT_RULES)

    @property
    def _n_budgets(self) -> int:
        """The number of columns that are given a budget, even one of 0."""
        return len(self.budgets or ())

    def _n_movable(self, n_columns: int) -> int:
        """Count the columns that an attacker can change, in a table that has this many."""
        if self.budgets is None:
            return n_columns
        return sum(map(bool, self.budgets.values())) + len(self._unmeasured)

    def _for_reading(self) -> "Threat":
        """Keep only what decides how a table is read: the ignored columns, and whether all others move."""
        return Threat(ignore=self.ignore, budgets=None if self.budgets is None else {})

    def _renamed(self, new_names: Callable[[Any], list[Any]]) -> "Threat":
        """Give each column's role to the columns that `new_names` lists for it. `ignore` stays as it is."""

        def renamed(values: Any) -> Any:
            if not isinstance(values, Mapping):
                return values
            return {new: value for name, value in values.items() for new in new_names(name)}

        def listed(names: Any) -> Any:
            return [new for name in names for new in new_names(name)] if isinstance(names, tuple) else names

        formulas = {
            name: Formula(text).renamed(lambda parent: new_names(parent)[0]).text
            for name, text in (self.derived or {}).items()
        }
        by_column = {name: renamed(getattr(self, name)) for name in ("budgets", "bounds", "choices")}
        return replace(
            self, free=listed(self.free), whole=listed(self.whole), derived=renamed(formulas), **by_column
        )

    def _overridden(self, free: list[str], **flags: Any) -> "Threat":
        """Apply the command's flags. Each that is not None takes precedence, also over a column's role."""
        by_column = {name: flags.pop(name) for name in ("budgets", "choices", "derived")}
        named = {*free, *(name for given in by_column.values() for name in given)}
        for role, given in by_column.items():
            if (own := getattr(self, role)) is not None or given:
                flags[role] = {
                    name: value for name, value in (own or {}).items() if name not in named
                } | given
        if isinstance(bounds := flags.pop("bounds"), dict) and isinstance(self.bounds, Mapping):
            bounds = {**self.bounds, **bounds}
        flags |= {"bounds": bounds, "free": [*(name for name in self.free if name not in named), *free]}
        return replace(self, **{name: value for name, value in flags.items() if value is not None})

    def _key(self) -> tuple[Any, ...]:
        # A result's threat has whole=False where the default made no column whole, and equals the one given.
        return tuple(self.whole or None if f.name == "whole" else getattr(self, f.name) for f in fields(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Threat) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return (
            f"Threat({', '.join(f'{name}={value!r}' for name, value in values if value not in (None, ()))})"
        )

    def _record(self) -> dict[str, Any]:
        """Return the threat as JSON holds it. A rule that is not used has no entry."""
        budgets = self.budgets and {name: _stored_budget(size) for name, size in self.budgets.items()}
        rules = {name: _by_column(getattr(self, name)) for name in _RULES}
        if not self.whole:
            del rules["whole"]
        return {
            "radius": self.radius,
            "norm": self.norm,
            "scale": self.scale,
            "budgets": _by_column(budgets),
            "free": list(self.free),
            "ignore": list(self.ignore),
            "bounds": _by_column(self.bounds),
        } | {name: rule for name, rule in rules.items() if rule is not None}


class UnderThreat:
    """Gives a result that has a `threat` the short names for its radius, norm and scale."""

    threat: Threat

    @property
    def radius(self) -> float:
        return self.threat.radius

    @property
    def norm(self) -> NormName:
        return self.threat._norm

    @property
    def scale(self) -> Scale | None:
        return self.threat.scale


class _FrozenMap(Mapping[Any, Any]):
    """A read-only mapping. Unlike a MappingProxyType it can be hashed, copied and sent to a worker."""

    def __init__(self, items: Iterable[tuple[Any, Any]]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


def as_threat(radius: Any, norm: NormLike = DEFAULT_NORM, name: str = "radius", **keywords: Any) -> Threat:
    """Build a call's threat from its radius and its short forms: `norm`, `scale`, `bounds` and `ignore`.

    They may add to a Threat that is given as the radius, but not contradict it.
    """
    if radius is None:
        raise TypeError(f"{name} is required: a number or a Threat (with a Dataset, write {name}=...)")
    given = {key: value for key, value in keywords.items() if not (value is None or _is_empty(value))}
    if not isinstance(radius, Threat):
        return Threat(as_radius(radius, name), norm, **given)
    given |= {} if norm is DEFAULT_NORM else {"norm": norm}
    merged = replace(radius, **given)
    for key in given:
        if (own := getattr(radius, key)) not in (None, (), getattr(merged, key)):
            raise ValueError(f"the Threat has {key}={own!r}, but the call has {getattr(merged, key)!r}")
    return merged


def as_unsized_threat(threat: Threat | None, norm: NormLike = DEFAULT_NORM, **keywords: Any) -> Threat:
    """Check the `threat` argument of a call that has no radius."""
    if not isinstance(threat, Threat | None):
        raise TypeError(f"threat must be a Threat, not {threat!r:.40}")
    return as_threat(threat or 1, norm, **keywords)


def threat_of_record(record: Mapping[str, Any]) -> Threat:
    """Undo `Threat._record`. With no entry `whole`, no column moves in whole steps."""
    if unknown := sorted(set(record) - {field.name for field in fields(Threat)}):
        raise ValueError(f"a threat has no entry {unknown[0]!r:.40}")
    by_column = {name: _as_mapping(record.get(name)) for name in ("budgets", "bounds", "choices", "derived")}
    if isinstance(budgets := by_column["budgets"], dict):
        by_column["budgets"] = {name: _read_budget(size) for name, size in budgets.items()}
    return Threat(**{"whole": False, **record, **by_column})


def _stored_budget(size: Budget) -> Any:
    if isinstance(size, tuple):
        return list(map(_stored_budget, size))
    return {"days": size / DAY} if isinstance(size, timedelta) else size


def _read_budget(size: Any) -> Any:
    if isinstance(size, list):
        return [timedelta(**end) if isinstance(end, dict) else end for end in size]
    return timedelta(**size) if isinstance(size, dict) else size


def sides_of(size: Budget) -> tuple[Any, Any]:
    """Return how far a budget lets a column fall, and how far rise."""
    return (abs(size[0]), size[1]) if isinstance(size, tuple) else (size, size)


def _by_column(values: Any) -> Any:
    """Store a mapping of columns. JSON's keys are text, so positions are listed beside their values."""
    if not isinstance(values, Mapping):
        return values
    if all(isinstance(name, str) for name in values):
        return dict(values)
    return [{"column": name, "value": value} for name, value in values.items()]


def _as_mapping(stored: Any) -> Any:
    is_listed = isinstance(stored, list) and stored and all(isinstance(entry, dict) for entry in stored)
    return {entry["column"]: entry["value"] for entry in stored} if is_listed else stored


def as_names(columns: Any, argument: str) -> tuple[Name, ...]:
    is_one = isinstance(columns, str) or not isinstance(columns, Iterable)
    return tuple(dict.fromkeys(_as_name(name, argument) for name in ([columns] if is_one else columns)))


def require_one_role(names: list[Any]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(
                f"the column {name!r} can have only one of a budget, choices, a formula, free and ignore"
            )
        seen.add(name)


def _is_empty(value: Any) -> bool:
    return isinstance(value, tuple | list) and not value


def _as_name(name: Any, argument: str) -> Name:
    if name is None or isinstance(name, bool | np.bool_):
        raise TypeError(f"{argument} must hold names or positions of columns, not {name!r}")
    return int(name) if isinstance(name, numbers.Integral) else str(name)


def _as_budgets(budgets: Any) -> Mapping[Name, Budget] | None:
    if budgets is None:
        return None
    if not hasattr(budgets, "items"):
        raise TypeError(f"budgets must map columns to amounts, as in {{'age': 2}}, not {budgets!r:.40}")
    return _FrozenMap((_as_name(name, "budgets"), _as_budget(size, name)) for name, size in budgets.items())


def _as_budget(size: Any, column: Any) -> Budget:
    if not isinstance(size, tuple | list):
        return _as_amount(size, column)
    try:
        least, greatest = size
        fall, rise = _as_amount(-least, column), _as_amount(greatest, column)
    except (TypeError, ValueError):
        raise ValueError(
            f"the budget of {column!r} must be an amount, or a least and a greatest change that are finite "
            f"and have 0 between them, such as (-5, 0), not {size!r:.40}"
        ) from None
    if isinstance(fall, timedelta) or isinstance(rise, timedelta):
        fall, rise = (end if isinstance(end, timedelta) else end * DAY for end in (fall, rise))
    return rise if fall == rise else (-fall if fall else abs(fall), rise)


def _as_whole(whole: Any, has_budgets: bool) -> tuple[Name, ...] | bool | None:
    if whole is None:
        return None
    checked = bool(whole) if isinstance(whole, bool | np.bool_) else as_names(whole, "whole")
    # Under a plain radius none is whole by default, so False needs no spelling of its own.
    return checked or (False if has_budgets else None)


def _as_choices(choices: Any) -> Mapping[Name, tuple[Any, ...]] | None:
    return _by_name(choices, "choices", "{'job': ['cook', 'nurse']}", _as_values)


def _as_derived(derived: Any) -> Mapping[Name, str] | None:
    return _by_name(derived, "derived", "{'ratio': 'debt / income'}", _as_formula)


def _by_name(given: Any, argument: str, example: str, check: Callable[[Any, str], Any]) -> _FrozenMap | None:
    if given is not None and not hasattr(given, "items"):
        raise TypeError(f"{argument} must map columns to values, as in {example}, not {given!r:.40}")
    entries = () if given is None else given.items()
    checked = ((_as_name(name, argument), check(value, f"{argument}[{name!r}]")) for name, value in entries)
    return _FrozenMap(checked) or None


def _as_formula(text: Any, argument: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{argument} must be a formula as text, such as 'debt / income', not {text!r:.40}")
    try:
        return Formula(text).text
    except ValueError as error:
        raise ValueError(f"{argument} cannot be {text!r:.80}: {error}") from None


def _as_values(values: Any, argument: str) -> tuple[Any, ...]:
    is_one = isinstance(values, str) or not isinstance(values, Iterable)
    checked = [_as_value(value, argument) for value in ([values] if is_one else values)]
    if not checked:
        raise ValueError(f"{argument} is empty, so it would allow nothing; list a value, or leave it out")
    return tuple(dict.fromkeys(sorted(checked, key=spelling) if isinstance(values, Set) else checked))


def _as_value(value: Any, argument: str) -> Any:
    """Check a label or a category. It must be one that JSON and TOML can hold."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str | int) or (isinstance(value, float) and abs(value) < np.inf):
        return value
    raise TypeError(f"{argument} takes text, finite numbers and booleans, not {value!r:.40}")


def _as_amount(amount: Any, column: Any) -> float | timedelta:
    if isinstance(amount, np.timedelta64):
        amount = amount.astype("m8[us]").item()
    if isinstance(amount, timedelta):
        return timedelta(days=as_radius(amount / DAY, f"the budget of {column!r}"))
    if isinstance(amount, float) and amount == np.inf:
        raise ValueError(f"the budget of {column!r} must be finite; list the column under free")
    return as_radius(amount, f"the budget of {column!r}")


def _as_bounds(bounds: Any) -> Any:
    if isinstance(bounds, Mapping):
        return _FrozenMap((_as_name(name, "bounds"), _as_ends(ends)) for name, ends in bounds.items()) or None
    return None if bounds is None else _as_ends(bounds)


def _as_ends(ends: Any) -> tuple[Any, Any]:
    try:
        low, high = (
            np.asarray(np.frompyfunc(lambda end, open=open: open if end is None else end, 1, 1)(side), float)
            for side, open in zip(map(to_numpy, ends), (-np.inf, np.inf), strict=True)
        )
        is_ordered = np.all(low <= high)
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds must be (low, high), each a number, an array or None, not {ends!r:.40}"
        ) from None
    if not is_ordered:
        raise ValueError("bounds must be (low, high), with low at most high and no NaN")
    return _nested_tuples(low.tolist()), _nested_tuples(high.tolist())


def _nested_tuples(value: Any) -> Any:
    """Freeze the ends of bounds. An open end is None, since JSON has no infinity."""
    if isinstance(value, list):
        return tuple(map(_nested_tuples, value))
    return value if abs(value) < np.inf else None
