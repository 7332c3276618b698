"""Checking the certificate of a model's risk against the rows and the model.

Nothing in the file is trusted. Its verdicts are checked one by one, the claim is built again from them, and
it must then agree with the one that is stored. Whatever is quick to refuse is checked before the safe rows.
"""

import math
import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from certify._certificates import (
    Document,
    InvalidCertificate,
    as_indices,
    as_malformed,
    in_stated_order,
    require,
    require_known_entries,
    require_same_claim,
    require_same_data,
    require_unchanged,
    stated_threat,
)
from certify._core.arguments import as_count, as_fraction
from certify._core.arrays import Floats, Indices, Mask
from certify._core.labels import spelling
from certify._core.settings import as_execution
from certify._core.wording import counted, listed
from certify._data import Sample, as_sample, column_divisors, one_of_each_group, split_of
from certify._threat import Threat, without_scale

from ..files import matched_to, read_model
from ..networks.search import is_module
from ..predictor import Predictor
from ..risk import ModelRisk, risk_on_sample
from ..stored import StoredModel
from ..timing import deadline_after
from .attacks import StoredAttacks
from .claim import ModelClaim
from .disclosures import bounds_line, categories_line, classes_line
from .proof import Selection, claim_record, model_record, rows_record, tested
from .review import Replay, check_safe_rows

_PROOF = {"model", "split", "wrong", "safe", "attacks"}
_AS_TEST_ROWS = {"X": "X_test", "y": "y_test_clean", "groups": "groups"}
_FIRST_VERSION = 3
_MISFIT = "the certificate does not fit this model and these rows"
_MALFORMED = "the certificate is malformed: "


def verify_model(
    document: Document,
    model: Any,
    X: Any,
    y: Any,
    *,
    X_test: Any,
    y_test_clean: Any,
    groups: Any,
    time_limit: float | None,
) -> ModelClaim:
    """Check the certificate. If only some safe rows stay unconfirmed, the refusal has the weaker `claim`."""
    deadline_after(time_limit)
    with as_malformed():
        _require_shape(document)
        stated, about, threat = document["claim"], document["model"], stated_threat(document, X)
        delta = as_fraction(stated["delta"], "delta")
        threshold = as_fraction(stated["threshold"], "threshold") if about["threshold_given"] else None
    model = _opened(model, about["sha256"])
    given = as_sample(X, y, threat._for_reading(), X_test=X_test, y_test_clean=y_test_clean, groups=groups)
    with as_malformed():
        whole = _bound_rows(document, given)
        numbers, seed = _selected(document["split"], whole)
        attacks = StoredAttacks.read(document["attacks"], whole.table, document["columns"])
        wrong, safe = _verdicts(document, attacks, numbers, len(whole))
        sample = _as_searched(
            document, replace(whole, table=attacks.with_categories(whole.table)), numbers, threat
        )
        divisors = _divisors(document, sample)
    with as_malformed(_MISFIT):
        predictor = _predictor(model, given, sample, about["classes"], threshold)
    execution = as_execution()

    def rebuilt(replay: Replay) -> ModelRisk:
        return risk_on_sample(
            predictor,
            sample,
            execution,
            delta=delta,
            seed=seed or 0,
            deadline=deadline_after(math.inf),
            divisors=divisors,
            replay=replay,
        )

    with as_malformed(_MISFIT):
        risk = rebuilt(replay := Replay(numbers, attacks, wrong, safe))
    with as_malformed():
        _require_same_figures(stated, claim_record(risk))
        require_unchanged(document)
    checked = check_safe_rows(replay, safe, deadline_after(time_limit))
    if checked.unconfirmed.any():
        risk = rebuilt(Replay(numbers, attacks, wrong, safe & ~checked.unconfirmed))
    risk = replace(
        risk,
        threat=_as_claimed(sample, divisors),
        _grouped=whole.groups is not None,
        _proof="it was checked, and not searched for",
    )
    claim = ModelClaim(
        **{field.name: getattr(risk, field.name) for field in fields(risk)},
        sha256=model_record(predictor)["sha256"],
        is_file_bound=about["sha256"] is not None,
        seed=seed,
        n_replayed=len(attacks.rows),
        n_listed=int(checked.listed.sum()),
        n_moves=checked.n_moves if checked.listed.any() else None,
        n_proved_again=int(checked.proved_again.sum()),
        n_unconfirmed=int(checked.unconfirmed.sum()),
        _is_held_out=document["split"]["rows"] == "held_out",
        _never_blank=tuple(sample.table.columns[at].name for at in replay.never_blank),
        _why_unlisted=checked.why_unlisted,
        _why_unconfirmed=checked.why_unconfirmed,
        _about_model=predictor.assumptions,
        _disclosures=(
            bounds_line(replay.problem),
            categories_line(attacks.new_categories(whole.table), replay.known, whole.table),
            classes_line(predictor),
        ),
    )
    if claim.n_unconfirmed:
        n_safe = counted(claim.n_listed + claim.n_proved_again + claim.n_unconfirmed, "safe row")
        refusal = InvalidCertificate(
            f"{claim.n_unconfirmed:,} of the certificate's {n_safe} could not be proved again, because "
            f"{checked.why_unconfirmed}"
        )
        refusal.claim = claim
        raise refusal
    return claim


