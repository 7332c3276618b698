"""What a certificate claims, how it is stored, and how it is checked. Nothing here runs a kernel."""

from .claims import ConflictClaim, CurveClaim, FloorClaim, ProbeClaim, left_out_line
from .conflicts import conflict_claim
from .probes import probe_terms, split_record
from .storing import Document, InvalidCertificate, Provable, data_record, read_certificate, write_certificate
from .verifier import verify

__all__ = [
    "ConflictClaim",
    "CurveClaim",
    "Document",
    "FloorClaim",
    "InvalidCertificate",
    "ProbeClaim",
    "Provable",
    "conflict_claim",
    "data_record",
    "left_out_line",
    "probe_terms",
    "read_certificate",
    "split_record",
    "verify",
    "write_certificate",
]
