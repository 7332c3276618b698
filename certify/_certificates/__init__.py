"""What a certificate claims, how it is stored, and how it is checked. Nothing here runs a kernel."""

from .storing import InvalidCertificate
from .verifier import verify

__all__ = ["InvalidCertificate", "verify"]
