"""How far the model's risk falls if the attacker can no longer change one column."""

from dataclasses import dataclass

from certify._core.terminal import table, wrapped
from certify._core.wording import counted
from certify._threat import inputs_of

from ..searched import SearchedRows
from . import Section, Topic, short
from .model import ModelSummary, counted_share

_LOCKS_NAMED, _LOCKS_SHOWN = 3, 20


@dataclass(frozen=True)
class Lock:
    """The verdicts on the model's `n_rows`, were this column alone fixed. The other rows are proved safe."""

    column: str
    n_attacked: int
    n_undecided: int


def measure_locks(searched: SearchedRows) -> tuple[Lock, ...]:
    """List the columns that can move, the one that helps most first."""
    counts = searched.risk.if_locked.items()
    return tuple(Lock(str(name), least, most - least) for name, (least, most) in counts)


@dataclass(frozen=True)
class LocksSection(Section):
    template = "locks.html"

    locks: tuple[Lock, ...]
    model: ModelSummary | None

    @property
    def n_rows(self) -> int:
        return self.model.n_rows if self.model else 0

    @property
    def unlocked(self) -> Lock:
        """The verdicts with no column locked."""
        assert self.model is not None
        return Lock("", self.model.n_attacked, self.model._n_undecided)

    @property
    def shown(self) -> list[Lock]:
        """The locks under which fewer rows are attacked. With any other, every attack has a way round."""
        n_attacked = self.model.n_attacked if self.model else 0
        return [lock for lock in self.locks if lock.n_attacked < n_attacked][:_LOCKS_SHOWN]

    def risk(self, lock: Lock) -> str:
        return counted_share(lock.n_attacked, lock.n_undecided, self.n_rows)

    def meaning(self) -> str:
        rows = inputs_of(self.header.threat, counted(self.n_rows, "row"))
        return (
            f"The share of these {rows} on which the same model can still be fooled if the attacker cannot "
            "change one column. These are counts, with no allowance for sampling."
        )

    def notes(self) -> str:
        lines = []
        if any(lock.n_undecided for lock in self.shown):
            lines.append("Undecided rows may all be attackable.")
        if len(self.locks) > len(self.shown) == _LOCKS_SHOWN:
            lines.append(f"The JSON report has all {len(self.locks):,} columns that can move.")
        elif len(self.locks) > len(self.shown):
            lines.append("With any other column locked, every attacked row is still attacked.")
        return " ".join(lines)

    def summary_lines(self, topic: Topic) -> list[tuple[str, str]]:
        if not self.shown:
            is_attacked = self.locks and self.model and self.model.n_attacked > (self.model.n_wrong or 0)
            return (
                [("Lock:", "Each attacked row has a way round any one locked column.")] if is_attacked else []
            )
        parts = [f"{self.risk(lock)} with {short(lock.column)!r}" for lock in self.shown[:_LOCKS_NAMED]]
        others = "".join(f", {part}" for part in parts[1:])
        undecided = any(lock.n_undecided for lock in self.shown[:_LOCKS_NAMED])
        note = " Some rows are undecided." if undecided else ""
        return [("Lock:", f"On these rows the risk is {parts[0]} locked{others}.{note}")]

    def explanation(self) -> list[str]:
        if not self.shown:
            return []
        lines = [["locked", "attacked", "undecided", "risk"]]
        for lock in (self.unlocked, *self.shown):
            name = "(none)" if lock.column == "" else short(lock.column)
            lines.append([name, f"{lock.n_attacked:,}", f"{lock.n_undecided:,}", self.risk(lock)])
        return [f"{wrapped(f'{self.meaning()} {self.notes()}')}\n{table(lines)}"]
