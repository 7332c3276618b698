"""`audit`, which measures each section on one split, and the `Report` that holds and lists them."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np

from certify._bounds import scan_probes
from certify._certificates import Document, write_certificate, write_features
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.data_warnings import collected_warnings, note
from certify._core.options import option
from certify._core.saving import Output, PathLike, write_text
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.wording import Evidence, confidence
from certify._data import as_sample, as_seed, misordered, split_of
from certify._embedding import as_augmentations, as_item_data
from certify._files import is_image_folder, read_data, write_spreadsheet
from certify._models import matched_to, read_model
from certify._threat import Scale, Threat, as_threat

from .checks import warn_about
from .context import AuditContext, measure_neighbors, share_out, split_with_attackers
from .embedded import Embedded
from .header import Embedding, Header
from .page import notebook_frame, page
from .searched import SearchedRows
from .sections import Section
from .sections.advice import AdviceSection
from .sections.attacks import AttacksSection, AttackSummary, measure_attacks
from .sections.classes import ClassesSection, ClassShare, measure_classes
from .sections.conflicts import ConflictsSection, ConflictSummary
from .sections.coverage import CoverageSection, CoverageSummary, measure_coverage
from .sections.data import DataSection, measure_data
from .sections.faults import FAULTS, Fault, FaultsSection, data_faults
from .sections.floor import CurveSummary, FloorSection, FloorSummary, measure_floor
from .sections.locks import Lock, LocksSection, measure_locks
from .sections.model import (
    ModelRequest,
    ModelSection,
    ModelSummary,
    as_model_request,
    bound_by_tradeoff,
    measure_model,
)
from .sections.noise import NoiseRequest, NoiseSection, NoiseSummary, as_noise_request, measure_noise
from .sections.rows import Pair, Row, RowsSection, Thumbnails, pairs_of, thumbnails_of
from .sections.threat import ThreatSection, default_threat
from .sections.tradeoff import TradeoffSection, TradeoffSummary
from .sections.training import TrainingSection, TrainingSummary
from .sections.triggers import SensitivitySummary, TriggersSection, TriggerSummary
from .slow_sections import SlowSections, measure_slow_sections
from .storing import from_json, to_json
from .text import explanation, findings, summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, kw_only=True)
class Report(Header):
    """The findings of an audit. With probability at least `1 - delta`, all of its claims hold together.

    It prints as a summary and shows as a page in a notebook. docs/report.md lists every field.

    Attributes
    ----------
    threat, delta
        What the attacker may do, and the probability that any claim fails.
    radius_given : bool
        False if the audit guessed the threat. `floor` is then read from `curve`.
    delta_shares : dict
        The part of `delta` that each claim uses.
    data
        The sizes, the split and the typical distances.
    embedding
        For texts or images: the `encoder`, and how far `harmless` changes move a row. Else None.
    floor, conflicts
        Each has `lower_bound`, `evidence` and `assumptions`.
    curve
        The floor at all radii: `radii`, `lower_bounds` and `at(radius)`.
    noise, model
        The bounds for a given noise rate, and a given model's risk, also `by_class`; else None.
    attacks, locks
        A few attacks on that model, as changes to the caller's rows, and its risk if a column is locked.
    training
        From `certify train`: its model beside an ordinary one and the best possible; else None.
    triggers, shortcuts, trigger_sensitivity
        What `find_triggers` finds, and the least share of planted poison that it found.
    classes, rows : tuple
        Each class's share, and the rows with any blame or a suspect label, the most suspect first.
    warnings : tuple of str
    faults : tuple of str
        What makes a low risk meaningless, such as "one_class", "shuffled_labels" or "constant_model".
    coverage
        How many test rows have a training row within the threat. If next to none do, `shortfall` says why.
    """

    # These fields and the header's are the JSON format. One that has a default may be absent from a file.
    faults: tuple[Fault, ...] = ()
    coverage: CoverageSummary | None = None
    floor: FloorSummary
    curve: CurveSummary
    tradeoff: TradeoffSummary | None = None
    conflicts: ConflictSummary
    noise: NoiseSummary | None
    model: ModelSummary | None
    attacks: AttackSummary | None = None
    locks: tuple[Lock, ...] = ()
    training: TrainingSummary | None = None
    triggers: tuple[TriggerSummary, ...] | None = None
    shortcuts: tuple[TriggerSummary, ...] = ()
    trigger_sensitivity: SensitivitySummary | None = None
    classes: tuple[ClassShare, ...]
    rows: tuple[Row, ...]
    pairs: tuple[Pair, ...] = ()
    thumbnails: tuple[Thumbnails, ...]
    retired: dict[str, float] = field(default_factory=dict)
    _certificate: Document | None = field(default=None, compare=False)
    _features: dict[str, Any] | None = field(default=None, compare=False)
    _searched: Any = field(default=None, compare=False)

    def _sections(self) -> list[Section]:
        """List the sections in the order of the summary, each with the figures that it reads."""
        model, floor = self.model, self.floor
        of_model = ModelSection(self, model, floor.lower_bound, self.classes)
        return [
            TrainingSection(self, self.training, of_model),
            of_model,
            AttacksSection(self, self.attacks),
            LocksSection(self, self.locks, model),
            ThreatSection(self),
            self._floor_section(),
            TradeoffSection(self, self.tradeoff, floor, None if model is None else model.train_error),
            ConflictsSection(self, self.conflicts),
            NoiseSection(self, self.noise),
            TriggersSection(self, self.triggers, self.shortcuts, self.trigger_sensitivity),
            self._rows_section(),
            AdviceSection(self, model, floor.lower_bound - self.conflicts.lower_bound, bool(self.training)),
            ClassesSection(self, self.classes, floor.n_vulnerable),
            DataSection(
                self,
                sum(share.n_rows > 0 for share in self.classes),
                bool(model and model.from_data and not self.training),
            ),
            FaultsSection(self, self.faults),
            CoverageSection(self, self.coverage, floor.lower_bound, model is not None and model._has_proofs),
        ]

    def _gated_sections(self) -> list[Section]:
        """The floor binds models that fit the labels, so it cannot fail one that was trained not to."""
        return [each for each in self._sections() if not (self.training and isinstance(each, FloorSection))]

    def _floor_section(self) -> FloorSection:
        return FloorSection(self, self.floor, self.curve, self.coverage, self.rows)

    def _rows_section(self) -> RowsSection:
        return RowsSection(self, self.rows, self.pairs, self.thumbnails)

    def __post_init__(self) -> None:
        for finding in findings(self._sections()):
            object.__setattr__(finding.result, "_sentence", finding.sentence)

    @property
    def sentence(self) -> str:
        return self.floor.sentence

    @property
    def evidence(self) -> Evidence:
        return self.floor.evidence

    @property
    def assumptions(self) -> tuple[str, ...]:
        """The assumptions of all its bounds."""
        return tuple(
            dict.fromkeys(line for found in findings(self._sections()) for line in found.result.assumptions)
        )

    def explain(self) -> str:
        """The summary, with every bound, the first rows and all assumptions."""
        return explanation(self, self._sections())

    def __str__(self) -> str:
        after_training = TrainingSection, ThreatSection, TriggersSection, DataSection, FaultsSection
        shown = after_training if self.training else Section
        return summary([section for section in self._sections() if isinstance(section, shown)])

    def __repr__(self) -> str:
        return (
            f"Report(floor={self.floor.lower_bound:.4g}, radius={self.threat.radius:g}, "
            f"norm={self.threat.norm!r}, rows_to_recheck={len(self.rows)})"
        )

    def _repr_html_(self) -> str:
        return notebook_frame(self.to_html())

    def to_json(self) -> str:
        """The whole report as versioned JSON. The same data and arguments give the same text."""
        return to_json(self)

    def to_html(self) -> str:
        """One page that needs no other file and no network."""
        return page(self, self._sections())

    def to_dataframe(self) -> Any:
        """The rows to re-check as a pandas DataFrame, with the caller's ids and labels."""
        import pandas

        header, rows = self._rows_section().spreadsheet()
        frame = pandas.DataFrame(rows, columns=header)
        if any(row.witness_index is None for row in self.rows):  # Beside NaN, whole numbers would be floats.
            for place, name in enumerate(header):
                if name in ("witness_row", "witness_id", "witness_label"):
                    frame[name] = pandas.Series([row[place] for row in rows], dtype=object)
        return frame

    def save(self, path: PathLike) -> None:
        """Write the report as .json, the page as .html, or the rows to re-check as .csv."""
        savers = {".json": self._save_json, ".html": self._save_page, ".csv": self._save_rows}
        if (suffix := Path(path).suffix.lower()) not in savers:
            raise ValueError(f"path must end in .json, .html or .csv, not {str(path)!r}")
        savers[suffix](path)

    def save_attacks(self, path: PathLike) -> None:
        """Write as CSV the verdict on each row that was searched and, for a table, the attack on it."""
        write_spreadsheet(path, *self._searched_rows().spreadsheet(), Output.ATTACKS)

    def _searched_rows(self) -> SearchedRows:
        if self._searched is None:
            raise ValueError("this report was loaded, or has no model; run audit with one, for every verdict")
        return cast(SearchedRows, self._searched)

    def save_certificate(self, path: PathLike) -> None:
        """Write the proof of the floor (of the curve, if no radius was given) for `certify.verify`.

        The features of texts or images go beside it: for floor.json, in floor.features.npz.
        """
        self._save_certificate(path)

    def _save_certificate(self, path: PathLike, reading: Document | None = None) -> None:
        if self._certificate is None:
            raise ValueError("a loaded report holds no proof; run audit again to write a certificate")
        if self._features is not None:
            write_features(path, self._features)
        write_certificate(path, self._certificate, reading=reading)

    def save_model_certificate(self, path: PathLike) -> None:
        """Write the proof of the model's risk for `certify.verify`. It holds the attacks' cells."""
        self._save_model_certificate(path)

    def _save_model_certificate(self, path: PathLike, reading: Document | None = None) -> None:
        write_certificate(path, self._searched_rows().risk._document(), reading=reading)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The floor against the radius, with this report's radius marked."""
        return self._floor_section().chart().plot(ax, f"Floor ({confidence(self.delta)} confidence)")

    def _save_json(self, path: PathLike) -> None:
        write_text(path, self.to_json(), Output.REPORT)

    def _save_page(self, path: PathLike) -> None:
        write_text(path, self.to_html(), Output.PAGE)

    def _save_rows(self, path: PathLike) -> None:
        write_spreadsheet(path, *self._rows_section().spreadsheet(), Output.ROWS)


