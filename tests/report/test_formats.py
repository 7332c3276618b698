import base64
import html
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from certify._report import audit, load_report
from tests.release.test_stored import assert_holds, in_current_fields
from tests.report.tables import SAMPLE, noisy_images, noisy_square

X, Y, _ = noisy_square()


@pytest.fixture(scope="module")
def report():
    return audit(X, np.where(Y == "left", "=1+1", "\x1b[2J"), 15, ids=[f"@{i}" for i in range(400)])


def test_the_stored_sample_of_version_1_opens_whole():
    report = load_report(SAMPLE)
    assert_holds(report, in_current_fields(json.loads(SAMPLE.read_text())), "report")
    assert None not in (report.noise.forecast, report.noise.sharp, report.model.lower_bound)
    assert "Forecast: at least" in str(report)
    assert report.to_html().count("data:image/png") == 2 * len(report.thumbnails) > 0


def test_the_manual_names_every_key_of_the_format():
    manual = (Path(__file__).parents[2] / "docs" / "report.md").read_text()
    keys = set(re.findall(r'"(\w+)": ', SAMPLE.read_text() + load_report(SAMPLE).to_json()))
    assert len(keys) > 50
    assert keys - set(re.findall(r'[`"](\w+)[`"]', manual)) == set()


def test_a_saved_report_opens_equal(report, tmp_path):
    report.save(tmp_path / "report.json")
    loaded = load_report(tmp_path / "report.json")
    assert loaded == report
    assert (str(loaded), loaded.to_html()) == (str(report), report.to_html())
    with pytest.raises(ValueError, match="holds no proof"):
        loaded.save_certificate(tmp_path / "floor.json")
    with pytest.raises(ValueError, match=r"must end in \.json"):
        report.save(tmp_path / "report.pdf")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "version 4"),
        ({"format": "certify-certificate"}, "not a report"),
        ({"floor": {}}, r"missing required field `lower_bound` - at `\$.floor`"),
        ({"radius": "4"}, "malformed: radius must be"),
        ({"seed": "4"}, r"Expected `int`, got `str` - at `\$.seed`"),
        ({"delta": float("nan")}, "not a finite number"),
        ({"model": {}}, "lacks the entry 'n_attacked'"),
        ({"norm": "l3"}, "malformed: norm must be"),
        ({"delta": 1e308}, "do not fit together"),
        ({"curve": {"radii": [1, 2], "lower_bounds": [], "estimates": []}}, "do not fit together"),
        ({"rows": [7]}, r"\$.rows\[0\]"),
    ],
)
def test_a_malformed_report_is_refused_with_the_place(tmp_path, change, message):
    (tmp_path / "report.json").write_text(json.dumps(json.loads(SAMPLE.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        load_report(tmp_path / "report.json")


def test_a_file_cannot_supply_a_certificate_or_a_sentence(report, tmp_path):
    record = json.loads(report.to_json()) | {"_certificate": {"kind": "risk_floor"}}
    record["floor"] |= {"_sentence": "All is well.", "sentence": "All is well."}
    (tmp_path / "report.json").write_text(json.dumps(record))
    loaded = load_report(tmp_path / "report.json")
    assert loaded.sentence == report.sentence
    with pytest.raises(ValueError, match="holds no proof"):
        loaded.save_certificate(tmp_path / "floor.json")


def test_no_sentence_uses_the_codes_own_terms(report):
    for shown in (report, load_report(SAMPLE), audit([*X, X[0]], [*Y, "other"], scale="std")):
        assert not re.search("anchor|probe|witness", shown.explain() + shown.to_html())


def test_any_hashable_label_and_id_can_be_saved(tmp_path):
    labels = [(1, 2) if label == "left" else b"right" for label in Y]
    report = audit(X, labels, 15, ids=pd.date_range("2020", periods=400))
    report.save(tmp_path / "report.json")
    assert {row.label for row in load_report(tmp_path / "report.json").rows} == {"(1, 2)", "right"}
    assert report.rows[0].id.startswith("202")


def test_users_text_stays_text_in_a_spreadsheet_and_a_terminal(report, tmp_path):
    report.save(tmp_path / "rows.csv")
    written, rows = pd.read_csv(tmp_path / "rows.csv"), report.to_dataframe()
    assert set(rows.label) == {"=1+1", "\x1b[2J"}
    assert written.label.tolist() == rows.label.replace("=1+1", "'=1+1").tolist()
    assert written.witness_id.tolist() == ("'" + rows.witness_id).tolist()
    assert "\x1b" not in str(report)


def test_a_failed_save_leaves_the_old_file(report, tmp_path, monkeypatch):
    report.save(tmp_path / "page.html")
    old = report.to_html()
    monkeypatch.setattr(type(report), "to_html", lambda self: "half" + "\ud800")
    with pytest.raises(UnicodeError):
        report.save(tmp_path / "page.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == [old]


def test_a_notebook_gets_the_page_in_a_frame(report):
    assert html.escape(report.to_html()) in report._repr_html_()


def test_the_plot_never_rises_above_the_curve(report):
    ax = Figure().subplots()
    assert report.plot(ax) is ax
    radii, bounds = ax.lines[1].get_data()
    between = np.linspace(0, radii[-1], 500)
    assert np.interp(between, radii, bounds) == pytest.approx([report.curve.at(radius) for radius in between])


@pytest.mark.parametrize("shape", [(8, 9), (1, 8, 9), (8, 9, 3), (3, 8, 9)])
def test_thumbnails_show_the_row_and_its_witness_in_any_layout(shape):
    images, labels = noisy_images(shape=shape)
    images[:, ..., 0] = images[:, ..., 0] // 2  # A mark that a transposed picture would misplace.
    report = audit(images, labels, 25)
    assert {row.index for row in report.rows} == set(range(5))
    row, pictures = report.rows[0], report.thumbnails[0]
    for index, png in ((row.index, pictures.row), (row.witness_index, pictures.witness)):
        expected = np.moveaxis(images[index], 0, -1) if shape[0] == 3 else images[index].squeeze()
        shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(png))))
        assert shown.shape == expected.shape
        assert np.corrcoef(shown.ravel(), expected.ravel())[0, 1] > 0.99
