import doctest
from pathlib import Path


def test_the_examples_of_the_manual_print_what_it_shows():
    page = Path(__file__).parents[2] / "docs" / "backdoors.md"
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testfile(
        str(page), module_relative=False, optionflags=flags, encoding="utf-8"
    )
    assert attempted and not failed
