"""Everything that a caller says about the data, validated once."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from certify._core.annotations import Annotations
from certify._core.arrays import Indices
from certify._core.columns import Name, Names
from certify._core.data_warnings import warn
from certify._core.labels import Labels, as_labels, spelling
from certify._core.rows import to_numpy
from certify._core.wording import counted, listed
from certify._threat import Goal, Moves, Threat, require_known_choices, resolve, resolve_goal, with_names

from .annotators import warn_of_annotators, with_majority
from .dataset import Dataset
from .model_inputs import columns_seen
from .table import Place, Source, Table, is_dask


@dataclass(frozen=True, eq=False)
class Sample:
    table: Table
    labels: Labels
    """In a call that takes no labels, all rows have the same one."""
    threat: Threat
    """It is spelt as the table spells its columns."""
    moves: Moves
    ids: NDArray[Any] | None = None
    label_name: str | None = None
    groups: Indices | None = None
    """Groups are numbered from 0 in the order in which they appear."""
    test: Table | None = None
    test_labels: Labels | None = None
    """Their classes go on from those of `labels`."""
    test_groups: Indices | None = None
    goal: Goal = field(default_factory=Goal)
    test_ids: NDArray[Any] | None = None
    annotations: Annotations | None = None
    """The votes of which `labels` are the majority. Only a call that weighs them has them."""

    def __len__(self) -> int:
        return len(self.table)

    def under(self, threat: Threat) -> "Sample":
        """Put the same rows under another threat, which ignores the same columns."""
        spelt, moves = resolve(replace(threat, ignore=()), self.table, self.test)
        spelt, goal = resolve_goal(spelt, (self.test_labels or self.labels).classes, has_model=True)
        return replace(self, threat=replace(spelt, ignore=self.threat.ignore), moves=moves, goal=goal)

    def widened(self, what: str = "This call") -> "Sample":
        """Allow the attacker more than any rules do, and warn that `what` does so. Whole steps stay."""
        if not (rules := self.threat._rules):
            return self
        warn(
            f"{what} cannot use the threat's {', '.join(rules)}. It takes the symmetric threat that encloses "
            "yours, in which every row attacks. What is safe under that is safe under yours, but an attack "
            "may break your rules."
        )
        return self.under(self._threat_with_own_bounds()._widened())

    def narrowed(self, what: str = "This call") -> "Sample":
        """Allow the attacker only a symmetric part of what any rules do, and warn that `what` does so."""
        threat = self._threat_with_own_bounds()
        if not (rules := threat._rules):
            return self
        if threat._has_goal:
            raise ValueError(
                f"{what.lower()} bounds a share of all inputs, so it takes no threat with sources or a target"
            )
        warn(
            f"{what} needs rows that can reach each other, so it cannot use the threat's {', '.join(rules)}. "
            "It takes a symmetric part of your threat, and the risk under yours is at least as high."
        )
        names = Names([column.name for column in self.table.columns])
        if not threat._has_budgets:
            moving = [names.names[at] for at in np.flatnonzero(self.moves.budgeted).tolist()]
            threat = replace(threat, budgets=dict.fromkeys(moving, 1), whole=threat.whole or False)
        if threat.max_changes is not None:  # Each element of a vector is a change.
            by_element = threat._renamed(lambda name: [names.names[at] for at in names.places(name)])
            threat = replace(by_element, bounds=threat.bounds)
        return self.under(threat._narrowed())

    def _threat_with_own_bounds(self) -> Threat:
        """Name the columns that have bounds, so that a derived column gets none when it is made free."""
        if not (self.threat.derived and isinstance(self.threat.bounds, tuple)):
            return self.threat
        ends = zip(self.table.columns, self.moves.low.tolist(), self.moves.high.tolist(), strict=True)
        bounds = {column.name: (low, high) for column, low, high in ends if (low, high) != (-np.inf, np.inf)}
        return replace(self.threat, bounds=bounds)


@dataclass(frozen=True)
class Spelling:
    """What a call names its arguments, for messages."""

    y: str = "y"
    X_test: str = "X_test"
    y_test: str = "y_test_clean"


def as_sample(
    X: Any,
    y: Any,
    threat: Threat | None = None,
    *,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    ids: Any = None,
    model: Any = None,
    labelled: bool = True,
    stays: Literal["cluster", "anywhere"] | None = None,
    spelling: Spelling = Spelling(),
    rules: Literal["kept", "widened", "narrowed"] = "widened",
) -> Sample:
    """Validate arrays, frames or a Dataset. With a frame, y, y_test_clean, groups and ids may be names.

    An ignored column that `model` was trained on becomes free. `stays` lets a Dask array remain on its
    cluster and, for a call that only scans, an array on its GPU. Only a call that honours all of the
    attacker's `rules` may keep them. Any other gets a symmetric threat instead, with a warning.
    """
    threat, names, label_name = threat or Threat(), None, None
    is_from_file = isinstance(X, Dataset)
    X, y = with_majority(X, y) if labelled else (X, y)
    unread = X.ignored if is_from_file else ()
    test_ids = X.ids_test if is_from_file and X_test is None else None
    threat = replace(threat, ignore=[name for name in threat.ignore if name not in unread])
    if isinstance(X, Dataset):
        if (
            y is not None
            or (X.ids is not None and ids is not None)
            or not (X.X_test is None or X_test is None)
        ):
            raise TypeError("a Dataset brings its own labels, ids and test set: write (data, radius=...)")
        if groups is None and (X.groups is not None or X.groups_test is not None):
            groups = X.groups if X.groups_test is None else (X.groups, X.groups_test)
        if X_test is None:
            X_test, y_test_clean = X.X_test, X.y_test_clean if y_test_clean is None else y_test_clean
        X, y, ids, names, label_name = X.X, X.y, X.ids if ids is None else ids, X.columns, X.label_name
    if X_test is None and y_test_clean is not None:
        raise ValueError(f"{spelling.y_test} needs {spelling.X_test}, the rows that it labels")
    test_names = X_test.columns if isinstance(X_test, Dataset) else names if hasattr(X_test, "ndim") else None
    if isinstance(X_test, Dataset):
        if X_test.groups is not None and not isinstance(groups, tuple | str):
            groups = groups, X_test.groups
        X_test, test_ids = X_test.X, X_test.ids
    place: Place = "gpu" if stays == "anywhere" else "host"
    place = "cluster" if stays and (is_dask(X) or is_dask(X_test)) else place
    source = Source(X, "X", names, place=place)
    test_source = None if X_test is None else Source(X_test, spelling.X_test, test_names, place=place)
    for name, rows, values in [
        (spelling.y, X, y),
        ("groups", X, groups),
        (spelling.y_test, X_test, y_test_clean),
    ]:
        if trouble := misordered(rows, values, name):
            warn(trouble)

    if labelled and y is None and source.frame is None:
        raise TypeError(f"{spelling.y} is required unless X is a DataFrame or comes from read_data")
    if labelled and source.frame is not None and (y is None or isinstance(y, str)):
        y = label_name = str(source.names.label(y))
    roles = {spelling.y: y, "ids": ids, "groups": groups}
    taken = {role: name for role, name in roles.items() if isinstance(name, str)}
    given = roles | {role: source.column(name, role) for role, name in taken.items()}
    threat = _with_names(
        threat, source, list(taken.values()), label_name if spelling.y in taken else None, model
    )
    table = source.table([*taken.values(), *threat.ignore], one_radius=not threat._has_budgets)
    table = replace(table, is_from_file=is_from_file)
    labels = as_labels(
        given[spelling.y] if labelled else np.zeros(len(table), np.int8), len(table), spelling.y
    )

    if spelling.y in taken and labelled:
        features = list(dict.fromkeys(column.key for column in table.columns))
        warn_of_annotators(X, features, given[spelling.y], [taken[spelling.y]], argument=spelling.y)

    test = test_labels = None
    if test_source is not None:
        test = replace(test_source.table_like(table), is_from_file=is_from_file)
        if isinstance(y_test_clean, str):
            y_test_clean = test_source.column(y_test_clean, spelling.y_test)
        if labelled and y_test_clean is not None:
            test_labels = labels.continued(y_test_clean, len(test), spelling.y_test)
        if isinstance(groups, str) and test_source.frame is not None and groups in test_source.names:
            given["groups"] = given["groups"], test_source.column(groups, "groups")
        if isinstance(ids, str) and test_source.frame is not None and ids in test_source.names:
            test_ids = test_source.column(ids, "ids")
    group_codes, test_groups = _as_groups(given["groups"], len(table), 0 if test is None else len(test))
    spelt, moves = resolve(replace(threat, ignore=()), table, test)
    ids = _as_ids(given["ids"], X, len(table))
    threat, goal = replace(spelt, ignore=[*unread, *threat.ignore]), Goal()
    if labelled:
        threat, goal = resolve_goal(threat, (test_labels or labels).classes, has_model=model is not None)
    if model is None:
        require_known_choices(moves, test or table)
    sample = Sample(
        table, labels, threat, moves, ids, label_name, group_codes, test, test_labels, test_groups, goal
    )
    if test is not None:
        sample = replace(sample, test_ids=_as_ids(test_ids, X_test, len(test)))
    return sample if rules == "kept" else sample.widened() if rules == "widened" else sample.narrowed()


def misordered(rows: Any, values: Any, name: str) -> str | None:
    """Word a warning if pandas would pair rows and values by index otherwise than we do by position."""
    if not (hasattr(rows, "iloc") and hasattr(values, "iloc")) or rows.index.equals(values.index):
        return None
    if len(values) != len(rows) or set(values.index) != set(rows.index):
        return None
    return (
        f"{name} has the index of its rows in another order; use {name}.loc[rows.index] to pair them by "
        f"index, or {name}.to_numpy() to pair them by position"
    )


def _with_names(threat: Threat, source: Source, taken: list[Name], label: str | None, model: Any) -> Threat:
    """Spell the threat in the names of X, and free the ignored columns that the model was trained on."""
    if threat._is_ball and not isinstance(threat.bounds, Mapping):
        return threat

    apart = {source.names.canonical(name) for name in taken}
    threat = with_names(threat, source.names, apart)
    ignored = threat.ignore
    if label in ignored:
        raise ValueError(f"the column {label!r} holds labels, ids or groups, so the threat cannot name it")
    if seen := [name for name in ignored if name in columns_seen(model, source)]:
        warn(
            f"The model was trained on {listed(seen)}, so it still gets what was to be ignored. For this "
            "model the floor treats that as free: an attacker may set it to any value."
        )
    unseen = [name for name in ignored if name not in seen and name not in apart]
    bounds = threat.bounds
    if isinstance(bounds, Mapping):
        bounds = {name: ends for name, ends in bounds.items() if name not in unseen}
    return replace(threat, free=[*threat.free, *seen], ignore=unseen, bounds=bounds)


def _as_ids(ids: Any, X: Any, n_rows: int) -> NDArray[Any] | None:
    if ids is None and hasattr(X, "iloc") and hasattr(X, "columns"):
        index = X.index.to_numpy()
        ids = None if index.dtype.kind == "i" and np.array_equal(index, np.arange(n_rows)) else index
    if ids is None:
        return None
    if (values := to_numpy(ids)).shape != (n_rows,):
        raise ValueError(f"ids has shape {values.shape}, but X has {n_rows:,} rows")
    return np.asarray(values, str) if values.dtype.kind in "mM" else values  # Or they would become integers.


def _as_groups(groups: Any, n_rows: int, n_test: int) -> tuple[Indices | None, Indices | None]:
    """Number the groups, given as one for each row of X, or as a pair of those for X and the test rows."""
    if groups is None:
        return None, None
    if isinstance(groups, tuple) and len(groups) == 2 and groups[0] is None:
        raise ValueError("the test rows have groups, so those of X need theirs too")
    is_pair = isinstance(groups, tuple) and len(groups) == 2 and all(np.ndim(side) for side in groups)
    own = as_labels(groups[0] if is_pair else groups, n_rows, "groups")
    if not is_pair or not n_test:
        return _in_order_seen(own.codes), None
    other = as_labels(groups[1], n_test, "the test rows' groups")
    known = set(map(spelling, own.classes.tolist()))
    if shared := [group for group in other.classes.tolist() if spelling(group) in known]:
        raise ValueError(
            f"the training and test rows share {counted(len(shared), 'group')}, such as {shared[0]!r}, so "
            "the test rows are not independent; keep each group on one side"
        )
    return _in_order_seen(own.codes), _in_order_seen(other.codes)


def _in_order_seen(codes: NDArray[np.int32]) -> Indices:
    firsts = np.unique(codes, return_index=True)[1]
    return np.argsort(np.argsort(firsts))[codes]
