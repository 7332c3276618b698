"""What a certificate claims, how it is stored, and how it is checked. Nothing here runs a kernel or a solver.

    verify_bound                                                           verifier.py
      | read the file, and bring an earlier format up to date              storing.py, version1.py
      | for texts or images, load the features beside it                   features.py
      | require the data that it was made from                             binding.py, digests.py
      | check the proof of its kind, which builds the claim again          checks.py
      | require that claim to be the stored one                            binding.py, claims.py

`_bounds` searches for the proofs, and builds its results with the same claims and the same arithmetic. Its
opening docstring defines anchors, probes and witnesses.
"""

from .checks import (
    MOST_CHARGE_SETS,
    UNIT,
    Chargeable,
    Charges,
    charges_record,
    conflict_claim,
    error_terms,
    fewest_vulnerable,
    probe_terms,
    split_record,
)
from .claims import (
    ConflictClaim,
    CurveClaim,
    ErrorFloorClaim,
    FloorClaim,
    ProbeClaim,
    TradeoffClaim,
    errors_allowed,
    fitting,
    floor_sentence,
    left_out_line,
    reachable_errors,
)
from .features import EncoderRecord, features_path, write_features
from .storing import Document, InvalidCertificate, Provable, data_record, read_certificate, write_certificate
from .verifier import verify_bound

__all__ = [
    "MOST_CHARGE_SETS",
    "UNIT",
    "Chargeable",
    "Charges",
    "ConflictClaim",
    "CurveClaim",
    "Document",
    "EncoderRecord",
    "ErrorFloorClaim",
    "FloorClaim",
    "InvalidCertificate",
    "ProbeClaim",
    "Provable",
    "TradeoffClaim",
    "charges_record",
    "conflict_claim",
    "data_record",
    "error_terms",
    "errors_allowed",
    "features_path",
    "fewest_vulnerable",
    "fitting",
    "floor_sentence",
    "left_out_line",
    "probe_terms",
    "reachable_errors",
    "read_certificate",
    "split_record",
    "verify_bound",
    "write_certificate",
    "write_features",
]
