"""BERT, RoBERTa and XLM-R on packed tokens, with the last layer computed only at the mask."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nobias_utils.models.backends.accelerated.layers import (
    Attention,
    Block,
    FeedForward,
    compute_shapes,
    convert_linear,
    unpack_runs,
)
from nobias_utils.models.backends.accelerated.linear_kernels import convert_activation
from nobias_utils.models.backends.huggingface.network import (
    Logits,
    Network,
    Query,
    batch_by_size,
    compute_even_batch_size,
    deduplicate_queries,
)


class BertNetwork(Network):
    def __init__(self, module: Any, kind: str) -> None:
        super().__init__(module, kind)
        self.blocks = [_convert_block(layer) for layer in module.base_model.encoder.layer]
        self.head = convert_linear(module.get_output_embeddings())

    def compute_logits(self, queries: Sequence[Query]) -> tuple[np.ndarray, Iterator[Logits]]:
        row_of_query, unique = deduplicate_queries(queries, lambda query: (query.length, query))
        lengths = [query.length for query in unique]
        budget = compute_even_batch_size(sum(lengths), self.token_budget) + max(lengths)
        batches = batch_by_size(unique, lambda query: query.length, budget)
        return row_of_query, self.apply_head(map(self._compute_final_states, batches), self.head)

    def _compute_final_states(self, queries: list[Query]) -> Tensor:
        sequences = [query.tokens for query in queries]
        shapes = compute_shapes(sequences)
        tokens = self.to_tensor(list(chain.from_iterable(sequences)))
        embeddings, runs = self.module.base_model.embeddings, unpack_runs(tokens, shapes)
        states = torch.cat([embeddings(input_ids=run).flatten(0, 1) for run in runs])
        positions = self.to_tensor([position for ids in sequences for position in range(len(ids))])
        state_ids: Tensor | None = tokens * len(tokens) + positions
        for block in self.blocks[:-1]:
            output = block.attention.attend_within_sequences(states, shapes, state_ids=state_ids)
            states, state_ids = block.finish_post_norm(states, output), None

        starts = np.cumsum([0, *map(len, sequences[:-1])])
        mask_states = states[self.to_tensor(starts + [query.position for query in queries])]
        output = self.blocks[-1].attention.attend_selected_tokens(mask_states, states, shapes)
        states = self.blocks[-1].finish_post_norm(mask_states, output)
        if hasattr(self.module, "cls"):
            return self.module.cls.predictions.transform(states)
        head = self.module.lm_head
        return head.layer_norm(functional.gelu(head.dense(states)))


def _convert_block(layer: Any) -> Block:
    heads, output = layer.attention.self, layer.attention.output
    qkv, out = convert_linear(heads.query, heads.key, heads.value), convert_linear(output.dense)
    head_size = heads.attention_head_size
    attention = Attention(qkv, out, heads.num_attention_heads, head_size, head_size**-0.5)
    up, down = convert_linear(layer.intermediate.dense), convert_linear(layer.output.dense)
    feed_forward = FeedForward(up, convert_activation(layer.intermediate.intermediate_act_fn), down)
    return Block(output.LayerNorm, attention, layer.output.LayerNorm, feed_forward)
