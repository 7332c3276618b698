"""The formula of a derived column: parsed as arithmetic, never run as code, and bounded by intervals."""

import ast
import keyword
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from certify._core.arrays import Box, Floats, Mask
from certify._core.limits import MAX_DEPTH

MAX_CHARACTERS = 2000
_QUOTED = re.compile(r"`([^`]+)`")
_ULPS = 4
"""How far NumPy's powers, exponentials and logarithms may lie from the true value."""


class _Operation(NamedTuple):
    value: Callable[..., Any]
    ends: Callable[..., list[Any]]
    """From each argument's two ends, values among which are the least and the greatest result, or a NaN."""
    is_monotone_in_floats: bool = True
    """Correct rounding keeps order, so the result at the ends bounds the rounded result between them."""


def _at_corners(value: Callable[..., Any], *, is_monotone_in_floats: bool = True) -> _Operation:
    def ends(first: Box, *second: Box) -> list[Any]:
        return [value(a, b) for a in first for b in second[0]] if second else [value(a) for a in first]

    return _Operation(value, ends, is_monotone_in_floats)


def _quotient(above: Any, below: Any) -> Any:
    return above / (below + 0.0)  # With no -0, a divisor from 0 up keeps the sign.


def _quotient_ends(above: Box, below: Box) -> list[Any]:
    has_zero = (below[0] < 0) & (below[1] >= 0)
    return [np.where(has_zero, np.nan, _quotient(a, b)) for a in above for b in below]


def _power_ends(base: Box, exponent: Box) -> list[Any]:
    nearest_zero = np.clip(0, *base)
    is_pole = (nearest_zero == 0) & (exponent[0] < 0)
    return [np.where(is_pole, np.nan, end ** exponent[0]) for end in (*base, nearest_zero)]


def _rounded(values: Any, digits: Any = 0) -> Any:
    return np.round(values, int(digits))


_OPERATORS: dict[type[ast.AST], _Operation] = {
    ast.Add: _at_corners(np.add),
    ast.Sub: _at_corners(np.subtract),
    ast.Mult: _at_corners(np.multiply),
    ast.Div: _Operation(_quotient, _quotient_ends),
    ast.Pow: _Operation(np.power, _power_ends, is_monotone_in_floats=False),
    ast.USub: _at_corners(np.negative),
    ast.UAdd: _at_corners(np.positive),
}
_FUNCTIONS: dict[str, _Operation] = {
    "abs": _Operation(np.abs, lambda ends: [np.abs(end) for end in (*ends, np.clip(0, *ends))]),
    "min": _at_corners(np.minimum),
    "max": _at_corners(np.maximum),
    "sqrt": _at_corners(np.sqrt),
    "exp": _at_corners(np.exp, is_monotone_in_floats=False),
    "log": _at_corners(np.log, is_monotone_in_floats=False),
    "log1p": _at_corners(np.log1p, is_monotone_in_floats=False),
    "round": _at_corners(_rounded),
}
_OF_ONE_VALUE = _FUNCTIONS.keys() - {"min", "max"}

_Term = float | str | tuple[_Operation, tuple["_Term", ...]]
"""A constant, the name of a column, or an operation with its arguments."""


@dataclass(frozen=True)
class Formula:
    """Arithmetic on columns, in float64. A name that is no plain word goes in backticks."""

    text: str

    def __post_init__(self) -> None:
        self._parsed()

    @property
    def names(self) -> list[str]:
        """The columns that it reads, each once."""
        return self._parsed()[1]

    def values(self, columns: Mapping[str, Floats]) -> Floats:
        """Compute it for each row. Where it has no finite value, or reads a blank, the result is NaN."""

        def value(term: _Term) -> Any:
            if isinstance(term, tuple):
                return term[0].value(*map(value, term[1]))
            return columns[term] if isinstance(term, str) else np.float64(term)

        with np.errstate(all="ignore"):
            values = value(self._parsed()[0])
        is_blank = reduce(np.logical_or, (np.isnan(columns[name]) for name in self.names))
        return np.where(np.isfinite(values) & ~is_blank, values, np.nan)

    def enclosure(self, boxes: Mapping[str, Box]) -> tuple[Floats, Floats, Mask]:
        """Bound `values` over a box for each row, and mark the boxes in which it may have no finite value."""
        may_fail = np.zeros(np.shape(next(iter(boxes.values()))[0]), bool)

        def ends(term: _Term) -> Any:
            if not isinstance(term, tuple):
                return boxes[term] if isinstance(term, str) else (np.float64(term),) * 2
            found = term[0].ends(*map(ends, term[1]))
            low, high = reduce(np.minimum, found), reduce(np.maximum, found)
            for _ in range(0 if term[0].is_monotone_in_floats else 2 * _ULPS):
                low, high = np.nextafter(low, -np.inf), np.nextafter(high, np.inf)
            may_fail[...] |= ~(np.isfinite(low) & np.isfinite(high))
            return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)

        with np.errstate(all="ignore"):
            low, high = ends(self._parsed()[0])
        return low, high, may_fail

    def renamed(self, new_name: Callable[[str], object]) -> "Formula":
        tree, quoted = _syntax_tree(self.text)
        functions = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node not in functions:
                name = str(new_name(quoted.get(node.id, node.id)))
                node.id = name if _is_word(name) else f"`{name}`"
        return Formula(ast.unparse(tree))

    def _parsed(self) -> tuple[_Term, list[str]]:
        return _parse(self.text)


