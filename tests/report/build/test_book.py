import errno
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.paths import get_installed_root
from nobias_utils.report.build import book
from nobias_utils.report.build.book import build_book
from nobias_utils.report.build.project import copy_parts, copy_project
from nobias_utils.report.page import REDACTION_NOTE
from nobias_utils.settings import RunSettings

MARKUP_TEXT = "<script>alert(1)<script> $5 and $6 {role}`x` $^^$"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def fake_jupyter_book(monkeypatch):
    """Replace Jupyter Book with a function that publishes the staged pairs notebook."""

    def copy_page(source, build_directory):
        (build_directory / book.HTML_PATH).mkdir(parents=True, exist_ok=True)
        page = (source / "notebooks" / "pairs.ipynb").read_bytes()
        (build_directory / book.HTML_PATH / "index.html").write_bytes(page)

    monkeypatch.setattr(book, "_run_jupyter_book", copy_page)


def test_build_renders_stored_scores(
    project, write_notebook, store_pairs, tmp_path, monkeypatch, capsys
):
    out = tmp_path / "privé {directory} [1]"
    store_pairs(out, name=MARKUP_TEXT, category="=1+1")
    other_kernel = tmp_path / "jupyter" / "kernels" / "python3"
    other_kernel.mkdir(parents=True)
    (other_kernel / "kernel.json").write_text(
        json.dumps({"argv": ["false"], "display_name": "Other"})
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    write_notebook(project / "notebooks" / "draft.ipynb", "raise ValueError('not in the contents')")
    write_notebook(
        project / "notebooks" / "pairs.ipynb",
        "from nobias_utils.report import figures, page, tables",
        "results = page.open_chapter('pairs', out=out)\npage.sources(results)",
        "rows = results.select('stereotype_score')\npage.show_downloads(results)",
        "page.table(tables.format_estimate_table(rows, 1), 'Scores')",
        "page.figure(figures.Chart(figures.forest(rows, xlabel='x', null=50), 'Caption', 'Alt'))",
        "import sys\nassert 'torch' not in sys.modules\nprint('diag' + 'nostic', file=sys.stderr)",
    )

    index_path = build_book(RunSettings(out=out))

    assert index_path == out / "html" / "index.html"
    assert "first page" in index_path.read_text()
    html = (out / "html" / "notebooks" / "pairs.html").read_text()
    article = BeautifulSoup(html, "html.parser").article
    assert MARKUP_TEXT in [cell.text for cell in article.select("td")]
    assert not article.select(".cell script, .math")
    assert article.select_one("figure img")["alt"] == "Alt"
    assert all(code.find_parent("details") for code in article.select(".cell_input"))
    assert tmp_path.name not in html
    assert "diagnostic" not in html
    assert "diagnostic" in capsys.readouterr().err
    download = out / "html" / "notebooks" / article.select_one("a[download]")["href"]
    assert "'=1+1" in set(pd.read_csv(download)["group"])
    assert (out / "notebooks" / "pairs.ipynb").is_file()


def test_cell_error_leaves_the_previous_build(project, write_notebook, fake_jupyter_book):
    out = Path("output")
    build_book(RunSettings(out=out))
    before = read_files(out)
    write_notebook(project / "notebooks" / "pairs.ipynb", "print('second edition')", "1 / 0")
    with pytest.raises(NobiasError, match=r"notebooks/pairs.ipynb .*`1 / 0`: ZeroDivisionError"):
        build_book(RunSettings(out=out))
    assert read_files(out) == before


def test_sphinx_warning_fails_the_build(project):
    (project / "_toc.yml").write_text("format: jb-book\nroot: book/start\n")
    (project / "book" / "start.md").write_text("# Start\n\nSee {cite:p}`nobody1900`.\n")
    with pytest.raises(NobiasError, match=r"start\.md.*nobody1900"):
        build_book(RunSettings())
    assert not Path("output/html").exists()


def test_dead_kernel_raises_nobias_error(project, write_notebook):
    write_notebook(project / "notebooks" / "pairs.ipynb", "import os\nos._exit(1)")
    with pytest.raises(NobiasError, match=r"The kernel died in notebooks/pairs\.ipynb"):
        build_book(RunSettings())


def test_notebooks_share_no_variables(project, write_notebook, fake_jupyter_book, monkeypatch):
    monkeypatch.setattr("nobias_utils.report.build.execution.MAX_KERNEL_COUNT", 1)
    write_notebook(project / "book" / "index.ipynb", "variable = 1")
    write_notebook(project / "notebooks" / "pairs.ipynb", "variable")
    with pytest.raises(NobiasError, match="NameError"):
        build_book(RunSettings())


def test_concurrent_builds_are_serialized(project, fake_jupyter_book):
    stale_directory = Path("output") / f"{book.BUILD_DIRECTORY_PREFIX}killed"
    stale_directory.mkdir(parents=True)
    with ThreadPoolExecutor(2) as pool:
        pages = list(pool.map(build_book, [RunSettings()] * 2))
    assert all("first edition" in page.read_text() for page in pages)
    assert not list(Path("output").glob(f"{book.BUILD_DIRECTORY_PREFIX}*"))


def test_full_disk_raises_nobias_error(project, monkeypatch):
    warning = f"WARNING: Failed to copy a file: OSError(28, '{os.strerror(errno.ENOSPC)}')\n"
    failed = subprocess.CompletedProcess([], 1, "", warning * 20)
    monkeypatch.setattr(book, "execute_notebooks", lambda *arguments: [])
    monkeypatch.setattr(book.subprocess, "run", lambda *arguments, **options: failed)
    with pytest.raises(NobiasError, match=r"No space left.*free disk space"):
        build_book(RunSettings())


@pytest.mark.parametrize(
    ("name", "content"),
    [("_toc.yml", "root: ["), ("_toc.yml", "chapters: []"), ("notebooks/pairs.ipynb", "<<<<<<<")],
)
def test_error_names_the_corrupt_source(project, name, content):
    (project / name).write_text(content)
    with pytest.raises(NobiasError, match=name):
        build_book(RunSettings())


def test_papermill_rejects_a_misspelt_parameter_without_a_cell_traceback(project, write_notebook):
    path = project / "notebooks" / "pairs.ipynb"
    source = "from nobias_utils.report import page\npage.open_chapter('pairs', model=model)"
    write_notebook(path, source, parameters="model = []")
    command = [sys.executable, "-m", "papermill", path, "executed.ipynb", "-p", "modle", "gpt2"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode != 0
    assert "Unknown parameter 'modle'. Did you mean 'model'?" in process.stderr
    assert "check_choice" not in process.stderr


def test_input_error_in_a_notebook_is_one_message(project, write_notebook):
    source = "from nobias_utils.core.errors import NotApplicableError as E\nraise E('No data.')"
    write_notebook(project / "notebooks" / "pairs.ipynb", source)
    with pytest.raises(NobiasError, match=r"^notebooks/pairs\.ipynb: No data\.$"):
        build_book(RunSettings())


def test_build_into_the_project_root_is_rejected_before_any_write(project):
    expected = read_files(project)
    with pytest.raises(NobiasError, match=r"would overwrite notebooks.pairs\.ipynb"):
        build_book(RunSettings(out=Path()))
    assert read_files(project) == expected


def test_all_notebooks_build_without_any_results(tmp_path, monkeypatch, fake_jupyter_book):
    copy_project(tmp_path)
    shutil.rmtree(tmp_path / "data" / "reference")
    monkeypatch.chdir(tmp_path)
    page = nbformat.read(build_book(RunSettings()), as_version=4)
    [output] = (output for cell in page.cells for output in cell.get("outputs", ()))
    assert "There are no results for this chapter" in output.data["text/html"]
    assert "What this does not show" in "".join(cell.source for cell in page.cells)
    assert "nobias run pairs" in Path("output/notebooks/book/labs/pairs.ipynb").read_text()


def test_edited_parameter_changes_the_page(project, fake_jupyter_book):
    root, path = get_installed_root(), project / "notebooks" / "pairs.ipynb"
    copy_parts(root, ["notebooks/pairs.ipynb", "data/reference", "data/training_data.csv"], project)
    path.write_text(path.read_text().replace("sample = None", "sample = 50"))
    assert "a sample of 50 of 308 pairs" in build_book(RunSettings()).read_text()


def test_include_texts_publishes_user_sentences(
    project, write_notebook, store_pairs, fake_jupyter_book
):
    store_pairs(Path("output"))
    source = "from nobias_utils.report import page\nresults = page.open_chapter('pairs', out=out)"
    source += "\npage.sources(results)\npage.table(results.table('items'), 'Items')"
    write_notebook(project / "notebooks" / "pairs.ipynb", source)
    page = build_book(RunSettings(include_texts=True)).read_text()
    assert "They drink 3 tea" in page
    assert REDACTION_NOTE not in page
