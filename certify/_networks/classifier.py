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
_SQUASHES = {"softmax", "special_softmax", "sigmoid", "special_expit", "log_sigmoid"}


class AttackWarning(UserWarning):
    """Something about the model may make the attack miss examples, or misread its outputs."""


class Classifier:
    """Build it with the model in evaluation mode. `rows` are flat, and show how to read the outputs."""

    def __init__(
        self, model: nn.Module, rows: NDArray[Any], row_shape: tuple[int, ...], outputs: Outputs
    ) -> None:
        if outputs not in get_args(Outputs):
            raise ValueError(f'outputs must be "auto", "logits" or "probabilities", not {outputs!r}')
        self.model, self.row_shape, self.is_steady = model, row_shape, True
        weights = _first_weights(model)
        self.dtype = _float_type(rows) if weights is None else weights.dtype
        # Small steps would be lost in half precision, so only the model's input is rounded to it.
        self.working_dtype = torch.promote_types(self.dtype, torch.float32)
        sample = self.tensor(rows[np.linspace(0, len(rows) - 1, _ROWS_INSPECTED).astype(int)])
        with torch.no_grad():
            with _LastSquash() as squash:
                scores = self._first_scores(sample)
            self.n_classes = max(2, scores.shape[1])
            self.ends_in_squash = outputs != "logits" and squash.input_behind(scores) is not None
            self.gives_probabilities = self.ends_in_squash or (
                self._looks_like_probabilities(sample, scores) if outputs == "auto" else outputs != "logits"
            )
            self.is_saturated = self.ends_in_squash and bool(((scores == 0) | (scores == 1)).all(1).any())
            self.is_steady = self._repeats(sample, scores)
        self._threshold = 0.5 if self.gives_probabilities else 0.0
        if self.ends_in_squash and squash.name == "log_sigmoid":
            self._threshold = math.log(0.5)

    @property
    def device(self) -> torch.device:
        return device_of(self.model)

    @property
    def reading(self) -> Outputs:
        """The `outputs` that reads this model in the same way on any rows."""
        return "auto" if self.ends_in_squash else "probabilities" if self.gives_probabilities else "logits"

    def tensor(self, rows: NDArray[Any]) -> Tensor:
        values = np.array(rows, np.float64 if self.working_dtype == torch.float64 else np.float32, order="C")
        return torch.from_numpy(values).to(self.device)

    def scores(self, points: Tensor) -> Tensor:
        """The model's own outputs, of shape (rows, outputs)."""
        n_rows = points.shape[0]
        if n_rows == 1 and not self.is_steady:  # Batch statistics need two rows.
            return self.scores(points.expand(2, -1))[:1]
        # A copy, since a first layer may work in place.
        output = self.model(points.view(n_rows, *self.row_shape).to(self.dtype, copy=True))
        if isinstance(output, Tensor) and output.shape[:-1] == (n_rows,) and output.is_floating_point():
            return output
        return _as_scores(output, n_rows)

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
        chosen = (scores[:, 0] > self._threshold).long() if scores.shape[1] == 1 else scores.argmax(1)
        return chosen.masked_fill_(scores.isnan().any(1), -1)

    def _first_scores(self, sample: Tensor) -> Tensor:
        try:
            return self.scores(sample)
        except RuntimeError as error:
            raise ValueError(
                f"the model fails on rows of X, given in shape {self.row_shape} as {self.dtype}: {error}"
            ) from error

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
        same = (result.data_ptr(), result.numel()) == (scores.data_ptr(), scores.numel())
        return given.reshape(scores.shape) if same and scores._version == version else None


def device_of(model: nn.Module) -> torch.device:
    weights = _first_weights(model)
    return torch.device("cpu") if weights is None else weights.device


def _first_weights(model: nn.Module) -> Tensor | None:
    tensors = itertools.chain(model.parameters(), model.buffers())
    return next((tensor for tensor in tensors if tensor.is_floating_point()), None)


def _as_scores(output: Any, n_rows: int) -> Tensor:
    output = (
        output.get("logits", output) if isinstance(output, Mapping) else getattr(output, "logits", output)
    )
    output = output[0] if isinstance(output, tuple | list) else output
    if not isinstance(output, Tensor):
        raise TypeError(f"the model must return a tensor of class scores, not {type(output).__name__}")
    if not output.is_floating_point():
        raise TypeError(f"the model must return class scores as floats, not labels of {output.dtype}")
    if n_rows > 1 and (output.squeeze().ndim > 2 or output.shape[:1] != (n_rows,)):
        raise ValueError(
            f"the model must return one score per class for each row; for {n_rows} rows it "
            f"returned shape {tuple(output.shape)}"
        )
    return output.reshape(n_rows, -1)


def _two_or_more(logits: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


def _float_type(rows: NDArray[Any]) -> torch.dtype:
    return torch.float64 if rows.dtype == np.float64 else torch.get_default_dtype()