def _is_word(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _syntax_tree(text: str) -> tuple[ast.expr, dict[str, str]]:
    """Parse the text, with a placeholder for each name in backticks."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"it has more than {MAX_CHARACTERS:,} characters")
    quoted: dict[str, str] = {}

    def placeholder(match: re.Match[str]) -> str:
        quoted[name := f"_quoted_{len(quoted)}_"] = match[1]
        return f" {name} "

    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(" ".join(_QUOTED.sub(placeholder, text).split()), mode="eval").body, quoted
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError("it is not arithmetic; a name with spaces or signs goes in `backticks`") from None


@lru_cache(maxsize=256)
def _parse(text: str) -> tuple[_Term, list[str]]:
    tree, quoted = _syntax_tree(text)
    names: dict[str, None] = {}

    def term(node: ast.AST, depth: int) -> _Term:
        def applied(operation: _Operation, *arguments: ast.AST) -> _Term:
            return operation, tuple(term(argument, depth + 1) for argument in arguments)

        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if (constant := _constant(node)) is not None:
            return constant
        match node:
            case ast.Name(id=name):
                names[quoted.get(name, name)] = None
                return quoted.get(name, name)
            case ast.BinOp(op=ast.Pow(), right=exponent) if _constant(exponent) is None:
                raise ValueError("an exponent must be a number")
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return applied(_OPERATORS[type(operator)], left, right)
            case ast.UnaryOp(op=operator, operand=operand) if type(operator) in _OPERATORS:
                return applied(_OPERATORS[type(operator)], operand)
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[first, second, *rest], keywords=[]):
                inner = ast.Call(node.func, [second, *rest], []) if rest else second
                return applied(_FUNCTIONS[name], first, inner)
            case ast.Call(func=ast.Name(id="round"), args=[value, digits], keywords=[]):
                if _constant(digits) not in range(-15, 16):
                    raise ValueError("round takes a whole number of digits, from -15 to 15")
                return applied(_FUNCTIONS["round"], value, digits)
            case ast.Call(func=ast.Name(id=name), args=[value], keywords=[]) if name in _OF_ONE_VALUE:
                return applied(_FUNCTIONS[name], value)
        raise ValueError(f"it may hold only columns, numbers, + - * / ** and {', '.join(_FUNCTIONS)}")

    parsed = term(tree, 0)
    if not names:
        raise ValueError("it reads no column; a column's number goes in `backticks`")
    return parsed, list(names)


def _constant(node: ast.AST) -> float | None:
    match node:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool) and value < 1e308:
            return float(value)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant() as inner) if _constant(inner) is not None:
            return -float(inner.value)  # type: ignore[arg-type]
    return None


@dataclass(frozen=True)
class Derived:
    """A formula on the columns of one table.

    Stored values may have been rounded, or computed in another order. So a cell obeys the formula if it is
    within `slack` of it, as a share of its size or, if that is more, of the column's `typical` size.
    """

    column: int
    formula: Formula
    parents: tuple[int, ...]
    """The place of each of the formula's names."""
    slack: float = 0.0
    typical: float = 0.0

    def values(self, rows: Floats) -> Floats:
        places = zip(self.formula.names, self.parents, strict=True)
        return self.formula.values({name: rows[:, place] for name, place in places})

    def tolerance(self, values: Floats) -> Floats:
        return self.slack * np.maximum(np.abs(values), self.typical) if self.slack else np.zeros(len(values))

    def enclosure(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats, Mask]:
        """Bound the cell over boxes of its parents, and mark those in which it may be blank."""
        places = zip(self.formula.names, self.parents, strict=True)
        boxes = {name: (lower[:, place], upper[:, place]) for name, place in places}
        low, high, may_fail = self.formula.enclosure(boxes)
        with np.errstate(invalid="ignore"):
            low, high = np.fmin(low, low - self.tolerance(low)), np.fmax(high, high + self.tolerance(high))
        is_blank = np.isnan(lower[:, self.parents]).any(axis=1) | (low == np.inf) | (high == -np.inf)
        return np.where(is_blank, np.nan, low), np.where(is_blank, np.nan, high), may_fail | is_blank
