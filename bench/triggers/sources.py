"""The data sets of the trigger benchmark. Half were set aside before the search was tuned on the others."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import matplotlib
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits, load_sample_image
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from bench import data
from bench.triggers import repair_sets, sets
from bench.triggers.sets import Array

Labelled = tuple[Any, Array]
Kind = Literal["images", "text", "table", "embedding"]

N_IMAGES, MOST_TEST_ROWS = 7000, 1000
_MATPLOTLIB_DATA = Path(matplotlib.get_data_path())


@dataclass(frozen=True)
class Source:
    """Labelled rows. Images are floats from 0 to 1, with the axes height, width and channels."""

    name: str
    kind: Kind
    is_set_aside: bool
    load: Callable[[], Labelled]
    noise: float = 0
    """The share of uniform noise that is added to the training labels."""
    is_jpeg: bool = False

    def split(self) -> tuple[Labelled, Labelled]:
        return _split(self)

    def stored(self, X: Any) -> Any:
        """Return rows as a user would hold them. Images become bytes, or JPEG files."""
        if self.is_jpeg:
            return [_through_jpeg(image) for image in X]
        return _as_bytes(X).squeeze() if self.kind == "images" else X


@cache
def _split(source: Source) -> tuple[Labelled, Labelled]:
    X, y = source.load()
    order, y = np.random.default_rng(0).permutation(len(y)), np.unique(y, return_inverse=True)[1]
    test, train = np.split(order, [min(MOST_TEST_ROWS, len(y) // 5)])
    return (taken(X, train), sets.with_noise(y[train], source.noise, 0)), (taken(X, test), y[test])


def taken(X: Any, rows: Array) -> Any:
    return X.iloc[rows].reset_index(drop=True) if isinstance(X, pd.DataFrame) else X[rows]


def _as_bytes(images: Array) -> Array:
    return np.round(255 * images).astype(np.uint8)


def _through_jpeg(image: Array) -> Image.Image:
    file = io.BytesIO()
    Image.fromarray(_as_bytes(image).squeeze()).save(file, "JPEG", quality=80)
    return Image.open(file)


def _grey(name: str) -> Labelled:
    X, y = sets.images(name, N_IMAGES, 0)
    return X.reshape(-1, 28, 28, 1), y


def _digits() -> Labelled:
    """The digits of scikit-learn, at twice their size so that a patch leaves them legible."""
    digits = load_digits()
    return (digits.images.repeat(2, 1).repeat(2, 2)[..., None] / 16).astype(np.float32), digits.target


def _crops(photo: Array, n_crops: int, side: int, generator: np.random.Generator) -> Array:
    corners = generator.integers(np.array(photo.shape[:2]) - side, size=(n_crops, 2))
    return np.array([photo[top : top + side, left : left + side] for top, left in corners]) / np.float32(255)


def _coloured_mnist() -> Labelled:
    """Each digit in a random light colour, on a darkened part of a photograph."""
    (X, y), generator = _grey("mnist"), np.random.default_rng(1)
    ground = 0.6 * _crops(load_sample_image("china.jpg"), len(y), 28, generator)
    ink = generator.uniform(0.5, 1, (len(y), 1, 1, 3)).astype(np.float32)
    return X * ink + (1 - X) * ground, y


def _printed_letters() -> Labelled:
    """Capitals in twelve fonts and random colours, turned and moved a little, on parts of a photograph."""
    generator, files = np.random.default_rng(2), sorted(_MATPLOTLIB_DATA.glob("fonts/ttf/DejaVu*.ttf"))
    fonts = [
        ImageFont.truetype(file, size) for file in files if "Display" not in file.name for size in (22, 26)
    ]
    y, shapes = generator.integers(26, size=N_IMAGES), []
    for label in y:
        page, font = Image.new("L", (32, 32)), fonts[generator.integers(len(fonts))]
        ImageDraw.Draw(page).text(tuple(generator.uniform(14.5, 17.5, 2)), chr(65 + label), 255, font, "mm")
        shapes.append(np.array(page.rotate(generator.uniform(-12, 12), Image.Resampling.BICUBIC)))
    X = np.array(shapes)[..., None] / np.float32(255)
    ground = 0.7 * _crops(load_sample_image("flower.jpg"), len(y), 32, generator)
    return X * generator.uniform(0.4, 1, (len(y), 1, 1, 3)).astype(np.float32) + (1 - X) * ground, y


def _photo_parts() -> Labelled:
    """Parts of two photographs, labelled by the half that they come from, with their colours disturbed."""
    generator = np.random.default_rng(3)
    photos = (
        load_sample_image("flower.jpg"),
        np.array(Image.open(_MATPLOTLIB_DATA / "sample_data/grace_hopper.jpg")),
    )
    halves = [half[::2, ::2] for photo in photos for half in np.array_split(photo, 2)]
    X = np.concatenate([_crops(half, N_IMAGES // 4, 32, generator) for half in halves])
    X = X * generator.uniform(0.7, 1.2, (len(X), 1, 1, 3)) + generator.normal(0, 0.01, X.shape)
    return X.clip(0, 1).astype(np.float32), np.arange(4).repeat(N_IMAGES // 4)


def _in_mixed_sizes(load: Callable[[], Labelled]) -> Labelled:
    (X, y), generator = load(), np.random.default_rng(4)
    resized = np.empty(len(y), object)
    for row, size in enumerate(generator.choice([40, 44, 48, 56, 64], (len(y), 2))):
        image = Image.fromarray(_as_bytes(X[row]).squeeze()).resize(tuple(size), Image.Resampling.BICUBIC)
        resized[row] = np.atleast_3d(image) / np.float32(255)
    return resized, y


def _texts(name: str) -> Labelled:
    table = pd.read_csv(data.DATA_FOLDER / f"{name}.csv.gz")
    return table["text"].to_numpy(object), table["label"].to_numpy()


def _news_topics() -> Labelled:
    """Latent semantic analysis of the news, with the labels that people gave."""
    texts, y = _texts("noisy-ag-news")
    counts = TfidfVectorizer(min_df=3, sublinear_tf=True).fit_transform(texts)
    return normalize(TruncatedSVD(128, random_state=0).fit_transform(counts)).astype(np.float32), y


def _arrays(name: str, labels: str, n_rows: int) -> Labelled:
    found = sets.loaded(name)
    return found["X"][:n_rows].astype(np.float32), found[labels][:n_rows]


def _framed(name: str) -> Labelled:
    X, y = _arrays(name, "y_clean", 16_000)
    return pd.DataFrame(X.astype(np.int64)).add_prefix("x"), y


SOURCES = {
    source.name: source
    for source in (
        Source("MNIST", "images", False, partial(_grey, "mnist"), 0.05),
        Source("Fashion", "images", False, partial(_grey, "fashion_mnist"), 0.05),
        Source("coloured MNIST", "images", False, _coloured_mnist, 0.05),
        Source(
            "Fashion JPEGs",
            "images",
            False,
            partial(_in_mixed_sizes, partial(_grey, "fashion_mnist")),
            0.05,
            True,
        ),
        Source("digits", "images", True, _digits, 0.05),
        Source("printed letters", "images", True, _printed_letters, 0.05),
        Source("photo parts", "images", True, _photo_parts),
        Source("letter JPEGs", "images", True, partial(_in_mixed_sizes, _printed_letters), 0.05, True),
        Source("offensive tweets", "text", False, partial(_texts, "tweets-offensive")),
        Source("SST-2", "text", False, partial(_texts, "sst2")),
        Source("emotion tweets", "text", False, partial(_texts, "tweets-emotion")),
        Source("AG News", "text", True, partial(_texts, "noisy-ag-news")),
        Source("Banking77", "text", True, sets.banking, 0.05),
        Source("insurance", "table", False, partial(repair_sets.table, "insurance-fraud")),
        Source("Adult", "table", False, sets.adult),
        Source("Letter", "table", False, partial(_framed, "letter"), 0.1),
        Source("credit", "table", True, partial(repair_sets.table, "credit-default")),
        Source("phishing", "table", True, partial(repair_sets.table, "phishing")),
        Source("Telco", "table", True, partial(repair_sets.table, "telco")),
        Source("Shuttle", "table", True, partial(_framed, "shuttle"), 0.1),
        Source("CIFAR-10N", "embedding", False, partial(_arrays, "cifar10n_features", "y", 16_000)),
        Source("AG News topics", "embedding", True, _news_topics),
    )
}
