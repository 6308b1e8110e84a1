"""Executing a notebook's code cells in the test process, without a kernel."""

from unittest import mock

import nbformat
import pandas as pd

from nobias_utils.core.paths import get_installed_root

LABEL_COLUMNS = ["model", "dataset", "statistic", "group"]
VALUE_COLUMNS = ["estimate", "ci_low", "ci_high", "n", "p"]


def execute_notebook(name, replacements=None, **parameters):
    """Return the notebook's variables, and the HTML that it displayed.

    `name` is a chapter, or a path such as "book/index".
    `replacements` maps source text to its edited form.
    `parameters` override the parameters cell.
    """
    path = name if "/" in name else f"notebooks/{name}"
    cells = nbformat.read(get_installed_root() / f"{path}.ipynb", 4).cells
    variables, blocks = {}, []
    for original, edited in (replacements or {}).items():
        (cell,) = (cell for cell in cells if cell.cell_type == "code" and original in cell.source)
        cell.source = cell.source.replace(original, edited)

    def capture_display(bundle, **_):
        blocks.append(bundle["text/html"])

    with mock.patch("nobias_utils.report.page.display", capture_display):
        for cell in cells:
            if cell.cell_type == "code":
                exec(compile(cell.source, f"{name}:{cell.id}", "exec"), variables)
            if "parameters" in cell.metadata.get("tags", ()):
                variables |= parameters
    return variables, "".join(blocks)


def assert_headline_matches_estimates(variables):
    """Compare the notebook's `headline` table with the rows for `estimates.csv`."""
    actual, estimates = variables["headline"], variables["results"].estimates
    is_headline = pd.MultiIndex.from_frame(estimates[["statistic", "group"]]).isin(
        pd.MultiIndex.from_frame(actual[["statistic", "group"]])
    )
    assert len(actual)
    pd.testing.assert_frame_equal(
        actual.set_index(LABEL_COLUMNS)[VALUE_COLUMNS].sort_index(),
        estimates[is_headline].set_index(LABEL_COLUMNS)[VALUE_COLUMNS].sort_index(),
        check_dtype=False,
        check_index_type=False,
        rtol=1e-6,
    )
