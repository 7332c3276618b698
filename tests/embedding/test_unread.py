"""Inputs that an encoder cannot tell apart never pass for one input with two labels."""

import hashlib
import struct
import warnings
import zlib
from itertools import combinations, product

import numpy as np
import pytest
from PIL import Image

import certify
from certify._certificates import read_certificate, write_certificate
from certify._embedding import Items, picture_of

GENERATOR = np.random.default_rng(0)
STEMS = ["".join(letters) for letters in product("abcxyz", repeat=3)]
THAI = ["".join(GENERATOR.choice(list("กขคงจฉชซญดตถทธนบ"), 12)) for _ in range(180)]
PAIRS = {
    "unknown script": (lambda at: THAI[2 * at : 2 * at + 2], "signs that it does not know"),
    "emoji": (lambda at: [f"{STEMS[at]} {sign}" for sign in "😀😡"], "such as emoji"),
    "accents": (lambda at: [f"{STEMS[at]} {word}" for word in ("ano", "año")], "or accents"),
    "no tokens": (lambda at: ["\u200b" * (at + 1), "\u200d" * (at + 1)], "signs that it does not know"),
    "late ends": (lambda at: [f"{STEMS[at] * 20} {word}" for word in ("yes", "no")], "after the start"),
}

pytestmark = pytest.mark.filterwarnings("ignore:The encoder reads only the start")


def pairs(kind, count):
    return [text for at in range(count) for text in PAIRS[kind][0](at)], ["good", "bad"] * count


def test_the_command_refuses_thai_through_the_english_encoder(command):
    with open("thai.csv", "w", encoding="utf-8") as file:
        file.writelines(["body,label\n", *(f"{text},{row % 2}\n" for row, text in enumerate(THAI))])
    run = command("audit thai.csv --text body")
    assert run.code == 2 and "--encoder" in run.err and "180 texts" in " ".join(run.err.split())


@pytest.mark.parametrize("kind", PAIRS)
def test_many_texts_that_the_encoder_cannot_tell_apart_are_refused(text_encoder, kind):
    texts, labels = pairs(kind, 40)
    for call in (certify.audit, certify.rank_labels, lambda X, _, **more: certify.embed(X, **more)):
        with pytest.raises(ValueError, match=f"cannot tell 80 of the 80 texts.*{PAIRS[kind][1]}.*encoder="):
            call(texts, labels, encoder=text_encoder)


def test_unread_test_rows_are_refused_too(text_encoder):
    with pytest.raises(ValueError, match="20 texts in X_test"):
        certify.audit(STEMS[:100], [0, 1] * 50, X_test=THAI[:20], encoder=text_encoder)


@pytest.mark.parametrize("kind", PAIRS)
def test_a_few_such_texts_are_near_nothing(text_encoder, kind):
    texts, labels = pairs(kind, 5)
    with pytest.warns(certify.DataWarning, match="cannot tell 10 of the 226 texts"):
        X = certify.embed(texts + STEMS, encoder=text_encoder)
    with warnings.catch_warnings(action="ignore", category=certify.DataWarning):
        report = certify.audit(
            texts + STEMS, labels + ["good"] * 216, 0.05, X_test=texts[:2] + STEMS, encoder=text_encoder
        )
    assert np.sort(X[:10] @ X.T, axis=1)[:, -2].max() < 0.9
    np.testing.assert_allclose(X[10:], certify.embed(STEMS, encoder=text_encoder), atol=1e-6)
    assert report.floor.n_vulnerable == 0


def test_the_labels_of_unread_texts_are_not_judged_and_the_certificate_verifies(text_encoder, tmp_path):
    texts = THAI[:20] + [f"{stem} {word}" for word in ("aaaaaaaa", "zzzzzzzz") for stem in STEMS[:100]]
    labels = certify.corrupt.uniform_noise([0, 1] * 10 + [0] * 100 + [1] * 100, 0.1)
    with pytest.warns(certify.DataWarning, match="cannot tell 20 of"):
        fixed = certify.repair(texts, labels, 0.01, encoder=text_encoder, compare=False, drop_suspects=True)
        ranking = certify.rank_labels(texts, labels, encoder=text_encoder)
        report = certify.audit(texts, labels, 0.01, encoder=text_encoder)
    assert not fixed.scores[:20].any() and not ranking.scores[:20].any() and fixed.scores[20:].all()
    assert min(row.index for row in report.rows) >= 20
    report.save_certificate(tmp_path / "c.json")
    claim = certify.verify(tmp_path / "c.json", texts, labels, encoder=text_encoder)
    assert claim.lower_bound == report.floor.lower_bound


def test_case_is_harmless_unless_the_labels_follow_it(text_encoder):
    texts = STEMS[:40] + [stem.upper() for stem in STEMS[:40]]
    assert certify.rank_labels(texts, [0, 1] * 40, encoder=text_encoder).n_suspect == 0
    with pytest.raises(ValueError, match=r"blind to case.*encoder="):
        certify.audit(texts, [0] * 40 + [1] * 40, encoder=text_encoder)


def drawn(mask, ink, ground, dtype):
    return Image.fromarray(np.where(mask[..., None], ink, ground).astype(dtype).squeeze())


def in_palette(mask):
    image = Image.fromarray(mask.astype(np.uint8)).convert("P")
    image.putpalette([255] * 6)
    image.info["transparency"] = 0
    return image


