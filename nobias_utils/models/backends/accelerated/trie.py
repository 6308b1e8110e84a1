"""A prefix tree of token sequences."""

from collections.abc import Iterable

import numpy as np

from nobias_utils.models.backends.huggingface.text_codec import Ids


class Trie:
    """Nodes are numbered depth first, so node i's subtree is the range from i to `ends[i]`."""

    def __init__(self, sequences: Iterable[Ids]) -> None:
        self.paths: dict[Ids, list[int]] = {}  # the node of each token of a sequence
        tokens: list[int] = []
        depths: list[int] = []
        ends: list[int] = []
        self._paths_by_node: list[list[int]] = []
        path: list[int] = []
        previous: Ids = ()
        for sequence in [*sorted(set(sequences)), ()]:
            shared_count, first_node = count_shared_tokens(previous, sequence), len(tokens)
            for node in path[shared_count:]:
                ends[node] = first_node
            new_count = len(sequence) - shared_count
            path = [*path[:shared_count], *range(first_node, first_node + new_count)]
            tokens += sequence[shared_count:]
            depths += range(shared_count, len(sequence))
            ends += [0] * new_count
            self._paths_by_node += [path] * new_count
            self.paths[sequence], previous = path, sequence
        self.tokens, self.depths, self.ends = np.array(tokens), np.array(depths), np.array(ends)

    def __len__(self) -> int:
        return len(self.tokens)

    def get_ancestors(self, node: int) -> list[int]:
        """Return the ancestors of `node`, from the root down."""
        return self._paths_by_node[node][: self.depths[node]]

    def build_attention_mask(self, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Return [..., query, key]: whether the key node is the query node or its ancestor."""
        queries, keys = queries[..., :, None], keys[..., None, :]
        return (keys <= queries) & (queries < self.ends[keys])


def count_shared_tokens(first: Ids, second: Ids) -> int:
    """Return the length of the common prefix."""
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
