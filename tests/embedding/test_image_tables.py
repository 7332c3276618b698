"""The commands take a table of paths as they take a folder of images."""

import json
from pathlib import Path

import pandas as pd

from tests.cli.conftest import certify  # noqa: F401


def test_a_table_of_paths_is_audited_verified_searched_and_repaired(certify, image_encoder, pets):  # noqa: F811
    paths = sorted(path.relative_to(pets) for path in pets.glob("*/*"))
    table = pd.DataFrame({"file": paths, "label": [path.parts[0] for path in paths]})
    table.to_csv("t.csv", index=False)
    data, encoder = "t.csv --image-folder pets", f"--encoder {image_encoder}"
    report = json.loads(certify(f"audit {data} {encoder} --json --certificate c.json").out)
    assert report == json.loads(certify(f"audit pets {encoder} --json").out) | {"data": report["data"]}
    assert certify(f"verify c.json {data}").code == certify(f"triggers {data}").code == 0
    run = certify(f"repair {data} {encoder} --radius 0.001 --no-compare --out u.csv")
    assert run.code == 0, run.err
    assert set(Path("u.csv").read_text().splitlines()) <= set(Path("t.csv").read_text().splitlines())