@takes_settings
def audit(
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    text: str | None = None,
    encoder: PathLike | None = None,
    cache: bool = True,
    harmless: Any = None,
    model: Any = None,
    threshold: float | None = None,
    unseen: bool = False,
    bounds: Any = None,
    classes: Any = None,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    ids: Any = None,
    ignore: Any = (),
    scale: Scale | None = None,
    train_error: float | None = None,
    time_limit: float | None = None,
    noise_rate: float | None = None,
    n_train: int | None = None,
    clean_labels: bool = False,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> Report:
    """Bound the adversarial risk that the labels force on a model, and list the rows to re-check.

    The report has the floor at the radius, at all radii and at all training errors, blame, the conflict bound
    and each class's share. Its claims hold together with probability at least `1 - delta`.

    Parameters
    ----------
    X : array-like, tensor, DataFrame or Dataset
        The training inputs. A `Dataset` from `read_data` brings its own labels, ids and test set.
        Texts or images, as `embed` takes them, or a folder with a subfolder of images for each class, are
        audited through an encoder, by default in the cosine norm.
    y : array-like or str
        Their labels, which may be noisy; or the name of a DataFrame's column.
    radius : float or Threat, optional
        The attack's radius, in the units of X. Without it, the audit guesses that each number may move by a
        tenth of its spread, and reads the floor from the curve. For texts or images it takes the distance
        that harmless changes move them.
    text : str, optional
        The column of a DataFrame that holds the text to audit. Its other columns are left out.
    encoder : str or path, optional
        As in `embed`.
    cache : bool
        With False, no features of texts or images are read from the disk or kept on it.
    harmless : callable or dict of callables, optional
        Changes that should never alter a label, in place of the usual ones. Each takes a string or a Pillow
        image, and returns one.
    model : optional
        Anything that `model_risk` takes. With no `X_test` it is attacked on the rows of X, against `y`. Its
        risk, in all and by class, has both confidence limits with `unseen` or `y_test_clean`, and a lower one
        with `X_test` alone.
    threshold : float, optional
        The model predicts the second of two classes from this probability up, as in `model_risk`.
    unseen : bool
        Says that X is itself a test set: the model was neither trained nor chosen on it.
    bounds : (low, high), optional
        The box that attacks on the model stay in, by default the range of images. (None, None) asks for
        none.
    classes : sequence, optional
        The label of each output of a module or file, if not 0, 1, ... or the labels in sorted order.
    X_test, y_test_clean, groups : optional
        As in `risk_floor`. DataFrames are matched by column name, and `y_test_clean` may name a column.
    ids : array-like or str, optional
        What to call each row, or the name of a column. By default, a DataFrame's index.
    ignore : str or iterable of str
        Columns that no model sees, as in `Threat`.
    scale : {"range", "std"}, optional
        Measure each column, and so the radius, in units of its own spread among the training rows.
    train_error : float, optional
        The floor is then for every classifier that gets at most this share of the labels wrong.
    time_limit : float, optional
        Seconds for all that is asked of the model, as in `model_risk`.
    noise_rate : float, optional
        Adds the bounds for a fresh training set in which each label is wrong with this probability.
    n_train : int, optional
        The size of that set. By default, that of X.
    clean_labels : bool
        Says that `y` is correct, which adds the forecast for these rows under that noise.
    norm, delta, rng, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Returns
    -------
    Report

    Warns
    -----
    DataWarning
        If one column dominates the distance, a column looks like a row id, test rows repeat training rows,
        or labels look mistyped.

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((5000, 2))
    >>> y = certify.corrupt.uniform_noise(X[:, 0] > 0.5, 0.1)
    >>> report = certify.audit(X, y, radius=0.05)
    >>> report.floor.lower_bound > 0.9, report.delta_shares
    (True, {'floor': 0.045, 'curve': 0.0025, 'tradeoff': 0.0025})
    >>> worst = report.rows[0].index
    >>> bool(y[worst] != (X[worst, 0] > 0.5))
    True
    """
    threat = as_threat(1 if radius is None else radius, norm, scale=scale, ignore=ignore)
    delta, seed, execution = as_fraction(delta, "delta"), as_seed(rng), as_execution(**settings)
    noise_request = as_noise_request(noise_rate, n_train, clean_labels)
    if is_file := isinstance(model, str | os.PathLike):
        model = read_model(Path(model))
    model_request = as_model_request(model, bounds, classes, time_limit, threshold, unseen)
    if train_error is not None:
        train_error = as_fraction(train_error, "train_error", zero=True, one=True)
    for name, frame, values in (("y", X, y), ("ids", X, ids), ("y_test_clean", X_test, y_test_clean)):
        if trouble := misordered(frame, values, name):
            raise ValueError(trouble)
    with collected_warnings() as warnings:
        if isinstance(X, str | Path) and is_image_folder(Path(X)):
            X, X_test = read_data(X, test=X_test), None
        others = {"X_test": X_test, "y_test_clean": y_test_clean, "groups": groups, "ids": ids}
        embedded = None
        if item_data := as_item_data(
            X, y, text, is_wanted=encoder is not None or harmless is not None, **others
        ):
            kind, has_norm = item_data.items.kind, norm is not DEFAULT_NORM or isinstance(radius, Threat)
            if model is not None:
                raise ValueError(
                    f"no model of raw {kind}s can be attacked; audit embed(X) with a model of those features"
                )
            augmentations = as_augmentations(harmless, kind)
            encoded = item_data.encoded(threat, encoder, execution, cache=cache, has_norm=has_norm)
            embedded, threat = Embedded(**vars(encoded), augmentations=augmentations), encoded.threat
            X, y, others = embedded.data, None, {}
        sample = as_sample(X, y, threat, model=model, rules="kept", **others)
        if is_file and model_request is not None:
            model_request = replace(model_request, model=matched_to(model, sample, classes), classes=None)
        if unseen and sample.test is not None:
            raise ValueError(
                f"{option('unseen')} takes the rows themselves as the test set, so give no other"
            )
        if unseen and radius is None:
            raise ValueError(
                f"{option('unseen')} needs a threat, since a guess would come from the test rows"
            )
        split = split_of(sample, seed) if model is None else split_with_attackers(sample, seed)
        embedding = embedded.measured(sample, split.training) if embedded else None
        if radius is None:
            sample = sample.under(default_threat(sample, split.training, embedding))
        # These callers ask about their model more than about their labels.
        for_model = model is not None and (unseen or sample.goal.is_given)
        warn_about(sample, radius_given=radius is not None, for_model=for_model)
        split = replace(split, sample=sample)
        scan = scan_probes(split, execution, max_radius=np.inf)
        claims = (
            ["curve", "tradeoff"]
            if radius is None and train_error is None
            else ["floor", "curve", "tradeoff"]
        )
        if noise_request is not None:
            claims += noise_request.claims
        if model_request is not None and (unseen or sample.test is not None):
            # The first claim gets most of delta.
            claims = ["model", *claims, "by_class"] if for_model else [*claims, "model", "by_class"]
        context = AuditContext(
            split, scan, share_out(delta, claims), split.seed, radius is not None, embedded
        )
        report = measured(context, delta, embedding, train_error, noise_request, model_request)
        for fault in report.faults:
            note(FAULTS[fault])
    return replace(report, warnings=tuple(warnings))


def measured(
    context: AuditContext,
    delta: float,
    embedding: Embedding | None,
    train_error: float | None,
    noise_request: NoiseRequest | None,
    model_request: ModelRequest | None,
    slow: SlowSections | None = None,
) -> Report:
    """Measure every section, but for the `slow` ones if the caller has them."""
    sample, embedded = context.sample, context.embedded
    # These go first, because they can still refuse the request. A model may also need the caller's thread.
    floor, curve, certificate = measure_floor(context, train_error)
    noise = None if noise_request is None else measure_noise(context, noise_request)
    model, model_faults, searched = (
        measure_model(context, model_request, floor) if model_request else (None, [], None)
    )
    slow, neighbors = slow or measure_slow_sections(context), measure_neighbors(context)
    if model and searched and slow.exact_tradeoff:
        model = bound_by_tradeoff(model, searched, slow.exact_tradeoff)
    return Report(
        threat=sample.threat,
        radius_given=context.radius_given,
        delta=delta,
        delta_shares=context.shares,
        seed=context.seed,
        data=measure_data(context, neighbors),
        embedding=embedding,
        warnings=(),
        faults=(*data_faults(context, neighbors, floor.lower_bound), *model_faults),
        coverage=measure_coverage(context, neighbors),
        floor=floor,
        curve=curve,
        tradeoff=slow.tradeoff,
        conflicts=slow.conflicts,
        noise=noise,
        model=model,
        attacks=measure_attacks(searched) if searched else None,
        locks=measure_locks(searched) if searched else (),
        **slow.triggers,
        classes=measure_classes(context, slow.blame),
        rows=slow.rows,
        pairs=pairs_of(context, slow.rows),
        thumbnails=thumbnails_of(context, slow.rows),
        _certificate=embedded.with_encoder(certificate) if embedded else certificate,
        _features=embedded.features() if embedded else None,
        _searched=searched,
    )


def load_report(path: PathLike) -> Report:
    """Open a report that was saved as JSON. It equals the saved one, and prints and exports as that did.

    Nothing is checked against data: a report is a record, and a certificate is the proof.

    Examples
    --------
    >>> import tempfile, certify
    >>> report = certify.audit([[i] for i in range(100)], [i % 2 for i in range(100)], radius=3)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report.save(f"{folder}/report.json")
    ...     certify.load_report(f"{folder}/report.json") == report
    True
    """
    try:
        report = from_json(path, Report)
        report.explain(), report.to_html()
    except (ArithmeticError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is malformed: its numbers do not fit together") from error
    return report
