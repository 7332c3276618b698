"""The certificates and reports that commit 7d57a61 wrote still verify, and open with every value intact."""

import json

import numpy as np
import pytest

import certify
from tests.release import stored
from tests.release.stored import SAMPLES


def assert_holds(result, record, place):
    """Each stored value is the attribute of that name, at any depth."""
    if isinstance(record, dict):
        for name, value in record.items():
            part = result[name] if isinstance(result, dict) else getattr(result, name)
            assert_holds(part, value, f"{place}.{name}")
    elif isinstance(record, list):
        assert len(result) == len(record), place
        for index, value in enumerate(record):
            assert_holds(result[index], value, f"{place}[{index}]")
    else:
        # A confidence limit is computed again, and SciPy's releases differ in its last bits.
        is_computed = place.startswith("claim.lower_bound")
        assert result == (pytest.approx(record, rel=1e-9) if is_computed else record), place
        assert isinstance(result, bool | np.bool_) == isinstance(record, bool), place


def in_current_fields(record):
    """A report of version 1 or 2, with each value under the name that it has in the current format."""
    record = {name: value for name, value in record.items() if name not in ("format", "version")}
    record["threat"] = record.get("threat", {}) | {
        name: record.pop(name) for name in ("radius", "norm", "scale")
    }
    if record["model"]:
        model = record["model"] = dict(record["model"])
        model["n_rows"] = model.pop("n_attacked")
        record["retired"] = {"model.fitted_share": model.pop("fitted_share")}
    return record


@pytest.mark.parametrize("name", stored.CERTIFIED)
def test_a_certificate_verifies_with_its_claim(name):
    X, y, tested = stored.CERTIFIED[name]
    record = json.loads((SAMPLES / f"{name}.json").read_text())["claim"]
    claim = certify.verify(SAMPLES / f"{name}.json", X, y, **tested)
    assert len(claim.assumptions) >= len(record.pop("assumptions"))
    assert_holds(claim, record, "claim")
    assert claim.lower_bound > 0
    with pytest.raises(certify.InvalidCertificate):
        certify.verify(SAMPLES / f"{name}.json", X, np.roll(y, 1), **tested)


@pytest.mark.parametrize("name", stored.COMMANDS)
def test_the_command_reads_the_data_as_the_certificate_remembers(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    stored.write_tables(tmp_path)
    code = stored.run("verify", SAMPLES / f"{name}.json", *stored.COMMANDS[name][1].split())
    printed = capsys.readouterr()
    assert code == 0, printed.err
    assert "60 rows" in printed.out


@pytest.mark.parametrize("name", ["ignore", "images", "noise", "no-radius"])
def test_a_report_opens_whole_and_survives_saving_again(name, tmp_path, capsys):
    path = SAMPLES / f"report-{name}.json"
    record = json.loads(path.read_text())
    assert (record["format"], record["version"]) == ("certify-report", 1)
    report = certify.load_report(path)
    assert_holds(report, in_current_fields(record), "report")
    report.save(tmp_path / "again.json")
    assert certify.load_report(tmp_path / "again.json") == report
    assert report.to_dataframe()["row"].tolist() == [row["index"] for row in record["rows"]]
    assert stored.run("show", path) == 0
    assert capsys.readouterr().out.startswith(str(report))
    page = report.to_html()
    assert "</html>" in page
    assert all(pair["row"] in page for pair in record["thumbnails"])
