"""What a certificate claims, how it is stored, and how it is checked. Nothing here runs a kernel."""

from .charges import UNIT, Charges, fewest_vulnerable
from .claims import ConflictClaim, CurveClaim, FloorClaim, ProbeClaim, left_out_line
from .conflicts import conflict_claim
from .error_claims import ErrorFloorClaim, TradeoffClaim, errors_allowed, reachable_errors
from .errors import MOST_CHARGE_SETS, Chargeable, charges_record, error_terms
from .features import EncoderRecord, features_path, write_features
from .probes import probe_terms, split_record
from .storing import Document, InvalidCertificate, Provable, data_record, read_certificate, write_certificate
from .verifier import verify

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
    "left_out_line",
    "probe_terms",
    "reachable_errors",
    "read_certificate",
    "split_record",
    "verify",
    "write_certificate",
    "write_features",
]
