"""`audit`, which gathers every bound that applies, and the report that shows them.

    audit                       checks the data and splits it once       report.py, checks.py, embedded.py
      | Context                 the scan, and the shares of delta        context.py
      | SearchedRows            a model's verdict and attack on each row searched.py
    each section measures its figures                                    sections/
      |
    Report                      a Header, and the sections' figures      report.py, header.py
      +-- summary, explanation  the sections' lines                      text.py
      +-- page                  their templates                          page.py, charts.py, templates/
      +-- JSON                  their figures                            storing.py
      +-- Comparison, the gate  their rules                              comparison.py

Only report.py names the sections. The modules after it walk through its list. training.py is `audit` for a
model that it first trains on the split.
"""

from certify._core.data_warnings import DataWarning

from .checks import warn_about
from .comparison import Comparison, failures, missing_evidence
from .header import as_name
from .report import Report, audit, load_report
from .sections.threat import editable_threat
from .sections.training import ModelFile
from .training import ModelKind, Trained, TrainingTask, audit_training

__all__ = [
    "Comparison",
    "DataWarning",
    "ModelFile",
    "ModelKind",
    "Report",
    "Trained",
    "TrainingTask",
    "as_name",
    "audit",
    "audit_training",
    "editable_threat",
    "failures",
    "load_report",
    "missing_evidence",
    "warn_about",
]
