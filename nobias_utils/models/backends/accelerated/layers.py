"""Transformer layers for packed tokens: one row a token, and no padding."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from nobias_utils.models.backends.accelerated.linear_kernels import (
    NO_ACTIVATION,
    Activation,
    add_linear,
    apply_linear,
)

Function = Callable[[Tensor], Tensor]
Shapes = list[tuple[int, int]]  # (sequence count, length) for each run of equally long sequences


@dataclass(frozen=True)
class Dense:
    """The weights of a linear layer, which share their storage with a transformers module."""

    weight: Tensor
    bias: Tensor | None

    def __call__(self, states: Tensor, activation: Activation = NO_ACTIVATION) -> Tensor:
        return apply_linear(states, self.weight, self.bias, activation)

    def add_to(self, residual: Tensor, states: Tensor) -> Tensor:
        """Add the output for `states` to `residual`, in place."""
        return add_linear(residual, states, self.weight, self.bias)

    def slice_outputs(self, start: int, stop: int) -> "Dense":
        return Dense(self.weight[start:stop], None if self.bias is None else self.bias[start:stop])


def convert_linear(*modules: Any) -> Dense:
    """Return one layer whose output concatenates the outputs of `modules`."""
    for module in modules:  # quantised and adapter layers compute more than a matrix product
        if type(module) not in (nn.Linear, Conv1D) or type(module.weight) is not nn.Parameter:
            raise TypeError(f"it does not support {type(module).__name__} layers")
    first = modules[0]
    if len(modules) == 1:
        return Dense(first.weight.T if isinstance(first, Conv1D) else first.weight, first.bias)
    weight = torch.cat([module.weight for module in modules])
    parts = weight.split([module.out_features for module in modules])
    for module, part in zip(modules, parts, strict=True):
        module.weight.data = part  # releases the original storage
    return Dense(weight, None if first.bias is None else torch.cat([m.bias for m in modules]))


@dataclass(frozen=True)
class FeedForward:
    up: Dense
    activation: Activation
    down: Dense
    gated: Dense | None = None  # its output is multiplied by the activated output of `up`

    def add_to(self, residual: Tensor, states: Tensor) -> Tensor:
        activations = self.up(states, self.activation)
        if self.gated:
            activations *= self.gated(states)
        return self.down.add_to(residual, activations)


@dataclass(frozen=True)
class Attention:
    qkv: Dense
    out: Dense
    head_count: int
    head_size: int
    scale: float

    def project_heads(self, states: Tensor, state_ids: Tensor | None = None) -> Tensor:
        """Return [token, head, size]: the query heads, then the key heads, then the value heads.

        Tokens with equal `state_ids` have equal states, which are projected once.
        """
        if state_ids is None:
            return self.qkv(states).unflatten(1, (-1, self.head_size))
        unique, inverse = state_ids.unique(return_inverse=True)
        rows = torch.empty_like(unique).scatter_(0, inverse, torch.arange(len(inverse)).to(inverse))
        return self.project_heads(states[rows]).index_select(0, inverse)

    def attend_within_sequences(
        self,
        states: Tensor,
        shapes: Shapes,
        biases: Sequence[Tensor] | None = None,
        state_ids: Tensor | None = None,
    ) -> Tensor:
        """Compute self-attention within each sequence. `biases` has one entry for each shape."""
        outputs = []
        for index, run in enumerate(unpack_runs(self.project_heads(states, state_ids), shapes)):
            query, key, value = run.transpose(1, 2).chunk(3, dim=1)
            output = functional.scaled_dot_product_attention(
                query, key, value, biases[index] if biases else None, scale=self.scale
            )
            outputs.append(output.transpose(1, 2).reshape(-1, self.head_count * self.head_size))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    def attend_selected_tokens(
        self, query_states: Tensor, hidden_states: Tensor, shapes: Shapes
    ) -> Tensor:
        """Attend from a fixed number of `query_states` a sequence to all its `hidden_states`.

        Projecting each query back through the key weights avoids computing keys and values. The
        key bias shifts all scores equally, so it cancels.
        """
        width, head_shape = self.head_count * self.head_size, (self.head_count, -1)
        query, key, value = (self.qkv.slice_outputs(i * width, (i + 1) * width) for i in range(3))
        queries = (query(query_states) * self.scale).unflatten(1, head_shape).transpose(0, 1)
        projected = (queries @ key.weight.unflatten(0, head_shape)).transpose(0, 1)
        counts = [count for count, _ in shapes]
        parts = projected.reshape(sum(counts), -1, hidden_states.shape[1]).split(counts)
        pooled = [
            (part @ run.mT).softmax(dim=-1) @ run
            for part, run in zip(parts, unpack_runs(hidden_states, shapes), strict=True)
        ]
        by_head = torch.cat(pooled).view(len(query_states), *head_shape).transpose(0, 1)
        output = (by_head @ value.weight.unflatten(0, head_shape).mT).transpose(0, 1).flatten(1)
        return output if value.bias is None else output + value.bias


@dataclass(frozen=True)
class Block:
    attention_norm: Function
    attention: Attention
    feed_forward_norm: Function
    feed_forward: FeedForward

    def finish_pre_norm(self, states: Tensor, attention_output: Tensor) -> Tensor:
        states = self.attention.out.add_to(states, attention_output)
        return self.feed_forward.add_to(states, self.feed_forward_norm(states))

    def finish_post_norm(self, states: Tensor, attention_output: Tensor) -> Tensor:
        states = self.attention_norm(self.attention.out.add_to(states, attention_output))
        return self.feed_forward_norm(self.feed_forward.add_to(states, states))


def compute_shapes(sequences: Sequence[Sequence[int]]) -> Shapes:
    """Return the run-length encoding of the sequences' lengths."""
    return [(len(list(run)), length) for length, run in groupby(map(len, sequences))]


def unpack_runs(packed: Tensor, shapes: Shapes) -> Iterator[Tensor]:
    """Yield a view [sequence, position, ...] of `packed` for each shape."""
    parts = packed.split([count * length for count, length in shapes])
    return (part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True))


def convert_rms_norm(module: Any) -> Function:
    """Return the norm of Llama or T5 as a function with fewer passes over the states."""
    weight, epsilon = module.weight, module.variance_epsilon

    def normalize_states(states: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(states, dim=1, keepdim=True, dtype=torch.float32)
        scale = (length.square_() / len(weight) + epsilon).rsqrt_()
        return (states * scale).to(weight.dtype).mul_(weight)

    return normalize_states
