"""Turning items into rows of length 1, and finding the items that the encoder cannot read.

Each content is encoded once, and the network loads only if something is new. The features of an unreadable
item say nothing of it, so it gets a placeholder that is near nothing.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from certify._core.arrays import Codes
from certify._core.data_warnings import warn
from certify._core.options import option
from certify._core.saving import PathLike
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.wording import counted, loosely
from certify_kernels import Execution
from certify_kernels.execution import usable_cores

from .cache import Cache, Entry
from .hub import encoder_files
from .images import UnreadableImage, picture_of
from .items import Items, Kind, as_items

if TYPE_CHECKING:
    from .network import Network

Features = NDArray[np.float32]

_BATCH = {"text": 64, "image": 16}
_IMAGES_NAMED = 10

_MOST_UNREADABLE = 0.1
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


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
    """A pretrained network behind its cache. With `alone`, no item's last bits depend on another item."""

    def __init__(
        self,
        encoder: PathLike | None,
        kind: Kind,
        execution: Execution,
        *,
        cache: bool = False,
        alone: bool = False,
    ) -> None:
        self.files, self.kind, self.execution = encoder_files(encoder, kind), kind, execution
        self._cache = Cache(f"{kind} {self.files.revision}{' alone' * alone}", is_on=bool(cache))
        self._batch = 1 if alone else _BATCH[kind]
        self.unreadable: set[bytes] = set()
        """The keys of the items that `encode` gave a placeholder."""

    def encode(self, sides: list[Items], codes: Codes | None = None) -> list[Features]:
        """Return the features of the training and any test items, with placeholders for unreadable ones.

        `codes` are the labels of the first of these sides.
        """
        entries = [self._entries(items, quietly=False) for items in sides]
        self.unreadable = _unreadable_keys(sides, entries, self.files.name)
        if codes is not None:
            _require_labels_ignore_case(sides[0], entries[0], codes, self.files.name)
        features = [np.array([entry.features for entry in side], np.float32) for side in entries]
        for items, rows in zip(sides, features, strict=True):
            for row in np.flatnonzero(self.is_unreadable(items)):
                rows[row] = placeholder(items.keys[row], rows.shape[1])
        return features

    def is_unreadable(self, items: Items) -> NDArray[np.bool_]:
        return np.array([key in self.unreadable for key in items.keys])

    def features(self, items: Items, *, quietly: bool = False) -> Features:
        """Return the network's own output for every item."""
        return np.array([entry.features for entry in self._entries(items, quietly)], np.float32)

    def distances_from(self, saved: Features, items: Items) -> NDArray[np.float32]:
        """Measure in l2 how far each saved row is from its item's features, or placeholder if nearer."""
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
        """Encode the rows in batches. Broken images are named at the end, when the others are cached."""
        network, size, n_threads = self._network, self._batch, self.execution.n_threads
        broken: list[str] = []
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
                    done = self._encode_images(items, batch, broken)
                for row, entry in done.items():
                    if not np.isclose(entry.features @ entry.features, 1, atol=1e-3):
                        raise ValueError(f"the encoder gives zeros or NaN for {items.name(row)}")
                yield {items.keys[row]: entry for row, entry in done.items()}
                advance(0 if quietly else sum(map(work.__getitem__, batch)) / total)
        if broken:
            more = "; ..." if len(broken) > _IMAGES_NAMED else ""
            raise ValueError(
                f"cannot read {counted(len(broken), 'image')}: {'; '.join(broken[:_IMAGES_NAMED])}{more}"
            )

    def _encode_images(self, items: Items, rows: list[int], broken: list[str]) -> dict[int, Entry]:
        pixels = {}
        for row in rows:
            try:
                pixels[row] = self._network.pixels(picture_of(items.values[row], items.decoding))
            except UnreadableImage as error:
                broken.append(f"{items.name(row)} ({error})")
        if not pixels:
            return {}
        return dict(zip(pixels, self._network.of_pixels(list(pixels.values())), strict=True))


