"""Tokenising a corpus into blocks of word ids on disk, so that memory use is bounded."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from nobias_utils.core.errors import NobiasError, check_choice
from nobias_utils.core.executors import open_executor
from nobias_utils.core.progress import create_progress_bar
from nobias_utils.corpus.documents import Document, read_documents
from nobias_utils.corpus.sources import Corpus, DocumentFilter, Shard
from nobias_utils.corpus.token_encoding import LINE_BREAK_ID, encode_texts
from nobias_utils.io.atomic_write import write_atomically

BLOCK_FORMAT = 2  # part of stored keys: increment it when tokenisation changes
SHARDS_DIRECTORY = "shards"
BLOCK_CHARACTERS = 6_000_000
CHARACTERS_PER_WORD = 10  # an overestimate, so that one block usually fills a small quota
DOCUMENT_OVERHEAD_CHARACTERS = 20  # bounds the size of a block of very short documents
MAX_SUGGESTED_DOC_TYPES = 100
ENCODER_THREAD_COUNT = 2  # about half of the work holds the GIL, so more would not help


class ShardStatistics(TypedDict):
    """The JSON content of a shard's statistics file. The keys are stored names."""

    blocks: list[int]  # the document count of each block
    words_by_year: dict[str, int]
    documents_read: int
    doc_types_read: list[str]
    matched_prefixes: list[str]


class Block(NamedTuple):
    """Consecutive documents, each of which ends with `LINE_BREAK_ID`."""

    words: list[str]
    tokens: np.ndarray  # indices into `words`
    lengths: np.ndarray  # the token count of each document
    years: np.ndarray  # of each document


@dataclass(frozen=True)
class ShardTask:
    """The arguments of `tokenize_shard`."""

    shard: Shard
    document_filter: DocumentFilter
    base_path: Path
    quota: int | None = None  # the maximum word count

    def get_path(self, name: int | str) -> Path:
        """Return the path of a block, by index, or of another file of this task."""
        return self.base_path / f"quota-{self.quota}" / str(name)


class TokenizedCorpus(NamedTuple):
    directory: Path
    block_paths: Sequence[Path]
    block_document_counts: Sequence[int]
    words_by_year: Counter[int]

    @property
    def word_count(self) -> int:
        return self.words_by_year.total()

    @property
    def document_count(self) -> int:
        return sum(self.block_document_counts)


def load_block(path: Path) -> Block:
    """Read a block that `tokenize_shard` wrote."""
    with np.load(path) as arrays:
        words = arrays["words"].tobytes().decode().split(" ")
        return Block(words, arrays["tokens"], arrays["lengths"], arrays["years"])


def tokenize_corpus(
    corpus: Corpus, directory: Path, scheduler: str | None = None
) -> TokenizedCorpus:
    """Tokenise the shards that `directory` lacks. The workers of `scheduler` must share it."""
    tasks = [
        ShardTask(shard, corpus.document_filter, directory / SHARDS_DIRECTORY / str(index))
        for index, shard in enumerate(corpus.shards)
    ]
    statistics: dict[ShardTask, ShardStatistics] = {}
    exhausted: dict[int, int] = {}  # the word count of each shard that ended below its quota
    with open_executor(scheduler) as executor:
        while True:
            if corpus.max_word_count:
                tasks = _assign_quotas(tasks, corpus.max_word_count, exhausted)
            pending = [task for task in tasks if task not in statistics]
            total_bytes = sum(task.shard.size for task in pending)
            with create_progress_bar("Reading the corpus", total_bytes, "B") as progress_bar:
                for task, statistics[task] in executor.map_unordered(tokenize_shard, pending):
                    if not task.get_path("statistics").is_file():
                        raise NobiasError(
                            f"The Dask workers do not share {directory.parent}. "
                            "Set NOBIAS_CACHE to a directory that all machines can write to."
                        )
                    progress_bar.update(task.shard.size)
            word_counts = [sum(statistics[task]["words_by_year"].values()) for task in tasks]
            below_quota = {i: n for i, n in enumerate(word_counts) if n < (tasks[i].quota or 0)}
            if below_quota.keys() <= exhausted.keys():
                break
            exhausted |= below_quota

    _check_selection(corpus, [statistics[task] for task in tasks])
    block_paths: list[Path] = []
    document_counts, words_by_year = [], Counter[int]()
    for task in tasks:
        block_paths += map(task.get_path, range(len(statistics[task]["blocks"])))
        document_counts += statistics[task]["blocks"]
        words_by_year.update({int(y): n for y, n in statistics[task]["words_by_year"].items()})
    return TokenizedCorpus(directory, block_paths, document_counts, words_by_year)


def tokenize_shard(task: ShardTask) -> ShardStatistics:
    """Write the shard's blocks and then its statistics, unless an earlier run has done so."""
    statistics_path = task.get_path("statistics")
    if statistics_path.is_file():
        return json.loads(statistics_path.read_bytes())
    statistics: ShardStatistics = {
        "blocks": [],
        "words_by_year": Counter(),
        "documents_read": 0,
        "doc_types_read": [],
        "matched_prefixes": [],
    }
    for index, block in enumerate(_encode_blocks(task, statistics)):
        words = np.frombuffer(" ".join(block.words).encode(), dtype=np.uint8)
        with write_atomically(task.get_path(index)) as path, path.open("wb") as file:
            np.savez(
                file, words=words, tokens=block.tokens, lengths=block.lengths, years=block.years
            )
        statistics["blocks"].append(len(block.lengths))
    with write_atomically(statistics_path) as path:
        path.write_text(json.dumps(statistics), encoding="utf-8")
    return statistics


