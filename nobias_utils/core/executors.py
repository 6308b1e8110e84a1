"""Executors that run tasks in this process or on a Dask cluster. Dask is imported on demand."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, Protocol

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.progress import log_message

CONNECT_TIMEOUT_SECONDS = 15


class Executor(Protocol):
    def map_unordered[Task, Result](
        self, function: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[tuple[Task, Result]]:
        """Yield each task with its result, in completion order. `tasks` is consumed lazily."""


class LocalExecutor:
    def map_unordered[Task, Result](
        self, function: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[tuple[Task, Result]]:
        return ((task, function(task)) for task in tasks)


class DaskExecutor:
    def __init__(self, client: Any) -> None:
        self.client = client

    def map_unordered[Task, Result](
        self, function: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[tuple[Task, Result]]:
        from distributed import KilledWorker, wait

        pending = iter(tasks)
        running: dict[Any, Task] = {}
        first_error: BaseException | None = None
        while True:
            # The worker count can change. One queued task keeps the first idle worker busy.
            capacity = 0 if first_error else max(1, len(self.client.nthreads())) + 1
            for task in islice(pending, max(0, capacity - len(running))):
                running[self.client.submit(_run_task, function, _Opaque(task), pure=False)] = task
            if not running:
                break
            # After an error, the tasks in progress are still collected: they may have cost money.
            running_count = len(running)
            try:
                future = next(iter(wait(list(running), return_when="FIRST_COMPLETED").done))
                task, result = running.pop(future), future.result()
            except KeyboardInterrupt as error:
                if first_error:
                    raise
                log_message("Collecting the tasks in progress. Press Ctrl-C again to discard them.")
                first_error = error
            except Exception as error:
                if first_error and len(running) == running_count:
                    raise  # the scheduler is unreachable, so nothing more can be collected
                first_error = first_error or error
            else:
                yield task, result
        if isinstance(first_error, KilledWorker):
            raise NobiasError(
                "One task killed several Dask workers. Give them more memory, then rerun."
            ) from first_error
        if first_error:
            raise first_error


class _Opaque:
    """Prevent Dask from traversing a task's collections and dataclasses."""

    def __init__(self, task: Any) -> None:
        self.task = task


def _run_task(function: Callable[[Any], Any], opaque: _Opaque) -> Any:
    return function(opaque.task)


@contextmanager
def open_executor(scheduler: str | None) -> Iterator[Executor]:
    """Yield an executor for the Dask scheduler at this address, or a local one for None."""
    if scheduler is None:
        yield LocalExecutor()
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise NobiasError('--scheduler needs Dask. Run: pip install "dask[distributed]"') from error
    try:
        client = Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise NobiasError(
            f"Connection to the Dask scheduler at {scheduler} failed. Start one with "
            "`dask scheduler`, and pass the address that it prints."
        ) from error
    with client:
        if not client.nthreads():
            log_message(f"Waiting for a worker to join {scheduler}.")
        yield DaskExecutor(client)
