"""A pretrained network, run on one batch at a time. Only this module loads torch and transformers."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from safetensors import SafetensorError

from .cache import Entry
from .hub import EncoderFiles, text_config
from .items import Kind

_NO_CODE: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
_USUAL_MOST_TOKENS = 512


class Network:
    def __init__(self, files: EncoderFiles, kind: Kind, device: str) -> None:
        if device.startswith("cuda") and not torch.cuda.is_available():
            raise ValueError(
                f"device must be auto or cpu, not {device!r}: torch finds no GPU for the encoder"
            )
        self._device = device if device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
        self._config = text_config(files)
        reader: Any = transformers.AutoTokenizer if kind == "text" else transformers.AutoImageProcessor
        # Pillow resizes alike whether or not torchvision is installed.
        options = {} if kind == "text" else {"backend": "pil"}
        try:
            with _quietly():
                self._reader = reader.from_pretrained(files.folder, **options, **_NO_CODE)
                model, loading = transformers.AutoModel.from_pretrained(
                    files.folder,
                    use_safetensors=True,
                    dtype=torch.float32,
                    output_loading_info=True,
                    **_NO_CODE,
                )
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            reason = str(error).strip().partition("\n")[0][:300]
            raise ValueError(f"cannot load {files.name!r} as an encoder of {kind}s: {reason}") from error
        # transformers fills in missing weights at random, and makes up an empty vocabulary.
        missing = sorted(loading["missing_keys"])
        if needed := [key for key in missing if "pooler" not in key and "mask_token" not in key]:
            raise ValueError(f"the encoder {files.name!r} lacks weights, such as {needed[0]!r}")
        if kind == "text" and len(self._reader) <= len(self._reader.all_special_tokens):
            raise ValueError(f"the encoder {files.name!r} lacks its tokenizer's files")
        self._has_pooler = not any("pooler" in key for key in missing)
        self._model = (model.get_encoder() if model.config.is_encoder_decoder else model).to(self._device)

    def of_texts(self, texts: Sequence[str]) -> list[Entry]:
        config, tokenizer = self._config, self._reader
        positions = getattr(self._model.config, "max_position_embeddings", _USUAL_MOST_TOKENS)
        limit = config.most_tokens or min(tokenizer.model_max_length, positions)
        texts = [config.prompt + (text.lower() if config.lower_case else text) for text in texts]
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        whole = tokenizer(texts, verbose=False)["input_ids"]
        batch = tokenizer(
            texts, padding=True, padding_side="right", truncation=True, max_length=limit, return_tensors="pt"
        ).to(self._device)
        with torch.inference_mode():
            states, is_token = self._model(**batch).last_hidden_state, batch["attention_mask"].bool()
            if config.pooling == "mean":
                pooled = states.masked_fill(~is_token[..., None], 0).sum(1)
            elif config.pooling == "max":
                pooled = states.masked_fill(~is_token[..., None], -torch.inf).amax(1)
            else:
                pooled = states[range(len(texts)), 0 if config.pooling == "cls" else is_token.sum(1) - 1]
        entries, n_prompt = [], _n_characters(config.prompt)
        for at, features in enumerate(_unit_rows(pooled)):
            # The token for an unknown word is a special one, so only the known words come back.
            n_known = _n_characters(tokenizer.decode(whole[at], skip_special_tokens=True)) - n_prompt
            is_unknown = 2 * n_known < _n_characters(texts[at]) - n_prompt
            digest = _digest(batch["input_ids"][at][is_token[at]])
            entries.append(Entry(features, digest, len(whole[at]) > limit, is_unknown))
        return entries

    def pixels(self, picture: Any) -> torch.Tensor:
        """Resize, crop and normalise a picture as the model's preprocessor_config.json says."""
        prepared = self._reader(picture, input_data_format="channels_first", return_tensors="pt")
        pixels: torch.Tensor = prepared["pixel_values"]
        return pixels

    def of_pixels(self, images: list[torch.Tensor]) -> list[Entry]:
        """Take the model's own pooled output or, if its pooler has no weights, its first token."""
        run = getattr(self._model, "get_image_features", self._model)
        with torch.inference_mode():
            output = run(pixel_values=torch.cat(images).to(self._device))
            pooled = getattr(output, "pooler_output", None) if self._has_pooler else None
            features = _unit_rows(output.last_hidden_state[:, 0] if pooled is None else pooled)
        return [Entry(row, _digest(pixels)) for row, pixels in zip(features, images, strict=True)]


def _n_characters(text: str) -> int:
    return len("".join(text.split()))


def _digest(values: torch.Tensor) -> bytes:
    return hashlib.sha256(values.cpu().numpy().tobytes()).digest()


def _unit_rows(features: torch.Tensor) -> NDArray[np.float32]:
    return torch.nn.functional.normalize(features.flatten(1)).cpu().numpy()


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep transformers from drawing a bar, and from listing the unused weights of a classifier's head."""
    logging: Any = transformers.utils.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
