"""An encoder's files: finding them on the Hugging Face hub or in a folder, and reading their settings.

No file that can hold code is fetched or opened.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from certify._core.options import option
from certify._core.saving import PathLike

from .items import Kind

DEFAULTS: dict[Kind, str] = {
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "image": "facebook/dinov2-small",
}
_PINNED = {
    DEFAULTS["text"]: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    DEFAULTS["image"]: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}
_FILES = ("*.json", "model*.safetensors", "vocab.txt", "merges.txt", "*.model")
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(\S+))?")

_OLDER_NAMES = {
    "cls_token": "cls",
    "mean_tokens": "mean",
    "max_tokens": "max",
    "mean_sqrt_len_tokens": "mean",  # It differs only in length.
    "weightedmean_tokens": "weightedmean",
}
_POOLINGS = ("cls", "mean", "max", "lasttoken")


@dataclass(frozen=True)
class EncoderFiles:
    name: str
    revision: str
    """The hub's commit, or a hash of the folder's files."""
    folder: Path


def encoder_files(encoder: PathLike | None, kind: Kind) -> EncoderFiles:
    if not isinstance(encoder, str | os.PathLike | None):
        raise TypeError(f"encoder must be a name on the Hugging Face hub or a folder, not {encoder!r:.60}")
    if not all(map(find_spec, ("huggingface_hub", "transformers", "torch"))):
        raise ImportError("text and images need an encoder; install certify with its extra 'embed'")
    if encoder is not None and Path(encoder).is_dir():
        folder = Path(encoder).resolve()
        _require_weights(folder, str(encoder))
        return EncoderFiles(folder.name, _folder_digest(folder), folder)
    spelt = DEFAULTS[kind] if encoder is None else encoder
    if not isinstance(spelt, str) or not (match := _HUB_NAME.fullmatch(spelt)):
        raise ValueError(
            f"the encoder {str(encoder)!r} is neither a folder nor a name on the Hugging Face hub"
        )
    folder = _fetched(match[1], match[2] or _PINNED.get(match[1], "main"))
    _require_weights(folder, match[1])
    return EncoderFiles(match[1], folder.name, folder)


def _fetched(name: str, revision: str) -> Path:
    from huggingface_hub import snapshot_download

    def snapshot(*, offline: bool) -> Path:
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=list(_FILES), local_files_only=offline)
        )

    if re.fullmatch("[0-9a-f]{40}", revision):  # A commit never changes, so a copy needs no network.
        with suppress(OSError):
            if _has_weights(folder := snapshot(offline=True)):
                return folder
    try:
        return snapshot(offline=False)
    except Exception as error:  # Its HTTP library's errors have no common base with its own.
        reason = str(error).strip().partition("\n")[0][:200]
        raise OSError(
            f"cannot fetch the encoder {name!r}, and there is no copy here ({reason}). If the name is right, "
            f"run `hf download {name} --revision {revision} --local-dir encoder` where there is a network, "
            f"bring that folder here, and add {option('encoder', 'encoder')}"
        ) from error


def _has_weights(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob("model*.safetensors"))


def _require_weights(folder: Path, name: str) -> None:
    if not _has_weights(folder):
        raise ValueError(
            f"the encoder {name!r} needs config.json and model.safetensors. Weights in other formats are "
            "never loaded, since they can run code"
        )


def _folder_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    paths = {path for pattern in (*_FILES, "[!.]*/config.json") for path in folder.glob(pattern)}
    for name in sorted(path.relative_to(folder).as_posix() for path in paths):
        with (folder / name).open("rb") as file:
            digest.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"


@dataclass(frozen=True)
class TextConfig:
    """How a text encoder is to be used, as its files in the layout of sentence-transformers say."""

    pooling: str
    most_tokens: int | None
    lower_case: bool
    prompt: str


def text_config(files: EncoderFiles) -> TextConfig:
    """Read the settings. With no declared pooling it is the mean, and further layers are refused."""
    steps = {
        step["type"].rpartition(".")[2]: step["path"] for step in _read(files.folder / "modules.json") or ()
    }
    declared = _read(files.folder / steps["Pooling"] / "config.json") if "Pooling" in steps else {}
    chosen = declared.get("pooling_mode") or [
        name.removeprefix("pooling_mode_")
        for name, is_on in declared.items()
        if name.startswith("pooling_mode_") and is_on
    ]
    modes = [_OLDER_NAMES.get(mode, mode) for mode in ([chosen] if isinstance(chosen, str) else chosen)]
    prompts = _read(files.folder / "config_sentence_transformers.json")
    prompt = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name"), "")
    unknown = [f"a {step} layer" for step in steps if step not in ("Transformer", "Pooling", "Normalize")]
    if ("Pooling" in steps and len(modes) != 1) or not set(modes) <= set(_POOLINGS):
        unknown.append(f"the pooling {modes}")
    if prompt and not declared.get("include_prompt", True):
        unknown.append("pooling without its prompt")
    if unknown:
        raise ValueError(
            f"the encoder {files.name!r} asks for {unknown[0]}, which certify does not run; compute its "
            "features with its own library, and audit those with the cosine norm"
        )
    tokens = _read(files.folder / "sentence_bert_config.json")
    return TextConfig(
        (*modes, "mean")[0], tokens.get("max_seq_length"), bool(tokens.get("do_lower_case")), prompt
    )


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
