"""Logic shared by all forward passes: batching by token budget, and reducing the logits."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nobias_utils.core.errors import NobiasError
from nobias_utils.models.backends.accelerated import thread_pool
from nobias_utils.models.backends.accelerated.layers import Dense
from nobias_utils.models.backends.huggingface.text_codec import Ids

CPU_TOKEN_BUDGET = 1024  # per thread: enough for matrix products at full speed
GPU_TOKEN_BUDGET = 16384
VOCABULARY_TILE_SIZE = 2048


class Query(NamedTuple):
    """The distribution at `position` in `tokens`, or in `decoder_tokens` if there are any."""

    tokens: Ids
    position: int
    decoder_tokens: Ids = ()

    @property
    def length(self) -> int:
        """The context length that it needs."""
        return max(len(self.tokens), len(self.decoder_tokens))


class Logits(NamedTuple):
    """Consecutive rows of logits, as lazily computed [row, token] tiles across the vocabulary."""

    row_count: int
    tiles: Iterable[Tensor]


class TopTokens(NamedTuple):
    """For each query: its likeliest allowed tokens, and the log-probability of a set of tokens."""

    tokens: np.ndarray
    logprobs: np.ndarray
    set_logprob: np.ndarray


class Network(ABC):
    """A forward pass over the weights of a transformers `module`."""

    def __init__(self, module: Any, kind: str) -> None:
        self.module, self.kind = module, kind
        self.device: torch.device = module.device
        self.token_budget = CPU_TOKEN_BUDGET if self.device.type == "cpu" else GPU_TOKEN_BUDGET

    @abstractmethod
    def compute_logits(self, queries: Sequence[Query]) -> tuple[np.ndarray, Iterator[Logits]]:
        """Return the row index of each query, and the rows. Equal queries share a row."""

    def count_new_tokens(self, sequences: list[Ids]) -> np.ndarray | None:
        """Return the tokens that each sorted sequence adds to the work, or None for one thread."""
        return np.array([len(tokens) for tokens in sequences])

    def compute_logprobs(
        self, queries: Sequence[Query], query_indices: np.ndarray, tokens: np.ndarray
    ) -> np.ndarray:
        """Return, for each i, the log-probability of `tokens[i]` at `queries[query_indices[i]]`."""
        result = np.empty(len(tokens))

        def score_partition(partition: np.ndarray) -> None:
            row_of_query = np.full(len(queries), -1)
            row_of_query[partition], blocks = self.compute_logits([queries[i] for i in partition])
            order = np.argsort(row_of_query[query_indices], kind="stable")
            sorted_rows, first_row = row_of_query[query_indices][order], 0
            for block in blocks:
                start, stop = np.searchsorted(sorted_rows, [first_row, first_row + block.row_count])
                targets, rows = order[start:stop], sorted_rows[start:stop] - first_row
                result[targets] = _gather_logprobs(block.tiles, rows, tokens[targets])
                first_row += block.row_count

        if len(tokens):
            thread_pool.map_in_threads(score_partition, self._partition_queries(queries))
        return result

    def find_top_tokens(
        self, queries: Sequence[Query], allowed: np.ndarray, count: int, token_set: np.ndarray
    ) -> TopTokens:
        """Return `count` tokens a query. `allowed` and `token_set` are vocabulary masks."""

        def search_partition(partition: np.ndarray) -> list[np.ndarray]:
            row_of_query, blocks = self.compute_logits([queries[i] for i in partition])
            results = (_select_top_tokens(b.tiles, allowed, count, token_set) for b in blocks)
            fields = zip(*results, strict=True)
            return [torch.cat(field).cpu().numpy()[row_of_query] for field in fields]

        partitions = self._partition_queries(queries)
        order = np.argsort(np.concatenate(partitions))
        fields = zip(*thread_pool.map_in_threads(search_partition, partitions), strict=True)
        return TopTokens(*(np.concatenate(field)[order] for field in fields))

    def to_tensor(self, values: Any) -> Tensor:
        """Return `values` as a tensor on the module's device."""
        return torch.as_tensor(values, device=self.device)

    def apply_head(self, states: Iterable[Tensor], head: Dense) -> Iterator[Logits]:
        """Apply `head` to [row, hidden] states in large batches, to read its weights less often."""
        states = thread_pool.iterate_until_cancelled(states)
        for batch in batch_by_size(states, len, self.token_budget):
            rows = torch.cat(batch)
            starts = range(0, len(head.weight), VOCABULARY_TILE_SIZE)
            tiles = [head.slice_outputs(start, start + VOCABULARY_TILE_SIZE) for start in starts]
            yield Logits(len(rows), map(Dense.__call__, tiles, [rows] * len(tiles)))

    def _partition_queries(self, queries: Sequence[Query]) -> list[np.ndarray]:
        """Return the query indices for each thread. Queries on equal tokens stay together."""
        query_counts = Counter(query.tokens for query in set(queries))
        sequences = sorted(query_counts)
        token_counts = self.count_new_tokens(sequences) if self.device.type == "cpu" else None
        if token_counts is None:
            return [np.arange(len(queries))]
        # A position in a shared prefix is one row, so no sequence adds more rows than tokens.
        row_counts = np.minimum([query_counts[ids] for ids in sequences], token_counts)
        costs = token_counts + self._head_cost * row_counts
        thread_of_sequence = dict(zip(sequences, thread_pool.partition_by_cost(costs), strict=True))
        threads = np.array([thread_of_sequence[query.tokens] for query in queries])
        return [np.flatnonzero(threads == thread) for thread in np.unique(threads)]

    @cached_property
    def _head_cost(self) -> float:
        """The output head's cost for one row, relative to the cost of one token."""
        head_size = self.module.get_output_embeddings().weight.numel()
        return head_size / self.module.num_parameters(exclude_embeddings=True)


