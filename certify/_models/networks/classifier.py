"""Reading any classifying module as a map from flat rows to one logit for each class."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from certify._core.data_warnings import warn
from certify._core.rows import to_numpy
from certify._data import cut_of_one_score

from ..expressions import Cut
from .modules import device_of, first_weights, fixed_batch_size

OutputKind = Literal["auto", "logits", "probabilities"]

_ROWS_INSPECTED = 32
_SLOW_ROW_SECONDS, _SECONDS_PER_PASS = 0.005, 0.2
OutputKey = int | str

_ADVICE = "name one with output_key= where the call has it, or wrap the model to return only that one"
_SQUASHES = {"softmax", "special_softmax", "sigmoid", "special_expit", "log_sigmoid"}


class AttackWarning(UserWarning):
    """Something about the model may make the attack miss examples, or misread its outputs."""


class TorchClassifier:
    """A module, with what was found out about how to call it and how to read its outputs.

    Build it with the model in evaluation mode. The model is run on some of the flat `rows`. If it has several
    outputs, the scores are the one at `key`, or else one that has room for `least_classes`.
    """

    cut: Cut | None = None
    """Where the lead of the second of two logits decides, if not at 0."""

    def __init__(
        self,
        model: nn.Module,
        rows: NDArray[Any],
        row_shape: tuple[int, ...],
        outputs: OutputKind,
        least_classes: int = 2,
        key: OutputKey | None = None,
    ) -> None:
        if outputs not in get_args(OutputKind):
            raise ValueError(f'outputs must be "auto", "logits" or "probabilities", not {outputs!r}')
        self.model, self.row_shape, self.is_deterministic = model, row_shape, True
        self.n_values, self.fixed_batch, self.key = rows.shape[1], fixed_batch_size(model), key
        weights, self.device = first_weights(model), device_of(model)
        self.dtype = _float_type(rows) if weights is None else weights.dtype
        # Small steps would be lost in half precision, so only the model's input is rounded to it.
        self.working_dtype = torch.promote_types(self.dtype, torch.float32)
        self.needs_whole_backward = False
        """Set for a model with re-entrant checkpointing, which gives no gradient for the input alone."""
        self.check_time: Callable[[], None] | None = None
        """This is called before each pass through the model. It may raise to end the work."""
        with torch.no_grad():
            self.rows_per_pass = self._affordable_rows(self.tensor(rows[[0, -1]]))
            """How many rows a slow model gets at once, so that the clock is read often; else None."""
            count = max(2, min(_ROWS_INSPECTED, self.rows_per_pass or _ROWS_INSPECTED)) // 2 * 2
            sample = self.tensor(rows[np.linspace(0, len(rows) - 1, count).astype(int)])
            self._choose_output(sample, least_classes)
            with LastSquash() as squash:
                scores = self.scores(sample)
            self.n_classes = max(2, scores.shape[1])
            self.ends_in_squash = outputs != "logits" and squash.input_behind(scores) is not None
            if self.ends_in_squash:
                self.threshold = math.log(0.5) if squash.name == "log_sigmoid" else 0.5
            elif outputs == "auto":
                self.threshold = self._guessed_threshold(sample, scores)
            else:
                self.threshold = 0.5 if outputs == "probabilities" else 0.0
            self.gives_probabilities = self.ends_in_squash or self.threshold == 0.5
            self.is_saturated = self.ends_in_squash and bool(((scores == 0) | (scores == 1)).all(1).any())
            self.is_deterministic = self._repeats(sample, scores)

    @property
    def reading(self) -> OutputKind:
        """The value of `outputs` that reads this model in the same way on any rows."""
        if self.ends_in_squash or self.threshold < 0:
            return "auto"
        return "probabilities" if self.gives_probabilities else "logits"

    def tensor(self, rows: NDArray[Any]) -> Tensor:
        values = np.array(rows, np.float64 if self.working_dtype == torch.float64 else np.float32, order="C")
        return torch.from_numpy(values).to(self.device)

    def scores(self, points: Tensor) -> Tensor:
        """Return the model's own outputs, in shape (rows, outputs)."""
        n_rows = points.shape[0]
        if (
            n_rows == 1 and not self.is_deterministic and self.fixed_batch is None
        ):  # Batch statistics need two rows.
            return self.scores(points.expand(2, -1))[:1]
        if (size := self.fixed_batch) is not None and n_rows != size:
            padded = points[torch.arange(-(-n_rows // size) * size, device=self.device) % n_rows]
            return torch.cat([self.scores(part) for part in torch.split(padded, size)])[:n_rows]
        return as_scores(self._output(points), self.key, n_rows)

    def logits(self, points: Tensor) -> Tensor:
        """Return one logit per class. A last softmax or sigmoid, which flattens gradients, is skipped."""
        logits = self._own_logits(points)
        return logits if self.cut is None else logits - logits.new_tensor([0, self.cut.middle])

    def _own_logits(self, points: Tensor) -> Tensor:
        if self.ends_in_squash:
            with LastSquash() as squash:
                scores = self.scores(points)
            if (behind := squash.input_behind(scores)) is not None:
                return _two_or_more(behind.to(self.working_dtype))
        else:
            scores = self.scores(points)
        scores = scores.to(self.working_dtype)
        if not self.gives_probabilities:
            return _two_or_more(scores - self.threshold if self.threshold else scores)
        shares = torch.cat([1 - scores, scores], 1) if scores.shape[1] == 1 else scores
        return shares.clamp(min=torch.finfo(shares.dtype).tiny).log()

    @torch.no_grad()
    def predict(self, points: Tensor) -> Tensor:
        """Return the number of each point's class by the model's own outputs, or -1 where they hold NaN."""
        return classes_of(self.scores(points) if self.cut is None else self.logits(points), self.threshold)

    @torch.no_grad()
    def probabilities(self, points: Tensor) -> Tensor:
        """Return the model's own probabilities, or else the softmax of its logits."""
        scores = self.scores(points).to(self.working_dtype)
        if self.threshold < 0:
            return scores.exp()
        return scores if self.gives_probabilities else _two_or_more(scores).softmax(1)

    def _output(self, points: Tensor) -> Any:
        if self.check_time is not None:
            self.check_time()
        # A copy, since a first layer may work in place.
        return self.model(points.view(len(points), *self.row_shape).to(self.dtype, copy=True))

    def _affordable_rows(self, pair: Tensor) -> int | None:
        """Time the model, and return the rows for one pass if it is slow.

        The lesser of wall and CPU time counts, and a slow first pass is repeated. So neither a busy machine
        nor a model's setting up makes it seem slow.
        """
        for _ in range(2):
            clock, used = time.perf_counter(), time.process_time()
            n_rows = self._first_output(pair)[1]
            seconds = min(time.perf_counter() - clock, time.process_time() - used) / n_rows
            if seconds < _SLOW_ROW_SECONDS:
                return None
        return max(1, int(_SECONDS_PER_PASS / seconds))

    def _choose_output(self, sample: Tensor, least_classes: int) -> None:
        if self.key is None:
            self.key = key_of_scores(*self._first_output(sample), least_classes)

    def _first_output(self, sample: Tensor) -> tuple[Any, int]:
        """Return the model's whole output, and the number of rows that it was given."""
        sample = sample[torch.arange(self.fixed_batch or len(sample), device=self.device) % len(sample)]
        try:
            return self._output(sample), len(sample)
        except (RuntimeError, AssertionError) as error:  # The guards of an export are assertions.
            is_traced = isinstance(self.model, torch.jit.ScriptModule | torch.fx.GraphModule)
            raise ValueError(
                f"the model fails on rows of X, given in shape {self.row_shape} as {self.dtype}"
                f"{' (was it traced for a fixed batch size?)' if is_traced else ''}: {error}"
            ) from error

    def _guessed_threshold(self, sample: Tensor, scores: Tensor) -> float:
        """Return 1/2 for probabilities, 0 for logits, or the logarithm of 1/2 for that of one probability."""
        are_shares = bool(((scores >= 0) & (scores <= 1)).all())
        if scores.shape[1] > 1:
            return 0.5 if are_shares and bool(((scores.sum(1) - 1).abs() < 0.02).all()) else 0.0
        if not (are_shares or (scores <= 0).all()):
            return 0.0
        noise = self.tensor(np.random.default_rng(0).normal(size=sample.shape))
        far = torch.cat([noise, -noise]) * (1 + sample.abs().max())
        seen = torch.cat([scores, *(self.scores(scale * far) for scale in (1, 1e2, 1e4))])
        threshold = cut_of_one_score(to_numpy(seen))
        if threshold == 0.5 and not ((seen < 0.5).any() and (seen > 0.5).any()):
            warn(
                "The model's one output stayed between 0 and 1, and is read as a probability. "
                'Pass outputs="logits" or outputs="probabilities" to say which it is.',
                AttackWarning,
            )
        return threshold

    def _repeats(self, sample: Tensor, scores: Tensor) -> bool:
        """Tell whether rows get the same outputs again, in a batch with other rows."""
        half = len(sample) // 2
        again = self.scores(torch.cat([sample[:half], sample[:1].expand(half, -1)]))[:half]
        before, after = (values.nan_to_num(0, 0, 0).float() for values in (scores[:half], again))
        # A GPU may add in another order each time.
        tolerance = math.sqrt(torch.finfo(self.dtype).eps) / 8
        return bool((before - after).abs().max() <= tolerance * before.abs().max())


def _two_or_more(logits: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


def _float_type(rows: NDArray[Any]) -> torch.dtype:
    return torch.float64 if rows.dtype == np.float64 else torch.get_default_dtype()


def key_of_scores(output: Any, n_rows: int, least_classes: int) -> OutputKey | None:
    """Choose the output that holds the scores: `logits`, or else the narrowest with room for the labels."""
    items = _named_outputs(output)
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
    keys: list[OutputKey] = [key for key, width in roomy.items() if width == min(roomy.values())] or [
        next(iter(items))
    ]
    answers = [classes_of(as_scores(output, key, n_rows), 0) for key in keys]
    if not all(answer.equal(answers[0]) for answer in answers):
        raise ValueError(
            f"the model's outputs {' and '.join(map(repr, keys))} could each be its class scores; {_ADVICE}"
        )
    return keys[0]


def as_scores(output: Any, key: OutputKey | None, n_rows: int) -> Tensor:
    """Take the scores from the model's output, in shape (rows, outputs)."""
    if key is not None:
        items = (
            dict(enumerate(output))
            if isinstance(key, int) and isinstance(output, tuple)
            else _named_outputs(output)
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
    """Return each row's class, the first among equals, or -1 for NaN. One score must pass the threshold."""
    chosen = (scores[:, 0] > threshold).long() if scores.shape[1] == 1 else scores.argmax(1)
    return chosen.masked_fill_(scores.isnan().any(1), -1)


def _has_a_line_per_row(output: Tensor, n_rows: int) -> bool:
    return output.shape[:1] == (n_rows,) and sum(length > 1 for length in output.shape[1:]) <= 1


def _named_outputs(output: Any) -> dict[Any, Any]:
    if isinstance(output, Mapping):
        return dict(output)
    if hasattr(output, "logits"):
        return {"logits": output.logits}
    if isinstance(output, tuple | list):
        return dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    return {}


class LastSquash(TorchFunctionMode):
    """Records the last squashing function (softmax or sigmoid) that ran, as a layer, function or method."""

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
        """Return that function's input if `scores` is its output unchanged, and else None."""
        if self.last is None:
            return None
        given, result, version = self.last
        same = result.untyped_storage() is scores.untyped_storage() and result.numel() == scores.numel()
        return given.reshape(scores.shape) if same and scores._version == version else None
