"""Any classifying module, read as a map from flat rows to one logit per class."""

import math
import time
from collections.abc import Callable
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from certify._core.data_warnings import warn
from certify._core.rows import to_numpy
from certify._data import cut_of_one_score

from .modules import device_of, first_weights, fixed_batch_size
from .outputs import Key, LastSquash, as_scores, classes_of, key_of_scores

Outputs = Literal["auto", "logits", "probabilities"]

_ROWS_INSPECTED = 32
_SLOW_ROW_SECONDS, _SECONDS_PER_PASS = 0.005, 0.2


class AttackWarning(UserWarning):
    """Something about the model may make the attack miss examples, or misread its outputs."""


class Classifier:
    """Build it with the model in evaluation mode. `rows` are flat, and show how to read the outputs.

    Of several outputs, the scores are the one at `key`, or else one that has room for `least_classes`.
    """

    def __init__(
        self,
        model: nn.Module,
        rows: NDArray[Any],
        row_shape: tuple[int, ...],
        outputs: Outputs,
        least_classes: int = 2,
        key: Key | None = None,
    ) -> None:
        if outputs not in get_args(Outputs):
            raise ValueError(f'outputs must be "auto", "logits" or "probabilities", not {outputs!r}')
        self.model, self.row_shape, self.is_steady = model, row_shape, True
        self.n_values, self.fixed_batch, self.key = rows.shape[1], fixed_batch_size(model), key
        weights, self.device = first_weights(model), device_of(model)
        self.dtype = _float_type(rows) if weights is None else weights.dtype
        # Small steps would be lost in half precision, so only the model's input is rounded to it.
        self.working_dtype = torch.promote_types(self.dtype, torch.float32)
        self.needs_whole_backward = False
        """Re-entrant checkpointing gives no gradient for the input alone."""
        self.checkpoint: Callable[[], None] | None = None
        """Called before each pass through the model. It may raise to end the work."""
        with torch.no_grad():
            self.rows_per_pass = self._affordable_rows(self.tensor(rows[[0, -1]]))
            """For a slow model, as many as leave time to look at the clock. For any other, None."""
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
            self.is_steady = self._repeats(sample, scores)

    @property
    def reading(self) -> Outputs:
        """The `outputs` that reads this model in the same way on any rows."""
        if self.ends_in_squash or self.threshold < 0:
            return "auto"
        return "probabilities" if self.gives_probabilities else "logits"

    def tensor(self, rows: NDArray[Any]) -> Tensor:
        values = np.array(rows, np.float64 if self.working_dtype == torch.float64 else np.float32, order="C")
        return torch.from_numpy(values).to(self.device)

    def scores(self, points: Tensor) -> Tensor:
        """The model's own outputs, of shape (rows, outputs)."""
        n_rows = points.shape[0]
        if n_rows == 1 and not self.is_steady and self.fixed_batch is None:  # Batch statistics need two rows.
            return self.scores(points.expand(2, -1))[:1]
        if (size := self.fixed_batch) is not None and n_rows != size:
            padded = points[torch.arange(-(-n_rows // size) * size, device=self.device) % n_rows]
            return torch.cat([self.scores(part) for part in torch.split(padded, size)])[:n_rows]
        return as_scores(self._output(points), self.key, n_rows)

    def logits(self, points: Tensor) -> Tensor:
        """Of shape (rows, classes). A final softmax or sigmoid is skipped, since it flattens gradients."""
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
        """The class by the model's own outputs, the first among equals; -1 where they hold NaN."""
        return classes_of(self.scores(points), self.threshold)

    def _output(self, points: Tensor) -> Any:
        if self.checkpoint is not None:
            self.checkpoint()
        # A copy, since a first layer may work in place.
        return self.model(points.view(len(points), *self.row_shape).to(self.dtype, copy=True))

    def _affordable_rows(self, pair: Tensor) -> int | None:
        """Waiting for a busy machine makes no model slow, and nor does a first pass that sets things up."""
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
        """Whether rows get the same outputs again, and in other company."""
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
