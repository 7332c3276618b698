from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from certify import PartitionClassifier, RadiusVoteClassifier, poison_tolerance

TEXTS = [f"{word} {'x' * (n % 7)} {n}" for n in range(15) for word in ("aaa aa", "zzz zz")]
LABELS = ["a", "z"] * 15


def test_a_long_inserted_text_changes_no_other_texts_features(text_encoder):
    def digests(texts):
        model = PartitionClassifier(n_parts=3, encoder=text_encoder, cache=False)
        return model._training_set(texts, ["a"] * len(texts)).digests

    assert np.array_equal(digests(TEXTS), digests([*TEXTS, "b c d " * 9])[:-1])


def test_texts_from_the_command_to_a_saved_model_and_back(command, text_encoder, image_encoder):
    table = pd.DataFrame({"body": TEXTS, "label": LABELS})
    table.to_csv("texts.csv", index=False)
    assert (
        command(f"train texts.csv --text body --parts 3 --encoder {text_encoder} --out model.npz").code == 0
    )
    assert "if you trust that, give --encoder" in command("predict model.npz texts.csv").err
    assert (
        "was trained with revision" in command(f"predict model.npz texts.csv --encoder {image_encoder}").err
    )
    run = command(f"predict model.npz texts.csv --label label --radius 1e-6 --encoder {text_encoder}")
    model = PartitionClassifier(n_parts=3, encoder=text_encoder).fit(TEXTS, LABELS)
    expected = poison_tolerance(model, TEXTS, LABELS, 1e-6)
    assert expected.accuracy(1) > 0.5
    assert expected.sentence in run.words
    assert "between the encoder's features" in run.words


@pytest.mark.parametrize("is_network", [True, False])
def test_images_from_the_command(command, image_encoder, pets, is_network):
    encoder = image_encoder if is_network else "gradients"
    assert command(f"train {pets} --vote-radius 1e-6 --encoder {encoder} --out model.npz").code == 0
    command(f"predict model.npz {pets / 'dog'} --encoder {encoder} --out found.csv")
    found = pd.read_csv("found.csv", encoding="utf-8-sig")
    # The first dog's only other voter is its copy among the cats, which wins the tie.
    assert found["prediction"].tolist() == ["cat"] + ["dog"] * 19
    assert found["tolerance"].tolist() == [0] * 20


def test_strings_are_never_taken_for_paths(pets):
    paths = sorted(map(str, Path(pets).glob("*/*")))
    with pytest.raises(TypeError, match="give them as pathlib"):
        RadiusVoteClassifier(0.1).fit(paths, [Path(path).parent.name for path in paths])
