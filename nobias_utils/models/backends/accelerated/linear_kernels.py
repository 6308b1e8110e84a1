"""Linear layers, computed by the faster of PyTorch's two CPU libraries.

The default, MKL, reaches half of oneDNN's speed on AMD processors with AVX-512. Without AVX-512,
MKL is faster.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise")
USE_ONEDNN = HAS_ONEDNN and torch.backends.cpu.get_cpu_capability() == "AVX512"

if USE_ONEDNN:
    # Two caches keep a kernel for every batch size, and by default grow to 700 MB.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "16")


class Activation(NamedTuple):
    """A function that may overwrite its input, with its oneDNN name and algorithm if it has any."""

    function: Callable[[Tensor], Tensor]
    name: str = ""
    algorithm: str = ""


def _apply_tanh_gelu(states: Tensor) -> Tensor:
    # x/2 * (1 + tanh(u)) equals x * sigmoid(2u), and the sigmoid is much faster on a CPU.
    constant = states.new_tensor(2 * (2 / torch.pi) ** 0.5)
    inner = torch.addcmul(constant, states, states, value=0.044715 * 2 * (2 / torch.pi) ** 0.5)
    return states.mul_(inner.mul_(states).sigmoid_())


NO_ACTIVATION = Activation(lambda states: states, "none")
FUSED_ACTIVATIONS = {
    "NewGELUActivation": Activation(_apply_tanh_gelu, "gelu", "tanh"),
    "GELUActivation": Activation(torch.ops.aten.gelu_, "gelu", "none"),
    "SiLUActivation": Activation(torch.ops.aten.silu_, "swish"),
    "ReLU": Activation(torch.relu_, "relu"),
}


def convert_activation(module: Any) -> Activation:
    """Return the `Activation` for a transformers activation module."""
    return FUSED_ACTIVATIONS.get(type(module).__name__, Activation(module))


def apply_linear(
    states: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation = NO_ACTIVATION
) -> Tensor:
    """Return `activation(states @ weight.T + bias)`, for [row, input] states."""
    if not _should_use_onednn(states):
        return activation.function(functional.linear(states, weight, bias))
    if not activation.name:
        return activation.function(apply_linear(states, weight, bias))
    _, name, algorithm = activation
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, name, [], algorithm)


def add_linear(residual: Tensor, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Add `states @ weight.T + bias` to `residual` in place, and return it."""
    if _should_use_onednn(states):
        return residual.add_(apply_linear(states, weight, bias))
    if bias is not None:
        residual += bias
    return residual.addmm_(states, weight.T)


def _should_use_onednn(states: Tensor) -> bool:
    return USE_ONEDNN and states.is_cpu and states.dtype == torch.float32 and len(states) > 0
