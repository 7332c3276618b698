"""The report as one page with nothing to fetch."""

import base64
import hashlib
import html
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from certify._backdoors.triggers import NO_PROOF
from certify._core.wording import confidence, counted, percent_down, radius_up

from . import findings, item_words, model_words, sentences, summary
from .charts import floor_chart, frontier_chart, tradeoff_chart
from .contents import Contents

if TYPE_CHECKING:
    from jinja2 import Template

# In most typefaces "l2" reads as twelve.
_NORM_SYMBOLS = {"l1": "\u2113\u2081", "l2": "\u2113\u2082", "linf": "\u2113\u221e", "cosine": "cosine"}
_ROWS_SHOWN = 1000
_CLASSES_SHOWN = 30
_LEAST_DRAWN = 0.02
"""Beside a floor of 0, a chart that stays lower would look empty."""


def page(report: Contents) -> str:
    noise, tradeoff, leads = report.noise, report.tradeoff, summary.leads(report)
    has_curve = report.floor.lower_bound or max(report.curve.lower_bounds, default=0) >= _LEAST_DRAWN
    has_tradeoff = tradeoff is not None and (report.floor.lower_bound or tradeoff.lower_bound >= _LEAST_DRAWN)
    return _template().render(
        report=report,
        title=_title(report, leads[0]),
        leads=leads,
        floor_line=summary.floor_line(report),
        warnings=summary.warnings(report),
        say=sentences,
        model_words=model_words,
        model_classes=list(report.model.by_class.values())[:_CLASSES_SHOWN] if report.model else [],
        harmless=item_words.harmless_line(report),
        bounds=findings,
        norm=_NORM_SYMBOLS[report.norm],
        floor_chart=floor_chart(report) if has_curve else None,
        frontier_chart=frontier_chart(noise) if noise is not None and noise.frontier else None,
        tradeoff_chart=tradeoff_chart(report, tradeoff) if tradeoff and has_tradeoff else None,
        no_proof=NO_PROOF,
        script=(script := files(__package__).joinpath("templates/page.js").read_text(encoding="utf-8")),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        rows=report.rows[:_ROWS_SHOWN],
        classes=report.classes[:_CLASSES_SHOWN],
    )


def _title(report: Contents, lead: summary.Lead) -> str:
    if lead.topic == "floor":
        return f"Risk floor {lead.figure} at radius {radius_up(report.radius)}"
    return f"{lead.figure} {lead.caption}" if lead.figure else "Audit"


def notebook_frame(report: Contents) -> str:
    """A frame keeps the page's styles and the notebook's apart."""
    style = "width:100%;height:44rem;border:0"
    frame = html.escape(page(report))
    return f'<iframe sandbox="allow-scripts" title="Audit" style="{style}" srcdoc="{frame}"></iframe>'


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "at_least": percent_down,
        "confidence": confidence,
        "counted": counted,
        "radius": radius_up,
        "number": format,
    }
    return environment.get_template("page.html")
