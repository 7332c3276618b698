"""What the attacker may do."""

import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from datetime import timedelta
from typing import Any, Literal, cast, get_args

import numpy as np

from certify._core.arguments import DEFAULT_NORM, NormLike, as_radius
from certify._core.columns import Name
from certify._core.rows import to_numpy
from certify_kernels import NormName

from .norms import as_norm

Scale = Literal["range", "std"]

DAY = timedelta(days=1)


@dataclass(frozen=True, repr=False)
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
    free : columns
        The attacker sets these to any value.
    ignore : columns
        No model sees these, so rows that differ only in them are identical.
    scale : {"range", "std"}, optional
        Measure each number, and so its budget, in units of its spread among the training rows.
    bounds : (low, high), or a mapping of column to (low, high), optional
        A box that holds every row and every attack, such as (0, 1) for images. An end is a number, an array
        that broadcasts to one row, or None.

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
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        require_one_role([*(self.budgets or ()), *self.free, *self.ignore])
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
        return self.budgets is None and not self.free and not self.ignore

    @property
    def _n_budgets(self) -> int:
        """The number of columns that are given a budget, even one of 0."""
        return len(self.budgets or ())

    def _n_movable(self, n_columns: int) -> int:
        """Count the columns that an attacker can change, in a table that has this many."""
        return n_columns if self.budgets is None else sum(map(bool, self.budgets.values())) + len(self.free)

    def _for_reading(self) -> "Threat":
        """Keep only what decides how a table is read: the ignored columns, and whether all others move."""
        return Threat(ignore=self.ignore, budgets=None if self.budgets is None else {})

    def _renamed(self, new_names: Callable[[Any], list[Any]]) -> "Threat":
        """Give each column's role to the columns that `new_names` lists for it. `ignore` stays as it is."""

        def renamed(values: Any) -> Any:
            if not isinstance(values, Mapping):
                return values
            return {new: value for name, value in values.items() for new in new_names(name)}

        free = [new for name in self.free for new in new_names(name)]
        return replace(self, budgets=renamed(self.budgets), bounds=renamed(self.bounds), free=free)

    def _overridden(
        self, radius: float | None, norm: Any, scale: Scale | None, budgets: dict[str, float], free: list[str]
    ) -> "Threat":
        """Apply the command's flags. Each that is given takes precedence, also over a column's role."""
        kept = {name: size for name, size in (self.budgets or {}).items() if name not in free}
        return replace(
            self,
            radius=self.radius if radius is None else radius,
            norm=norm or self.norm,
            budgets=kept | budgets if self._has_budgets or budgets else None,
            free=[*(name for name in self.free if name not in budgets), *free],
            scale=scale or self.scale,
        )

    def __repr__(self) -> str:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return (
            f"Threat({', '.join(f'{name}={value!r}' for name, value in values if value not in (None, ()))})"
        )

    def _record(self) -> dict[str, Any]:
        """Return the threat as JSON and TOML hold it."""
        budgets = self.budgets and {
            name: {"days": size / DAY} if isinstance(size, timedelta) else size
            for name, size in self.budgets.items()
        }
        return {
            "radius": self.radius,
            "norm": self.norm,
            "scale": self.scale,
            "budgets": _by_column(budgets),
            "free": list(self.free),
            "ignore": list(self.ignore),
            "bounds": _by_column(self.bounds),
        }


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
    if unknown := sorted(set(record) - {field.name for field in fields(Threat)}):
        raise ValueError(f"a threat has no entry {unknown[0]!r:.40}")
    budgets, bounds = (_as_mapping(record.get(name)) for name in ("budgets", "bounds"))
    if isinstance(budgets, dict):
        budgets = {
            name: timedelta(**size) if isinstance(size, dict) else size for name, size in budgets.items()
        }
    return Threat(**{**record, "budgets": budgets, "bounds": bounds})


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
            raise ValueError(f"the column {name!r} can have only one of a budget, free and ignore")
        seen.add(name)


def _is_empty(value: Any) -> bool:
    return isinstance(value, tuple | list) and not value


def _as_name(name: Any, argument: str) -> Name:
    if name is None or isinstance(name, bool | np.bool_):
        raise TypeError(f"{argument} must hold names or positions of columns, not {name!r}")
    return int(name) if isinstance(name, numbers.Integral) else str(name)


def _as_budgets(budgets: Any) -> Mapping[Name, float | timedelta] | None:
    if budgets is None:
        return None
    if not hasattr(budgets, "items"):
        raise TypeError(f"budgets must map columns to amounts, as in {{'age': 2}}, not {budgets!r:.40}")
    return _FrozenMap((_as_name(name, "budgets"), _as_amount(size, name)) for name, size in budgets.items())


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
