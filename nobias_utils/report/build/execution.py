"""Executing notebooks with papermill, in kernels of the current interpreter."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from papermill.execute import remove_error_markers

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.paths import find_project_root
from nobias_utils.report import markup
from nobias_utils.report.build.staging import get_tags
from nobias_utils.report.reading import MissingResultsError

MAX_KERNEL_COUNT = 2  # each kernel loads all results, so more add memory and little speed
KERNEL_NAME = "python3"
START_TIMEOUT_SECONDS = 300

# `_execute_notebook` reports failures, so papermill's log would duplicate them.
logging.getLogger("papermill").addHandler(logging.NullHandler())


class Kernel(AsyncKernelManager):
    """A kernel that is reused across notebooks, because imports take longer than a chapter."""

    def __init__(self, **options: Any) -> None:
        # With an empty search path, the only kernel spec is the current interpreter's.
        specs = KernelSpecManager(kernel_dirs=[])
        super().__init__(kernel_name=KERNEL_NAME, kernel_spec_manager=specs, **options)
        self._clients: list[Any] = []

    def client(self, **options: Any) -> Any:
        self._clients.append(super().client(**options))
        return self._clients[-1]

    def close_clients(self) -> None:
        """Close the channels that papermill leaves open on an externally managed kernel."""
        while self._clients:
            self._clients.pop().stop_channels()


def execute_notebooks(
    notebooks: Mapping[str, NotebookNode], out: Path, environment: Mapping[str, str]
) -> Iterator[tuple[str, NotebookNode]]:
    """Yield (name, executed notebook) in order of completion. A failure cancels the rest."""
    kernel_count = max(1, min(MAX_KERNEL_COUNT, len(notebooks)))
    idle_kernels: SimpleQueue[Kernel] = SimpleQueue()

    def execute_on_idle_kernel(name: str) -> tuple[str, NotebookNode]:
        kernel = idle_kernels.get()
        try:
            return name, _execute_notebook(name, notebooks[name], out, kernel)
        finally:
            kernel.close_clients()
            idle_kernels.put(kernel)

    with ExitStack() as stack:
        kernels = [stack.enter_context(_start_kernel(environment)) for _ in range(kernel_count)]
        pool = stack.enter_context(ThreadPoolExecutor(kernel_count))
        for kernel in kernels:
            idle_kernels.put(kernel)
            # Killing unblocks the workers. Shutdown comes after them, or nbclient would restart it.
            stack.callback(run_sync(kernel.provisioner.kill))  # type: ignore[union-attr]
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        futures = [pool.submit(execute_on_idle_kernel, name) for name in notebooks]
        yield from (future.result() for future in as_completed(futures))


@contextmanager
def _start_kernel(environment: Mapping[str, str]) -> Iterator[Kernel]:
    with TemporaryDirectory(prefix="nobias-") as directory:
        kernel = Kernel(connection_file=str(Path(directory) / "kernel.json"))
        if sys.platform != "win32":  # Unix sockets need no free TCP port
            kernel.transport, kernel.ip = "ipc", str(Path(directory) / "s")
        # IPYTHONDIR excludes the user's IPython startup files.
        overrides = {"IPYTHONDIR": directory, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        run_sync(kernel.start_kernel)(
            cwd=str(find_project_root()),
            env={**os.environ, **overrides, **environment},
            extra_arguments=["--HistoryManager.enabled=False"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            yield kernel
        finally:
            run_sync(kernel.shutdown_kernel)(now=True)


def _execute_notebook(name: str, notebook: NotebookNode, out: Path, kernel: Kernel) -> NotebookNode:
    has_parameters = any("parameters" in get_tags(cell) for cell in notebook.cells)
    # As a cell, the reset is covered by nbclient's detection of a dead kernel.
    reset_cell = nbformat.v4.new_code_cell("get_ipython().reset()")
    output_path = Path(kernel.connection_file).with_name("executed.ipynb")
    try:
        executed = papermill.execute_notebook(
            nbformat.from_dict({**notebook, "cells": [reset_cell, *notebook.cells]}),
            output_path,
            parameters={"out": str(out)} if has_parameters else None,
            kernel_name=KERNEL_NAME,
            language="python",
            progress_bar=False,
            request_save_on_cell_execute=False,
            start_timeout=START_TIMEOUT_SECONDS,
            km=kernel,
        )
    except papermill.PapermillExecutionError as error:
        if error.ename != MissingResultsError.__name__:
            raise NobiasError(_describe_failure(name, error)) from error
        executed = remove_error_markers(nbformat.read(output_path, as_version=4))
        html = markup.render_output(markup.render_paragraph(error.evalue, css_class="origin"))
        message = nbformat.v4.new_output("display_data", {"text/html": html})
        executed.cells[error.cell_index].outputs[-1] = message
    except DeadKernelError as error:
        raise NobiasError(f"The kernel died in {name}. Check the available memory.") from error
    del executed.cells[0]
    executed.metadata.papermill |= {"input_path": name, "output_path": None}
    return executed


def _describe_failure(name: str, error: papermill.PapermillExecutionError) -> str:
    if error.traceback == NobiasError(error.evalue)._render_traceback_():  # or any subclass
        return f"{name}: {error.evalue}"
    first_line = error.source.strip().partition("\n")[0]
    return (
        f"{name} failed in the cell that begins `{first_line}`: {error.ename}: {error.evalue}. "
        "Open the notebook in JupyterLab to debug it."
    )