def _require_shape(document: Document) -> None:
    require(
        document["version"] >= _FIRST_VERSION, f"version {document['version']} has no claim about a model"
    )
    require_known_entries(document, _PROOF)
    about = document["model"]
    entries = {"sha256": (str, type(None)), "classes": (list, type(None)), "threshold_given": (bool,)}
    require(
        set(about) == set(entries) and all(type(about[name]) in types for name, types in entries.items()),
        f"{_MALFORMED}its model must have exactly the entries {', '.join(entries)}",
    )
    require(
        all(type(label) is str for label in about["classes"] or ()), f"{_MALFORMED}its classes are not text"
    )


def _opened(model: Any, sha256: str | None) -> Any:
    """Read a model's file. It is hashed before its library sees it, and the same bytes are then parsed."""
    if not isinstance(model, str | os.PathLike):
        if sha256 is not None:
            raise ValueError(
                "the certificate names the hash of a model's file, so model must be the path of it"
            )
        return model

    def accept(found: str) -> None:
        require(
            sha256 in (None, found),
            f"{model} is not the model that the certificate was made from: its SHA-256 is {found}, and the "
            f"certificate has {sha256!r:.70}",
        )

    return read_model(Path(model), accept)


def _bound_rows(document: Document, given: Sample) -> Sample:
    """Require the certificate's rows to be the test rows or, only if there are none, the rows of X."""
    used, digests = dict(document["data"]), rows_record(in_stated_order(given, document["columns"]))["data"]
    require(set(used) <= set(_AS_TEST_ROWS), f"{_MALFORMED}it has unknown digests")
    require(
        "groups" in used or "groups" not in digests,
        "the certificate was made without groups, so it takes the rows of a group as independent",
    )
    if "y" not in used:
        digests.pop("y", None)
    if given.test is not None:
        used, digests = ({_AS_TEST_ROWS[name]: side[name] for name in side} for side in (used, digests))
    require_same_data(used, digests, set(used))
    return tested(given)


def _selected(stored: Document, whole: Sample) -> tuple[Indices, int | None]:
    """Draw the rows that the claim is about, and return them with the seed, if that had a say."""
    require(stored["rows"] in get_args(Selection), f"{_MALFORMED}its rows were chosen in an unknown way")
    is_random = stored["rows"] == "held_out" or whole.groups is not None
    entries = ["rows", "seed"][: 1 + is_random]
    require(sorted(stored) == entries, f"the split must have exactly the entries {', '.join(entries)}")
    seed = as_count(stored["seed"], "seed", least=0) if is_random else None
    if stored["rows"] == "held_out":
        return split_of(whole, seed or 0).probes, seed
    return one_of_each_group(None if stored["rows"] == "all" else whole.groups, len(whole), seed or 0), seed


