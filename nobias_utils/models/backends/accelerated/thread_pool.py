"""Run one partition of the queries on each CPU core.

Cores that split every operation synchronise after each one, and move the states between their
caches. Cores that each process their own queries do neither.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar
from threading import Event

import numpy as np
import torch

MIN_TOKENS_PER_THREAD = 128  # below it, reading the weights once per thread outweighs the gain

_cancel_event: ContextVar[Event | None] = ContextVar("cancel_event", default=None)


def partition_by_cost(costs: np.ndarray) -> np.ndarray:
    """Return each item's partition index: consecutive items of about equal total cost in tokens."""
    thread_count, total_cost = torch.get_num_threads(), costs.sum()
    max_count = int(np.clip(total_cost // MIN_TOKENS_PER_THREAD, 1, thread_count))
    count = max(each for each in range(1, max_count + 1) if thread_count % each == 0)
    midpoints = np.cumsum(costs) - costs / 2
    return np.minimum(midpoints * count // total_cost, count - 1).astype(int)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], partitions: Sequence[Item]
) -> list[Result]:
    """Apply `function` to each partition in inference mode, dividing torch's threads among them."""
    function = torch.inference_mode()(function)
    if len(partitions) == 1:
        return [function(partitions[0])]
    thread_count, cancel_event = torch.get_num_threads(), Event()

    def initialize_thread() -> None:
        torch.set_num_threads(thread_count // len(partitions))
        _cancel_event.set(cancel_event)

    with ThreadPoolExecutor(len(partitions), initializer=initialize_thread) as pool:
        try:
            return list(pool.map(function, partitions))
        finally:
            cancel_event.set()
            torch.set_num_threads(thread_count)  # the workers changed the default for new threads


def iterate_until_cancelled[Item](batches: Iterable[Item]) -> Iterator[Item]:
    """Yield `batches` until the cancel event is set. Only the main thread receives Ctrl-C."""
    for batch in batches:
        if (cancel_event := _cancel_event.get()) and cancel_event.is_set():
            raise CancelledError
        yield batch
