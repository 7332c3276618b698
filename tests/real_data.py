import os
from functools import cache

import pytest

from bench import data


@cache
def real_data(name):
    """A real data set, read-only. Where it is missing the test skips, except in CI."""
    try:
        arrays = data.load(name)
    except FileNotFoundError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"{error.filename} is missing; docs/development.md says how to get it")
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


def real_file(name):
    if not (path := data.DATA_FOLDER / name).exists() and os.environ.get("CI") != "true":
        pytest.skip(f"{path} is missing; docs/development.md says how to get it")
    return path
