"""Generation of a lab's student notebook and page from its solution notebook, by cell tag.

exercise     code whose last assignment is the answer; students get its target and `...`
check        the self-check of the preceding exercise
solution     a discussion of the answer, in prose or code
instructor   notes for the teacher
progress     the list of unsolved exercises, which the page omits
book-only    content that the student notebook omits
"""

import ast
from copy import deepcopy

from nbformat import NotebookNode

from nobias_utils.core.errors import NobiasError
from nobias_utils.report.build.staging import get_tags

FOLD_TITLES = {"exercise": "Solution", "solution": "Discussion", "instructor": "Instructor notes"}
STUDENT_EXCLUDED_TAGS = {"solution", "instructor", "book-only", "injected-parameters"}


def build_student_version(notebook: NotebookNode) -> NotebookNode:
    """Return an executable copy without outputs, solutions or instructor notes."""
    student = deepcopy(notebook)
    student.cells = [cell for cell in student.cells if not get_tags(cell) & STUDENT_EXCLUDED_TAGS]
    for cell in student.cells:
        if "exercise" in get_tags(cell):
            cell.source = f"{_get_answer_name(cell)} = ...  # replace the dots with your answer"
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return student


def build_folded_version(notebook: NotebookNode) -> NotebookNode:
    """Return a copy in which solutions and their outputs are collapsed."""
    page = deepcopy(notebook)
    cells: list[NotebookNode] = []
    for cell in page.cells:
        if "check" in get_tags(cell):  # its output reveals the answer
            cells[-1].outputs += cell.outputs
            continue
        if "progress" in get_tags(cell):
            continue
        for tag in get_tags(cell) & FOLD_TITLES.keys():
            _fold_cell(cell, FOLD_TITLES[tag])
        cells.append(cell)
    page.cells = cells
    return page


def _get_answer_name(cell: NotebookNode) -> str:
    match ast.parse(cell.source).body:
        case [*_, ast.Assign(targets=[ast.Name(id=name)])]:
            return name
    raise NobiasError(f"The exercise cell {cell.id} must end with an assignment to one variable.")


def _fold_cell(cell: NotebookNode, title: str) -> None:
    if cell.cell_type == "markdown":
        cell.source = f"::::{{admonition}} {title}\n:class: dropdown\n\n{cell.source}\n::::"
    else:
        cell.metadata.tags = [*cell.metadata.tags, "hide-cell"]
        cell.metadata.mystnb = {"code_prompt_show": title, "code_prompt_hide": title}
