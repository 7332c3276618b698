"""Running the caller's module, TorchScript or export, and leaving it and torch's state as they were."""

import copy
import itertools
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def as_module(model: Any) -> nn.Module:
    if not isinstance(model, nn.Module | torch.export.ExportedProgram):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    module: nn.Module = model if isinstance(model, nn.Module) else model.module()
    return module


def first_weights(model: nn.Module) -> Tensor | None:
    """Find a tensor that shows the model's dtype and device. A frozen module keeps them as constants."""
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
    """Return the one number of rows that an exported module takes, or None if it takes any."""
    for module in model.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                if node.op == "placeholder" and isinstance(example := node.meta.get("val"), Tensor):
                    return example.shape[0] if isinstance(example.shape[0], int) else None
    return None


@contextmanager
def evaluating(model: nn.Module) -> Iterator[nn.Module]:
    """Put the model in evaluation mode, and turn gradients on whatever the caller has switched off."""
    with torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        # Re-entrant checkpointing says so in every pass that needs no gradient.
        warnings.filterwarnings("ignore", "None of the inputs have requires_grad")
        if any(tensor.is_inference() for tensor in (*model.parameters(), *model.buffers())):
            model = copy.deepcopy(model)  # Autograd refuses weights that were made in inference mode.
        # Freezing a TorchScript module takes its mode away.
        modes = {module: module.training for module in model.modules() if hasattr(module, "training")}
        # Some layers, such as quantisation observers, update buffers in evaluation mode too.
        buffers = [
            (module, name, buffer, buffer.detach().clone())
            for module in model.modules()
            for name, buffer in module.named_buffers(recurse=False)
        ]
        if any(isinstance(module, nn.RNNBase) for module in modes):
            # cuDNN differentiates recurrent layers in training mode only.
            # `cudnn.flags` would also read the TF32 switch, which raises once the newer one has been set.
            stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
        try:
            if model in modes:
                _set_mode(model, False)
            yield model
        finally:
            for module, training in modes.items():  # Parents first, since train() reaches their children.
                _set_mode(module, training)
            for module, training in modes.items():  # A layer with two parents was reached twice.
                module.training = training
            for module, name, buffer, saved in buffers:
                setattr(module, name, buffer)
                buffer.data = buffer.data.copy_(saved) if buffer.shape == saved.shape else saved


def _set_mode(module: nn.Module, training: bool) -> None:
    with suppress(NotImplementedError):  # The mode of a module from torch.export is fixed.
        module.train(training)


@contextmanager
def frozen(model: nn.Module) -> Iterator[None]:
    """Keep `backward` from adding to the gradients of the model's weights."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    try:
        for weight in weights:
            weight.requires_grad_(False)
        yield
    finally:
        for weight in weights:
            weight.requires_grad_(True)


@contextmanager
def without_autocast() -> Iterator[None]:
    """Turn off the caller's autocast, which would keep using its first copy of each weight."""
    with ExitStack() as stack:
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False, cache_enabled=False))
        yield


@contextmanager
def seeded(rng: np.random.Generator, device: torch.device) -> Iterator[torch.Generator]:
    """Seed the generators that the model itself draws from, and yield a separate one for the attack."""
    model_seed, attack_seed = rng.integers(2**63, size=2).tolist()
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        torch.default_generator.manual_seed(model_seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(model_seed)
        yield torch.Generator(device).manual_seed(attack_seed)
