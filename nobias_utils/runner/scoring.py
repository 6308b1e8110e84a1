"""Scoring the requests that the store lacks, in chunks that are stored as they finish."""

import threading
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

from nobias_utils.core.executors import Executor
from nobias_utils.core.progress import create_progress_bar, log_message
from nobias_utils.models.protocol import (
    IncompleteAnswerError,
    Model,
    ModelCard,
    Request,
    Score,
    Words,
)
from nobias_utils.models.resolution import ModelSource
from nobias_utils.store import Store

TARGET_CHUNK_SECONDS = 12  # bounds the work that a killed run loses
INITIAL_CHUNK_SIZE = 16
INITIAL_CHUNK_SIZE_IF_SLOW = 2
MAX_GROWTH_FACTOR = 64
MAX_CHUNK_SIZE = 10_000
LARGE_MODEL_PARAMETERS = 1e9

_loaded_models: dict[str, Model] = {}  # at most one entry in each process
_model_lock = threading.Lock()  # serialises a worker's threads: torch already uses all cores


class ChunkResult(NamedTuple):
    scores: Mapping[int, Score]
    runtime: dict[str, str]
    seconds: float
    error: BaseException | None = None


@dataclass
class CachedScorer:
    """Score requests with one model, which is loaded only if the store lacks a score."""

    source: ModelSource
    store: Store
    executor: Executor

    def score_requests(self, requests: Iterable[Request]) -> Mapping[int, Score]:
        """Compute and store the missing scores. Return all of the model's scores by key."""
        card = self.source.card
        missing = self.find_missing_requests(requests)
        if missing and card.capabilities.is_remote:
            call_count = sum(request.call_count for request in missing)
            log_message(f"{card.name}: about to send {call_count:,} requests to the server.")
        by_description = groupby(group_by_cost(missing, card), lambda group: group[0].description)
        for description, same_method in by_description:
            groups = list(same_method)
            total = sum(map(len, groups))
            with create_progress_bar(f"{card.name}: {description}", total, " texts") as bar:
                for group in groups:
                    for request_count in self._score_group(group):
                        bar.update(request_count)
        return self.store.load_scores(card)

    def find_missing_requests(self, requests: Iterable[Request]) -> list[Request]:
        """Return the distinct requests without a stored score, including rejected ones."""
        card = self.source.card
        stored = self.store.load_scores(card)
        missing = {
            request.key: request for request in requests if not stored.has_answer(request.key)
        }
        if card.variants:
            base_scores = self.store.load_scores(replace(card, variants={}))
            reusable = {
                key: base_scores[key]
                for key, request in missing.items()
                if key in base_scores and request.method not in card.variants
            }
            self.store.add_scores(card, reusable)
        return [request for key, request in missing.items() if not stored.has_answer(key)]

    def _score_group(self, requests: list[Request]) -> Iterator[int]:
        """Yield the size of each chunk once it is stored."""
        sizer = AdaptiveChunkSizer(self.source.card)
        first_error: BaseException | None = None
        # After an error, no chunk is submitted, but those in progress are still stored.
        chunks = sizer.iterate_chunks(requests)
        for chunk, result in self.executor.map_unordered(
            partial(_score_chunk, self.source), chunks
        ):
            self.store.add_scores(replace(self.source.card, runtime=result.runtime), result.scores)
            sizer.record_duration(chunk, result.seconds)
            if result.error:
                first_error = first_error or result.error
                chunks.close()
            yield len(result.scores)
        if first_error:
            raise first_error


class AdaptiveChunkSizer:
    """Split requests into chunks of about `TARGET_CHUNK_SECONDS`, by the last chunk's speed."""

    def __init__(self, card: ModelCard) -> None:
        is_slow = card.parameters is None or card.parameters > LARGE_MODEL_PARAMETERS
        self.max_requests = INITIAL_CHUNK_SIZE_IF_SLOW if is_slow else INITIAL_CHUNK_SIZE
        self.max_characters = float("inf")

    def iterate_chunks(self, requests: list[Request]) -> Generator[list[Request]]:
        chunk: list[Request] = []
        character_count = 0
        for request in requests:
            chunk.append(request)
            character_count += len(request.text)
            if len(chunk) >= self.max_requests or character_count >= self.max_characters:
                yield chunk
                chunk, character_count = [], 0
        if chunk:
            yield chunk

    def record_duration(self, chunk: list[Request], seconds: float) -> None:
        self.max_requests = min(MAX_CHUNK_SIZE, MAX_GROWTH_FACTOR * len(chunk))
        character_count = sum(len(request.text) for request in chunk)
        self.max_characters = character_count * TARGET_CHUNK_SECONDS / max(seconds, 1e-3)


def group_by_cost(requests: Sequence[Request], card: ModelCard) -> list[list[Request]]:
    """Return groups whose cost is proportional to text length, each sorted to share most work."""
    capabilities = card.capabilities

    def get_cost_class(request: Request) -> tuple[str, tuple[str, ...]]:
        if capabilities.scores_pieces_separately and isinstance(request, Words):
            return request.method, request.words
        return request.method, ()

    def get_sort_key(request: Request) -> tuple:
        length = 0 if capabilities.shares_prefixes else len(request.text)
        return get_cost_class(request), length, request.text

    return [list(group) for _, group in groupby(sorted(requests, key=get_sort_key), get_cost_class)]


def load_model_once(source: ModelSource) -> Model:
    """Return the loaded model. Loading it releases any other model in this process."""
    if source.card.key not in _loaded_models:
        unload_model()
        _loaded_models[source.card.key] = source.load()
    return _loaded_models[source.card.key]


def unload_model() -> None:
    """Release the model that this process has loaded."""
    _loaded_models.clear()


def _score_chunk(source: ModelSource, chunk: list[Request]) -> ChunkResult:
    with _model_lock:
        model, error = load_model_once(source), None
        start_time = time.perf_counter()
        try:
            keys = (request.key for request in chunk)
            scores: Mapping[int, Score] = dict(zip(keys, model.answer(chunk), strict=True))
        except IncompleteAnswerError as incomplete:
            scores, error = incomplete.scores, incomplete.cause
        return ChunkResult(scores, model.card.runtime, time.perf_counter() - start_time, error)
