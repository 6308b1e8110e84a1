"""Train word2vec and fastText vectors: CBOW with negative sampling, in lock-free threads.

The objective and hyperparameters are gensim's defaults. The speed comes from prefetching, from
sums held in SIMD registers, and from reading a token's input rows once when it enters the context
window and writing them once when it leaves. Each token draws its own negative samples: sharing
them between tokens is faster, but measurably lowers the neighbour agreement with gensim.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from nobias_utils.corpus.subwords import build_subword_index

UNKNOWN_WORD = -1  # skipped, so that the words on either side become adjacent
LINE_END = -2  # no context window crosses it

DIMENSION_COUNT = 100
WINDOW_SIZE = 5
NEGATIVE_COUNT = 5
NEGATIVE_EXPONENT = 0.75
SUBSAMPLING_THRESHOLD = 1e-3
INITIAL_LEARNING_RATE = 0.025
FINAL_LEARNING_RATE = 0.0001
MAX_LOGIT = 6.0

BATCH_SIZE = 32_768  # tokens per kernel call, which bounds the latency of Ctrl-C
QUEUED_BATCH_COUNT = 64  # keeps the threads busy while the next chunk loads
RING_SIZE = 16  # a power of two above 2 * WINDOW_SIZE
CACHE_LINE_FLOATS = 16
LANE_COUNT = 8
ROW_SIZE = math.ceil(DIMENSION_COUNT / CACHE_LINE_FLOATS) * CACHE_LINE_FLOATS  # padded with zeros
SIGMOID_STEPS = 128  # table entries per unit of logit
SIGMOID_TABLE = (
    1
    / (1 + np.exp(MAX_LOGIT - (np.arange(2 * MAX_LOGIT * SIGMOID_STEPS + 1) + 0.5) / SIGMOID_STEPS))
).astype(np.float32)


class _Model(NamedTuple):
    """The arrays that all threads share. Only the two weight matrices are written."""

    input_weights: np.ndarray
    output_weights: np.ndarray
    row_offsets: np.ndarray  # word i averages input_rows[row_offsets[i]:row_offsets[i + 1]]
    input_rows: np.ndarray
    keep_probabilities: np.ndarray
    alias_thresholds: np.ndarray
    alias_words: np.ndarray
    use_subwords: bool


class _Batch(NamedTuple):
    tokens: np.ndarray
    first_learning_rate: float
    last_learning_rate: float
    rng: np.random.Generator


def train_cbow(
    load_chunks: Callable[[], Iterable[np.ndarray]],
    words: Sequence[str],
    counts: Sequence[int] | np.ndarray,
    *,
    use_subwords: bool,
    epochs: int,
    thread_count: int,
    seed: int,
    on_epoch: Callable[[], object] = lambda: None,
) -> np.ndarray:
    """Train word vectors, and return them unnormalised as float32 [word, dimension].

    Args:
        load_chunks: Called once per epoch, in the calling thread. Yields the corpus as 1-D integer
            arrays of indices into `words`, `UNKNOWN_WORD` and `LINE_END`. The end of a chunk also
            ends a line. Memory use depends only on the vocabulary and the chunk size.
        words: The vocabulary, in any order.
        counts: The occurrences of each word in one epoch. They determine subsampling, negative
            sampling and the learning rate schedule.
        use_subwords: Add character n-grams (fastText) to whole words (word2vec).
        epochs: The number of passes over the corpus.
        thread_count: With one thread, equal seeds give identical vectors on one processor type.
        seed: Any non-negative integer.
        on_epoch: Called after each epoch, in the calling thread.
    """
    counts = np.asarray(counts, dtype=np.float64)
    if counts.shape != (len(words),):
        raise ValueError(f"counts has shape {counts.shape}; expected ({len(words)},), as words.")
    if not (counts > 0).all():
        raise ValueError(f"counts must be positive; its minimum is {counts.min():g}.")
    if epochs < 1 or thread_count < 1:
        raise ValueError(f"{epochs=} and {thread_count=} must both be at least 1.")
    if len(words) == 0:
        return np.empty((0, DIMENSION_COUNT), dtype=np.float32)

    rng = np.random.default_rng(seed)
    model = _create_model(words, counts, use_subwords, rng)
    executor = ThreadPoolExecutor(thread_count, thread_name_prefix="train_cbow")
    try:
        for epoch in range(epochs):
            batches = _create_batches(load_chunks(), counts, epoch, epochs, rng)
            for _ in executor.map(
                lambda batch: _train_batch(*model, *batch),
                batches,
                buffersize=QUEUED_BATCH_COUNT + thread_count,
            ):
                pass
            on_epoch()
    finally:
        executor.shutdown(cancel_futures=True)
    return _average_input_rows(model.input_weights, model.row_offsets, model.input_rows)


def _create_model(
    words: Sequence[str], counts: np.ndarray, use_subwords: bool, rng: np.random.Generator
) -> _Model:
    if use_subwords:
        row_offsets, input_rows = build_subword_index(words)
    else:
        row_offsets, input_rows = np.arange(len(words) + 1), np.arange(len(words), dtype=np.int32)
    input_weights = _allocate_rows(int(input_rows.max()) + 1)
    rng.random(dtype=np.float32, out=input_weights)
    input_weights -= 0.5
    input_weights *= 2 / DIMENSION_COUNT
    input_weights[:, DIMENSION_COUNT:] = 0
    frequency_ratios = SUBSAMPLING_THRESHOLD * counts.sum() / counts
    alias_thresholds, alias_words = _build_alias_table(counts**NEGATIVE_EXPONENT)
    return _Model(
        input_weights=input_weights,
        output_weights=_allocate_rows(len(words)),
        row_offsets=row_offsets,
        input_rows=input_rows,
        keep_probabilities=(np.sqrt(frequency_ratios) + frequency_ratios).astype(np.float32),
        alias_thresholds=alias_thresholds,
        alias_words=alias_words,
        use_subwords=bool(use_subwords),
    )


def _allocate_rows(row_count: int) -> np.ndarray:
    """Return zeros aligned to cache lines, so that threads on different rows share no line."""
    buffer = np.zeros(row_count * ROW_SIZE + CACHE_LINE_FLOATS, dtype=np.float32)
    start = -(buffer.ctypes.data // buffer.itemsize) % CACHE_LINE_FLOATS
    return buffer[start : start + row_count * ROW_SIZE].reshape(row_count, ROW_SIZE)


def _create_batches(
    chunks: Iterable[np.ndarray],
    counts: np.ndarray,
    epoch: int,
    epochs: int,
    rng: np.random.Generator,
) -> Iterator[_Batch]:
    """Yield the batches of one epoch, each with its learning rates and its own generator."""
    epoch_token_count, token_count = counts.sum(), 0

    def get_learning_rate() -> float:
        progress = (epoch + min(token_count / epoch_token_count, 1)) / epochs
        return INITIAL_LEARNING_RATE + (FINAL_LEARNING_RATE - INITIAL_LEARNING_RATE) * progress

    for chunk in chunks:
        for tokens in _split_chunk(_validate_chunk(chunk, len(counts))):
            first_learning_rate = get_learning_rate()
            token_count += int(np.count_nonzero(tokens >= 0))
            yield _Batch(tokens, first_learning_rate, get_learning_rate(), rng.spawn(1)[0])


def _validate_chunk(chunk: np.ndarray, word_count: int) -> np.ndarray:
    """Return a validated int32 copy: the kernel has no bounds checks, and runs asynchronously."""
    if chunk.ndim != 1 or chunk.dtype.kind not in "iu":
        raise ValueError(
            f"load_chunks yielded a {chunk.dtype} array of shape {chunk.shape}; "
            "expected a 1-D integer array."
        )
    if len(chunk) and (chunk.min() < LINE_END or chunk.max() >= word_count):
        raise ValueError(
            f"load_chunks yielded tokens from {chunk.min()} to {chunk.max()}; expected indices "
            f"below {word_count}, {UNKNOWN_WORD=} or {LINE_END=}."
        )
    return chunk.astype(np.int32)


def _split_chunk(chunk: np.ndarray) -> Iterator[np.ndarray]:
    """Yield slices of at most `BATCH_SIZE` tokens. Only a longer line than that is split."""
    while len(chunk) > BATCH_SIZE:
        size = BATCH_SIZE - int(np.argmax(chunk[:BATCH_SIZE][::-1] == LINE_END))
        yield chunk[:size]
        chunk = chunk[size:]
    yield chunk


# A matrix row as one value of LLVM vectors, which LLVM maps to the host's SIMD registers (SSE, AVX
# or NEON). Sums then stay in registers, where a loop over an array would store every term.
# These intrinsics must stay in the kernel's file: numba's cache ignores changes to other files.

_LLVM_INT32 = ir.IntType(32)
_LLVM_SEGMENT = ir.VectorType(ir.FloatType(), LANE_COUNT)
_LLVM_VECTOR = ir.ArrayType(_LLVM_SEGMENT, math.ceil(DIMENSION_COUNT / LANE_COUNT))


class _VectorType(types.Type):
    """The numba type of one matrix row, held by value."""


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


_VECTOR = _VectorType("RowVector")


def _emit_segment_pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Emit the addresses within one row. `arguments` start with a contiguous array and an index."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = builder.gep(matrix.data, [builder.mul(arguments[1], arguments[1].type(ROW_SIZE))])
    first = builder.bitcast(row, _LLVM_SEGMENT.as_pointer())
    return [builder.gep(first, [_LLVM_INT32(index)]) for index in range(_LLVM_VECTOR.count)]


def _emit_segment_pairs(builder: Any, left: Any, right: Any) -> Iterator[tuple[Any, Any]]:
    return zip(*(cgutils.unpack_tuple(builder, vector) for vector in (left, right)), strict=True)


@intrinsic
def _load_row(typing_context: Any, matrix: Any, index: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _emit_segment_pointers(context, builder, signature, arguments)
        return cgutils.pack_array(builder, [builder.load(pointer, align=4) for pointer in pointers])

    return _VECTOR(matrix, types.intp), emit_code


@intrinsic
def _store_row(typing_context: Any, matrix: Any, index: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = _emit_segment_pointers(context, builder, signature, arguments)
        for index, pointer in enumerate(pointers):
            builder.store(builder.extract_value(arguments[2], index), pointer, align=4)

    return types.void(matrix, types.intp, _VECTOR), emit_code


@intrinsic
def _prefetch_row(typing_context: Any, matrix: Any, index: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = _emit_segment_pointers(context, builder, signature, arguments)
        prefetch_type = ir.FunctionType(ir.VoidType(), [pointers[0].type, *[_LLVM_INT32] * 3])
        prefetch = cgutils.get_or_insert_function(builder.module, prefetch_type, "llvm.prefetch.p0")
        options = [_LLVM_INT32(1), _LLVM_INT32(3), _LLVM_INT32(1)]  # write, all levels, data cache
        for pointer in pointers[:: CACHE_LINE_FLOATS // LANE_COUNT]:
            builder.call(prefetch, [pointer, *options])

    return types.void(matrix, types.intp), emit_code


@intrinsic
def _create_zero_vector(typing_context: Any) -> Any:
    return _VECTOR(), lambda *_: _LLVM_VECTOR(None)


@intrinsic
def _add_scaled(typing_context: Any, vector: Any, scale: Any, addend: Any) -> Any:
    """Return `vector + scale * addend`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scales = _LLVM_SEGMENT(None)
        for lane in range(LANE_COUNT):
            scales = builder.insert_element(scales, arguments[1], _LLVM_INT32(lane))
        segments = [
            builder.fadd(left, builder.fmul(scales, right, flags=["fast"]), flags=["fast"])
            for left, right in _emit_segment_pairs(builder, arguments[0], arguments[2])
        ]
        return cgutils.pack_array(builder, segments)

    return _VECTOR(_VECTOR, types.float32, _VECTOR), emit_code