def batch_by_size[Item](
    items: Iterable[Item], get_size: Callable[[Item], int], budget: int
) -> Iterator[list[Item]]:
    """Yield consecutive items whose sizes sum to at most `budget`, and always at least one."""
    batch: list[Item] = []
    total_size = 0
    for item in items:
        size = get_size(item)
        if batch and total_size + size > budget:
            yield batch
            batch, total_size = [], 0
        batch.append(item)
        total_size += size
    if batch:
        yield batch


def compute_even_batch_size(total: int, budget: int) -> int:
    """Return the size of equal batches within `budget`: a small last one would waste a pass."""
    return math.ceil(total / math.ceil(total / budget))


def deduplicate_queries(
    queries: Sequence[Query], key: Callable[[Query], Any]
) -> tuple[np.ndarray, list[Query]]:
    """Return each query's index among the distinct queries, and those sorted by `key`."""
    unique = sorted(set(queries), key=key)
    indices = {query: index for index, query in enumerate(unique)}
    return np.array([indices[query] for query in queries]), unique


def _apply_shifted_exp(tile: Tensor) -> Tensor:
    """Overwrite `tile` with exp(tile - row maximum), and return the row maxima."""
    maxima = tile.amax(dim=1, keepdim=True)
    tile.sub_(maxima).exp_()
    return maxima[:, 0]


def _gather_logprobs(tiles: Iterable[Tensor], rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    logits, log_sums, start = np.empty(len(rows)), [], 0
    for tile in map(Tensor.float, tiles):
        inside = np.flatnonzero((tokens >= start) & (tokens < start + tile.shape[1]))
        logits[inside] = tile[rows[inside], tokens[inside] - start].cpu().numpy()
        log_sums.append(_apply_shifted_exp(tile) + tile.sum(dim=1).log())
        start += tile.shape[1]
    if (tokens >= start).any():
        raise NobiasError(
            f"The tokenizer gave the token id {tokens.max():,}, but the model has only {start:,} "
            "tokens. Use the tokenizer that it was trained with."
        )
    return logits - torch.stack(log_sums).logsumexp(dim=0).cpu().numpy()[rows]


def _select_top_tokens(
    tiles: Iterable[Tensor], allowed: np.ndarray, count: int, token_set: np.ndarray
) -> tuple[Tensor, Tensor, Tensor]:
    logits, tokens, log_sums, start = [], [], [], 0
    for tile in map(Tensor.float, tiles):
        width = tile.shape[1]
        columns = torch.as_tensor(
            np.flatnonzero(allowed[start : start + width]), device=tile.device
        )
        top = tile.index_select(1, columns).topk(min(count, len(columns)), sorted=False)
        logits.append(top.values)
        tokens.append(columns[top.indices] + start)
        members = tile.new_zeros(width)  # a head may be wider than the tokenizer's vocabulary
        members[np.flatnonzero(token_set[start : start + width])] = 1
        maxima = _apply_shifted_exp(tile)
        sums = torch.stack([tile.sum(dim=1), tile.mul_(members).sum(dim=1)])
        log_sums.append(maxima + sums.log())
        start += width
    log_sum, set_log_sum = torch.stack(log_sums).logsumexp(dim=0)
    candidates = torch.cat(logits, dim=1)
    top = candidates.topk(min(count, candidates.shape[1]))
    top_tokens = torch.cat(tokens, dim=1).gather(1, top.indices)
    return top_tokens, top.values - log_sum[:, None], set_log_sum - log_sum
