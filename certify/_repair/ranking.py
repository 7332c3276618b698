"""`rank_labels` and its result: the labels in the order in which to re-check them."""

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._bounds import blame_scores
from certify._core.annotations import Annotations
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed
from certify._core.arrays import Indices, Mask, Reals
from certify._core.assumptions import Assumption
from certify._core.data_warnings import DataWarning, warn
from certify._core.labels import Labels
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.rows import to_numpy
from certify._core.saving import PathLike
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.wording import Evidence, counted, listed
from certify._data import Sample, Table, as_sample, as_seed, geometry_of, misordered, without_annotators
from certify._embedding import as_item_data
from certify._threat import Threat, as_threat
from certify_kernels import Execution

from .consensus import Annotator, annotator_lines, annotators_of
from .overlap import LIKELY
from .posterior import Posterior, label_posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROWS_NAMED = 5


@dataclass(frozen=True, eq=False, repr=False)
class LabelRanking(Result):
    """The rows by how likely their labels are wrong. It is advice, and certifies nothing.

    Attributes
    ----------
    order : array of int
        Every row's position, the most suspect first. Of equal scores, the larger floor drop comes first.
    scores : array of float
        For each row of X, the estimated chance that its label is wrong, to two significant digits.
    suggested : array
        For each row, its likeliest true label. That is the given one unless another is likelier.
    floor_drops : array of float, or None without a radius
        For each row, about how much the floor falls if its label is wrong and is fixed: its blame, as a share
        of the rows. Wrong labels that lie together share a drop, which needs all of them fixed.
    n_suspect : int
        How many labels are more likely wrong than right.
    given : array
        The labels that were judged. With several annotators they are each row's majority, and `suggested` is
        the consensus.
    annotators : dict
        For each of several annotators: `n_labels`, the `agreement` with the others' labels for the same rows,
        the estimated `accuracy`, and whether that is so low that the annotator `is_guessing`.
    """

    order: Indices
    scores: Reals
    suggested: NDArray[Any]
    floor_drops: Reals | None
    given: NDArray[Any]
    annotators: dict[str, Annotator]

    evidence: ClassVar[Evidence] = "empirical"
    _shown = ("n_suspect",)

    @property
    def n_suspect(self) -> int:
        return int(np.sum(self.scores > LIKELY))

    @property
    def assumptions(self) -> tuple[str, ...]:
        return noise_assumptions(self.annotators)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw what re-checking the first rows is expected to bring."""
        from matplotlib.ticker import PercentFormatter

        ax, checked = axes_or_new(ax), np.arange(len(self.order) + 1)
        gains = [("Wrong labels found", self.scores, MEASURED_COLOR)]
        if self.floor_drops is not None:
            gains.append(("Their share of the floor", self.scores * self.floor_drops, BOUND_COLOR))
        for name, gain, color in gains:
            ax.plot(
                checked, np.append(0, gain[self.order].cumsum()) / (gain.sum() or 1), color=color, label=name
            )
        ax.set(xlim=(0, min(len(self.order), max(10, 3 * self.scores.sum()))), ylim=(0, 1.02))
        ax.set(xlabel="Rows re-checked", ylabel="Expected share")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(frameon=False, loc="lower right")
        return ax

    def _lines(self) -> list[str]:
        first = self.order[: min(_ROWS_NAMED, self.n_suspect)]
        return [
            f"{self.n_suspect:,} of {counted(len(self.order), 'label')} are more likely wrong than right "
            "(empirical). Where classes overlap, a true label can look as wrong. Mistakes on rows "
            "that look ambiguous are mostly not among them.",
            f"Re-check first the rows {', '.join(map(str, first))}, counting from 0." if len(first) else "",
            *annotator_lines(self.annotators),
        ]


@takes_settings
def rank_labels(
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    pred_probs: Any = None,
    groups: Any = None,
    text: str | None = None,
    encoder: PathLike | None = None,
    cache: bool = True,
    norm: NormLike = DEFAULT_NORM,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> LabelRanking:
    """Rank the rows by how likely their labels are wrong, and suggest the right ones.

    It joins the labels of each row's neighbours with the probabilities of models that have not seen the row.
    Each counts as far as it predicts the labels of this set.

    Parameters
    ----------
    X : array-like of shape (rows, ...), sparse matrix, DataFrame or Dataset
        Images, embeddings, a table with categories and empty cells, or a list of texts.
    y : array-like of shape (rows,), or the name of a column
        For several annotators, a column for each or a list of their columns' names, with None, NaN or "" in
        the rows that they skipped. Every vote then counts, as far as its annotator proves reliable.
    radius : float or Threat, optional
        Adds how much each fix lowers the floor, which orders the rows that are equally suspect.
    pred_probs : array-like of shape (rows, classes), optional
        Out-of-sample probabilities, as from `cross_val_predict`, in place of those of the default model. The
        columns are the labels in sorted order or, in a DataFrame, are named by them. Probabilities from a
        model that was trained on these rows hide the wrong labels that it learnt.
    groups : array-like or the name of a column, optional
        Whom each row belongs to. No row is judged by another of its group.
    text, encoder, cache : optional
        As in `audit`: the column of text to judge the rows by, the model that embeds it, and whether its
        features are kept on the disk. The norm is then by default the cosine distance.
    norm, rng, device, n_jobs, progress, memory_limit
        As in `risk_floor`. The last four concern only the scan for `floor_drops`.

    Returns
    -------
    LabelRanking

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((500, 2))
    >>> y = np.where(X[:, 0] > 0.5, "right", "left")
    >>> wrong = np.flatnonzero(X[:, 0] > 0.7)[:5]
    >>> y[wrong] = "left"
    >>> ranking = certify.rank_labels(X, y)
    >>> set(ranking.order[:5]) == set(wrong), ranking.suggested[wrong[0]].item()
    (True, 'right')
    """
    threat = as_threat(1 if radius is None else radius, norm)
    seed, execution = as_seed(rng), as_execution(**settings)
    has_norm = norm is not DEFAULT_NORM or isinstance(radius, Threat)
    sample, _, is_unreadable = sample_and_texts(
        X, y, threat, execution, text=text, encoder=encoder, cache=cache, has_norm=has_norm, groups=groups
    )
    given, codes = as_probabilities(pred_probs, sample.labels), sample.labels.codes
    blame = None if radius is None else blame_scores(geometry_of(sample), codes, threat.radius, execution)
    posterior = label_posterior(sample, seed, execution, given=given, skipped=is_unreadable)
    return ranking_of(sample.labels, posterior, blame, sample.annotations)


def ranking_of(
    labels: Labels, posterior: Posterior, blame: Reals | None, votes: Annotations | None = None
) -> LabelRanking:
    # Further digits mean nothing, and would keep blame from ever deciding between two sure rows.
    units = 10 ** (1 - np.floor(np.log10(np.clip(posterior.p_wrong, 1e-20, 0.5))))
    scores = np.round(posterior.p_wrong * units) / units
    order = np.lexsort((-posterior.p_wrong, np.zeros(len(scores)) if blame is None else -blame, -scores))
    suggested = posterior.likeliest(labels.codes)
    return LabelRanking(
        order,
        scores,
        labels.classes[suggested],
        None if blame is None else blame / len(blame),
        labels.values,
        annotators_of(votes, posterior.p_right),
    )


def noise_assumptions(annotators: dict[str, Annotator]) -> tuple[str, ...]:
    return (Assumption.NOISE_BY_CLASS, *([Assumption.INDEPENDENT_ANNOTATORS] if annotators else []))


def as_probabilities(pred_probs: Any, labels: Labels) -> Reals | None:
    if pred_probs is None:
        return None
    classes, values = labels.classes.tolist(), to_numpy(pred_probs)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"pred_probs must hold numbers, not {values.dtype}")
    names = [str(name) for name in getattr(pred_probs, "columns", ())]
    if set(map(str, classes)) <= set(names):
        values = values[:, [names.index(str(label)) for label in classes]]
    if values.shape != (len(labels.codes), len(classes)):
        raise ValueError(
            f"pred_probs has shape {values.shape}, but needs {(len(labels.codes), len(classes))}: a line for "
            f"each row, and a column for each of the labels {listed(classes)}"
        )
    is_valid = (values >= 0).all(axis=1) & (np.abs(values.sum(axis=1, dtype=np.float64) - 1) <= 0.05)
    if not is_valid.all():
        raise ValueError(
            f"row {is_valid.argmin()} of pred_probs is not probabilities, which are at least 0 and sum to 1; "
            "for logits, apply a softmax"
        )
    return values.astype(np.float32)


def sample_and_texts(
    X: Any,
    y: Any,
    threat: Threat,
    execution: Execution,
    *,
    text: str | None,
    encoder: PathLike | None,
    cache: bool,
    has_norm: bool,
    **others: Any,
) -> tuple[Sample, Table | None, Mask]:
    """Validate a call's rows, through an encoder if they are texts or images.

    The texts come back too, since a trigger is plainer in the words. The mask marks the rows that the encoder
    cannot read.
    """
    rows, labels, votes = without_annotators(X, y, takes_table=True)
    if votes is not None and (trouble := misordered(X, y, "y")):
        warn(trouble)
    items = as_item_data(rows, labels, text, is_wanted=encoder is not None, **others)
    if items is None:
        sample = as_sample(rows, labels, threat, **others)
        return _with_votes(sample, votes), None, np.zeros(len(sample), bool)
    encoded = items.encoded(threat, encoder, execution, cache=cache, has_norm=has_norm)
    sample = as_sample(encoded.data, None, encoded.threat)
    return _with_votes(sample, votes), encoded.texts(), encoded.is_unreadable()


def _with_votes(sample: Sample, votes: Annotations | None) -> Sample:
    """Code the labels as the votes are coded, since some classes may be no row's majority."""
    if votes is None:
        return sample
    labels, tested = votes.majority, sample.test_labels
    if tested is not None:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # Validation has warned.
            tested = labels.continued(tested.values, len(tested.codes), "y_test_clean")
    return replace(sample, labels=labels, test_labels=tested, annotations=votes)
