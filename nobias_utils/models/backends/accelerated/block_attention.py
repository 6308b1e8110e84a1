"""Attention within a batch of trie nodes.

A block of consecutive nodes attends only to itself and to its first node's ancestors, so the cost
per node depends on the prompt length and not on the batch size.
"""

from collections.abc import Callable
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nobias_utils.models.backends.accelerated.trie import Trie

BLOCK_SIZE = 32


class BlockAttention:
    """Lay out nodes `start` to `stop` as rows. Blocks of similar depth share one key count."""

    def __init__(
        self, trie: Trie, start: int, stop: int, to_tensor: Callable[[np.ndarray], Tensor]
    ) -> None:
        self._trie, self._start, self._stop, self._to_tensor = trie, start, stop, to_tensor
        block_starts = np.array(sorted(range(start, stop, BLOCK_SIZE), key=trie.depths.__getitem__))
        nodes = (block_starts[:, None] + np.arange(BLOCK_SIZE)).ravel()
        self.nodes = np.minimum(nodes, stop - 1)  # the last node pads the last block
        self._row_of_node = np.argsort(nodes)
        groups = groupby(
            block_starts, lambda node: int(2 * np.log2(trie.depths[node] + BLOCK_SIZE))
        )
        self._groups = [self._build_keys_and_mask(list(group)) for _, group in groups]

    def get_rows(self, nodes: np.ndarray) -> Tensor:
        """Return the row of each node. The ancestors of `start` follow the batch's own rows."""
        batch_rows = self._row_of_node[np.maximum(nodes - self._start, 0)]
        ancestor_rows = len(self.nodes) + self._trie.depths[nodes]
        return self._to_tensor(np.where(nodes >= self._start, batch_rows, ancestor_rows))

    def compute_attention(self, query: Tensor, key_values: Tensor, scale: float) -> Tensor:
        """Both are [row, head, size]. `key_values` has the key heads, then the value heads."""
        outputs = []
        parts = query.unflatten(0, (-1, BLOCK_SIZE)).split([len(rows) for rows, _ in self._groups])
        for part, (rows, mask) in zip(parts, self._groups, strict=True):
            selected = key_values.flatten(1).index_select(0, rows.flatten())
            selected = selected.view(*rows.shape, *key_values.shape[1:])
            key, value = selected.transpose(1, 2).chunk(2, dim=1)
            is_grouped = key.shape[1] != query.shape[1]
            output = functional.scaled_dot_product_attention(
                part.transpose(1, 2), key, value, mask.to(key), scale=scale, enable_gqa=is_grouped
            )
            outputs.append(output.transpose(1, 2))
        return torch.cat(outputs).reshape(len(query), -1)

    def _build_keys_and_mask(self, block_starts: list[int]) -> tuple[Tensor, Tensor]:
        nodes = np.add.outer(block_starts, np.arange(BLOCK_SIZE))
        paths = [self._trie.get_ancestors(node) for node in block_starts]
        keys = np.hstack([np.full((len(block_starts), max(map(len, paths))), -1), nodes])
        for row, path in zip(keys, paths, strict=True):
            row[: len(path)] = path
        is_valid = (keys >= 0) & (keys < self._stop)
        keys[~is_valid] = self._start
        is_visible = self._trie.build_attention_mask(np.minimum(nodes, self._stop - 1), keys)
        mask = np.where(is_visible & is_valid[:, None], 0, -np.inf).astype(np.float32)
        return self.get_rows(keys), self._to_tensor(mask[:, None])
