"""Run any architecture through its own forward pass, in batches that need no padding."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import batched, groupby
from typing import Any

import numpy as np
from torch import Tensor, nn

from nobias_utils.models.backends.huggingface.network import (
    Logits,
    Network,
    Query,
    deduplicate_queries,
)
from nobias_utils.models.backends.huggingface.text_codec import Ids

MAX_LOGITS_PER_TOKEN = 50_000  # a larger vocabulary scales the token budget down


class PlainNetwork(Network):
    def count_new_tokens(self, sequences: list[Ids]) -> None:
        return None  # a module's own code may not be thread-safe

    def compute_logits(self, queries: Sequence[Query]) -> tuple[np.ndarray, Iterator[Logits]]:
        row_of_query, unique = deduplicate_queries(
            queries, lambda query: (_get_shape(query), _get_input(query), query)
        )
        return row_of_query, self._iterate_logits(unique)

    def _iterate_logits(self, queries: list[Query]) -> Iterator[Logits]:
        vocabulary_size = self.module.config.get_text_config().vocab_size
        budget = self.token_budget * min(MAX_LOGITS_PER_TOKEN, vocabulary_size) // vocabulary_size
        for shape, same_shape in groupby(queries, _get_shape):
            groups = (list(group) for _, group in groupby(same_shape, _get_input))
            for batch in batched(groups, max(1, budget // sum(shape))):
                logits = self._run_module(batch)
                yield Logits(len(logits), [logits])

    def _run_module(self, batch: Sequence[list[Query]]) -> Tensor:
        """Return [query, token] logits. Each entry of `batch` has the queries on one input."""
        rows = [row for row, queries in enumerate(batch) for _ in queries]
        positions = [query.position for queries in batch for query in queries]
        input_ids = self.to_tensor([queries[0].tokens for queries in batch])
        inputs: dict[str, Any] = {"attention_mask": input_ids.new_ones(input_ids.shape)}
        if self.kind != "masked":
            inputs["use_cache"] = False
        if self.kind == "seq2seq":
            inputs["decoder_input_ids"] = self.to_tensor([each[0].decoder_tokens for each in batch])
        is_narrowed = False

        def select_positions(head: Any, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            nonlocal is_narrowed
            is_narrowed = True
            return (arguments[0][rows, positions][None], *arguments[1:])

        head = self.module.get_output_embeddings()  # NorBERT 3 returns a weight, not a module
        with ExitStack() as hooks:
            if isinstance(head, nn.Module):
                hooks.enter_context(head.register_forward_pre_hook(select_positions))
            logits = self.module(input_ids=input_ids, return_dict=True, **inputs).logits
        return logits[0] if is_narrowed else logits[rows, positions]


def _get_shape(query: Query) -> tuple[int, int]:
    return len(query.tokens), len(query.decoder_tokens)


def _get_input(query: Query) -> tuple[Ids, Ids]:
    return query.tokens, query.decoder_tokens
