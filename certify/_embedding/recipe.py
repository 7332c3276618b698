"""How a text encoder's own files say that it is to be used, in the layout of sentence-transformers."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .hub import EncoderFiles

_OLDER_NAMES = {
    "cls_token": "cls",
    "mean_tokens": "mean",
    "max_tokens": "max",
    "mean_sqrt_len_tokens": "mean",  # It differs only in length.
    "weightedmean_tokens": "weightedmean",
}
_POOLINGS = ("cls", "mean", "max", "lasttoken")


@dataclass(frozen=True)
class Recipe:
    pooling: str
    most_tokens: int | None
    lower_case: bool
    prompt: str


def recipe_of(files: EncoderFiles) -> Recipe:
    """A model that declares no pooling gets the mean of its tokens. One that asks for more is refused."""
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
    return Recipe(
        (*modes, "mean")[0], tokens.get("max_seq_length"), bool(tokens.get("do_lower_case")), prompt
    )


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
