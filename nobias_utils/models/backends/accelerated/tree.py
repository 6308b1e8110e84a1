"""Causal models on a prefix tree: each distinct prefix is computed once, across all batches."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nobias_utils.models.backends.accelerated.block_attention import BLOCK_SIZE, BlockAttention
from nobias_utils.models.backends.accelerated.layers import (
    Attention,
    Block,
    FeedForward,
    Function,
    convert_linear,
    convert_rms_norm,
)
from nobias_utils.models.backends.accelerated.linear_kernels import convert_activation
from nobias_utils.models.backends.accelerated.trie import Trie, count_shared_tokens
from nobias_utils.models.backends.huggingface.network import (
    Logits,
    Network,
    Query,
    compute_even_batch_size,
)
from nobias_utils.models.backends.huggingface.plain_network import PlainNetwork
from nobias_utils.models.backends.huggingface.text_codec import Ids

PositionEncoder = Callable[[Tensor], None]  # modifies a layer's [token, head, size] in place


class TreeNetwork(Network):
    """Traverse the trie depth first, caching the keys and values of the current path."""

    blocks: list[Block]
    final_norm: Function
    max_length = math.inf  # longer inputs use the plain network, as attention changes there

    @abstractmethod
    def embed_tokens(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, PositionEncoder]:
        """Return the [token, hidden] input states, and the function that encodes positions."""

    def count_new_tokens(self, sequences: list[Ids]) -> np.ndarray | None:
        if max(map(len, sequences)) > self.max_length:
            return None
        return np.array([len(b) - count_shared_tokens(a, b) for a, b in pairwise([(), *sequences])])

    def compute_logits(self, queries: Sequence[Query]) -> tuple[np.ndarray, Iterator[Logits]]:
        trie = Trie(query.tokens for query in queries)
        if trie.depths.max() >= self.max_length:
            plain_network = PlainNetwork(self.module, self.kind)
            plain_network.token_budget = self.token_budget
            return plain_network.compute_logits(queries)
        nodes = [trie.paths[query.tokens][query.position] for query in queries]
        output_nodes, row_of_query = np.unique(nodes, return_inverse=True)
        states = self._compute_final_states(trie, output_nodes)
        return row_of_query, self.apply_head(states, convert_linear(self.module.lm_head))

    def _compute_final_states(self, trie: Trie, output_nodes: np.ndarray) -> Iterator[Tensor]:
        cache: list[Tensor | None] = [None] * len(self.blocks)
        batch_size = compute_even_batch_size(len(trie), self.token_budget)
        batch_size = math.ceil(batch_size / BLOCK_SIZE) * BLOCK_SIZE
        for start in range(0, len(trie), batch_size):
            stop = min(start + batch_size, len(trie))
            layout = BlockAttention(trie, start, stop, self.to_tensor)
            next_path = trie.get_ancestors(stop) if stop < len(trie) else []
            cached_rows = layout.get_rows(np.array(next_path, int))
            states, encode_positions = self.embed_tokens(
                self.to_tensor(trie.tokens[layout.nodes]), self.to_tensor(trie.depths[layout.nodes])
            )
            first, last = np.searchsorted(output_nodes, [start, stop])
            for index, block in enumerate(self.blocks):
                heads = block.attention.project_heads(block.attention_norm(states))
                encode_positions(heads)
                query, key_values = heads.tensor_split([block.attention.head_count], dim=1)
                if (cached := cache[index]) is not None:
                    key_values = torch.cat([key_values, cached])
                cache[index] = key_values[cached_rows]
                output = layout.compute_attention(query, key_values, block.attention.scale)
                if block is self.blocks[-1]:  # after the last attention, only outputs matter
                    output_rows = layout.get_rows(output_nodes[first:last])
                    states, output = states[output_rows], output[output_rows]
                states = block.finish_pre_norm(states, output)
            if len(states):
                yield self.final_norm(states)


class Gpt2Network(TreeNetwork):
    def __init__(self, module: Any, kind: str) -> None:
        super().__init__(module, kind)
        self.final_norm = module.transformer.ln_f
        self.blocks = []
        for layer in module.transformer.h:
            attn, mlp = layer.attn, layer.mlp
            qkv, out, up, down = map(
                convert_linear, (attn.c_attn, attn.c_proj, mlp.c_fc, mlp.c_proj)
            )
            attention = Attention(qkv, out, attn.num_heads, attn.head_dim, attn.scaling)
            feed_forward = FeedForward(up, convert_activation(mlp.act), down)
            self.blocks.append(Block(layer.ln_1, attention, layer.ln_2, feed_forward))

    def embed_tokens(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, PositionEncoder]:
        transformer = self.module.transformer
        return transformer.wte(tokens) + transformer.wpe(positions), lambda heads: None


class LlamaNetwork(TreeNetwork):
    """Llama, Mistral and Qwen2."""

    def __init__(self, module: Any, kind: str) -> None:
        super().__init__(module, kind)
        config, rope = module.config, module.config.rope_parameters
        self.final_norm = module.model.norm
        self.max_length = getattr(config, "sliding_window", None) or math.inf
        if rope["rope_type"] == "longrope":  # its frequencies depend on the batch's longest input
            self.max_length = min(self.max_length, rope["original_max_position_embeddings"])
        self._rotated_head_count = config.num_attention_heads + config.num_key_value_heads
        self.blocks = []
        for layer in module.model.layers:
            attn, mlp = layer.self_attn, layer.mlp
            qkv = convert_linear(attn.q_proj, attn.k_proj, attn.v_proj)
            out, up, down, gated = map(
                convert_linear, (attn.o_proj, mlp.gate_proj, mlp.down_proj, mlp.up_proj)
            )
            self.blocks.append(
                Block(
                    convert_rms_norm(layer.input_layernorm),
                    Attention(qkv, out, config.num_attention_heads, attn.head_dim, attn.scaling),
                    convert_rms_norm(layer.post_attention_layernorm),
                    FeedForward(up, convert_activation(mlp.act_fn), down, gated),
                )
            )

    def embed_tokens(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, PositionEncoder]:
        states = self.module.model.embed_tokens(tokens)
        rotations = self.module.model.rotary_emb(states, positions[None])
        cos, sin = (part[0, :, None].chunk(2, dim=-1)[0] for part in rotations)

        def rotate_heads(heads: Tensor) -> None:
            first, second = heads[:, : self._rotated_head_count].chunk(2, dim=-1)
            first_sin = first * sin
            first.mul_(cos).addcmul_(second, sin, value=-1)
            torch.addcmul(first_sin, second, cos, out=second)

        return states, rotate_heads
