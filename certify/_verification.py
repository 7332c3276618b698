"""`verify`, which reads a certificate and hands it to the check of its kind."""

from typing import Any

from certify._certificates import MODEL_KIND, Document, read_certificate, require, verify_bound
from certify._core.options import option
from certify._core.saving import PathLike


def verify(
    path: PathLike,
    X: Any,
    y: Any = None,
    *,
    model: Any = None,
    time_limit: float | None = None,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    encoder: PathLike | None = None,
) -> Any:
    """Check a saved floor, curve, trade-off, conflict bound or model's risk against the data.

    All but the last need no search. Of a model, the errors and the attacks are replayed, and each safe row
    is checked by listing all its moves or, failing that, by repeating the proof. The claim says which.

    It cannot check the claim's `assumptions`: that the rows are independent, say, or that the seed was not
    picked after many tries.

    Parameters
    ----------
    path : str or path-like
        A file that a result's `save` or `save_certificate` wrote.
    X, y, X_test, y_test_clean, groups
        The data that the certificate was made from, in any container and dtype, or a Dataset. Columns are
        matched by name. Test data that it did not use is ignored. If you give groups, a statistical claim
        must have used them. For texts or images, the features beside the certificate are read too. A claim
        about a model needs only the rows that the model was tested on, as X or as X_test.
    model : optional
        For a claim about a model: the path of its file or, if the certificate names no file, also anything
        that `model_risk` takes.
    time_limit : float, optional
        Seconds for checking the model's safe rows, by default 60.
    encoder : str or path, optional
        Encode the texts or images again with this one, as `embed` does, and require the saved features.
        Without it, nothing shows that the features belong to them.

    Returns
    -------
    claim
        Computed again from the proof. It has `lower_bound`, `threat`, `evidence` and
        `assumptions`, and prints as a sentence. A curve's also has `radii`, `lower_bounds` and `at`, and
        a trade-off's `train_errors`, `lower_bounds` and `at`. A model's is a `ModelRisk` that also has
        `sha256`, and counts what was checked in `n_replayed`, `n_listed` and `n_proved_again`.

    Raises
    ------
    InvalidCertificate
        With the reason, if the file is malformed, was changed, or belongs to other data or another model.
        Also if safe rows could not be proved again in time; its `claim` is then the weaker one that holds.

    Examples
    --------
    >>> import tempfile, certify
    >>> X, y = [[i] for i in range(100)], [i % 2 for i in range(100)]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     certify.risk_floor(X, y, radius=5).save(f"{folder}/floor.json")
    ...     claim = certify.verify(f"{folder}/floor.json", X, y)
    >>> claim.n_vulnerable, claim.n_probes, round(claim.lower_bound, 3)
    (20, 20, 0.861)
    """
    stored = read_certificate(path)
    require_model_if_needed(stored, model is not None)
    if model is not None:
        if encoder is not None:
            raise ValueError("the certificate is not about texts or images, so there is nothing to encode")
        from certify._models import verify_model  # It loads the kernels, which no other kind needs.

        data = {"X_test": X_test, "y_test_clean": y_test_clean, "groups": groups}
        return verify_model(stored, model, X, y, time_limit=time_limit, **data)
    if time_limit is not None:
        raise ValueError("time_limit is for the safe rows of a model, so it needs a model")
    return verify_bound(
        path, stored, X, y, X_test=X_test, y_test_clean=y_test_clean, groups=groups, encoder=encoder
    )


def require_model_if_needed(stored: Document, has_model: bool) -> None:
    """Refuse a model that would go unchecked, too: a floor that verifies says nothing of its proofs."""
    if stored.get("kind") == MODEL_KIND and not has_model:
        raise ValueError(f"the certificate is about a model; give it with {option('model', 'FILE')}")
    require(
        stored.get("kind") == MODEL_KIND or not has_model,
        "the certificate makes no claim about a model. Such a one comes from audit's --model-certificate, "
        "or from a ModelRisk's save_certificate",
    )
