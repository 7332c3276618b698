"""Proposes a patch that is at a different place in each image, which no direction can describe.

It takes the sharpest spot of each atypical image. Where the spots of one label's images are alike, it aligns
those images on them, keeps the pixels that agree, and looks for that template in every image. Images have the
axes height, width, channel and row here.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, spatial

from certify._core.arrays import Indices, Mask, Reals

from .candidates import Candidate, excess, largest
from .content import Content
from .representation import FEWEST_ROWS, Representation

_MOST_SUSPECTS, _MOST_VALUES, _MOST_LABELS = 600, 2**23, 2
_REACH = 3
"""A template holds the pixels up to so far from its centre. It starts with those next to the centre."""


def by_moving_patches(
    data: Representation, content: Content, generator: np.random.Generator
) -> Iterator[Candidate]:
    count = min(_MOST_SUSPECTS, max(_MOST_VALUES // data.table.n_columns, FEWEST_ROWS))
    suspects = np.sort(np.argsort(content.typicality)[:count])
    images, codes = data.pixels(data.cells(suspects)), content.codes[suspects]
    spots, is_core = _windows(images, _sharpest(images)), np.pad(np.ones((3, 3), bool), _REACH - 1)
    distances = spatial.distance.squareform(spatial.distance.pdist(spots[:, is_core].reshape(len(spots), -1)))
    alike = np.argsort(distances, axis=1, kind="stable")[:, :FEWEST_ROWS]
    is_seed = (codes[alike] == codes[:, None]).all(axis=1)
    seeds = largest(is_seed / (1e-9 + np.take_along_axis(distances, alike, 1).sum(axis=1)), len(codes))
    for seed in seeds[np.sort(np.unique(codes[seeds], return_index=True)[1])[:_MOST_LABELS]]:
        target = int(codes[seed])
        patch = np.where(is_core[..., None], spots[alike[seed]].mean(axis=0), np.nan)
        for _ in range(2):
            patch = _refitted(patch, images, codes == target)
        if np.isfinite(patch).any():
            gaps = data.each(partial(_gaps, data, patch), data.rows)
            cut = _best_cut(gaps, content.codes == target)
            strength, strengths = partial(_strength, data, patch, cut), 0.5 ** (gaps / cut)
            carriers, stamp = np.flatnonzero(gaps < cut), partial(_pasted, data, patch, generator)
            yield Candidate(target, carriers, len(codes), strength, strengths=strengths, stamp=stamp)


def _pasted(data: Representation, patch: Reals, generator: np.random.Generator, cells: NDArray[Any]) -> Reals:
    """Put the patch at a random place in each row."""
    stamped, layout = cells.astype(np.float64), np.asarray(data.layout)
    spots = np.argwhere(np.isfinite(patch))
    spots[:, :2] -= spots[:, :2].min(axis=0)
    for row in stamped:
        corner = [*generator.integers(layout.shape[:2] - spots[:, :2].max(axis=0)), 0]
        row[layout[tuple((spots + corner).T)]] = patch[np.isfinite(patch)] * data.scaler.unit.max()
    return stamped


def _refitted(patch: Reals, images: Reals, has_target: Mask) -> Reals:
    """Align the target's images that match the patch, and keep the pixels on which they agree."""
    gaps = _gaps_by_place(images, patch)
    is_match = has_target & (gaps.min(axis=0) < _best_cut(gaps.min(axis=0), has_target))
    if is_match.sum() < FEWEST_ROWS:
        return np.full_like(patch, np.nan)
    aligned = _windows(images, gaps.argmin(axis=0))[is_match]
    return np.where(aligned.std(axis=0) < images.std() / 2, aligned.mean(axis=0), np.nan)


def _padded(images: Reals) -> Reals:
    return np.pad(images, ((_REACH, _REACH), (_REACH, _REACH), (0, 0), (0, 0)), "edge")


def _sharpest(images: Reals) -> Indices:
    """Find the place in each image whose surroundings are least smooth, with each mix of colours alike."""
    rough = ndimage.laplace(images, axes=(0, 1))
    precision = np.linalg.pinv((rough @ rough.mT).sum(axis=(0, 1)), 1e-4)
    energy = ndimage.gaussian_filter((precision @ rough * rough).sum(axis=2), _REACH / 2, axes=(0, 1))
    return np.asarray(energy.reshape(-1, images.shape[3]).argmax(axis=0))


def _windows(images: Reals, places: Indices) -> Reals:
    windows = np.lib.stride_tricks.sliding_window_view(_padded(images), (2 * _REACH + 1,) * 2, (0, 1))
    return np.moveaxis(windows[*np.divmod(places, images.shape[1]), :, np.arange(len(places))], 1, 3)


def _gaps_by_place(images: Reals, patch: Reals) -> Reals:
    """Return the squared distance from the patch, for each place and image."""
    padded, (height, width, _, count) = _padded(images), images.shape
    total = np.zeros((height, width, count), np.float32)
    for top, left, channel in np.argwhere(np.isfinite(patch)):
        total += np.square(padded[top:, left:, channel][:height, :width] - patch[top, left, channel])
    return total.reshape(-1, count)


def _gaps(data: Representation, patch: Reals, cells: NDArray[Any]) -> Reals:
    return np.asarray(_gaps_by_place(data.pixels(cells), patch).min(axis=0))


def _strength(data: Representation, patch: Reals, cut: float, cells: NDArray[Any]) -> Reals:
    return 0.5 ** (_gaps(data, patch, cells) / cut)


def _best_cut(gaps: Reals, has_target: Mask) -> float:
    """Choose the distance under which the rows have the target most surely."""
    order = np.argsort(gaps)
    inside, rises = np.cumsum(has_target[order])[:-1], np.diff(gaps[order]) > 0
    at = np.argmax(excess(inside, np.arange(1, len(gaps)) - inside, has_target.mean()) * rises)
    return float(gaps[order[at : at + 2]].mean()) or 1e-20
