"""Detecting that a module reads a value that depends on its input, outside the traced operations.

A trace would hold whatever is computed from such a value as a constant. `PythonReads` watches the calls that
Python makes during the trace. TorchScript, extensions and other threads make none, so `reads_values` also
runs the module on tensors that have a shape and no values, where any reading fails.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import (
    TorchDispatchMode,  # Where "Extending PyTorch" documents it.  # Where "Extending PyTorch" documents it.
)

from .classifier import TorchClassifier

READS_VALUES = "the model reads or branches on the values that it computes"

_READERS = {"tolist", "numpy", "__array__", "__dlpack__", "data_ptr", "item", "apply_", "map_", "map2_"}
_META = torch.device("meta")


class Interceptor(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """A dispatch mode that does not load PyTorch's compiler."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or PyTorch imports its compiler, which takes seconds.


class PythonReads(TorchFunctionMode):
    """Sets `any` if Python code reads the values of a tensor that depends on the input.

    `operands` is the list to which the tracer adds each tensor that an operation takes.
    """

    def __init__(self, depends_on_input: Callable[[Tensor], bool], operands: list[Tensor]) -> None:
        super().__init__()
        self.depends_on_input, self.operands, self.any = depends_on_input, operands, False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, start = kwargs or {}, len(self.operands)
        if getattr(func, "__name__", None) in _READERS:
            self.any |= any(map(self.depends_on_input, tensors_in(args)))
        result = func(*args, **kwargs)
        # A list that becomes a tensor, as in `torch.tensor` or an index, is read with the dispatcher off.
        listed = tensors_in([value for value in (*args, *kwargs.values()) if not isinstance(value, Tensor)])
        seen = {*map(id, self.operands[start:]), *map(id, tensors_in(result))}
        self.any |= any(id(tensor) not in seen and self.depends_on_input(tensor) for tensor in listed)
        return result


def reads_values(classifier: TorchClassifier, rows: Tensor) -> bool:
    """Tell whether the module fails once the values of all that depends on its input are hidden."""
    hiding = _Hiding(rows.device)
    try:
        given = hiding.hidden(rows.clone())
        with hiding, _PythonCalls(hiding):
            classifier.scores(given)
    except Exception:  # Each way of reading fails in its own way.
        return True
    finally:
        hiding.reveal()
    return hiding.has_read


class _Hiding(Interceptor):
    """Runs each operation on real tensors, and shows the module only stand-ins on the meta device."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.device, self.is_nested, self.has_read = device, False, False
        self._real: dict[int, Tensor] = {}
        self._shown: dict[int, Tensor] = {}

    def hidden(self, tensor: Tensor) -> Tensor:
        stand_in = torch.empty_like(tensor, device=_META)
        self._real[id(stand_in.untyped_storage())] = torch.empty_like(tensor).copy_(tensor)
        self._shown[id(stand_in)] = stand_in
        return stand_in

    def real(self, tensor: Tensor) -> Tensor:
        if not tensor.is_meta:
            return tensor
        if (whole := self._real.get(id(tensor.untyped_storage()))) is None:
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device=self.device)  # A list of indices.
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def reveal(self) -> None:
        """Give the stand-ins their values, since the module or a hook may have kept some."""
        for stand_in, real in [(tensor, self.real(tensor)) for tensor in reversed(self._shown.values())]:
            with suppress(RuntimeError):
                torch.utils.swap_tensors(stand_in, real)  # type: ignore[no-untyped-call]

    @contextmanager
    def calling(self, arguments: Any) -> Iterator[bool]:
        """Check that an outermost call takes no stand-in that was made unseen, and say if it is nested."""
        was_nested, self.is_nested = self.is_nested, True
        try:
            if not was_nested:
                storages = (tensor.untyped_storage() for tensor in tensors_in(arguments) if tensor.is_meta)
                self.has_read |= any(id(storage) not in self._real for storage in storages)
            yield was_nested
        finally:
            self.is_nested = was_nested

    def note_shown(self, result: Any) -> None:
        self._shown |= {id(tensor): tensor for tensor in tensors_in(result) if tensor.is_meta}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with self.calling([args, *kwargs.values()]) as is_from_python:
            if func.is_view or torch.Tag.inplace_view in func.tags:
                return func(*args, **kwargs)
            is_hidden = any(tensor.is_meta for tensor in tensors_in([args, *kwargs.values()]))
            device = kwargs.get("device")
            # TorchScript's `tolist` moves a tensor to the host, and would read a stand-in's null pointer.
            # It could also read a real tensor into which hidden values were written.
            is_written = func._schema.is_mutable and not all(t.is_meta for t in tensors_in(args[:1]))
            if is_hidden and not is_from_python and (is_written or device not in (None, _META)):
                raise RuntimeError("a hidden tensor has no values")
            named = {name: _mapped(self.real, value) for name, value in kwargs.items()}
            result = func(*_mapped(self.real, args), **named | ({"device": self.device} if device else {}))
            if not is_hidden or result is None:
                return result
            if not any(True for _ in tensors_in(result)):
                raise RuntimeError("a hidden tensor has no values")
            return kwargs.get("out", args[0]) if func._schema.is_mutable else _mapped(self.hidden, result)


class _PythonCalls(TorchFunctionMode):
    """Keeps real the constants that Python makes on the input's device, which pass no dispatcher."""

    def __init__(self, hiding: _Hiding) -> None:
        super().__init__()
        self.hiding = hiding

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with self.hiding.calling([args, *kwargs.values()]):
            if str(kwargs.get("device")) == "meta":
                kwargs = kwargs | {"device": self.hiding.device}
            if getattr(func, "__name__", None) in ("new_tensor", "new"):
                args = (self.hiding.real(args[0]), *args[1:])
            result = func(*args, **kwargs)
            self.hiding.note_shown(result)
        return result


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def _mapped(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_mapped(function, item) for item in value)
    return function(value) if isinstance(value, Tensor) else value
