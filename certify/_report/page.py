"""The report as one page with no script, and nothing to fetch."""

import html
from functools import cache
from typing import TYPE_CHECKING

from certify._core.wording import confidence, counted, percent_down, radius_up

from . import findings, sentences
from .charts import floor_chart, frontier_chart
from .contents import Contents

if TYPE_CHECKING:
    from jinja2 import Template

# In most typefaces "l2" reads as twelve.
_NORM_SYMBOLS = {"l1": "\u2113\u2081", "l2": "\u2113\u2082", "linf": "\u2113\u221e", "cosine": "cosine"}
_ROWS_SHOWN = 200
_CLASSES_SHOWN = 30


def page(report: Contents) -> str:
    noise = report.noise
    return _template().render(
        report=report,
        say=sentences,
        bounds=findings,
        norm=_NORM_SYMBOLS[report.norm],
        floor_chart=floor_chart(report),
        frontier_chart=frontier_chart(noise) if noise is not None and noise.frontier else None,
        rows=report.rows[:_ROWS_SHOWN],
        classes=report.classes[:_CLASSES_SHOWN],
    )


def notebook_frame(report: Contents) -> str:
    """A frame keeps the page's styles and the notebook's apart."""
    style = "width:100%;height:44rem;border:0"
    return f'<iframe sandbox title="Audit" style="{style}" srcdoc="{html.escape(page(report))}"></iframe>'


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
