"""What a certificate claims, how it is stored, and how it is checked. Nothing here runs a kernel or a solver.

    verify_bound                                                           verifier.py
      | bring the file that storing.py read up to date                     version1.py
      | for texts or images, load the features beside it                   features.py
      | require the data that it was made from                             binding.py, digests.py
      | check the proof of its kind, which builds the claim again          checks.py
      | require that claim to be the stored one                            binding.py, claims.py

`_bounds` searches for the proofs, and builds its results with the same claims and the same arithmetic. Its
opening docstring defines anchors, probes and witnesses. The claim about one model needs that model, so it is
written and checked in `_models/certificates`, with the storing and the binding of this package.
"""

from .binding import (
    as_malformed,
    in_stated_order,
    require_known_entries,
    require_same_claim,
    require_same_data,
    require_unchanged,
    stated_threat,
)
from .checks import (
    MOST_CHARGE_SETS,
    UNIT,
    Chargeable,
    Charges,
    as_indices,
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
    band_ranks,
    errors_allowed,
    fitting,
    floor_sentence,
    left_out_line,
    reachable_errors,
)
from .features import EncoderRecord, features_path, write_features
from .storing import (
    MODEL_KIND,
    Document,
    InvalidCertificate,
    Provable,
    data_record,
    document_of,
    read_certificate,
    require,
    threat_records,
    write_certificate,
)
from .verifier import verify_bound

__all__ = [
    "MODEL_KIND",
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
    "as_indices",
    "as_malformed",
    "band_ranks",
    "charges_record",
    "conflict_claim",
    "data_record",
    "document_of",
    "error_terms",
    "errors_allowed",
    "features_path",
    "fewest_vulnerable",
    "fitting",
    "floor_sentence",
    "in_stated_order",
    "left_out_line",
    "probe_terms",
    "reachable_errors",
    "read_certificate",
    "require",
    "require_known_entries",
    "require_same_claim",
    "require_same_data",
    "require_unchanged",
    "split_record",
    "stated_threat",
    "threat_records",
    "verify_bound",
    "write_certificate",
    "write_features",
]
