"""Every forgery here carries a right checksum, as a forger's would."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import certify
from certify._certificates.storing import checksum, read_certificate, write_certificate
from tests.floor.strategies import is_vulnerable, norms, radii, tables

SAMPLES = Path(__file__).parent / "samples"
# A line with every fourth label flipped, and ten copies of one far row that carry both labels.
X = np.array([[i, 3 * (i % 2)] for i in range(40)] + [[100, 0]] * 10)
y = np.array(["b" if i % 4 == 0 else "a" for i in range(50)])
TEST = {"X_test": np.array([[0.5, 1], [21, 2], [70, 0], [100, 1]]), "y_test_clean": ["a", "a", "a", "b"]}
RESULTS = {
    "held_out": lambda: certify.risk_floor(X, y, 3),
    "labelled": lambda: certify.risk_floor(X, y, 2.5, norm=2, fitted=np.arange(50) != 4, **TEST),
    "curve": lambda: certify.risk_curve(X, y, norm=1, scale="std", rng=7),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "certificate.json"


def forge(path, name, change):
    path.unlink(missing_ok=True)  # An earlier forgery may no longer pass for a certificate.
    RESULTS[name]().save(path)
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))


def put(*keys, value):
    def change(document):
        for key in keys[:-1]:
            document = document[key]
        document[keys[-1]] = value(document[keys[-1]]) if callable(value) else value

    return change


def test_an_old_certificate_whose_left_out_rows_stretched_its_scale_is_refused():
    with pytest.raises(certify.InvalidCertificate, match="measured on rows that it leaves out"):
        certify.verify(SAMPLES / "curve.json", X, y)


@pytest.mark.parametrize("name", ["held_out", "labelled"])
def test_files_of_format_version_1_still_verify(name):
    claim, result = certify.verify(SAMPLES / f"{name}.json", X, y, **TEST), RESULTS[name]()
    assert claim.lower_bound == result.lower_bound > 0
    assert str(claim) == str(result)


@given(tables(), radii, norms, st.sampled_from([0, 1, 2]), st.sampled_from([None, "range", "std"]))
def test_whatever_is_saved_verifies(path, data, radius, norm, n_test_arrays, scale):
    X, y, *test_arrays = data
    test = dict(zip(["X_test", "y_test_clean"], test_arrays[:n_test_arrays], strict=False))
    floor = certify.risk_floor(X, y, radius, norm=norm, scale=scale, **test)
    curve = certify.risk_curve(X, y, norm=norm, scale=scale, **test)
    for result in (floor, curve):
        result.save(path)
        claim = certify.verify(path, np.asfortranarray(X, float), y.tolist(), **test)
        assert (claim.lower_bound, claim.radius, claim.norm) == (result.lower_bound, result.radius, norm)
        assert claim.assumptions == result.assumptions
    assert claim.at(radius) == curve.at(radius)


@given(tables(), radii, st.data())
def test_no_choice_of_witnesses_proves_a_probe_that_is_not_vulnerable(path, data, radius, draws):
    X, y, X_test, _ = data
    floor = certify.risk_floor(X, y, radius, X_test=X_test)
    for probe in np.flatnonzero(~is_vulnerable(X, y, X_test, None, radius, "linf"))[:2]:
        floor.witnesses[probe] = draws.draw(st.tuples(*[st.integers(0, len(X) - 1)] * 2))
        object.__setattr__(floor, "n_vulnerable", floor.n_vulnerable + 1)
        floor.save(path)
        with pytest.raises(certify.InvalidCertificate, match=r"the proof (uses|does|lies)"):
            certify.verify(path, X, y, X_test=X_test)


def probe_as_witness(document):
    document["witnesses"][0][0] = document["split"]["probes"][0]


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("held_out", put("claim", "n_vulnerable", value=lambda count: count + 1), "disagree on n_vulnerable"),
        ("held_out", put("claim", "n_probes", value=9), "disagree on n_probes"),
        (
            "held_out",
            put("claim", "lower_bound", value=lambda bound: bound + 1e-6),
            "disagree on lower_bound",
        ),
        ("held_out", put("claim", "delta", value=0.01), "disagree on lower_bound"),
        ("held_out", put("claim", "radius", value=2.9), "outside the radius"),
        ("held_out", put("claim", "norm", value="l1"), "outside the radius"),
        ("held_out", put("claim", "n_left_out", value=0), "disagree on n_left_out"),
        ("held_out", put("claim", "held_out", value=False), "disagree on held_out"),
        ("held_out", put("claim", "assumptions", value=lambda all: all[1:]), "disagree on assumptions"),
        ("held_out", put("claim", "upper_bound", value=0.1), "exactly the entries"),
        ("held_out", put("claim ", value={"lower_bound": 0.99}), "unknown entries"),
        ("held_out", put("split", "unfitted", value=[]), "the split must have exactly"),
        ("held_out", put("split", "seed", value=1), "does not follow from its seed"),
        (
            "held_out",
            put("split", "probes", value=lambda probes: probes[:-1]),
            "does not follow from its seed",
        ),
        ("held_out", put("witnesses", value=lambda rows: rows[:-1]), "not one entry for each test row"),
        (
            "held_out",
            put("witnesses", value=lambda rows: [*rows, rows[0]]),
            "not one entry for each test row",
        ),
        ("held_out", put("split", "probes", value=lambda probes: [*probes, 49]), "does not follow"),
        ("held_out", put("witnesses", 0, value=lambda pair: pair[:1] * 2), "not carry a different label"),
        ("held_out", put("witnesses", 0, 1, value=-1), "disagree on n_vulnerable"),
        ("held_out", probe_as_witness, "uses a held-out"),
        ("labelled", put("witnesses", 3, value=[41]), "contradicts an identical row"),
        ("labelled", put("witnesses", 0, value=[4]), "unfitted row"),
        ("labelled", put("witnesses", 0, value=[1]), "not carry a different label"),
        ("labelled", put("witnesses", 0, value=[8]), "outside the radius"),
        ("labelled", put("split", "unfitted", value=[]), "disagree on n_anchors"),
        ("labelled", put("claim", "labelled", value=False), "disagree on labelled"),
        ("curve", put("claim", "radii", 0, value=0.0), "disagree on radii"),
        ("curve", put("claim", "radii", value=lambda radii: [radii[0] / 2, *radii]), "disagree on radii"),
        ("curve", put("claim", "lower_bounds", value=lambda all: [*all[1:], 1]), "disagree on lower_bounds"),
        ("curve", put("divisors", 0, value=1000), "not those of the training rows"),
        ("curve", put("divisors", 0, value=0), "not those of the training rows"),
        ("curve", put("divisors", value=[[0.1], [0.1]]), "not those of the training rows"),
        ("curve", put("claim", "lower_bounds", value=lambda all: [all] * 99), "disagree on lower_bounds"),
        ("curve", put("claim", "scale", value=None), "divisors"),
        ("curve", put("kind", value="other"), "kind 'other' is unknown"),
        ("curve", put("version", value=4), "format version 4"),
        ("curve", put("format", value="other"), "not a certificate"),
        *(
            ("held_out", put("witnesses", 0, 0, value=bad), "not rows of X")
            for bad in (50, -2, 1.0, True, "1")
        ),
    ],
)
def test_forgeries_are_refused_with_the_reason(path, name, change, reason):
    forge(path, name, change)
    with pytest.raises(certify.InvalidCertificate, match=reason):
        certify.verify(path, X, y, **TEST)


def test_an_edit_that_leaves_the_claim_true_is_refused_too(path):
    RESULTS["held_out"]().save(path)
    path.write_text(path.read_text().replace('"radius": 3.0', '"radius": 3.5'))
    with pytest.raises(certify.InvalidCertificate, match="changed after it was written"):
        certify.verify(path, X, y)


@pytest.mark.parametrize("name", RESULTS)
def test_junk_in_any_entry_is_refused(path, name):
    RESULTS[name]().save(path)
    sample = json.loads(path.read_text())
    places = [(key,) for key in sample if key != "checksum"]
    places += [(key, inner) for key in ("claim", "data", "split") for inner in sample[key]]
    for keys in places:
        for junk in ("x", -1, 10**400, [[1], 2], {"a": 1}):
            forge(path, name, put(*keys, value=junk))
            with pytest.raises(certify.InvalidCertificate):
                certify.verify(path, X, y, **TEST)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: b"",
        lambda text: b"[]",
        lambda text: b"\x80\x04\x95",
        lambda text: b"[" * 100_000,
        lambda text: text.replace(b'"witnesses"', b'"others"'),
        lambda text: text.replace(b'"radius": 3.0', b'"radius": NaN'),
        lambda text: text.replace(b'"radius": 3.0', b'"radius": 0.1, "radius": 3.0'),
    ],
)
def test_malformed_files_are_refused(path, damage):
    path.write_bytes(damage((SAMPLES / "held_out.json").read_bytes()))
    with pytest.raises(certify.InvalidCertificate, match=r"not a certificate|malformed"):
        certify.verify(path, X, y)


def test_an_editor_may_lay_the_file_out_again(path):
    RESULTS["curve"]().save(path)
    document = json.loads(path.read_text())
    path.write_text(json.dumps(document, indent=4, sort_keys=True), encoding="utf-8-sig", newline="\r\n")
    assert certify.verify(path, X, y).scale == "std"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"X": X + (np.arange(50) == 30)[:, None]}, "X is not the data"),
        ({"X": X[::-1], "y": y[::-1]}, "X is not the data"),
        ({"y": np.where(np.arange(50) == 30, "b", y)}, "y is not the data"),
        ({"X_test": TEST["X_test"] + 1e-9}, "X_test is not the data"),
        ({"y_test_clean": ["a"] * 4}, "y_test_clean is not the data"),
        ({"X_test": None}, "made with X_test"),
        ({"y_test_clean": None}, "made with y_test_clean"),
    ],
)
def test_other_data_is_refused(change, reason):
    with pytest.raises(certify.InvalidCertificate, match=reason):
        certify.verify(SAMPLES / "labelled.json", **{"X": X, "y": y, **TEST, **change})


def test_the_training_set_as_probes_is_refused(path):
    with pytest.warns(UserWarning, match="X_test equals X"):
        certify.risk_floor(X, y, 3, X_test=X).save(path)
    with pytest.raises(certify.InvalidCertificate, match="test row is a training row"):
        certify.verify(path, X, y, X_test=X)


def test_a_distance_that_vanishes_when_squared_proves_nothing(path):
    rows, probes = np.array([[0], [1e-200]]), [[2e-200]]
    certify.risk_floor(rows, [0, 1], 1e-100, X_test=probes).save(path)
    document = json.loads(path.read_text())
    document["claim"] |= {"norm": "l2", "radius": 1e-300}
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))
    with pytest.raises(certify.InvalidCertificate, match="too close"):
        certify.verify(path, rows, [0, 1], X_test=probes)


def test_how_a_file_was_read_is_kept_beside_the_claim(path):
    write_certificate(path, RESULTS["held_out"]()._document(), reading={"label": "espèce"})
    assert read_certificate(path)["reading"] == {"label": "espèce"}
    assert certify.verify(path, X, y).radius == 3


def test_checking_loads_no_kernel():
    arguments = str(SAMPLES / "held_out.json"), X.tolist(), y.tolist()
    script = (
        f"import sys, certify; certify.verify{arguments}; "
        "print({'numba', 'cupy', 'certify_kernels.cpu'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
