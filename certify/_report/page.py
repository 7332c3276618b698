"""The report as one page with nothing to fetch."""

import base64
import hashlib
import html
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from certify._core.wording import confidence, counted, percent_down, radius_up
from certify._triggers import NO_PROOF

from . import findings, item_words, sentences
from .charts import floor_chart, frontier_chart, tradeoff_chart
from .contents import Contents

if TYPE_CHECKING:
    from jinja2 import Template

# In most typefaces "l2" reads as twelve.
_NORM_SYMBOLS = {"l1": "\u2113\u2081", "l2": "\u2113\u2082", "linf": "\u2113\u221e", "cosine": "cosine"}
_ROWS_SHOWN = 1000
_CLASSES_SHOWN = 30


def page(report: Contents) -> str:
    noise = report.noise
    return _template().render(
        report=report,
        say=sentences,
        harmless=item_words.harmless_line(report),
        bounds=findings,
        norm=_NORM_SYMBOLS[report.norm],
        floor_chart=floor_chart(report),
        frontier_chart=frontier_chart(noise) if noise is not None and noise.frontier else None,
        tradeoff_chart=report.tradeoff and tradeoff_chart(report, report.tradeoff),
        no_proof=NO_PROOF,
        script=(script := files(__package__).joinpath("templates/page.js").read_text(encoding="utf-8")),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        rows=report.rows[:_ROWS_SHOWN],
        classes=report.classes[:_CLASSES_SHOWN],
    )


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
