import os
from functools import cache

import pytest

from bench import data

SHUFFLES = {
    "shuttle": "0fae67998f5254b6",
    "letter": "5ec2047a17be4a19",
    "skin": "8cecfcba52a26654",
    "cifar10n_features": "dbf960a55baa3067",
}
"""The digests of the copies on which the tests' counts and limits were found."""


@cache
def real_data(name):
    """Read-only arrays. The test skips on another shuffle and, except in CI, where they are missing."""
    try:
        arrays = data.load(name)
    except FileNotFoundError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"{error.filename} is missing; docs/development.md says how to get it")
    if name in SHUFFLES and (found := data.digest(arrays)) != SHUFFLES[name]:
        pytest.skip(
            f"this {name} is another shuffle ({found}) than the one that was counted ({SHUFFLES[name]})"
        )
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


def real_file(name):
    if not (path := data.DATA_FOLDER / name).exists() and os.environ.get("CI") != "true":
        pytest.skip(f"{path} is missing; docs/development.md says how to get it")
    return path
