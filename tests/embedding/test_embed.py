import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import certify
from certify._embedding import picture_of
from certify._embedding.network import Network

TEXTS = ["where is my card?", "hi", "my card has not come", "hi", ""]
NOISE = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)


def copy_of(encoder, tmp_path, **files):
    folder = shutil.copytree(encoder, tmp_path / "copy")
    for name, content in files.items():
        path = folder / ("pooling/config.json" if name == "pooling" else f"{name}.json")
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content))
    return folder


def steps(*kinds):
    return [{"type": f"sentence_transformers.models.{kind}", "path": kind.lower()} for kind in kinds]


def test_the_default_text_encoder_gives_its_published_similarities():
    """The figures are those of the quick start of sentence-transformers."""
    X = certify.embed(["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."])
    assert X.shape == (3, 384) and X.dtype == np.float32
    expected = [[1, 0.6660, 0.1046], [0.6660, 1, 0.1411], [0.1046, 0.1411, 1]]
    np.testing.assert_allclose(X @ X.T, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("pooling", "pooled"),
    [
        (None, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.max(0)),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
    ],
)
def test_pooling_is_the_declared_one_and_ignores_padding(text_encoder, tmp_path, pooling, pooled):
    files = {"modules": steps("Transformer", "Pooling"), "pooling": pooling} if pooling else {}
    X = certify.embed(TEXTS, encoder=copy_of(text_encoder, tmp_path, **files))
    tokenizer = transformers.AutoTokenizer.from_pretrained(text_encoder)
    model = transformers.AutoModel.from_pretrained(text_encoder)
    for text, row in zip(TEXTS, X, strict=True):
        alone = pooled(model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].detach().numpy())
        np.testing.assert_allclose(row, alone / np.linalg.norm(alone), atol=1e-5)


def test_an_encoder_that_cannot_be_run_as_declared_is_refused(text_encoder, tmp_path):
    with pytest.raises(ValueError, match="asks for a Dense layer"):
        certify.embed(TEXTS, encoder=copy_of(text_encoder, tmp_path, modules=steps("Transformer", "Dense")))


def test_no_weight_is_made_up(text_encoder, tmp_path):
    config = json.loads((text_encoder / "config.json").read_text()) | {"num_hidden_layers": 2}
    with pytest.raises(ValueError, match="lacks weights"):
        certify.embed(TEXTS, encoder=copy_of(text_encoder, tmp_path, config=config))


def test_pickled_weights_are_not_loaded(text_encoder, tmp_path):
    folder = copy_of(text_encoder, tmp_path)
    (folder / "model.safetensors").unlink()
    torch.save({}, folder / "pytorch_model.bin")
    with pytest.raises(ValueError, match=r"needs config\.json and model\.safetensors"):
        certify.embed(TEXTS, encoder=folder)


def test_code_that_comes_with_a_model_is_not_run(text_encoder, tmp_path):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    folder = copy_of(text_encoder, tmp_path, config=config)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(ValueError, match="cannot load 'copy'"):
        certify.embed(TEXTS, encoder=folder)
    assert not (tmp_path / "ran").exists()


def test_with_no_network_the_error_says_how_to_bring_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(OSError, match=r"hf download facebook/dinov2-small --revision ed25f3a\w+ --local-dir"):
        certify.embed([NOISE])


def test_only_new_content_is_encoded(text_encoder, monkeypatch):
    seen, original = [], Network.of_texts
    monkeypatch.setattr(Network, "of_texts", lambda self, texts: seen.extend(texts) or original(self, texts))
    first = certify.embed(TEXTS, encoder=text_encoder)
    second = certify.embed(["new", *TEXTS[::-1]], encoder=text_encoder)
    assert sorted(seen) == sorted({*TEXTS, "new"})
    np.testing.assert_array_equal(second[:0:-1], first)


def test_the_cache_tells_encoders_and_edited_files_apart(text_encoder, image_encoder, tmp_path):
    other = copy_of(text_encoder, tmp_path, modules=steps("Pooling"), pooling={"pooling_mode": "cls"})
    assert not np.allclose(*(certify.embed(TEXTS, encoder=folder) for folder in (text_encoder, other)))
    rows = []
    for pixels in (NOISE, 255 - NOISE):
        Image.fromarray(pixels).save(tmp_path / "a.png")
        rows.append(certify.embed([str(tmp_path / "a.png")], encoder=image_encoder))
    np.testing.assert_allclose(
        np.vstack(rows), certify.embed([NOISE, 255 - NOISE], encoder=image_encoder), atol=1e-5
    )
    assert not np.allclose(*rows, atol=0.01)


