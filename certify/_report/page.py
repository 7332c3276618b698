"""A report's sections as one page with nothing to fetch."""

import base64
import hashlib
import html
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from certify._core.wording import counted, percent_down, radius_up
from certify._threat import within

from . import text
from .header import Header
from .sections import CLASSES_SHOWN, Headline, PageRegion, Section, Topic

if TYPE_CHECKING:
    from jinja2 import Template


def page(header: Header, sections: list[Section]) -> str:
    opening, shown = text.opening(sections), [section for section in sections if section.template]
    in_order = sorted(shown, key=lambda section: section.page_region)
    script = files(__package__).joinpath("templates/page.js").read_text(encoding="utf-8")
    return _template().render(
        header=header,
        title=_title(header, opening[0]),
        opening=opening,
        reach=within(header.threat, radius_up).removesuffix(","),
        main_topic=text.main_headline(sections).topic,
        sections=shown,
        before_bounds=[section for section in in_order if section.page_region < PageRegion.DETAILS],
        after_bounds=[section for section in in_order if section.page_region == PageRegion.DETAILS],
        warnings=text.warnings(sections),
        has_bounds=any(section.has_bound_to_show for section in sections),
        findings=text.findings(sections),
        assumptions=text.assumptions(sections),
        delta_line=text.delta_line(header, sections),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _title(header: Header, first: Headline) -> str:
    if first.topic == Topic.FLOOR:
        return f"Risk floor {first.figure} at radius {radius_up(header.threat.radius)}"
    return f"{first.figure} {first.caption}" if first.figure else "Audit"


def notebook_frame(page: str) -> str:
    """Wrap the page in a frame, which keeps its styles and the notebook's apart."""
    style = "width:100%;height:44rem;border:0"
    source = html.escape(page)
    return f'<iframe sandbox="allow-scripts" title="Audit" style="{style}" srcdoc="{source}"></iframe>'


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
        "counted": counted,
        "radius": radius_up,
        "number": format,
    }
    environment.globals |= {"Topic": Topic, "CLASSES_SHOWN": CLASSES_SHOWN}
    return environment.get_template("page.html")
