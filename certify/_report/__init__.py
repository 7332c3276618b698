"""One call that gathers every bound that applies, and the report that shows them."""

from certify._core.data_warnings import DataWarning

from .auditing import audit
from .checks import warn_about
from .comparison import Comparison
from .gate import doubts, failures
from .parts import as_name
from .report import Report, load_report
from .summary import editable_threat

__all__ = [
    "Comparison",
    "DataWarning",
    "Report",
    "as_name",
    "audit",
    "doubts",
    "editable_threat",
    "failures",
    "load_report",
    "warn_about",
]
