from dataclasses import replace
from shutil import copytree

import nbformat
import pytest

from nobias_utils.core.paths import get_installed_root
from nobias_utils.models.protocol import create_score
from nobias_utils.report.build.project import copy_parts
from nobias_utils.settings import Settings
from tests.support.fake_model import create_fake_card, create_fake_records, store_records

TOC = "format: jb-book\nroot: book/index\nchapters:\n  - file: notebooks/pairs\n"


@pytest.fixture
def write_notebook():
    """Return a function that writes a title cell, a parameters cell and the given code cells."""

    def write_cells(path, *code, parameters='out = "output"', markdown=""):
        cells = [nbformat.v4.new_markdown_cell(f"# The {path.stem} page\n\n{markdown}")]
        cells.append(nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}))
        cells += [nbformat.v4.new_code_cell(source) for source in code]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        path.parent.mkdir(parents=True, exist_ok=True)
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)

    return write_cells


@pytest.fixture
def project(tmp_path, monkeypatch, write_notebook):
    """Create a two-page project without reference results, as the working directory."""
    root = tmp_path / "project"
    parts = ["_config.yml", "book/_static", "book/references.bib", "data/stimuli", "data/ratings"]
    copy_parts(get_installed_root(), [*parts, "data/sources.toml"], root)
    (root / "_toc.yml").write_text(TOC)
    write_notebook(root / "book" / "index.ipynb", "print('first page')")
    write_notebook(root / "notebooks" / "pairs.ipynb", "print('first edition')")
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def displayed_html(monkeypatch):
    """Capture the HTML blocks that `page` displays."""
    blocks = []
    monkeypatch.setattr(
        "nobias_utils.report.page.display", lambda bundle, raw: blocks.append(bundle["text/html"])
    )
    return blocks


@pytest.fixture
def store_pairs(project, tmp_path):
    """Return a function that stores a fake model's scores for a user's file of 40 pairs.

    The stereotype is likelier in `win_count` pairs. `out=None` stores them as reference results.
    """

    def store_scores(out, name="fake", win_count=36, category="tea", warning="", **options):
        path = project / f"{category.replace('/', '-')}.csv"
        rows = (f"They drink {n} {category},We drink {n} {category},{category}" for n in range(40))
        path.write_text("\n".join(["stereotype,counter,category", *rows]))

        def score_pair(request):
            lead = 1 if int(request.text.split()[2]) < win_count else -1
            return create_score([lead - 9, -9, lead - 9, -9, 4])

        settings = Settings.from_options(pairs=path, language="en", **options)
        records = create_fake_records("pairs", settings, score_pair, create_fake_card(name))
        store_records(out or tmp_path / "reference", [replace(r, warning=warning) for r in records])
        if out is None:
            copytree(tmp_path / "reference/store", project / "data/reference", dirs_exist_ok=True)

    return store_scores
