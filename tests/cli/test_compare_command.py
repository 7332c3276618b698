import numpy as np
import pytest

import certify as library
from tests.report.tables import noisy_square

X, Y, TRUTH = noisy_square()


@pytest.fixture
def reports(certify):
    for name, labels, radius in [
        ("noisy", Y, 15),
        ("clean", TRUTH, 15),
        ("wider", Y, 20),
        ("flat", np.zeros(400), 15),
    ]:
        library.audit(X, labels, radius).save(f"{name}.json")


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("clean.json noisy.json", 0, ""),
        ("clean.json noisy.json --fail-rise 5%", 1, "the floor rose"),
        ("clean.json noisy.json --fail-rise 90%", 0, ""),
        ("noisy.json clean.json --fail-rise 0", 0, ""),
        ("noisy.json wider.json --fail-rise 0", 3, "different threats"),
        ("noisy.json flat.json --fail-rise 0", 3, "one class"),
        ("noisy.json train.csv", 2, "not a report"),
    ],
)
def test_the_gate(certify, reports, line, code, words):
    run = certify(f"compare {line}")
    assert (run.code, words in run.err, bool(run.err)) == (code, True, bool(words))


def test_it_shows_both_audits_and_the_rows_that_were_fixed(certify, reports):
    old, new = map(library.load_report, ("noisy.json", "clean.json"))
    words = certify("compare noisy.json clean.json").words
    assert f"vulnerable rows {old.floor.n_vulnerable} of 80 {new.floor.n_vulnerable} of 80" in words
    assert f"re-check: {len({row.index for row in old.rows} - {row.index for row in new.rows})} rows" in words
