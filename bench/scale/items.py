"""Text and images through the default encoders: python -m bench.scale.items text|images [N_IMAGES]

The second audit follows a change of labels, and finds the features in the cache. So does the first, unless
HF_ASSETS_CACHE names a new folder.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import certify
from bench.data import DATA_FOLDER, load
from bench.measuring import hardware, print_table, result_path, timed

RADII = (0.05, 0.1, 0.15, 0.2)
FORMS = [("L", "png"), ("RGB", "jpg"), ("RGBA", "png"), ("L", "JPEG"), ("P", "png"), ("CMYK", "jpg")]


def shown(name: str, *arguments: object, **options: object) -> certify.Report:
    seconds, report = timed(lambda: certify.audit(*arguments, n_jobs=1, **options), clock=time.process_time)
    report.save(result_path(f"{name}.html"))
    print(f"{report}\n{seconds:.1f} CPU seconds\n", flush=True)
    return report


def text() -> None:
    train, test = (pd.read_csv(DATA_FOLDER / f"banking77-{part}.csv") for part in ("train", "test"))
    options = {"text": "text", "X_test": test[["text"]]}
    for row in shown("banking77", train, "category", **options).rows[:50]:
        train.loc[row.index, "category"] = row.suggested
    shown("banking77-fixed", train, "category", **options)
    train = pd.read_csv(DATA_FOLDER / "banking77-train.csv")
    floors = (certify.audit(train, "category", radius, **options).floor for radius in RADII)
    print_table(["Cosine radius", *map(str, RADII)], [["Vulnerable", *(one.n_vulnerable for one in floors)]])


def images(n_images: str = "5000") -> None:
    """A folder as people keep one: mixed sizes, modes and formats, with stray files, and 5% wrong labels."""
    data, rng = load("fashion_mnist"), np.random.default_rng(0)
    truth = data["y"][: int(n_images)]
    labels = certify.corrupt.uniform_noise(truth, 0.05)
    with tempfile.TemporaryDirectory() as folder:
        for number, label in enumerate(labels):
            mode, suffix = FORMS[number % len(FORMS)]
            path = Path(folder, str(label), f"{number}.{suffix}")
            path.parent.mkdir(exist_ok=True)
            picture = Image.fromarray(data["X"][number]).resize(rng.integers(56, 72, 2).tolist())
            picture.convert(mode).save(path, quality=95)
        for stray in ("notes.txt", "0/.DS_Store", "1/Thumbs.db", "2/labels.csv"):
            Path(folder, stray).write_text("not a picture")
        first = [Path(folder, row.id) for row in shown("fashion", folder).rows[: np.sum(labels != truth)]]
        wrong = [path for path in first if path.parent.name != str(truth[int(path.stem)])]
        print(f"Of {np.sum(labels != truth)} wrong labels, {len(wrong)} are in the first {len(first)} rows.")
        for path in wrong:
            path.rename(Path(folder, str(truth[int(path.stem)]), path.name))
        shown("fashion-fixed", folder)


if __name__ == "__main__":
    print(hardware())
    {"text": text, "images": images}[sys.argv[1]](*sys.argv[2:])
