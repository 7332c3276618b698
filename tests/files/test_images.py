"""Folders of images and tables of their paths. No image is opened here, so the files are empty."""

import json
from pathlib import Path

import pytest

from certify import DataWarning, read_data
from tests.files.exports import annotation, task


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


@pytest.mark.parametrize(
    "folders",
    [
        "train/cat train/dog dev/cat dev/dog test/cat test/dog",
        "lernen/Katze lernen/Hund lernen/Maus prüfen/katze prüfen/hund",
        "a/a/cat a/a/dog b/b/cat b/b/dog",
        "fold1/cat/images fold1/dog/images fold2/cat/images fold2/dog/images",
        "everything/cat everything/dog",
        "train/cat dev/cat test/cat",
        "train/cat train/dog test",
        "Train_set/cat Train_set/dog Test_set",
        "seg_train/seg_train/cat seg_train/seg_train/dog seg_pred/seg_pred",
        "fold1/cat fold1/dog fold2/cat",
    ],
)
def test_splits_are_never_taken_for_classes(folders):
    make(*(f"root/{folder}/1.png" for folder in folders.split()))
    with pytest.raises(ValueError, match=r"look like splits.*test=.*as_written=True"):
        read_data("root")
    assert set(read_data("root", as_written=True).y) == {name.split("/")[0] for name in folders.split()}


@pytest.mark.parametrize("folders", ["cat/images dog/images", "cat/a cat/b dog/c dog/d", "cat/a cat/b dog"])
def test_a_class_may_have_subfolders(folders):
    make(*(f"root/{folder}/1.png" for folder in folders.split()))
    assert set(read_data("root").y) == {"cat", "dog"}


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("pictures/{}", {}),
        ("pictures\\{}", {}),
        ("set/pictures/{}", {}),
        ("{}", {"image_folder": "set/pictures"}),
        ("/data/upload/3/{}", {"image_folder": "set/pictures"}),
        ("/data/local-files/?d=pictures/{}", {"image_folder": "set"}),
    ],
)
def test_a_table_of_paths_gives_the_images(cell, options):
    make(*(paths := [Path("set/pictures/a.png"), Path("set/pictures/b.JPG")]))
    cells = [cell.format(path.name) for path in paths]
    Path("set/t.csv").write_text(f"file,label\n{cells[0]},cat\n{cells[1]},dog\n")
    data = read_data("set/t.csv", test="set/t.csv", **options)
    assert data.X.tolist() == data.X_test.tolist() == paths
    assert (data.y.tolist(), data.ids.tolist(), data.columns) == (["cat", "dog"], cells, None)
    Path("set/t.json").write_text(json.dumps([task(5, cells[0], annotation("cat"))]))
    assert read_data("set/t.json", test="set/pictures", **options).X.tolist() == paths[:1]


def test_beside_other_columns_the_images_are_read_on_request():
    make("a.png")
    Path("t.csv").write_text("file,width,label\na.png,5,cat\n")
    with pytest.warns(DataWarning, match="images='file'"):
        assert read_data("t.csv").columns == ("file", "width")
    assert read_data("t.csv", images="File").X.tolist() == [Path("a.png")]
    assert read_data("t.csv", categories="file", ignore="width").columns == ("file",)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("b.png", "line 3, column 'file': there is no file 'b.png'. 1 of the 2 .*image_folder="),
        ("", "line 3, column 'file': the path is empty"),
        ("https://example.org/b.png", "no image is downloaded"),
    ],
)
def test_a_missing_image_is_named(cell, message):
    make("a.png")
    Path("t.csv").write_text(f"file,label\na.png,cat\n{cell},dog\n")
    with pytest.raises(ValueError, match=message):
        read_data("t.csv")
