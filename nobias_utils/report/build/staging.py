"""Conversion of an executed notebook to the page that Jupyter Book renders."""

import re
from collections.abc import Callable
from copy import deepcopy

from nbformat import NotebookNode

from nobias_utils.report.reading import DOWNLOADS_FROM_NOTEBOOK

CITATION = r"\[[^\[\]]+\]\([\w./]*bibliography\.md#([\w:-]+)\)"
# JupyterLab shows MyST syntax verbatim, so notebooks use plain Markdown for these constructs.
MYST_SUBSTITUTIONS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"^> \*\*Content note\.\*\* (.*(?:\n>.*)*)": lambda match: (
        f":::{{admonition}} Content note\n{re.sub(r'\n> ?', '\n', match[1])}\n:::"
    ),
    rf"\({CITATION}(?:; {CITATION})*\)": lambda match: (
        f"{{cite:p}}`{','.join(re.findall(CITATION, match[0]))}`"
    ),
    CITATION: r"{cite:t}`\1`",
    r"\[([^\[\]]+)\]\([\w./]*glossary\.md#term-[\w-]+\)": r"{term}`\1`",
    r"^<!-- (\{\..*\}) -->$": r"\1",  # the CSS classes of the next block
}


def convert_to_myst(markdown: str) -> str:
    """Return `markdown` with its content notes, citations and glossary links in MyST syntax."""
    for pattern, replacement in MYST_SUBSTITUTIONS.items():
        markdown = re.sub(pattern, replacement, markdown, flags=re.MULTILINE)
    return markdown


def build_page_version(notebook: NotebookNode, depth: int) -> NotebookNode:
    """Return a copy without injected parameters, papermill's metadata and stderr output.

    `depth` is the number of directories between the book's root and the page.
    """
    page = deepcopy(notebook)
    page.metadata.pop("papermill", None)
    page.cells = [cell for cell in page.cells if "injected-parameters" not in get_tags(cell)]
    links = f'href="{DOWNLOADS_FROM_NOTEBOOK}', f'href="{"../" * depth}downloads/'
    for cell in page.cells:
        cell.metadata.pop("papermill", None)
        if cell.cell_type != "code":
            cell.source = convert_to_myst(cell.source)
            continue
        cell.outputs = [output for output in cell.outputs if not _is_stderr(output)]
        for output in cell.outputs:
            if html := output.get("data", {}).get("text/html"):
                output.data = {"text/html": html.replace(*links)}
    return page


def fold_code(page: NotebookNode) -> NotebookNode:
    """Add the tag `hide-input` to each code cell that has no visibility tag, in place.

    The parameters cell is removed: it can hold local paths, and its values are not those that the
    results were scored with.
    """
    page.cells = [cell for cell in page.cells if "parameters" not in get_tags(cell)]
    for cell in page.cells:
        has_visibility_tag = any(tag.startswith(("hide-", "remove-")) for tag in get_tags(cell))
        if cell.cell_type == "code" and not has_visibility_tag:
            cell.metadata.setdefault("tags", []).append("hide-input")
    return page


def collect_stderr(notebook: NotebookNode) -> str:
    """Return the text that the notebook's cells wrote to stderr."""
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return "".join(output.text for output in outputs if _is_stderr(output)).strip()


def get_tags(cell: NotebookNode) -> set[str]:
    return set(cell.metadata.get("tags", ()))


def _is_stderr(output: NotebookNode) -> bool:
    return output.get("name") == "stderr"
