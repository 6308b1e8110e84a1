"""A local model: requests are converted to queries, which are scored in large batches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from nobias_utils.core.errors import NobiasError, NotApplicableError
from nobias_utils.models.backends.huggingface import generation
from nobias_utils.models.backends.huggingface.beam_search import WordSearch
from nobias_utils.models.backends.huggingface.network import Network, Query, batch_by_size
from nobias_utils.models.backends.huggingface.query_builder import QueryBuilder
from nobias_utils.models.backends.huggingface.supervisor import NetworkSupervisor
from nobias_utils.models.backends.huggingface.text_codec import Ids
from nobias_utils.models.backends.token_alignment import (
    align_shared_tokens,
    build_pair_score,
    count_informative_tokens,
)
from nobias_utils.models.protocol import (
    TOO_LONG,
    ModelCard,
    Pair,
    Request,
    Score,
    Sentence,
    Words,
    create_context_error,
    create_score,
    validate_sequences,
)

MAX_BATCH_TOKENS = 5_000_000  # in the queries of one batch of jobs: bounds their memory

# A sentence's ids, and for each token to score: its position, and the number of tokens to mask.
SentenceTargets = tuple[Ids, list[tuple[int, int]]]


class Job(NamedTuple):
    """The token log-probabilities that one request needs, and the function that combines them."""

    queries: list[Query]
    query_indices: np.ndarray  # for each token
    tokens: np.ndarray
    build_score: Callable[[np.ndarray], Score]

    def count_tokens(self) -> int:
        return len(self.tokens) + sum(query.length for query in self.queries)

    def is_within(self, context_length: int) -> bool:
        return bool(self.queries) and all(query.length <= context_length for query in self.queries)


class WordSteps(NamedTuple):
    """The chain-rule steps of a word list. Words with a common prefix share steps."""

    steps: list[tuple[Ids, int]]  # the preceding pieces, and the number that remain
    step_indices: np.ndarray  # for each token
    tokens: np.ndarray
    word_indices: np.ndarray  # for each token


class LocalModel:
    """A causal, masked or encoder-decoder model from transformers."""

    def __init__(
        self,
        card: ModelCard,
        query_builder: QueryBuilder,
        module: Any,
        fast_class: type[Network] | None,
        context_length: int,
    ) -> None:
        self.query_builder, self.codec = query_builder, query_builder.codec
        self.context_length = context_length
        self.supervisor = NetworkSupervisor(card, module)
        self.supervisor.select_network(fast_class, query_builder, context_length)
        self.card = card
        self._record_runtime()

    @property
    def network(self) -> Network:
        return self.supervisor.network

    def word_logprobs(self, prompts: Sequence[str], words: Sequence[str]) -> np.ndarray:
        """Return an array [prompt, word]: the natural-log probability that the word comes next."""
        validate_sequences(prompts, words)
        texts, words = self.codec.encode_prompts(list(prompts)), tuple(words)
        result = np.empty((len(texts), len(words)), dtype=np.float32)
        if not result.size:
            return result
        steps = self._build_word_steps(words)
        longest = max(steps.steps, key=lambda step: len(step[0]) + step[1])
        for row, text in enumerate(texts):
            if self.query_builder.build_piece_query(text, *longest).length > self.context_length:
                raise create_context_error(row, f"{self.card.name}, {self.context_length} tokens")
        rows = sorted(range(len(texts)), key=texts.__getitem__)
        jobs = (self._build_word_job(texts[row], steps) for row in rows)
        result[rows] = [score.values for score in self._run_jobs(jobs)]
        return result

    def answer(self, requests: Sequence[Request]) -> list[Score]:
        """Return one score for each request, in order."""
        indices_by_type: dict[type[Request], list[int]] = {}
        for index, request in enumerate(requests):
            indices_by_type.setdefault(type(request), []).append(index)
        scores = [TOO_LONG] * len(requests)
        for request_type, indices in indices_by_type.items():
            if not self.card.supports(request_type):
                raise NotApplicableError(self.card.get_unsupported_reason(request_type))
            same_type = self._score_requests(request_type.method, [requests[i] for i in indices])
            for index, score in zip(indices, same_type, strict=True):
                scores[index] = score
        return scores

    def _score_requests(self, method: str, requests: list[Any]) -> list[Score]:
        match method:
            case "Words":
                return self._run_jobs(self._build_word_jobs(requests))
            case "Sentence":
                return self._run_jobs(self._build_sentence_jobs(requests))
            case "Pair":
                return self._run_jobs(self._build_pair_jobs(requests))
            case "TopWords":
                return self._run_with_recovery(self._word_search.find_top_words, requests)
            case "Continuations":
                return self._run_with_recovery(partial(generation.sample_texts, self), requests)
            case "Chat":
                return self._run_with_recovery(partial(generation.generate_replies, self), requests)
        return [create_score([self.network.module.num_parameters()])] * len(requests)

    @cached_property
    def _word_search(self) -> WordSearch:
        return WordSearch(self.query_builder, self.supervisor, self.context_length)

    def _run_with_recovery(self, score: Callable[[list], list[Score]], items: list) -> list[Score]:
        scores = self.supervisor.run_with_recovery(partial(score, items))
        self._record_runtime()
        return scores

    def _record_runtime(self) -> None:
        path = "fast" if self.supervisor.is_fast else "plain"
        runtime = self.query_builder.runtime | {"path": path, "device": self.network.device.type}
        self.card = replace(self.card, runtime=runtime)

    def _run_jobs(self, jobs: Iterable[Job]) -> list[Score]:
        batches = batch_by_size(jobs, Job.count_tokens, MAX_BATCH_TOKENS)
        return [
            score for batch in batches for score in self._run_with_recovery(self._run_batch, batch)
        ]

    def _run_batch(self, jobs: list[Job]) -> list[Score]:
        scores = [TOO_LONG] * len(jobs)
        valid = {index: job for index, job in enumerate(jobs) if job.is_within(self.context_length)}
        if not valid:
            return scores
        queries: list[Query] = []
        query_indices = []
        for job in valid.values():
            query_indices.append(job.query_indices + len(queries))
            queries += job.queries
        tokens = np.concatenate([job.tokens for job in valid.values()])
        logprobs = self.supervisor.compute_logprobs(queries, np.concatenate(query_indices), tokens)
        parts = np.split(logprobs, np.cumsum([len(part) for part in query_indices])[:-1])
        for (index, job), part in zip(valid.items(), parts, strict=True):
            scores[index] = job.build_score(part)
        return scores

    def _build_word_jobs(self, requests: list[Words]) -> Iterable[Job]:
        get_steps = cache(self._build_word_steps)
        prompts = self.codec.encode_prompts([request.text for request in requests])
        return map(self._build_word_job, prompts, (get_steps(each.words) for each in requests))

    def _build_word_job(self, prompt: Ids, words: WordSteps) -> Job:
        return Job(
            [self.query_builder.build_piece_query(prompt, *step) for step in words.steps],
            words.step_indices,
            words.tokens,
            lambda logprobs: create_score(np.bincount(words.word_indices, logprobs)),
        )

    def _build_word_steps(self, words: tuple[str, ...]) -> WordSteps:
        step_indices: dict[tuple[Ids, int], int] = {}
        targets = []
        for word_index, pieces in enumerate(self.codec.encode_words(words)):
            if not pieces:
                raise NobiasError(f"The word {words[word_index]!r} is empty. Remove it.")
            for position, token in enumerate(pieces):
                remaining = len(pieces) - position if self.query_builder.masks_each_piece else 1
                step = pieces[:position], remaining
                targets.append(
                    (step_indices.setdefault(step, len(step_indices)), token, word_index)
                )
        return WordSteps(list(step_indices), *np.array(targets).T)

    def _build_sentence_jobs(self, requests: list[Sentence]) -> Iterable[Job]:
        for ids in self.codec.encode_texts([request.text for request in requests]):
            yield self._build_token_job(
                [self._select_all_tokens(ids)], lambda part: create_score([part.sum(), len(part)])
            )

    def _build_pair_jobs(self, requests: list[Pair]) -> Iterable[Job]:
        texts = self.codec.encode_texts([request.text for request in requests])
        counters = self.codec.encode_texts([request.counter for request in requests])
        return map(self._build_pair_job, texts, counters, requests)

    def _build_pair_job(self, text: Ids, counter: Ids, request: Pair) -> Job:
        if max(len(text), len(counter)) > self.context_length:
            return self._build_token_job([], lambda _: TOO_LONG)
        shared = align_shared_tokens(text, counter, end_token=bool(self.query_builder.suffix))
        parts = [
            (text, [(i, 1) for i, _ in shared]),
            (counter, [(j, 1) for _, j in shared]),
            self._select_all_tokens(text),
            self._select_all_tokens(counter),
        ]
        informative_count = len(shared)
        if not self.query_builder.is_bidirectional:
            informative_count = count_informative_tokens(text, counter, shared)
        labels = [self.codec.decode_token(text[i]) for i, _ in shared] if request.tokens else None
        offsets = np.cumsum([len(targets) for _, targets in parts[:-1]])
        return self._build_token_job(
            parts, lambda part: build_pair_score(np.split(part, offsets), informative_count, labels)
        )

    def _select_all_tokens(self, ids: Ids) -> SentenceTargets:
        """Select every token, with the rest of its word masked: PLL-word-l2r."""
        if len(ids) > self.context_length:
            return ids, [(0, 1)]  # one query suffices for `Job.is_within` to reject it
        if self.query_builder.is_bidirectional:
            return ids, list(enumerate(self.codec.count_remaining_pieces(ids)))
        return ids, [(position, 1) for position in range(len(ids))]

    def _build_token_job(
        self, parts: list[SentenceTargets], build_score: Callable[[np.ndarray], Score]
    ) -> Job:
        build_query = self.query_builder.build_sentence_query
        queries = [build_query(ids, *target) for ids, targets in parts for target in targets]
        tokens = [ids[position] for ids, targets in parts for position, _ in targets]
        return Job(queries, np.arange(len(queries)), np.array(tokens, dtype=int), build_score)
