"""A report's sections as text: the summary in about ten lines, and the explanation of everything."""

from certify._core.terminal import wrapped
from certify._core.wording import confidence

from .header import Header
from .sections import Finding, Headline, Section, Topic

_INDENT = 10
_NOTHING_FOUND = Headline(
    Topic.NOTHING, "This audit found nothing, which proves neither clean labels nor a robust model."
)


def main_headline(sections: list[Section]) -> Headline:
    """Choose the one finding that matters most, apart from any triggers."""
    offered = [line for section in sections for line in section.headlines() if line.topic != Topic.TRIGGER]
    return min(offered, key=lambda line: line.topic, default=_NOTHING_FOUND)


def opening(sections: list[Section]) -> list[Headline]:
    """List any triggers, which matter more than any risk, and then the main finding."""
    triggers = [line for section in sections for line in section.headlines() if line.topic == Topic.TRIGGER]
    main = main_headline(sections)
    return triggers if triggers and main.topic in (Topic.ROWS, Topic.NOTHING) else [*triggers, main]


def warnings(sections: list[Section]) -> list[str]:
    """List the warnings that the opening has not given."""
    said = [line.sentence for line in opening(sections)]
    return [warning for section in sections for warning in section.warnings() if warning not in said]


def findings(sections: list[Section]) -> list[Finding]:
    return [finding for section in sections for finding in section.findings()]


def assumptions(sections: list[Section]) -> dict[str, list[str]]:
    """List each assumption once, under the names of the bounds that rest on it."""
    users: dict[str, list[str]] = {}
    for finding in findings(sections):
        for sentence in finding.result.assumptions:
            users.setdefault(sentence, []).append(finding.name)
    grouped: dict[str, list[str]] = {}
    for sentence, names in users.items():
        grouped.setdefault(", ".join(names), []).append(sentence)
    return grouped


def delta_line(header: Header, sections: list[Section]) -> str:
    names = {claim: name for section in sections for claim, name in section.claim_names.items()}
    shares = [f"{share:g} for {names.get(claim, claim)}" for claim, share in header.delta_shares.items()]
    if len(shares) == 1:
        return f"The floor holds at all radii together with {confidence(header.delta)} confidence."
    return (
        f"The claims hold together with {confidence(header.delta)} confidence: the chance of error, "
        f"{header.delta:g}, is shared out as {', '.join(shares[:-1])} and {shares[-1]}."
    )


def summary(sections: list[Section]) -> str:
    topic = main_headline(sections).topic
    entries = [entry for section in sections for entry in section.summary_lines(topic)]
    entries += [("Warning:", warning) for warning in warnings(sections)]
    lines = [wrapped(f"{line.sentence} {line.detail}") for line in opening(sections)]
    lines += filter(None, (section.summary_table() for section in sections))
    lines += [wrapped(text, f"{label:{_INDENT}}", _INDENT) for label, text in entries if text]
    return "\n".join(lines)


def explanation(header: Header, sections: list[Section]) -> str:
    bounds = ["The bounds on the share fooled at this radius:"]
    bounds += [wrapped(finding.in_full, "  ", 4) for finding in findings(sections)]
    assumed = [wrapped(delta_line(header, sections))]
    for names, group in assumptions(sections).items():
        assumed += [wrapped(f"Assumed ({names}):"), *(wrapped(sentence, "  - ", 4) for sentence in group)]
    blocks = [block for section in sections for block in section.explanation() if block]
    return "\n\n".join([summary(sections), *blocks, "\n".join(bounds), "\n".join(assumed)])
