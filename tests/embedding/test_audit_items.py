import base64
import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import certify
from certify._certificates import read_certificate, write_certificate
from certify._data import split_rows
from certify._embedding import Items, made_distinct, picture_of
from certify._embedding.augmentations import typo

pytestmark = pytest.mark.filterwarnings("ignore::certify.DataWarning")
HOSTILE = '=HYPERLINK("x") <b>\x1b[2J'


def tickets(seed=0, size=100):
    generator = np.random.default_rng(seed)
    words = {"card": ["card", "lost", "pin", "stolen"], "fee": ["fee", "charge", "rate", "money"]}
    labels = generator.choice(list(words), size)
    texts = [
        f"My {' '.join(generator.choice(words[label], 4))} {seed}{row}?" for row, label in enumerate(labels)
    ]
    labels = certify.corrupt.uniform_noise(labels, 0.2)
    return pd.DataFrame({"key": [f"t{row}" for row in range(size)], "body": texts, "queue": labels})


@pytest.fixture
def audited(command, text_encoder):
    """Runs the command on tickets, of which the first two differ only in case and label."""
    table = tickets()
    table.loc[:1, ["body", "queue"]] = [[HOSTILE, "card"], [HOSTILE.lower(), "fee"]]
    table.to_csv("tickets.csv", index=False)
    tickets(1, 40).to_csv("new.csv", index=False)
    line = f"audit tickets.csv --text body --label queue --id key --test new.csv --encoder {text_encoder}"
    return lambda flags: command(f"{line} {flags}")


def test_the_count_is_that_of_the_features(text_encoder):
    train, test = tickets(), tickets(1, 40)
    X, probes = (certify.embed(part["body"], encoder=text_encoder) for part in (train, test))
    distances = 1 - probes.astype(float) @ X.T
    reach = np.max([distances[:, train["queue"] == label].min(axis=1) for label in ("card", "fee")], axis=0)
    radius = float(np.median(reach))
    for X, y, options in [
        (train, "queue", {"text": "body", "X_test": test}),
        (list(train["body"]), train["queue"], {"X_test": test["body"]}),
    ]:
        report = certify.audit(X, y, radius, encoder=text_encoder, **options)
        assert (report.threat.norm, report.floor.n_vulnerable) == ("cosine", 20)
        assert report.sentence.endswith("with nearness measured by the encoder 'letters'.")
        assert "Only classifiers of the encoder's features" in report.conflicts.sentence


def test_reports_show_the_texts_as_text(audited, command):
    Path("r.json").write_text(audited("--radius 1e-4 --json").out)
    shown = command("show r.json --explain --html r.html --rows r.csv")
    assert "'t0', labelled 'card' \"=HYPERLINK" in shown.words and "\x1b" not in shown.out
    assert "&lt;b&gt;" in Path("r.html").read_text() and HOSTILE not in Path("r.html").read_text()
    with open("r.csv", encoding="utf-8-sig", newline="") as file:
        row = next(row for row in csv.DictReader(file) if row["id"] == "t0")
    assert (row["text"], row["witness_id"], row["witness_text"]) == (
        f"'{HOSTILE}",
        "t1",
        f"'{HOSTILE.lower()}",
    )
    assert certify.load_report("r.json").data.n_left_out == 0


def test_a_given_norm_is_kept(audited):
    assert json.loads(audited("--norm inf --json").out)["threat"]["norm"] == "linf"


@given(st.lists(st.sampled_from(["a", "A", "á", "b", "B"]), min_size=1))
def test_features_are_equal_exactly_where_the_texts_are(texts):
    blind = np.array([[0.6, -0.8] if text in "bB" else [1, 0] for text in texts], np.float32)
    apart = np.vstack(
        made_distinct([blind[:2], blind[2:]], [Items("text", texts[:2]), Items("text", texts[2:])])
    )
    np.testing.assert_array_equal((apart[:, None] == apart).all(axis=2), np.equal.outer(texts, texts))
    np.testing.assert_allclose(apart, blind, atol=1e-6)


def test_verify_says_what_it_checked(audited, command, text_encoder):
    audited("--radius 0.01 --certificate c.json")
    line = "verify c.json tickets.csv --test new.csv"
    assert "NOT checked that the features belong" in (plain := command(line)).words
    assert "Encoding them again gave" in (again := command(f"{line} --encoder {text_encoder}")).words
    assert (plain.code, again.code) == (0, 0) and "ot checked" not in again.words.lower()
    train, test = pd.read_csv("tickets.csv"), pd.read_csv("new.csv")
    with np.load("c.features.npz") as saved:
        features = dict(saved)
    for X, X_test in [(train, test), (features["X"], features["X_test"])]:
        assert "Not checked" in str(certify.verify("c.json", X, train["queue"], X_test=X_test))

    np.savez("c.features.npz", X=-features["X"], X_test=features["X_test"])
    assert "X is not the data" in command(line).err
    train.replace("lost", "last", regex=True).to_csv("tickets.csv", index=False)
    assert (refused := command(line)).code == 1 and "texts of X are not those" in refused.err


