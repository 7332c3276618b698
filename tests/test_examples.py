"""The examples in the README, the manual and the docstrings print what they show."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def with_examples(paths):
    return sorted(str(path.relative_to(ROOT)) for path in paths if ">>>" in path.read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", with_examples([ROOT / "README.md", *ROOT.glob("docs/*.md")]))
def test_page(page):
    failed, tried = doctest.testfile(str(ROOT / page), False, optionflags=FLAGS, encoding="utf-8")
    assert tried > failed == 0


@pytest.mark.parametrize("source", with_examples(ROOT.glob("certify/**/*.py")))
def test_docstrings(source):
    module = import_module(source.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
    failed, tried = doctest.testmod(module, optionflags=FLAGS)
    assert tried > failed == 0
