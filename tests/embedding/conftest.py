"""Small encoders with random weights, saved as the hub saves real ones."""

import string

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants
from PIL import Image

from tests.cli.conftest import certify as command  # noqa: F401

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def text_encoder(tmp_path_factory):
    """It reads 60 letters, and is blind to their case."""
    folder = tmp_path_factory.mktemp("encoders") / "letters"
    signs = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *signs, *(f"##{sign}" for sign in signs), *".?"]
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(tokens), intermediate_size=16, max_position_embeddings=62, **SIZES
    )
    transformers.BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(tokens))
    return folder


@pytest.fixture(scope="session")
def image_encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders") / "patches"
    torch.manual_seed(0)
    config = transformers.Dinov2Config(image_size=16, patch_size=4, initializer_range=0.3, **SIZES)
    transformers.Dinov2Model(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 16}, "crop_size": 16}'
    )
    return folder


@pytest.fixture
def pets(tmp_path):
    """Two classes of 20 pictures. The last cat is a copy of the first dog in another format."""
    generator = np.random.default_rng(0)
    for label in ("cat", "dog"):
        (tmp_path / "pets" / label).mkdir(parents=True)
        for number in range(20):
            picture = Image.fromarray(generator.integers(256, size=(4, 4, 3), dtype=np.uint8))
            picture = picture.resize((20 + number, 30)).convert(["RGB", "L", "RGBA", "P"][number % 4])
            picture.save(tmp_path / "pets" / label / f"{number:02}.{'JPG' if number % 4 == 1 else 'png'}")
    with Image.open(tmp_path / "pets/dog/00.png") as dog:
        dog.save(tmp_path / "pets/cat/copy.bmp")
    return tmp_path / "pets"
