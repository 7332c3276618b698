"""Finding the class scores in whatever a model returns."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

Key = int | str

_ADVICE = "name one with output_key= where the call has it, or wrap the model to return only that one"
_SQUASHES = {"softmax", "special_softmax", "sigmoid", "special_expit", "log_sigmoid"}


def key_of_scores(output: Any, n_rows: int, least_classes: int) -> Key | None:
    """Which of several outputs holds the scores: `logits`, or else the narrowest with room for the labels."""
    items = _items(output)
    if not items or "logits" in items:
        return "logits" if items else None
    if isinstance(output, Mapping):
        raise TypeError(
            "the model must return a tensor of class scores, or have them under the key 'logits', but its "
            f"keys are {', '.join(map(repr, items))}; {_ADVICE}"
        )
    widths = {
        key: max(2, item.numel() // n_rows)
        for key, item in items.items()
        if isinstance(item, Tensor) and item.is_floating_point() and _has_a_line_per_row(item, n_rows)
    }
    roomy = {key: width for key, width in widths.items() if width >= least_classes} or widths
    keys: list[Key] = [key for key, width in roomy.items() if width == min(roomy.values())] or [
        next(iter(items))
    ]
    answers = [classes_of(as_scores(output, key, n_rows), 0) for key in keys]
    if not all(answer.equal(answers[0]) for answer in answers):
        raise ValueError(
            f"the model's outputs {' and '.join(map(repr, keys))} could each be its class scores; {_ADVICE}"
        )
    return keys[0]


def as_scores(output: Any, key: Key | None, n_rows: int) -> Tensor:
    """Of shape (rows, outputs)."""
    if key is not None:
        items = (
            dict(enumerate(output)) if isinstance(key, int) and isinstance(output, tuple) else _items(output)
        )
        if key not in items:
            choices = ", ".join(map(repr, items)) or f"one {type(output).__name__}"
            raise ValueError(f"output_key is {key!r}, but the model returns {choices}")
        output = items[key]
    if not isinstance(output, Tensor):
        raise TypeError(f"the model must return a tensor of class scores, not {type(output).__name__}")
    if not output.is_floating_point():
        raise TypeError(f"the model must return class scores as floats, not labels of {output.dtype}")
    if output.shape[:-1] == (n_rows,):
        return output
    if n_rows > 1 and not _has_a_line_per_row(output, n_rows):
        raise ValueError(
            f"the model must return one score per class for each row; for {n_rows} rows it "
            f"returned shape {tuple(output.shape)}"
        )
    return output.reshape(n_rows, -1)


def classes_of(scores: Tensor, threshold: float) -> Tensor:
    """The first among equals; -1 where the scores hold NaN. A single score must pass the threshold."""
    chosen = (scores[:, 0] > threshold).long() if scores.shape[1] == 1 else scores.argmax(1)
    return chosen.masked_fill_(scores.isnan().any(1), -1)


def _has_a_line_per_row(output: Tensor, n_rows: int) -> bool:
    return output.shape[:1] == (n_rows,) and sum(length > 1 for length in output.shape[1:]) <= 1


def _items(output: Any) -> dict[Any, Any]:
    if isinstance(output, Mapping):
        return dict(output)
    if hasattr(output, "logits"):
        return {"logits": output.logits}
    if isinstance(output, tuple | list):
        return dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    return {}


class LastSquash(TorchFunctionMode):
    """Notes the last softmax or sigmoid that ran, whether as a layer, a function or a method."""

    name = ""
    last: tuple[Tensor, Tensor, int] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", None) in _SQUASHES and args:
            self.name, self.last = func.__name__, (args[0], result, result._version)
        return result

    def input_behind(self, scores: Tensor) -> Tensor | None:
        """Its input, if `scores` is its output unchanged."""
        if self.last is None:
            return None
        given, result, version = self.last
        same = result.untyped_storage() is scores.untyped_storage() and result.numel() == scores.numel()
        return given.reshape(scores.shape) if same and scores._version == version else None
