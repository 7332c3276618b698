"""One call that gathers every bound that applies, and the report that shows them."""

from certify._core.doubts import DataWarning

from .auditing import audit
from .report import Report, load_report

__all__ = ["DataWarning", "Report", "audit", "load_report"]
