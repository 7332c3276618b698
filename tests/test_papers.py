"""docs/papers.md leaves no result out, and none without a status."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[1] / "docs" / "papers.md").read_text(encoding="utf-8")
STATUSES = {"ran", "reduced scale", "did not run", "nothing to run"}


def results(paper):
    section = PAGE.split(f"## {paper}")[1].split("\n## ")[0]
    return [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")][1:]


def numbers(paper, kinds):
    names = (
        re.sub(r"\(.*?\)|CIFAR-10|A\.\d|, .*=.*", "", row[0])
        for row in results(paper)
        if re.match(kinds, row[0])
    )
    return {int(number) for name in names for number in re.findall(r"\b\d+", name)}


def test_every_row_has_a_status():
    assert {row[-1].lstrip("| ") for paper in ("Paleka", "Manoj") for row in results(paper)} == STATUSES


def test_every_number_of_both_papers_has_a_row():
    statements = "Theorem|Corollary|Proposition|Lemma|Example|Claim"
    assert numbers("Paleka", statements) == set(range(1, 13))
    assert numbers("Paleka", "Figure") == set(range(1, 9))
    assert numbers("Manoj", statements) == set(range(19, 35))
    assert numbers("Manoj", "Table") == set(range(1, 14))