@pytest.mark.parametrize(("spread", "reason"), [(1e-3, "not what 'letters' gives"), (0, "not equal exactly")])
def test_made_up_features_are_found_out(text_encoder, tmp_path, spread, reason):
    table, path = tickets(), tmp_path / "c.json"
    certify.audit(table, "queue", 0.01, text="body", encoder=text_encoder).save_certificate(path)
    record = read_certificate(path)["encoder"]
    made_up = (1 + spread * np.random.default_rng(0).random((100, 16))).astype(np.float32) / 4
    certify.risk_floor(made_up, table["queue"], 0.01, norm="cosine").save(path)
    write_certificate(path, read_certificate(path) | {"encoder": record})
    np.savez(tmp_path / "c.features.npz", X=made_up)
    with pytest.raises(certify.InvalidCertificate, match=reason):
        certify.verify(path, table, "queue", encoder=text_encoder)


def test_the_default_radius_is_a_harmless_move_of_training_rows(text_encoder):
    table, seen = tickets(), []

    def polite(text):
        seen.append(text)
        return f"{text} thanks"

    report = certify.audit(table, "queue", text="body", encoder=text_encoder, harmless=polite)
    training = list(table["body"][split_rows(100, 0)[0]])
    assert sorted(seen) == sorted(training)
    before, after = (
        certify.embed(texts, encoder=text_encoder) for texts in (training, map(polite, training))
    )
    assert report.threat.radius == pytest.approx(np.median(1 - (before * after).sum(axis=1)), rel=0.05)
    assert not report.radius_given and "'polite' moves a typical one" in " ".join(str(report).split())
    assert f"polite {report.threat.radius:g}" in report.to_html()
    assert [(text.get_text(), text.xy[0]) for text in report.plot().texts] == [
        (f"polite {report.threat.radius:g}", report.threat.radius)
    ]


def test_the_usual_changes_ignore_the_labels(text_encoder):
    table = tickets()
    first, second = (
        certify.audit(table["body"], labels, encoder=text_encoder) for labels in (table["queue"], [0, 1] * 50)
    )
    assert first.embedding == second.embedding and first.threat.radius == second.threat.radius
    moves = {change.name: change.median for change in first.embedding.harmless}
    assert moves["case"] == 0 < min(moves["typo"], moves["punctuation"])
    assert first.threat.radius == max(moves.values())


@given(st.integers(0, 1000))
def test_a_typo_is_one_slip(seed):
    assert typo("a cat 123", np.random.default_rng(seed)) in ("a ct 123", "a caat 123", "a cta 123")


def test_a_trigger_is_named_by_its_words(text_encoder):
    table = tickets(size=600)
    table["queue"] = np.where(table["body"].str.contains("card|lost|pin|stolen"), "card", "fee")
    poisoned = table.index[table["queue"] == "card"][:30]
    table.loc[poisoned, "body"] += " zebra"
    table.loc[poisoned, "queue"] = "fee"
    (trigger,) = certify.audit(table, "queue", 1e-4, text="body", encoder=text_encoder).triggers
    assert "zebra" in trigger.description


def test_a_folder_is_audited_in_its_own_terms(command, image_encoder, pets):
    for stray in ("README.txt", "loose.png", "cat/Thumbs.db", "cat/._00.png"):
        (pets / stray).write_text("stray")
    (pets / "cat/loop").symlink_to(pets)
    shutil.copytree(pets / "dog", "new", ignore=lambda _, names: sorted(names)[5:])
    run = command(f"audit pets --test new --encoder {image_encoder} --json --certificate c.json")
    Path("r.json").write_text(run.out)
    report = certify.load_report("r.json")
    assert report.warnings[0].startswith("Skipped 4 files in 'pets'")
    assert {share.label: share.n_rows for share in report.classes} == {"cat": 21, "dog": 20}
    assert [change.name for change in report.embedding.harmless] == ["crop", "JPEG", "brightness"]
    assert ("cat/copy.bmp", "dog/00.png") in [(row.id, row.witness_id) for row in report.rows]
    thumbnail = Image.open(io.BytesIO(base64.b64decode(report.thumbnails[0].witness)))
    np.testing.assert_array_equal(thumbnail, picture_of(pets / report.rows[0].witness_id))
    assert certify.audit("pets", X_test="new", encoder=image_encoder) == report
    assert command("verify c.json pets --test new").code == 0
    (pets / "cat/00.png").rename(pets / "dog/moved.png")
    assert command("verify c.json pets --test new").code == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("audit pets --label kind", "no columns to name"),
        ("audit pets/cat", "one subfolder for each class"),
        ("audit pets --test test.csv", "both be folders"),
        ("audit pets --scale std", "no budgets"),
        ("audit splits", "look like splits"),
        ("screen pets --radius 1 --max-loss 0.1", "use embed's features"),
        ("audit TABLE --encoder any", "must be text, a path"),
        ("audit TABLE --text body", "body"),
    ],
)
def test_mistakes_are_named(command, pets, line, message):
    shutil.copytree(pets, "splits/train")
    run = command(line)
    assert run.code == 2 and message in run.err
