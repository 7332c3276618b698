"""A model's risk as the verifier found it, with what each part rests on."""

from dataclasses import dataclass, replace

from certify._core.assumptions import Assumption, applying
from certify._core.statistics import delta_for_any_seed
from certify._core.wording import counted, listed, percent_down, percent_up

from ..risk import ModelRisk


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelClaim(ModelRisk):
    """A `ModelRisk` whose verdicts were checked, and not searched for."""

    sha256: str | None
    """Of the model's file, if one was given."""
    is_file_bound: bool
    """Whether the certificate names that file."""
    seed: int | None
    """It chose the rows that are counted, unless all are."""
    n_replayed: int
    n_listed: int
    """The safe rows of which the model was asked about every allowed move."""
    n_moves: int | None
    """The most moves that such a row has, the empty one included."""
    n_proved_again: int
    """The safe rows that rest on the search's own proof."""
    n_unconfirmed: int
    """The rows that the certificate calls safe, and that count as undecided here."""
    _is_held_out: bool
    _never_blank: tuple[str | int, ...]
    _why_unlisted: str
    _why_unconfirmed: str
    _about_model: tuple[str, ...]
    _disclosures: tuple[str, ...]

    @property
    def assumptions(self) -> tuple[str, ...]:
        seeded = applying({Assumption.ONE_SEED: self.seed is not None})
        return (*super().assumptions, *seeded, *self._about_model)

    def _lines(self) -> list[str]:
        ignored, is_unblanked = self.threat.ignore, self._never_blank and self.safe.any()
        return [
            *super()._lines(),
            f"The model was not given {listed(ignored)}." if ignored else "",
            f"No safe row was tried with a blank in {listed(self._never_blank)}." if is_unblanked else "",
            *self._disclosures,
            self._seed_line(),
            self._model_line(),
            self._unconfirmed_line(),
            self._independent_line(),
            self._repeated_line(),
        ]

    def _unconfirmed_line(self) -> str:
        if not self.n_unconfirmed:
            return ""
        return (
            f"NOT confirmed, and so counted as undecided: {counted(self.n_unconfirmed, 'row')} that the "
            f"certificate calls safe, because {self._why_unconfirmed}."
        )

    def _independent_line(self) -> str:
        parts = [f"its answers on the {counted(len(self.safe), 'unchanged row')}"]
        if self.n_replayed:
            parts.append(f"{counted(self.n_replayed, 'attack')}, all of which obey the threat and fool it")
        if self.n_listed:
            parts.append(
                f"every allowed move of {counted(self.n_listed, 'safe row')}, up to {self.n_moves:,} for each"
            )
        ends = "the lower end rests" if self.n_proved_again else "both ends rest"
        return (
            f"Checked independently of the search, by asking the model itself: {'; '.join(parts)}. So {ends} "
            "on no search or proof of certify's."
        )

    def _repeated_line(self) -> str:
        if not self.n_proved_again:
            return ""
        return (
            f"Checked only by repeating certify's own proof: {counted(self.n_proved_again, 'safe row')}, "
            "and so the upper end. A fault in that proof would be repeated too. Their moves were not all "
            f"listed, because {self._why_unlisted}."
        )

    def _seed_line(self) -> str:
        if self.seed is None:
            return ""
        paid = replace(self, delta=delta_for_any_seed(self.delta, self.seed))
        rows = "The test rows are a fifth of the data," if self._is_held_out else "The row of each group was"
        return (
            f"{rows} drawn with seed {self.seed}. Whoever tries many seeds can cheat with a lucky one; paid "
            f"for over all seeds, the risk is {percent_down(paid.lower_bound)} to "
            f"{percent_up(paid.upper_bound)}."
        )

    def _model_line(self) -> str:
        if self.is_file_bound:
            return f"The model is the file that the certificate names, with SHA-256 {self.sha256}."
        digest = f", whose file has SHA-256 {self.sha256}" if self.sha256 else ""
        return f"The certificate names no model file. Its claim was checked for the model given here{digest}."
