"""A threat as a TOML file that people edit."""

import re
import tomllib
from pathlib import Path

import tomli_w

from certify._core.limits import MAX_DEPTH, MB, PastLimit, read_limited, require_parsed_depth, too_deep
from certify._core.saving import PathLike

from .threat import Threat, threat_of_record

MAX_BYTES = 16 * MB
_EXPLANATION = (
    "# A column moves by its budget times the radius; one with no budget is fixed.",
    "# An attacker sets the free columns to anything. No model sees those ignored.",
    "# To use a rule, take the mark from its example, and put in your own names.",
)
_RULES = (
    '# sources = ["fraud"]    # only rows with these labels attack',
    '# target = "fine"        # only this answer is a success',
    "# max_changes = 2        # the most columns that one attack changes",
)
_FRACTIONS = "# whole = false          # lets columns of integers move by fractions"
_RULES_BY_COLUMN = (
    "# debt = [-1000, 0]      # a budget for one way: the least and greatest change",
    "# [bounds]",
    "# debt = [0, inf]",
    "# [choices]",
    '# job = ["cook", "nurse"]',
    "# [derived]",
    '# ratio = "debt / income"',
)

# Each dot in a key opens a table, and tomllib's work grows with the square of their number.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")


def read_threat(path: PathLike) -> Threat:
    content = read_limited(Path(path), MAX_BYTES, "a threat file")
    try:
        text = content.decode("utf-8-sig")
        if _DEEP_KEY.search(text):
            raise too_deep(path)
        record = tomllib.loads(text)
        require_parsed_depth(record, path)
        return threat_of_record({"whole": None} | record)
    except PastLimit:
        raise
    except RecursionError:
        raise too_deep(path) from None
    except (ValueError, TypeError, OverflowError, KeyError) as error:
        reason = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a valid threat file: {reason!s:.300}") from None


def threat_file(threat: Threat, columns: tuple[str, ...] | None = None) -> str:
    """Write a threat as TOML.

    Given `columns`, it is a guess for the user to edit. A plain radius then becomes a budget for each column,
    whole steps are left to the default if the guess has budgets, and the rules follow as examples.
    """
    record = threat._record()
    if threat.budgets is None and columns and threat.radius and threat.norm != "cosine":
        budgets = {name: threat.radius for name in columns if name not in threat.free}
        record |= {"radius": 1, "budgets": budgets}
    del record["bounds"]  # No guessed threat has any.
    record["whole"] = threat.whole if threat._has_budgets else threat.whole or False
    if is_default := columns is not None and threat.budgets is not None:
        del record["whole"]
    text = tomli_w.dumps({name: value for name, value in record.items() if value is not None})
    # TOML allows characters in a name that would steer a terminal, or be invisible in it.
    lines = (
        "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in line)
        for line in text.split("\n")
    )
    entries = list(filter(None, lines))
    if columns is None or "[budgets]" not in entries:
        return "\n".join([*_EXPLANATION[:-1], *entries])
    # In TOML, the plain entries must come before the first table.
    start = entries.index("[budgets]")
    unused = [
        line for line in (*_RULES, *([_FRACTIONS] if is_default else ())) if line.split()[1] not in record
    ]
    return "\n".join([*_EXPLANATION, *entries[:start], *unused, *entries[start:], *_RULES_BY_COLUMN])
