"""Features of small grey images that need no network: which way the edges run in each region."""

import math
from typing import Any

import numpy as np
import scipy  # It imports its modules on first use.
from numpy.typing import NDArray

from certify._core.rows import as_rows, row_shape
from certify_kernels import Execution

from .images import UnreadableImage, picture_of
from .items import as_items, holds_items

GRADIENTS = "gradients"

Images = NDArray[np.float32]

_SIDE, _GRID, _DIRECTIONS = 28, 7, 8
_HEIGHT, _WIDTH, _WIDTH_EVENED = 6.0, 4.0, 0.8
"""The ink's standard deviations in pixels, and how far its width is drawn towards that."""
_BLUR, _POOLING = 0.7, 2.0
_TINY = np.float32(1e-9)
_IMAGES_AT_ONCE = 128


def gradient_features(X: Any, execution: Execution) -> Images:
    """Return 392 features of length 1 for each image. To the last bit, they depend on that image alone."""
    from certify_kernels.cpu.workers import Workers, spans

    images = _grey_images(X)
    with execution.progress("Encoding images") as advance, Workers(execution.n_threads) as workers:
        parts = spans(len(images), _IMAGES_AT_ONCE)
        return np.vstack(
            workers.run(lambda start, stop: _histograms(_upright(images[start:stop])), parts, advance)
        )


def _grey_images(X: Any) -> NDArray[Any]:
    if holds_items(X):
        items = as_items(X, "X", "image")
        pictures = []
        for row, item in enumerate(items.values):
            try:
                pictures.append(picture_of(item).convert("L").resize((_SIDE, _SIDE)))
            except UnreadableImage as error:
                raise ValueError(f"cannot read the image {items.name(row)}: {error}") from None
        return np.array(pictures)
    rows = as_rows(X)
    shape = tuple(length for length in row_shape(X) if length > 1)
    shape = (math.isqrt(shape[0]),) * 2 if len(shape) == 1 else shape
    if len(shape) != 2 or math.prod(shape) != rows.shape[1]:
        raise ValueError(
            f"the encoder {GRADIENTS!r} takes grey images, and a row of X has shape {row_shape(X)}"
        )
    return rows.reshape(-1, *shape)


def _upright(given: NDArray[Any]) -> Images:
    """Centre each image's ink, undo its slant, and bring it to one size, all by its own moments."""
    ink = np.array(given, np.float64, order="C")
    ink -= ink.min(axis=(1, 2), keepdims=True)
    ink /= np.maximum(ink.max(axis=(1, 2), keepdims=True), _TINY)
    rows, columns = np.indices(ink.shape[1:], np.float64)

    def total(values: NDArray[Any]) -> Any:
        return values.reshape(len(ink), -1).sum(axis=1)[:, None, None]

    shares = ink / np.maximum(total(ink), _TINY)
    row, column = total(shares * rows), total(shares * columns)
    down, across = rows - row, columns - column
    height = np.maximum(total(shares * down * down), _TINY)
    slant = total(shares * down * across) / height
    tall = np.sqrt(height) / _HEIGHT
    wide = np.sqrt(total(shares * (across - slant * down) ** 2)) / _WIDTH
    down, across = np.indices((_SIDE, _SIDE)) - (_SIDE - 1) / 2
    down, across = down * tall, across * (_WIDTH_EVENED * wide + (1 - _WIDTH_EVENED) * tall)
    places = np.stack([row + down, column + across + slant * down], axis=1)
    return np.array(
        [
            scipy.ndimage.map_coordinates(image, own, np.float32, 1)
            for image, own in zip(ink, places, strict=True)
        ]
    )


def _histograms(images: Images) -> Images:
    down, across = np.gradient(scipy.ndimage.gaussian_filter(images, (0, _BLUR, _BLUR)), axis=(1, 2))
    sizes = np.sqrt(down * down + across * across) + _TINY
    centres = (np.arange(_GRID)[:, None] + 0.5) * _SIDE / _GRID - 0.5
    pooling = np.exp(-0.5 * ((np.arange(_SIDE) - centres) / _POOLING) ** 2).round(6).astype(np.float32)
    pooled = []
    for angle in np.arange(_DIRECTIONS) * 2 * np.pi / _DIRECTIONS:
        shares = np.maximum(math.cos(angle) * across + math.sin(angle) * down, 0) / sizes
        shares[shares < 0.1] = 0  # Their powers would be slow to compute, as numbers below the normal range.
        for _ in range(3):
            shares *= shares
        pooled.append(pooling @ (shares * sizes) @ pooling.T)  # Each image is a product of its own.
    features = np.sqrt(np.stack(pooled, axis=1).reshape(len(images), -1)) + _TINY
    return np.asarray(features / np.sqrt((features * features).sum(axis=1, keepdims=True)), np.float32)
