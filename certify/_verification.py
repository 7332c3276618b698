"""`verify`, which reads a certificate and hands it to the check of its kind."""

from typing import Any

from certify._certificates import read_certificate, verify_bound
from certify._core.saving import PathLike


def verify(
    path: PathLike,
    X: Any,
    y: Any = None,
    *,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    encoder: PathLike | None = None,
) -> Any:
    """Check a saved floor, curve, trade-off or conflict bound against the data, with no search.

    It cannot check the claim's `assumptions`: that the rows are independent, say, or that the seed was not
    picked after many tries.

    Parameters
    ----------
    path : str or path-like
        A file that a result's `save` wrote.
    X, y, X_test, y_test_clean, groups
        The data that the certificate was made from, in any container and dtype, or a Dataset. Columns are
        matched by name. Test data that it did not use is ignored. If you give groups, a statistical claim
        must have used them. For texts or images, the features beside the certificate are read too.
    encoder : str or path, optional
        Encode the texts or images again with this one, as `embed` does, and require the saved features.
        Without it, nothing shows that the features belong to them.

    Returns
    -------
    claim
        Computed again from the proof. It has `lower_bound`, `threat`, `evidence` and
        `assumptions`, and prints as a sentence. A curve's also has `radii`, `lower_bounds` and `at`, and
        a trade-off's `train_errors`, `lower_bounds` and `at`.

    Raises
    ------
    InvalidCertificate
        With the reason, if the file is malformed, was changed, or belongs to other data.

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
    return verify_bound(
        path, stored, X, y, X_test=X_test, y_test_clean=y_test_clean, groups=groups, encoder=encoder
    )