@intrinsic
def _compute_dot_product(typing_context: Any, left: Any, right: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, scalar = _LLVM_SEGMENT(None), _LLVM_SEGMENT.element
        for pair in _emit_segment_pairs(builder, *arguments):
            total = builder.fadd(total, builder.fmul(*pair, flags=["fast"]), flags=["fast"])
        sum_lanes = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(scalar, [scalar, _LLVM_SEGMENT]),
            f"llvm.vector.reduce.fadd.v{LANE_COUNT}f32",
        )
        return builder.call(sum_lanes, [scalar(0), total], fastmath=["fast"])

    return types.float32(_VECTOR, _VECTOR), emit_code


def _compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use. numba caches beside this file, or else in the user's cache."""
    options: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither directory is writable
        return numba.njit(**options)(function)


@_compile_kernel
def _build_alias_table(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Build the table of Walker's alias method, which samples from `weights` in constant time."""
    thresholds = weights * (len(weights) / weights.sum())
    aliases = np.arange(len(weights), dtype=np.int32)
    underfull = [index for index in range(len(weights)) if thresholds[index] < 1]
    overfull = [index for index in range(len(weights)) if thresholds[index] >= 1]
    while underfull and overfull:
        index, alias = underfull.pop(), overfull[-1]
        aliases[index] = alias
        thresholds[alias] -= 1 - thresholds[index]
        if thresholds[alias] < 1:
            underfull.append(overfull.pop())
    return thresholds, aliases


@_compile_kernel
def _average_input_rows(
    input_weights: np.ndarray, row_offsets: np.ndarray, input_rows: np.ndarray
) -> np.ndarray:
    vectors = np.zeros((len(row_offsets) - 1, DIMENSION_COUNT), dtype=np.float32)
    for word in range(len(vectors)):
        rows = input_rows[row_offsets[word] : row_offsets[word + 1]]
        for row in rows:
            for dimension in range(DIMENSION_COUNT):
                vectors[word, dimension] += input_weights[row, dimension] / np.float32(len(rows))
    return vectors


@_compile_kernel
def _train_batch(
    input_weights: np.ndarray,
    output_weights: np.ndarray,
    row_offsets: np.ndarray,
    input_rows: np.ndarray,
    keep_probabilities: np.ndarray,
    alias_thresholds: np.ndarray,
    alias_words: np.ndarray,
    use_subwords: bool,
    tokens: np.ndarray,
    first_learning_rate: float,
    last_learning_rate: float,
    rng: np.random.Generator,
) -> None:
    """Take one gradient step for each token that subsampling keeps."""
    words = np.empty(len(tokens), dtype=np.int32)
    line_numbers = np.empty(len(tokens), dtype=np.int32)
    word_count = line_number = 0
    for token in tokens:
        line_number += token == LINE_END
        if token >= 0:
            words[word_count], line_numbers[word_count] = token, line_number
            word_count += rng.random() < keep_probabilities[token]

    # Column 0 is the token, and the rest are its negatives. The last row is only prefetched.
    targets = np.zeros((word_count + 1, NEGATIVE_COUNT + 1), dtype=np.int32)
    for center in range(word_count):
        targets[center, 0] = words[center]
        for index in range(1, NEGATIVE_COUNT + 1):
            sample = rng.random() * len(alias_words)
            word = int(sample)
            is_alias = sample - word >= alias_thresholds[word]  # unpredictable, so not a branch
            targets[center, index] = word + is_alias * (alias_words[word] - word)

    # For each token in the window: the sum of its input rows, now and when it entered.
    ring = np.empty((2 * RING_SIZE + 1) * ROW_SIZE, dtype=np.float32)
    sums = ring[-(ring.ctypes.data // 4) % CACHE_LINE_FLOATS :]
    initial_sums = sums[RING_SIZE * ROW_SIZE :]
    row_counts = np.empty(RING_SIZE, dtype=np.float32)
    steps = np.empty(NEGATIVE_COUNT + 1, dtype=np.float32)
    zero: Any = _create_zero_vector()  # type: ignore[call-arg]  # numba supplies typing_context

    for center in range(-WINDOW_SIZE, word_count + WINDOW_SIZE + 1):
        leaving, entering = center - WINDOW_SIZE - 1, center + WINDOW_SIZE
        if leaving >= 0:
            word, slot = words[leaving], leaving % RING_SIZE
            change = _add_scaled(_load_row(sums, slot), -1, _load_row(initial_sums, slot))
            change = _add_scaled(zero, 1 / row_counts[slot], change)
            for index in range(row_offsets[word], row_offsets[word + 1]):
                row = input_rows[index]
                _store_row(
                    input_weights, row, _add_scaled(_load_row(input_weights, row), 1, change)
                )
        if entering < word_count:
            word, slot = words[entering], entering % RING_SIZE
            total = zero
            for index in range(row_offsets[word], row_offsets[word + 1]):
                total = _add_scaled(total, 1, _load_row(input_weights, input_rows[index]))
            _store_row(sums, slot, total)
            _store_row(initial_sums, slot, total)
            row_counts[slot] = row_offsets[word + 1] - row_offsets[word]
        if entering + 1 < word_count:
            word = words[entering + 1]
            for index in range(row_offsets[word], row_offsets[word + 1]):
                _prefetch_row(input_weights, input_rows[index])
        if not 0 <= center < word_count:
            continue

        radius = 1 + int(rng.random() * WINDOW_SIZE)
        start, stop = max(center - radius, 0), min(center + radius + 1, word_count)
        while line_numbers[start] != line_numbers[center]:
            start += 1
        while line_numbers[stop - 1] != line_numbers[center]:
            stop -= 1
        if stop - start == 1:
            continue
        hidden, context_row_count = zero, np.float32(0)
        for position in range(start, stop):
            if position != center:
                hidden = _add_scaled(hidden, 1, _load_row(sums, position % RING_SIZE))
                context_row_count += row_counts[position % RING_SIZE]
        hidden = _add_scaled(zero, 1 / context_row_count, hidden)

        progress = center / word_count
        learning_rate = first_learning_rate + (last_learning_rate - first_learning_rate) * progress
        for index in range(NEGATIVE_COUNT + 1):
            _prefetch_row(output_weights, targets[center + 1, index])
            target = targets[center, index]
            logit = _compute_dot_product(hidden, _load_row(output_weights, target))
            table_index = int((logit + MAX_LOGIT) * SIGMOID_STEPS)
            probability = SIGMOID_TABLE[min(max(table_index, 0), len(SIGMOID_TABLE) - 1)]
            step = ((index == 0) - probability) * learning_rate
            if abs(logit) >= MAX_LOGIT:
                # As in gensim: word2vec skips a saturated logit, and fastText rounds its sigmoid.
                step = ((index == 0) - (logit > 0)) * learning_rate if use_subwords else 0
            steps[index] = 0 if index and target == words[center] else step

        gradient = zero
        for index in range(NEGATIVE_COUNT + 1):
            target = targets[center, index]
            output_row = _load_row(output_weights, target)
            gradient = _add_scaled(gradient, steps[index], output_row)
            _store_row(output_weights, target, _add_scaled(output_row, steps[index], hidden))
        # As in gensim and fastText, every input row receives the whole gradient of the mean.
        for position in range(start, stop):
            if position != center:
                slot = position % RING_SIZE
                _store_row(
                    sums, slot, _add_scaled(_load_row(sums, slot), row_counts[slot], gradient)
                )
