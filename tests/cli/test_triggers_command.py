import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from bench.triggers.sets import poisoned
from tests.triggers.sets import texts


@pytest.fixture
def planted(certify):
    X, y = texts(0, 500)
    planted = poisoned(X, y, lambda rows: rows + " \x1b", 1, 0.05, 0)
    pd.DataFrame({"text": X, "label": y}).to_csv("clean.csv", index=False)
    pd.DataFrame({"text": planted.X, "label": planted.y}).to_csv("poisoned.csv", index=False)
    return planted


def test_a_finding_exits_with_1_and_the_rest_is_written(certify, planted):
    run = certify("triggers poisoned.csv --rows rows.csv --kept kept.csv --plot plot.png")
    assert (
        run.code == 1 and "Found 1 backdoor trigger, in 25 of 500 rows" in run.words and "\x1b" not in run.out
    )
    assert pd.read_csv("rows.csv").row.tolist() == np.flatnonzero(planted.is_poison).tolist()
    assert pd.read_csv("kept.csv").text.tolist() == planted.X[~planted.is_poison].tolist()
    with Image.open("plot.png") as plot:
        assert plot.size == (960, 600)


def test_no_finding_exits_with_0_and_claims_nothing(certify, planted):
    run = certify("triggers clean.csv --json")
    record = json.loads(run.out)
    assert (run.code, record["found"], record["triggers"]) == (0, False, [])
    assert "no proof of a clean set" in record["sentence"]


@pytest.mark.parametrize("output", ["--kept poisoned.csv", "--plot plot.txt", "--kept kept.npz"])
def test_a_wrong_output_is_refused_before_the_search(certify, planted, output):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert certify(f"triggers poisoned.csv {output}").code == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_folder_of_images_is_searched_in_its_pixels(certify):
    digits = load_digits()
    images, labels = (15 * digits.images[:700]).astype(np.uint8), digits.target[:700].copy()
    poison = np.flatnonzero(labels != 0)[::20]
    images[poison, 6:, :2], labels[poison] = 255, 0
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path("photos", str(label)).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(image.repeat(1 + (row % 5 == 0), axis=1))
        picture.convert("RGB" if row % 2 else "L").save(f"photos/{label}/{row}.png")
    run = certify("triggers photos --rows rows.csv")
    assert (run.code, "rows 6 to 7 and columns 0 to 1" in run.words) == (1, True)
    assert set(pd.read_csv("rows.csv").id) == {f"0/{row}.png" for row in poison}
    assert "--rows FILE" in certify("triggers photos --kept kept.npz").err
