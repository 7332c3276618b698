"""Proposes a patch that is at a different place in each image, which no direction can describe.

It takes the sharpest spot of each atypical image. Where the spots of one label's images are alike, it aligns
those images on them, keeps the pixels that agree, and looks for that template in every image.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, spatial

from certify._core.arrays import Indices, Reals

from .candidates import Candidate, excess, largest
from .content import Content
from .representation import FEWEST_ROWS, Representation

_MOST_SUSPECTS, _MOST_VALUES, _MOST_LABELS = 600, 2**23, 2
_REACH = 3
"""A template holds the pixels up to so far from its centre."""


def by_moving_patches(data: Representation, layout: Indices, content: Content) -> Iterator[Candidate]:
    suspects = np.sort(np.argsort(content.typicality)[: min(_MOST_SUSPECTS, _MOST_VALUES // layout.size)])
    images, codes = _padded(layout, data.cells(suspects)), content.codes[suspects]
    spots = _windows(images, _sharpest(images))
    core = slice(_REACH - 1, _REACH + 2)
    cores = spots[:, core, core].reshape(len(spots), -1)
    distances = spatial.distance.cdist(cores, cores)
    alike = np.argsort(distances, axis=1, kind="stable")[:, :FEWEST_ROWS]
    is_seed = (codes[alike] == codes[:, None]).all(axis=1)
    seeds = largest(is_seed / (1e-9 + np.take_along_axis(distances, alike, 1).sum(axis=1)), len(codes))
    for seed in seeds[np.sort(np.unique(codes[seeds], return_index=True)[1])[:_MOST_LABELS]]:
        patch, target = np.full_like(spots[0], np.nan), int(codes[seed])
        patch[core, core] = spots[alike[seed], core, core].mean(axis=0)
        for _ in range(2):
            gaps, places = _best_matches(images, patch)
            aligned = _windows(images, places)[(gaps < _best_cut(gaps, codes == target)) & (codes == target)]
            is_steady = aligned.std(axis=0) < images.std() / 2 if len(aligned) >= FEWEST_ROWS else False
            if not np.any(is_steady):
                break
            patch = np.where(is_steady, aligned.mean(axis=0), np.nan)
        else:
            gaps = data.each(partial(_gaps, layout, patch), data.rows)
            cut = _best_cut(gaps, content.codes == target)
            strength = partial(_strength, layout, patch, cut)
            yield Candidate(
                target, np.flatnonzero(gaps < cut), len(codes), strength, (), 0.5 ** (gaps / cut), patch
            )


def pasted(patch: Reals, layout: Indices, cells: NDArray[Any], generator: np.random.Generator) -> Reals:
    """Put the patch at a random place in each row."""
    stamped, (down, across, channels) = cells.astype(np.float64), np.nonzero(np.isfinite(patch))
    values, down, across = patch[down, across, channels], down - down.min(), across - across.min()
    tops, lefts = generator.integers(
        np.subtract(layout.shape[:2], (down.max(), across.max())), size=(len(cells), 2)
    ).T
    stamped[
        np.arange(len(cells))[:, None], layout[tops[:, None] + down, lefts[:, None] + across, channels]
    ] = values
    return stamped


def _padded(layout: Indices, cells: NDArray[Any]) -> Reals:
    places = np.pad(layout, ((_REACH, _REACH), (_REACH, _REACH), (0, 0)), "edge")
    return np.nan_to_num(cells.take(places, axis=1).astype(np.float32), copy=False)


def _sharpest(images: Reals) -> Indices:
    """Find the place in each image whose surroundings are least smooth, with each mix of colours alike."""
    inner = slice(_REACH, -_REACH)
    rough = ndimage.laplace(images, axes=(1, 2))[:, inner, inner]
    colours = rough.reshape(-1, rough.shape[3])
    energy = np.einsum("ij,ij->i", colours @ np.linalg.pinv(colours.T @ colours, 1e-4), colours)
    return np.asarray(
        ndimage.gaussian_filter(energy.reshape(rough.shape[:3]), 1.5, axes=(1, 2))
        .reshape(len(images), -1)
        .argmax(axis=1)
    )


def _windows(images: Reals, places: Indices) -> Reals:
    steps, (tops, lefts) = np.arange(2 * _REACH + 1), np.divmod(places, images.shape[2] - 2 * _REACH)
    return images[
        np.arange(len(images))[:, None, None],
        tops[:, None, None] + steps[:, None],
        lefts[:, None, None] + steps,
    ]


def _best_matches(images: Reals, patch: Reals) -> tuple[Reals, Indices]:
    """Return each image's least squared distance from the patch, and the place of it."""
    height, width = np.subtract(images.shape[1:3], 2 * _REACH)
    total, layers = (
        np.zeros((height, width, len(images)), np.float32),
        np.ascontiguousarray(images.transpose(3, 1, 2, 0)),
    )
    for top, left, channel in np.argwhere(np.isfinite(patch)):
        total += np.square(
            layers[channel, top : top + height, left : left + width] - patch[top, left, channel]
        )
    return total.min(axis=(0, 1)), total.reshape(-1, len(images)).argmin(axis=0)


def _gaps(layout: Indices, patch: Reals, cells: NDArray[Any]) -> Reals:
    return _best_matches(_padded(layout, cells), patch)[0]


def _strength(layout: Indices, patch: Reals, cut: float, cells: NDArray[Any]) -> Reals:
    return np.asarray(0.5 ** (_gaps(layout, patch, cells) / cut))


def _best_cut(gaps: Reals, has_target: Any) -> float:
    """Choose the distance under which the rows have the target most surely."""
    order = np.argsort(gaps)
    inside, rises = np.cumsum(has_target[order])[:-1], np.diff(gaps[order]) > 0
    at = np.argmax(excess(inside, np.arange(1, len(gaps)) - inside, has_target.mean()) * rises)
    return float(gaps[order[at : at + 2]].mean()) or 1e-20