def _assign_quotas(
    tasks: list[ShardTask], word_count: int, exhausted: dict[int, int]
) -> list[ShardTask]:
    """Divide what the `exhausted` shards leave of `word_count` among the others, by size."""
    sizes = [0 if index in exhausted else task.shard.size for index, task in enumerate(tasks)]
    if not any(sizes):
        return tasks
    bounds = np.round(np.cumsum([0, *sizes]) / sum(sizes) * (word_count - sum(exhausted.values())))
    return [
        replace(task, quota=int(quota)) if size else task
        for task, size, quota in zip(tasks, sizes, np.diff(bounds), strict=True)
    ]


def _read_batches(task: ShardTask, statistics: ShardStatistics) -> Iterator[list[Document]]:
    """Yield the documents that pass the filter, in batches of one block."""
    max_size = min(BLOCK_CHARACTERS, (task.quota or math.inf) * CHARACTERS_PER_WORD)
    batch, size, doc_types = [], 0, statistics["doc_types_read"]
    for file in task.shard.files:
        for document in read_documents(file, task.shard.has_file_documents):
            statistics["documents_read"] += 1
            if len(doc_types) < MAX_SUGGESTED_DOC_TYPES and document.doc_type not in doc_types:
                doc_types.append(document.doc_type)
            if task.document_filter.is_match(document):
                batch.append(document)
                size += len(document.text) + DOCUMENT_OVERHEAD_CHARACTERS
                if size >= max_size:
                    yield batch
                    batch, size = [], 0
    if batch:
        yield batch


def _encode_blocks(task: ShardTask, statistics: ShardStatistics) -> Iterator[Block]:
    """Yield blocks up to the quota, without empty documents, and count them in `statistics`."""

    def encode_batch(documents: list[Document]) -> tuple[list[Document], Block]:
        years = np.array(list(map(task.document_filter.get_year, documents)), dtype=np.uint16)
        return documents, Block(*encode_texts([document.text for document in documents]), years)

    remaining_count = math.inf if task.quota is None else task.quota
    batches = _read_batches(task, statistics)
    with ThreadPoolExecutor(ENCODER_THREAD_COUNT) as pool:
        if task.quota is None:
            encoded = pool.map(encode_batch, batches, buffersize=ENCODER_THREAD_COUNT)
        else:  # reading ahead would download text beyond the quota
            encoded = map(encode_batch, batches if task.quota else ())
        for documents, (words, tokens, lengths, years) in encoded:
            is_line_break, starts = tokens == LINE_BREAK_ID, np.cumsum(lengths) - lengths
            is_word = ~is_line_break
            is_word[np.flatnonzero(is_word)[int(min(remaining_count, len(tokens))) :]] = False
            word_counts = np.add.reduceat(is_word, starts, dtype=np.int64)
            has_words = word_counts > 0
            if has_words.any():
                is_kept = is_word | (is_line_break & np.repeat(has_words, lengths))
                lengths = np.add.reduceat(is_kept, starts, dtype=np.int64)
                yield Block(words, tokens[is_kept], lengths[has_words], years[has_words])
            for year in np.unique(years[has_words]):
                statistics["words_by_year"][str(year)] += int(word_counts[years == year].sum())
            doc_types = {documents[index].doc_type for index in np.flatnonzero(has_words)}
            statistics["matched_prefixes"] = [
                prefix
                for prefix in task.document_filter.doc_type_prefixes
                if prefix in statistics["matched_prefixes"]
                or any(doc_type.startswith(prefix) for doc_type in doc_types)
            ]
            if not (remaining_count := remaining_count - int(word_counts.sum())):
                return


def _check_selection(corpus: Corpus, statistics: list[ShardStatistics]) -> None:
    """Raise an error if the corpus, or one of the requested document types, has no words."""
    document_filter = corpus.document_filter
    doc_types = sorted({name for each in statistics for name in each["doc_types_read"] if name})
    matched_prefixes = {prefix for each in statistics for prefix in each["matched_prefixes"]}
    for prefix in sorted(set(document_filter.doc_type_prefixes) - matched_prefixes):
        is_known = any(doc_type.startswith(prefix) for doc_type in doc_types)
        if doc_types and not is_known and not corpus.max_word_count:
            check_choice("document type", prefix, doc_types)
        raise NobiasError(
            f"--doc-types {prefix!r} matches no document that --years, --language and --max-tokens "
            f"select from {corpus.name}. doc_type values read: {', '.join(doc_types) or 'none'}."
        )
    if any(each["blocks"] for each in statistics):
        return
    document_count = sum(each["documents_read"] for each in statistics)
    if document_count and (document_filter.years or document_filter.language):
        raise NobiasError(
            f"None of the {document_count:,} documents in {corpus.name} passes the filters, which "
            "read the fields publish_year and lang_fasttext. Widen or remove --years or --language."
        )
    raise NobiasError(f"The corpus {corpus.name} is empty: it contains no words.")
