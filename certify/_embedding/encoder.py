"""Items in, unit rows out. Each content is encoded once, and the network loads only if something is new."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from certify._core.arrays import Codes
from certify._core.data_warnings import warn
from certify._core.saving import PathLike
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.wording import counted
from certify_kernels import Execution
from certify_kernels.execution import usable_cores

from .cache import Cache, Entry
from .hub import encoder_files
from .images import UnreadableImage, picture_of
from .items import Items, Kind, as_items
from .unread import check_case_is_idle, placeholder, unread_keys

if TYPE_CHECKING:
    from .network import Network

Features = NDArray[np.float32]

_BATCH = {"text": 64, "image": 16}
_IMAGES_NAMED = 10


@takes_settings
def embed(
    items: Any, *, encoder: PathLike | None = None, cache: bool = True, **settings: Unpack[Settings]
) -> Features:
    """Features of texts or images from a pretrained encoder, for any call that takes `norm="cosine"`.

    It needs the extra `embed`. Features are cached by content, so only new items cost time. An item
    that the encoder cannot read gets features that are near no others, with a warning. If over a tenth of
    the items are such, as texts in a script that it does not know are, the call is refused.

    Parameters
    ----------
    items : sequence
        Strings; or images, as paths, Pillow images or uint8 arrays. Strings that all end as image files do,
        such as in ".png", are paths.
    encoder : str or path, optional
        A model on the Hugging Face hub, as "name" or "name@revision", or a folder with one. By default,
        sentence-transformers/all-MiniLM-L6-v2 or facebook/dinov2-small at a fixed revision. Only
        safetensors weights are loaded, and no code that comes with a model is run.
    cache : bool
        With False, no features are read from the disk or kept on it.
    device, n_jobs, progress, memory_limit
        As in `risk_floor`. The last bits of the features depend on the machine and on the batch.

    Returns
    -------
    ndarray
        One float32 row of length 1 for each item.

    Examples
    --------
    >>> import certify
    >>> X = certify.embed(["Where is my card?", "My card has not come.", "Is it raining?"])
    >>> X.shape, bool(X[0] @ X[1] > X[0] @ X[2])
    ((3, 384), True)
    """
    checked = as_items(items, "items")
    return Encoder(encoder, checked.kind, as_execution(**settings), cache=cache).encode([checked])[0]


class Encoder:
    def __init__(
        self, encoder: PathLike | None, kind: Kind, execution: Execution, *, cache: bool = False
    ) -> None:
        self.files, self.kind, self.execution = encoder_files(encoder, kind), kind, execution
        self._cache = Cache(f"{kind} {self.files.revision}", is_on=bool(cache))
        self.unread: set[bytes] = set()
        """The keys of the items that `encode` gave a placeholder."""

    def encode(self, sides: list[Items], codes: Codes | None = None) -> list[Features]:
        """The features of each side, with placeholders for unread items. `codes` label the first side."""
        entries = [self._entries(items, quietly=False) for items in sides]
        self.unread = unread_keys(sides, entries, self.files.name)
        if codes is not None:
            check_case_is_idle(sides[0], entries[0], codes, self.files.name)
        features = [np.array([entry.features for entry in side], np.float32) for side in entries]
        for items, rows in zip(sides, features, strict=True):
            for row in np.flatnonzero(self.is_unread(items)):
                rows[row] = placeholder(items.keys[row], rows.shape[1])
        return features

    def is_unread(self, items: Items) -> NDArray[np.bool_]:
        return np.array([key in self.unread for key in items.keys])

    def features(self, items: Items, *, quietly: bool = False) -> Features:
        """The network's own output for every item."""
        return np.array([entry.features for entry in self._entries(items, quietly)], np.float32)

    def gaps(self, saved: Features, items: Items) -> NDArray[np.float32]:
        """The l2 distance of each saved row from its item's features, or from its placeholder if nearer."""
        fresh = self.features(items)
        if saved.shape != fresh.shape:
            return np.full(len(items), np.inf, np.float32)
        placeholders = np.array([placeholder(key, fresh.shape[1]) for key in items.keys])
        return np.asarray(
            np.minimum(*(np.linalg.norm(saved - rows, axis=1) for rows in (fresh, placeholders)))
        )

    def _entries(self, items: Items, quietly: bool) -> list[Entry]:
        firsts = {key: index for index, key in reversed(list(enumerate(items.keys)))}
        entries = self._cache.read(firsts)
        new = sorted(index for key, index in firsts.items() if key not in entries)
        if self.kind == "text":  # Texts of like length waste little on padding.
            new.sort(key=lambda index: -len(items.values[index]))
        for batch in self._encoded(items, new, quietly) if new else ():
            self._cache.write(batch)
            entries |= batch
        if not quietly and (n_cut := sum(entries[key].is_cut for key in items.keys)):
            warn(
                f"The encoder reads only the start of {counted(n_cut, 'long text')} in {items.source}, so "
                "texts that differ only later count as near. An encoder for longer texts would see that."
            )
        return [entries[key] for key in items.keys]

    @cached_property
    def _network(self) -> "Network":
        from .network import Network

        return Network(self.files, self.kind, self.execution.device)

    def _encoded(self, items: Items, rows: list[int], quietly: bool) -> Iterator[dict[bytes, Entry]]:
        """Unreadable images are named together at the end, when all the others are in the cache."""
        network, size, n_threads = self._network, _BATCH[self.kind], self.execution.n_threads
        unreadable: list[str] = []
        work = {row: len(items.values[row]) + 1 if self.kind == "text" else 1 for row in rows}
        total = sum(work.values())
        with (
            threadpool_limits(n_threads if n_threads < usable_cores() else None),
            self.execution.progress(f"Encoding {counted(len(rows), self.kind)}") as advance,
        ):
            for start in range(0, len(rows), size):
                batch = rows[start : start + size]
                if self.kind == "text":
                    done = dict(
                        zip(batch, network.of_texts([items.values[row] for row in batch]), strict=True)
                    )
                else:
                    done = self._of_images(items, batch, unreadable)
                for row, entry in done.items():
                    if not np.isclose(entry.features @ entry.features, 1, atol=1e-3):
                        raise ValueError(f"the encoder gives zeros or NaN for {items.name(row)}")
                yield {items.keys[row]: entry for row, entry in done.items()}
                advance(0 if quietly else sum(map(work.__getitem__, batch)) / total)
        if unreadable:
            more = "; ..." if len(unreadable) > _IMAGES_NAMED else ""
            raise ValueError(
                f"cannot read {counted(len(unreadable), 'image')}: "
                f"{'; '.join(unreadable[:_IMAGES_NAMED])}{more}"
            )

    def _of_images(self, items: Items, rows: list[int], unreadable: list[str]) -> dict[int, Entry]:
        pixels = {}
        for row in rows:
            try:
                pixels[row] = self._network.pixels(picture_of(items.values[row], items.decoding))
            except UnreadableImage as error:
                unreadable.append(f"{items.name(row)} ({error})")
        if not pixels:
            return {}
        return dict(zip(pixels, self._network.of_pixels(list(pixels.values())), strict=True))
