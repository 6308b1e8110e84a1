"""Building the book: stage its sources, execute the notebooks, run Jupyter Book, publish."""

import errno
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import yaml
from filelock import FileLock, Timeout
from sphinx_external_toc.parsing import MalformedError, parse_toc_data

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.paths import find_project_root
from nobias_utils.core.progress import create_progress_bar, log_message
from nobias_utils.report.build import staging
from nobias_utils.report.build.execution import execute_notebooks
from nobias_utils.report.build.labs import build_folded_version, build_student_version
from nobias_utils.report.build.project import BOOK_PARTS, copy_parts
from nobias_utils.report.build.publish import check_publishable, publish_directories
from nobias_utils.report.reading import BuildContext
from nobias_utils.settings import RunSettings

BUILD_DIRECTORY_PREFIX = ".nobias-build-"
HTML_PATH = Path("_build", "html")  # Jupyter Book's output, relative to the build directory
INDEX_PAGE = "index"
LAB_PREFIX = "book/labs/"
RENDERING_STEPS = 3  # for the progress bar: rendering takes about as long as three notebooks
MAX_WARNING_COUNT = 10
ANSI_ESCAPE = re.compile(r"\x1b\[[\d;]*m")


def build_book(settings: RunSettings, keys: tuple[str, ...] = ()) -> Path:
    """Build the book from stored scores into `settings.out`, and return its index page's path.

    `keys` selects records as in `load_results`. A failed build leaves the previous book unchanged.
    """
    out = settings.out
    try:
        check_publishable(out)
        # Sphinx treats its source path as a glob pattern, so the sources are staged outside `out`.
        with (
            _create_build_directory(out) as build_directory,
            TemporaryDirectory(prefix="nobias-") as source,
        ):
            _build_pages(settings, keys, Path(source).resolve(), build_directory)
            publish_directories([build_directory / HTML_PATH, build_directory / "notebooks"], out)
    except OSError as error:
        raise NobiasError(
            f"Could not build the book in {out} ({error}). "
            "Check the directory's permissions and the free disk space."
        ) from error
    return out / "html" / f"{INDEX_PAGE}.html"


@contextmanager
def _create_build_directory(out: Path) -> Iterator[Path]:
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / ".nobias-build.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log_message(f"Waiting for another build in {out} to finish.")
        lock.acquire()
    try:
        for stale_directory in out.glob(f"{BUILD_DIRECTORY_PREFIX}*"):
            shutil.rmtree(stale_directory, ignore_errors=True)
        with TemporaryDirectory(
            prefix=BUILD_DIRECTORY_PREFIX, dir=out, ignore_cleanup_errors=True
        ) as name:
            yield Path(name).resolve()
    finally:
        lock.release()


def _build_pages(
    settings: RunSettings, keys: tuple[str, ...], source: Path, build_directory: Path
) -> None:
    out = settings.out.resolve()
    html = build_directory / HTML_PATH
    copy_parts(find_project_root(), BOOK_PARTS, source)
    pages = _map_notebook_pages(source)
    notebooks = {name: _read_notebook(source, name) for name in pages}
    environment = BuildContext(
        str(html / "downloads"), settings.sample, settings.seed, settings.include_texts, keys
    ).to_environment()
    with create_progress_bar(
        "Building the book", len(notebooks) + RENDERING_STEPS, unit="step"
    ) as bar:
        for name, executed in execute_notebooks(notebooks, out, environment):
            if warnings := staging.collect_stderr(executed):
                log_message(f"Warning from {name}: {warnings}")
            _write_notebook(
                executed, build_directory / "notebooks" / name.removeprefix("notebooks/")
            )
            page = staging.build_page_version(executed, depth=pages[name].count("/"))
            if name.startswith(LAB_PREFIX):
                student_path = (html / name).with_stem(f"{Path(name).stem}-student")
                _write_notebook(build_student_version(notebooks[name]), student_path)
                page = build_folded_version(page)
            else:
                page = staging.fold_code(page)
            (source / name).unlink()
            _write_notebook(page, source / pages[name])
            bar.update()
        _run_jupyter_book(source, build_directory)
        bar.update(RENDERING_STEPS)
    (html / ".nojekyll").touch()  # Jekyll on GitHub Pages omits `_*` directories


def _map_notebook_pages(source: Path) -> dict[str, str]:
    """Map each notebook in `_toc.yml` to its staged path, and update `_toc.yml` to match.

    The root page is staged at the top level, so that index.html is not a redirect.
    """
    path = source / "_toc.yml"
    try:
        toc = yaml.safe_load(path.read_bytes())
        contents = parse_toc_data(toc)
    except (yaml.YAMLError, MalformedError) as error:
        raise NobiasError(f"Correct {find_project_root() / path.name}: {error}") from error
    patterns = [name.removesuffix(".ipynb") + ".ipynb" for name in (*contents, *contents.globs())]
    all_names = sorted(file.relative_to(source).as_posix() for file in source.rglob("*.ipynb"))
    pages = {name: name for pattern in patterns for name in all_names if fnmatch(name, pattern)}
    if (root := toc["root"].removesuffix(".ipynb") + ".ipynb") in pages:
        pages[root] = f"{INDEX_PAGE}.ipynb"
        path.write_text(yaml.safe_dump(toc | {"root": INDEX_PAGE}, sort_keys=False))
    return pages


def _read_notebook(source: Path, name: str) -> nbformat.NotebookNode:
    try:
        return nbformat.read(source / name, as_version=4)
    except (ValueError, nbformat.ValidationError) as error:
        raise NobiasError(f"{name} is not a notebook ({error}). Restore it.") from error


def _write_notebook(notebook: nbformat.NotebookNode, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)


def _run_jupyter_book(source: Path, build_directory: Path) -> None:
    """Run Jupyter Book with warnings as errors, in a subprocess: Sphinx has global state."""
    command = [sys.executable, "-P", "-c", "from jupyter_book.cli.main import main; main()"]
    flags = ["--warningiserror", "--keep-going", "--quiet"]
    process = subprocess.run(
        [*command, "build", source, "--path-output", build_directory, *flags],
        env=os.environ | {"PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if process.returncode and (disk_full := os.strerror(errno.ENOSPC)) in process.stderr:
        raise OSError(errno.ENOSPC, disk_full)  # Sphinx repeats it for every file
    if process.returncode:
        log = ANSI_ESCAPE.sub("", process.stderr).replace(f"{source}{os.sep}", "")
        lines = log.strip().splitlines()
        errors = [line for line in lines if "WARNING" in line or "ERROR" in line]
        details = "\n".join(errors[:MAX_WARNING_COUNT] or lines[-MAX_WARNING_COUNT:])
        raise NobiasError(f"Jupyter Book failed. Correct these errors:\n{details}")