def _unreadable_keys(sides: list[Items], entries: list[list[Entry]], encoder: str) -> set[bytes]:
    """Find texts that are mostly unknown words, and different items that reach the network as one input.

    Texts that differ only in case or spacing do not count as different. Many such items are refused.
    """
    unreadable: set[bytes] = set()
    by_input: dict[bytes, dict[bytes, tuple[Items, int]]] = {}
    for items, side in zip(sides, entries, strict=True):
        for row, (key, entry) in enumerate(zip(items.keys, side, strict=True)):
            if entry.is_unknown:
                unreadable.add(key)
            else:
                by_input.setdefault(entry.input_digest, {}).setdefault(key, (items, row))
    for alike in by_input.values():
        if len(alike) > 1 and len({_loose_content(*place) for place in alike.values()}) > 1:
            unreadable.update(alike)
    for items, side in zip(sides, entries, strict=True):
        if rows := [row for row, key in enumerate(items.keys) if key in unreadable]:
            finding, remedy = _described(items, rows, side[rows[0]], encoder)
            if len(rows) > _MOST_UNREADABLE * len(items) and len(unreadable) > 1:
                raise ValueError(f"{finding}. {remedy}")
            warn(
                f"{finding[0].upper()}{finding[1:]}. Those count as near nothing, and their labels are not "
                f"judged. {remedy}."
            )
    return unreadable


def _require_labels_ignore_case(items: Items, entries: list[Entry], codes: Codes, encoder: str) -> None:
    """Refuse texts whose labels follow case or spacing, if the encoder is blind to those."""

    def n_fitted(inputs: list[bytes]) -> int:
        rising = reversed(Counter(zip(inputs, codes.tolist(), strict=True)).most_common())
        return sum({own: count for (own, _), count in rising}.values())

    if items.kind != "text":
        return
    n_lost = n_fitted(items.keys) - n_fitted([entry.input_digest for entry in entries])
    if n_lost > max(1, _MOST_UNREADABLE * len(items)):
        raise ValueError(
            f"the encoder {encoder!r} is blind to case and spacing, which alone set {n_lost:,} of the "
            f"{counted(len(items), 'text')} in {items.source} apart from texts with another label. Choose "
            f"one that reads them, such as {option('encoder', _MULTILINGUAL)}"
        )


def placeholder(key: bytes, width: int) -> NDArray[np.float32]:
    """Draw a direction from an item's hash. In many dimensions it is nearly orthogonal to any other."""
    direction = np.frombuffer(hashlib.shake_256(key).digest(width), np.uint8) - 127.5
    return np.asarray(direction / np.linalg.norm(direction), np.float32)


def _loose_content(items: Items, row: int) -> str | bytes:
    return loosely(items.values[row]).replace(" ", "") if items.kind == "text" else items.content(row)


def _described(items: Items, rows: list[int], first: Entry, encoder: str) -> tuple[str, str]:
    """Word the finding, with its cause in the first of the rows, and the remedy."""
    remedy = f"Choose an encoder that reads them, such as {option('encoder', _MULTILINGUAL)}"
    if items.kind == "image":
        cause = "differs from another only in what the encoder never sees, such as its rim or later frames"
        remedy = f"Save them as 8-bit pictures that show the difference, or try {option('encoder', 'NAME')}"
    elif first.is_unknown:
        cause = "is mostly in signs that it does not know"
    elif first.is_cut:
        cause = "differs from another only after the start that it reads"
        remedy = (
            f"Cut off what they share, or choose an encoder for longer texts with {option('encoder', 'NAME')}"
        )
    else:
        cause = "differs from another only in signs that it drops, such as emoji or accents"
    finding = (
        f"the encoder {encoder!r} cannot tell {len(rows):,} of the {counted(len(items), items.kind)} in "
        f"{items.source} from others: {items.name(rows[0])}, for one, {cause}"
    )
    return finding, remedy