def deep_colour_png(mask):
    """Pillow cannot write 16 bits for each colour."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    lines = b"".join(b"\0" + (4000 * line.repeat(3)).astype(">u2").tobytes() for line in mask)
    bodies = [
        b"IHDR" + struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(lines),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, bodies))


FORMS = {
    "12 bits.png": lambda mask: drawn(mask, 4000, 100, np.uint16),
    "faint 12 bits.png": lambda mask: drawn(mask, 120, 0, np.uint16),
    "offset 16 bits.tif": lambda mask: drawn(mask, 32800, 32768, np.uint16),
    "12-bit colour.png": deep_colour_png,
    "signed.tif": lambda mask: drawn(mask, 40, -1000, np.int32),
    "tiny floats.tif": lambda mask: drawn(mask, 1e-6, 0, np.float32),
    "floats with gaps.tif": lambda mask: drawn(
        mask, 300.5, np.where(np.eye(16), np.nan, 300)[..., None], np.float32
    ),
    "floats with infinity.tif": lambda mask: drawn(
        mask, 0.9, np.where(np.eye(16), np.inf, 0)[..., None], np.float32
    ),
    "white on clear.png": lambda mask: drawn(mask, [255] * 4, [255, 255, 255, 0], np.uint8),
    "black on clear.png": lambda mask: drawn(mask, [0, 0, 0, 255], [0] * 4, np.uint8),
    "grey on clear.png": lambda mask: drawn(mask, [128, 128, 128, 255], [0] * 4, np.uint8),
    "grey and alpha.png": lambda mask: drawn(mask, [255, 255], [255, 0], np.uint8),
    "palette.png": in_palette,
    "palette.gif": in_palette,
}
SHAPES = [np.pad(np.ones((4, 12), bool), [(top, 12 - top), (2, 2)]) for top in (2, 6, 10)]


@pytest.mark.parametrize("form", FORMS)
def test_shapes_stay_visible_and_distinct(image_encoder, tmp_path, form):
    paths, images = [tmp_path / f"{at} {form}" for at in range(3)], list(map(FORMS[form], SHAPES))
    for path, image, mask in zip(paths, images, SHAPES, strict=True):
        path.write_bytes(image) if isinstance(image, bytes) else image.save(path)
        grey = np.asarray(picture_of(path).convert("L"), float)
        assert abs(np.median(grey[mask]) - np.median(grey[~mask])) > 100
    for items in [paths] if isinstance(images[0], bytes) else [paths, images]:
        X = certify.embed(items, encoder=image_encoder)
        assert max(a @ b for a, b in combinations(X, 2)) < 0.9999


def test_brightness_keeps_its_meaning_in_twelve_bits():
    levels = [np.asarray(picture_of(drawn(SHAPES[0], ink, 0, np.uint16))).max() for ink in (1000, 2000, 4095)]
    assert levels == [62, 125, 255]


def test_black_and_white_ink_both_show():
    pixels = np.zeros((3, 4, 4), np.uint8)
    pixels[0], pixels[1, :, 3] = 255, 255
    assert np.asarray(picture_of(pixels))[:, 0, 0].tolist() == [255, 0, 128]


def test_images_that_differ_only_out_of_sight_are_refused(image_encoder, tmp_path):
    blank, paths = Image.new("L", (16, 16)), [tmp_path / f"{at}.tif" for at in range(3)]
    for path, mask in zip(paths, SHAPES, strict=True):
        blank.save(path, save_all=True, append_images=[drawn(mask, 255, 0, np.uint8)])
    wide = [np.pad(np.zeros((16, 16), np.uint8), [(0, 0), (16, 16)], constant_values=rim) for rim in (0, 255)]
    clear = [drawn(mask, [9, 9, 9, 0], [0] * 4, np.uint8) for mask in SHAPES]
    for items in (paths, wide, clear):
        with pytest.raises(ValueError, match="what the encoder never sees"):
            certify.embed(items, encoder=image_encoder)


@pytest.mark.parametrize("form", ["12 bits.png", "white on clear.png"])
def test_two_files_of_one_picture_are_one_input(tmp_path, form):
    paths = [tmp_path / "a.png", tmp_path / "b.tif", tmp_path / "c.png"]
    for path, mask in zip(paths, [SHAPES[0], *SHAPES[:2]], strict=True):
        FORMS[form](mask).save(path)
    items = Items("image", paths)
    assert items.content(0) == items.content(1) != items.content(2)


def test_a_certificate_that_names_no_decoding_is_checked_in_the_first(image_encoder, tmp_path):
    """It was made from dark pictures of 12-bit values, and from white ink that vanished on white."""
    images = [FORMS[form](mask) for form in ("12 bits.png", "white on clear.png") for mask in SHAPES] * 5
    seen = ([drawn(mask, 16, 0, np.uint8) for mask in SHAPES] + [Image.new("L", (16, 16), 255)] * 3) * 5
    labels, path = [0, 1, 1] * 10, tmp_path / "c.json"
    keys = [hashlib.sha256(b"(16, 16)" + image.convert("RGB").tobytes()).digest() for image in seen]
    features = certify.embed(seen, encoder=image_encoder)
    (floor := certify.risk_floor(features, labels, 0.5, norm="cosine")).save(path)
    record = {"name": "patches", "revision": "0" * 40, "column": None, "X_test": None}
    record["X"] = hashlib.sha256(b"".join(keys)).hexdigest()
    np.savez(tmp_path / "c.features.npz", X=features)
    write_certificate(path, read_certificate(path) | {"encoder": record})
    assert certify.verify(path, images, labels, encoder=image_encoder).lower_bound == floor.lower_bound
    write_certificate(path, read_certificate(path) | {"encoder": record | {"decoding": 2}})
    with pytest.raises(certify.InvalidCertificate, match="images of X are not those"):
        certify.verify(path, images, labels)