DAMAGE = {
    "overwritten": lambda stored, _: b"broken" * 100,
    "cut short": lambda stored, _: stored[: len(stored) // 2],
    "pages lost": lambda stored, _: stored[:4096].ljust(len(stored), b"x"),
    "a column renamed": lambda stored, _: stored.replace(b"checksum", b"checksun"),
    "one feature changed": lambda stored, row: stored.replace(row.tobytes(), (-row).tobytes()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_rebuilt(text_encoder, cache, monkeypatch, damage):
    first = certify.embed(TEXTS, encoder=text_encoder)
    [path] = cache.rglob("*.sqlite")
    stored = path.read_bytes()
    path.write_bytes(DAMAGE[damage](stored, first[0]))
    assert path.read_bytes() != stored
    np.testing.assert_allclose(certify.embed(TEXTS, encoder=text_encoder), first, atol=1e-6)
    monkeypatch.delattr(Network, "of_texts")
    np.testing.assert_allclose(certify.embed(TEXTS, encoder=text_encoder), first, atol=1e-6)


def test_a_cache_that_cannot_be_made_costs_only_time(text_encoder, cache):
    cache.write_text("not a folder")
    with pytest.warns(UserWarning, match="not cached"):
        assert len(certify.embed(TEXTS, encoder=text_encoder)) == len(TEXTS)


@pytest.mark.parametrize("was_open", [False, True])
def test_the_cache_is_private(text_encoder, cache, was_open):
    if was_open:
        (cache / "certify").mkdir(parents=True)
        (cache / "certify").chmod(0o755)
    certify.embed(TEXTS, encoder=text_encoder)
    assert [path.stat().st_mode & 0o777 for path in sorted(cache.rglob("*"))] == [0o700, 0o600]


def test_a_cache_that_is_off_is_neither_written_nor_read(text_encoder, cache, monkeypatch):
    options = {"encoder": text_encoder, "cache": False}
    certify.embed(TEXTS, **options)
    certify.rank_labels(TEXTS, list("ababa"), **options)
    certify.repair(TEXTS, list("ababa"), 0.1, compare=False, **options)
    assert not cache.exists()
    certify.embed(TEXTS, encoder=text_encoder)
    monkeypatch.delattr(Network, "of_texts")
    with pytest.raises(AttributeError, match="of_texts"):
        certify.embed(TEXTS, **options)


def test_cut_texts_are_counted_also_from_the_cache(text_encoder):
    for _ in range(2):
        with pytest.warns(certify.DataWarning, match="only the start of 1 long text"):
            certify.embed(["b" * 60, "a" * 61], encoder=text_encoder)


def test_every_unreadable_image_is_named(image_encoder, pets):
    (pets / "cat/00.png").write_bytes((pets / "cat/00.png").read_bytes()[:200])
    (pets / "dog/19.png").write_text("not found")
    Image.new("L", (1, 5000)).save(pets / "dog/strip.png")
    with pytest.raises(
        ValueError, match=r"3 images: .*00\.png' \(.*19\.png' \(it is no image.*strip.*too thin"
    ):
        certify.embed(sorted(pets.rglob("*.*")), encoder=image_encoder)


def test_a_picture_is_read_as_a_viewer_shows_it(tmp_path):
    gray = NOISE[..., 0]
    Image.fromarray(gray.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(np.dstack([0 * NOISE, 255 - gray])).save(tmp_path / "ink.png")
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(gray)).save(tmp_path / "turned.png", exif=exif)
    for name in ("deep", "ink", "turned"):
        np.testing.assert_array_equal(picture_of(tmp_path / f"{name}.png"), np.dstack([gray] * 3))


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("one text", "must be a sequence"),
        ([], "is empty"),
        (["a", None], "row 1 of items must be text"),
        (np.zeros((2, 8, 8)), "uint8 array"),
    ],
)
def test_bad_items_are_refused(items, message):
    with pytest.raises((TypeError, ValueError), match=message):
        certify.embed(items)
