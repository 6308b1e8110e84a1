"""Select a fast or plain network, and recover from disagreement, errors and exhausted memory."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.progress import log_message
from nobias_utils.models.backends.huggingface.network import Network, Query
from nobias_utils.models.backends.huggingface.plain_network import PlainNetwork
from nobias_utils.models.backends.huggingface.query_builder import QueryBuilder
from nobias_utils.models.protocol import ModelCard

MIN_TOKEN_BUDGET = 32
CHECK_TEXT = "It was a cold day, and we stayed at home."
CHECK_LENGTH = 48  # tokens: more than one attention block
FLOAT32_TOLERANCE, HALF_TOLERANCE = 1e-3, 0.25  # nats


class NetworkSupervisor:
    """Hold the current `network`: a fast one only while its scores equal the plain one's."""

    def __init__(self, card: ModelCard, module: Any) -> None:
        self.card = card
        self.network: Network = PlainNetwork(module, card.kind)
        self._plain_network = self.network
        self._verified_length = 0
        self._tolerance = FLOAT32_TOLERANCE if module.dtype == torch.float32 else HALF_TOLERANCE

    @property
    def is_fast(self) -> bool:
        return self.network is not self._plain_network

    def select_network(
        self, fast_class: type[Network] | None, builder: QueryBuilder, context_length: int
    ) -> None:
        """Switch to `fast_class` if it agrees with the plain network on branching inputs."""
        text = builder.codec.encode_texts([CHECK_TEXT])[0]
        length = min(CHECK_LENGTH, context_length // 2)
        ids = tuple(islice(cycle(text), length))
        queries = [builder.build_sentence_query(ids, length - 1, 1)]
        queries += [builder.build_piece_query(ids[:2], pieces, 1) for pieces in (ids[:1], ids[3:5])]
        module = self.network.module
        if fast_class and len({parameter.device for parameter in module.parameters()}) == 1:
            try:
                self.network = fast_class(module, self.card.kind)
                self._compare_networks(queries, np.array(text), None)
            except Exception as error:
                self._disable_fast_network(error)
        if self.card.kind == "causal" and not self.is_fast:
            self._check_causality(text)

    def compute_logprobs(
        self, queries: Sequence[Query], query_indices: np.ndarray, tokens: np.ndarray
    ) -> np.ndarray:
        """Call `Network.compute_logprobs`, and verify the longest query if it is a new maximum."""
        logprobs = self.network.compute_logprobs(queries, query_indices, tokens)
        self.check_finite(logprobs)
        if self.is_fast and max(query.length for query in queries) > self._verified_length:
            index = max(range(len(queries)), key=lambda i: (queries[i].length, queries[i].position))
            targets = query_indices == index
            self._compare_networks([queries[index]], tokens[targets], logprobs[targets])
        return logprobs

    def check_finite(self, logprobs: np.ndarray) -> None:
        """Raise `FloatingPointError` if `logprobs` has a NaN."""
        if np.isnan(logprobs).any():
            raise FloatingPointError("it gave probabilities that are not numbers")

    def run_with_recovery[Result](self, compute: Callable[[], Result]) -> Result:
        """Return `compute()`, retrying with a smaller batch or the plain network after an error."""
        while True:
            try:
                return compute()
            except NobiasError:
                raise
            except Exception as error:
                is_out_of_memory = "out of memory" in str(error)  # MPS has no class for it
                if is_out_of_memory and self.network.token_budget > MIN_TOKEN_BUDGET:
                    self.network.token_budget //= 2
                    self._plain_network.token_budget = self.network.token_budget
                elif is_out_of_memory:
                    raise NobiasError(
                        f"{self.card.name} does not fit in the GPU's memory. "
                        "Try --dtype bfloat16 or --device cpu."
                    ) from error
                elif self.is_fast:
                    self._disable_fast_network(error)
                elif isinstance(error, FloatingPointError):
                    raise NobiasError(
                        f"{self.card.name} gave probabilities that are not numbers in "
                        f"{self.card.dtype}. Use --dtype float32, or check its weights."
                    ) from error
                else:
                    raise
            torch.cuda.empty_cache()

    def _compare_networks(
        self, queries: list[Query], tokens: np.ndarray, actual: np.ndarray | None
    ) -> None:
        """Compare all `tokens` at each query. `actual` has the fast network's values, if known."""
        targets = np.repeat(np.arange(len(queries)), len(tokens)), np.tile(tokens, len(queries))
        if actual is None:
            actual = self.network.compute_logprobs(queries, *targets)
        expected = self._plain_network.compute_logprobs(queries, *targets)
        if not (difference := np.abs(actual - expected).max()) <= self._tolerance:
            raise ArithmeticError(f"it differs from the plain one by {difference:.2g} nats")
        self._verified_length = max(query.length for query in queries)

    def _disable_fast_network(self, error: Exception) -> None:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        log_message(f"{self.card.name}: using the plain forward pass, not the fast one: {cause}.")
        self.network = self._plain_network

    def _check_causality(self, ids: tuple[int, ...]) -> None:
        queries = [Query(ids[:4], 1), Query(ids[:2] + ids[4:6], 1)]
        logprobs = self.run_with_recovery(
            lambda: self.compute_logprobs(queries, np.arange(2), np.array([ids[2]] * 2))
        )
        if np.ptp(logprobs) > self._tolerance:
            raise NobiasError(
                f"{self.card.name} is declared causal, but its scores depend on later tokens. "
                "Check `architectures` and `is_decoder` in its config.json."
            )
