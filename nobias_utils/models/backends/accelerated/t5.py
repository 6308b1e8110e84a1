"""T5 on packed tokens: each prompt is encoded once, and its words share one decoder trie."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nobias_utils.models.backends.accelerated.layers import (
    Attention,
    Block,
    FeedForward,
    compute_shapes,
    convert_linear,
    convert_rms_norm,
)
from nobias_utils.models.backends.accelerated.linear_kernels import convert_activation
from nobias_utils.models.backends.accelerated.trie import Trie
from nobias_utils.models.backends.huggingface.network import Logits, Network, Query, batch_by_size
from nobias_utils.models.backends.huggingface.text_codec import Ids

ENCODER_BATCHES = 4  # for each decoder batch: the decoder has few tokens a prompt

Prompt = tuple[Ids, tuple[Ids, ...]]  # the encoder's tokens, and the decoder's sequences


class T5Network(Network):
    def __init__(self, module: Any, kind: str) -> None:
        super().__init__(module, kind)
        if module.dtype == torch.float16:  # transformers clamps and upcasts to prevent overflow
            raise TypeError("it does not support T5 in float16")
        self.head = convert_linear(module.lm_head)
        self.encoder = [
            _convert_block(first.layer_norm, first.SelfAttention, feed_forward)
            for first, feed_forward in (block.layer for block in module.encoder.block)
        ]
        self.decoder = [
            (
                first.layer_norm,
                _convert_attention(first.SelfAttention),
                _convert_block(cross.layer_norm, cross.EncDecAttention, feed_forward),
            )
            for first, cross, feed_forward in (block.layer for block in module.decoder.block)
        ]

    def compute_logits(self, queries: Sequence[Query]) -> tuple[np.ndarray, Iterator[Logits]]:
        decoder_inputs: dict[Ids, set[Ids]] = {}
        for query in queries:
            decoder_inputs.setdefault(query.tokens, set()).add(query.decoder_tokens)
        get_trie = cache(Trie)  # most prompts have the same words
        prompts = [(tokens, tuple(sorted(inputs))) for tokens, inputs in decoder_inputs.items()]
        prompts.sort(key=lambda prompt: (len(get_trie(prompt[1])), len(prompt[0]), prompt))
        inputs = ((tokens, each) for tokens, sequences in prompts for each in sequences)
        row_of_input = {each: row for row, each in enumerate(inputs)}

        def get_cost(prompt: Prompt) -> int:
            return len(prompt[0]) + ENCODER_BATCHES * len(get_trie(prompt[1]))

        states = (
            self._run_decoder(batch, [get_trie(sequences) for _, sequences in batch])
            for _, same_size in groupby(prompts, lambda prompt: len(get_trie(prompt[1])))
            for batch in batch_by_size(same_size, get_cost, self.token_budget * ENCODER_BATCHES)
        )
        rows = np.array([row_of_input[query.tokens, query.decoder_tokens] for query in queries])
        return rows, self.apply_head(states, self.head)

    def _run_encoder(self, sequences: list[Ids]) -> Tensor:
        encoder, shapes = self.module.encoder, compute_shapes(sequences)
        max_length = max(length for _, length in shapes)
        table = encoder.block[0].layer[0].SelfAttention.compute_bias(max_length, max_length)
        biases = [table[..., :length, :length].contiguous() for _, length in shapes]
        state_ids: Tensor | None = self.to_tensor(list(chain.from_iterable(sequences)))
        states = encoder.embed_tokens(state_ids)
        for block in self.encoder:
            normalized = block.attention_norm(states)
            output = block.attention.attend_within_sequences(normalized, shapes, biases, state_ids)
            states, state_ids = block.finish_pre_norm(states, output), None
        return encoder.final_layer_norm(states)

    def _run_decoder(self, prompts: list[Prompt], tries: list[Trie]) -> Tensor:
        sequences = [tokens for tokens, _ in prompts]
        batches = batch_by_size(sequences, len, self.token_budget)
        encoder_states = torch.cat([self._run_encoder(batch) for batch in batches])
        decoder, node_count = self.module.decoder, len(tries[0])
        depths = self.to_tensor(np.stack([trie.depths for trie in tries]))
        max_length, nodes = int(depths.max()) + 1, np.arange(node_count)
        table = decoder.block[0].layer[0].SelfAttention.compute_bias(max_length, max_length)[0]
        bias = table[:, depths[:, :, None], depths[:, None, :]]
        mask = self.to_tensor(np.stack([trie.build_attention_mask(nodes, nodes) for trie in tries]))
        bias = bias.masked_fill(~mask, -torch.inf).transpose(0, 1).contiguous()

        tokens = np.concatenate([trie.tokens for trie in tries])
        states = decoder.embed_tokens(self.to_tensor(tokens))
        encoder_shapes, shapes = compute_shapes(sequences), [(len(tries), node_count)]
        for norm, attention, cross in self.decoder:
            output = attention.attend_within_sequences(norm(states), shapes, [bias])
            attention.out.add_to(states, output)
            output = cross.attention.attend_selected_tokens(
                cross.attention_norm(states), encoder_states, encoder_shapes
            )
            states = cross.finish_pre_norm(states, output)
        rows = [
            index * node_count + trie.paths[sequence][-1]
            for index, (trie, prompt) in enumerate(zip(tries, prompts, strict=True))
            for sequence in prompt[1]
        ]
        states = decoder.final_layer_norm(states[self.to_tensor(rows)])
        config = self.module.config
        return states * config.d_model**-0.5 if config.scale_decoder_outputs else states


def _convert_attention(module: Any) -> Attention:
    qkv, out = convert_linear(module.q, module.k, module.v), convert_linear(module.o)
    return Attention(qkv, out, module.n_heads, module.key_value_proj_dim, scale=1)


def _convert_block(norm: Any, attention: Any, feed_forward: Any) -> Block:
    dense = feed_forward.DenseReluDense
    inputs = (dense.wi_0, dense.wi_1) if hasattr(dense, "wi_0") else (dense.wi,)
    up, down, *gated = map(convert_linear, (inputs[0], dense.wo, *inputs[1:]))
    return Block(
        convert_rms_norm(norm),
        _convert_attention(attention),
        convert_rms_norm(feed_forward.layer_norm),
        FeedForward(up, convert_activation(dense.act), down, *gated),
    )
