"""Any classifying module, read as a map from flat rows to one logit per class."""

import itertools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Outputs = Literal["auto", "logits", "probabilities"]

_ROWS_INSPECTED = 32
_SQUASHES = {"softmax", "sigmoid", "special_softmax", "special_expit"}


class AttackWarning(UserWarning):
    """Something about the model may make the attack miss examples, or misread its outputs."""


class Classifier:
    """Build it with the model in evaluation mode. `rows` are flat, and show how to read the outputs."""

    def __init__(
        self, model: nn.Module, rows: NDArray[Any], row_shape: tuple[int, ...], outputs: Outputs
    ) -> None:
        if outputs not in get_args(Outputs):
            raise ValueError(f'outputs must be "auto", "logits" or "probabilities", not {outputs!r}')
        self.model, self.row_shape = model, row_shape
        tensors = [t for t in itertools.chain(model.parameters(), model.buffers()) if t.is_floating_point()]
        self.device = tensors[0].device if tensors else torch.device("cpu")
        self.dtype = tensors[0].dtype if tensors else _float_type(rows)
        # Small steps would be lost in half precision, so only the model's input is rounded to it.
        self.working_dtype = torch.promote_types(self.dtype, torch.float32)
        sample = self.tensor(rows[np.linspace(0, len(rows) - 1, _ROWS_INSPECTED).astype(int)])
        with torch.no_grad():
            with _LastSquash() as squash:
                scores = self.scores(sample)
            self.n_classes = max(2, scores.shape[1])
            self.ends_in_squash = outputs != "logits" and squash.input_behind(scores) is not None
            self.gives_probabilities = self.ends_in_squash or (
                self._looks_like_probabilities(sample, scores) if outputs == "auto" else outputs != "logits"
            )
            self.is_steady = self._repeats(sample, scores)

    def tensor(self, rows: NDArray[Any]) -> Tensor:
        return torch.tensor(np.ascontiguousarray(rows)).to(self.device, self.working_dtype)

    def scores(self, points: Tensor) -> Tensor:
        """The model's own outputs, of shape (rows, outputs)."""
        # A copy, since a first layer may work in place.
        output = self.model(points.to(self.dtype, copy=True).view(len(points), *self.row_shape))
        if isinstance(output, Mapping):
            output = output.get("logits", output)
        output = getattr(output, "logits", output)
        output = output[0] if isinstance(output, tuple | list) else output
        if not isinstance(output, Tensor):
            raise TypeError(f"the model must return a tensor of class scores, not {type(output).__name__}")
        if not output.is_floating_point():
            raise TypeError(f"the model must return class scores as floats, not labels of {output.dtype}")
        axes = [length for length in output.shape if length > 1]
        if len(points) > 1 and (len(axes) > 2 or output.shape[:1] != points.shape[:1]):
            raise ValueError(
                f"the model must return one score per class for each row; for {len(points)} rows it "
                f"returned shape {tuple(output.shape)}"
            )
        return output.reshape(len(points), -1)

    def logits(self, points: Tensor) -> Tensor:
        """Of shape (rows, classes). A final softmax or sigmoid is skipped, since it flattens gradients."""
        if self.ends_in_squash:
            with _LastSquash() as squash:
                scores = self.scores(points)
            if (behind := squash.input_behind(scores)) is not None:
                return _two_or_more(behind.to(self.working_dtype))
        else:
            scores = self.scores(points)
        scores = scores.to(self.working_dtype)
        if not self.gives_probabilities:
            return _two_or_more(scores)
        shares = torch.cat([1 - scores, scores], 1) if scores.shape[1] == 1 else scores
        return shares.clamp(min=torch.finfo(shares.dtype).tiny).log()

    @torch.no_grad()
    def predict(self, points: Tensor) -> Tensor:
        """The class by the model's own outputs, the first among equals; -1 where they hold NaN."""
        scores = self.scores(points)
        if scores.shape[1] == 1:
            chosen = (scores[:, 0] > (0.5 if self.gives_probabilities else 0)).long()
        else:
            chosen = scores.argmax(1)
        return chosen.masked_fill_(scores.isnan().any(1), -1)

    def _looks_like_probabilities(self, sample: Tensor, scores: Tensor) -> bool:
        if not ((scores >= 0) & (scores <= 1)).all():
            return False
        if scores.shape[1] > 1:
            return bool(((scores.sum(1) - 1).abs() < 0.02).all())
        # One output decides at 0 if it is a logit and at 1/2 if not. Far from the data a logit leaves [0, 1].
        noise = self.tensor(np.random.default_rng(0).normal(size=sample.shape))
        far = torch.cat([noise, -noise]) * (1 + sample.abs().max())
        seen = torch.cat([scores, *(self.scores(scale * far) for scale in (1, 1e2, 1e4))])
        if ((seen < 0) | (seen > 1)).any():
            return False
        if not ((seen < 0.5).any() and (seen > 0.5).any()):
            warnings.warn(
                "The model's one output stayed between 0 and 1, and is read as a probability. "
                'Pass outputs="logits" or outputs="probabilities" to say which it is.',
                AttackWarning,
                stacklevel=4,
            )
        return True

    def _repeats(self, sample: Tensor, scores: Tensor) -> bool:
        """Whether rows get the same outputs again, and in other company."""
        half = len(sample) // 2
        again = self.scores(torch.cat([sample[:half], sample[:1].expand(half, -1)]))[:half]
        before, after = (values.nan_to_num(0, 0, 0).float() for values in (scores[:half], again))
        # A GPU may add in another order each time.
        tolerance = math.sqrt(torch.finfo(self.dtype).eps) / 8
        return bool((before - after).abs().max() <= tolerance * before.abs().max())


class _LastSquash(TorchFunctionMode):
    """Notes the last softmax or sigmoid that ran, whether as a layer, a function or a method."""

    last: tuple[Tensor, Tensor, int] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", None) in _SQUASHES and args:
            self.last = (args[0], result, result._version)
        return result

    def input_behind(self, scores: Tensor) -> Tensor | None:
        """Its input, if `scores` is its output unchanged."""
        if self.last is None:
            return None
        given, result, version = self.last
        same = (result.data_ptr(), result.numel(), version) == (
            scores.data_ptr(),
            scores.numel(),
            scores._version,
        )
        return given.reshape(scores.shape) if same else None


def _two_or_more(logits: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


def _float_type(rows: NDArray[Any]) -> torch.dtype:
    return torch.float64 if rows.dtype == np.float64 else torch.get_default_dtype()
