"""The forms that a torch model comes in: modules, TorchScript, and exports."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn


def is_module(model: Any) -> bool:
    return isinstance(model, nn.Module | torch.export.ExportedProgram)


def as_module(model: Any) -> nn.Module:
    if not is_module(model):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    module: nn.Module = model if isinstance(model, nn.Module) else model.module()
    return module


def first_weights(model: nn.Module) -> Tensor | None:
    """A tensor that shows the model's dtype and device. A frozen module keeps its weights as constants."""
    scripts = (
        m
        for m in model.modules()
        if isinstance(m, torch.jit.ScriptModule) and hasattr(m, "code_with_constants")
    )
    constants = (value for m in scripts for value in m.code_with_constants[1].const_mapping.values())
    tensors = itertools.chain(model.parameters(), model.buffers(), constants)
    return next((t for t in tensors if isinstance(t, Tensor) and t.is_floating_point()), None)


def device_of(model: nn.Module) -> torch.device:
    weights = first_weights(model)
    return torch.device("cpu") if weights is None else weights.device


def fixed_batch_size(model: nn.Module) -> int | None:
    """The one number of rows that an exported module takes, if its batch axis is not dynamic."""
    for module in model.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                if node.op == "placeholder" and isinstance(example := node.meta.get("val"), Tensor):
                    return example.shape[0] if isinstance(example.shape[0], int) else None
    return None