def _verdicts(document: Document, attacks: StoredAttacks, numbers: Indices, n_rows: int) -> tuple[Mask, Mask]:
    """Mark the rows that the certificate calls wrong as they are, and those that it calls safe."""
    wrong, safe = (as_indices(document[name], f"{name} rows", n_rows) for name in ("wrong", "safe"))
    counts = np.bincount(np.concatenate([wrong, safe, attacks.rows]), minlength=n_rows)
    require(counts.max() <= 1, f"row {counts.argmax()} has more than one verdict")
    counts[numbers] = 0
    require(not counts.any(), f"row {counts.argmax()} has a verdict, but the seed does not draw it")
    return np.isin(numbers, wrong), np.isin(numbers, safe)


def _as_searched(document: Document, whole: Sample, numbers: Indices, threat: Threat) -> Sample:
    """Make the drawn rows the test rows. They keep the data's order of columns, which the model may go by."""
    labels = replace(whole.labels, codes=whole.labels.codes[numbers]) if "y" in document["data"] else None
    groups = whole.groups if document["split"]["rows"] == "all" else None
    sample = replace(whole, test=whole.table.part(numbers), test_labels=labels, test_groups=groups).under(
        threat
    )
    require(
        not sample.moves.norm.by_direction, "there is no certificate of a model under the cosine distance"
    )
    return sample


def _divisors(document: Document, sample: Sample) -> Floats | None:
    stored, names = document["divisors"], document["columns"]
    require((stored is None) == (sample.threat.scale is None), "the divisors do not go with the scale")
    if stored is None:
        return None
    divisors = np.array(stored, np.float64)
    are_sizes = divisors.shape == (sample.table.n_columns,) and np.all((divisors > 0) & (divisors < np.inf))
    require(are_sizes, f"{_MALFORMED}it needs a positive divisor for each column")
    if names and sample.table.names and sorted(names) == sorted(sample.table.names):
        divisors = np.array([*map(dict(zip(names, divisors, strict=True)).get, sample.table.names)])
    return divisors


def _as_claimed(sample: Sample, divisors: Floats | None) -> Threat:
    """Write a scale that these rows do not give as budgets, since nothing shows where it was measured.

    Even its last digit can decide whether a budget reaches a whole step.
    """
    own = column_divisors(sample)
    if own is None or divisors is None or np.array_equal(own, divisors):
        return sample.threat
    return without_scale(sample.threat, sample.moves.scaled(divisors), sample.table.columns)


def _predictor(
    model: Any, given: Sample, sample: Sample, classes: list[str] | None, threshold: float | None
) -> Predictor:
    """Give the model's classes the labels that the certificate says, where the model itself has none."""
    labels, outputs = sample.labels, None
    if isinstance(model, StoredModel):
        require(
            classes is None or len(classes) == len(model.own_classes),
            f"the certificate's model has other classes than this one, which has {len(model.own_classes):,}",
        )
        model = matched_to(model, given, classes)
    elif is_module(model) and classes is not None:
        known = {spelling(label): label for label in labels.classes.tolist()}
        outputs = [known.get(name, name) for name in classes]
    predictor = Predictor(model, sample.table, labels, outputs, threshold=threshold)
    own = model_record(predictor)["classes"]
    require(
        classes is None or own is None or own == classes,
        f"the model has the classes {listed(own or (), 6)}, and the certificate has others, or another order",
    )
    return predictor


def _require_same_figures(stated: Document, proved: Document) -> None:
    require_same_claim(stated, proved | {"threat": stated["threat"], "by_class": stated["by_class"]})
    labels = [own["label"] for own in proved["by_class"]]
    require(
        [own["label"] for own in stated["by_class"]] == labels,
        "the claim and its proof disagree on the classes",
    )
    for label, own, rebuilt in zip(labels, stated["by_class"], proved["by_class"], strict=True):
        require_same_claim(own, rebuilt, f" of the class {label!r:.80}")
