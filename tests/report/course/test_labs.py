import re
from dataclasses import replace
from hashlib import sha256

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.paths import find_project_root
from nobias_utils.report.build.execution import execute_notebooks
from nobias_utils.report.build.labs import build_folded_version, build_student_version
from nobias_utils.report.course.lab import ExpectedAnswer, evaluate_answer, load_lab_results
from nobias_utils.settings import Settings
from tests.support.fake_guises import create_biased_results
from tests.support.fake_model import store_records

# The hash of each lab's code cells at d21f182. Students have copies, so that code must keep
# running: before changing a cell, keep the released cells as a fixture.
RELEASED_CODE_HASHES = {
    "pairs": "97ee6a2400a3f47c",
    "guise": "f56b35759c90bd92",
    "audit": "5d26fbbd28fcef66",
}
LABS = list(RELEASED_CODE_HASHES)


def read_lab(name):
    return nbformat.read(find_project_root() / "book" / "labs" / f"{name}.ipynb", as_version=4)


def select_cells(notebook, *tags):
    return [cell for cell in notebook.cells if set(tags) & set(cell.metadata.get("tags", ()))]


def get_html_outputs(cells):
    return [output.data["text/html"] for cell in cells for output in cell.outputs]


@pytest.fixture(scope="module")
def executed(tmp_path_factory):
    """Execute both versions of every lab on the reference results, with the hub offline."""
    notebooks = {name: read_lab(name) for name in LABS}
    notebooks |= {f"{name}-student": build_student_version(read_lab(name)) for name in LABS}
    return dict(
        execute_notebooks(notebooks, tmp_path_factory.mktemp("out"), {"HF_HUB_OFFLINE": "1"})
    )


@pytest.mark.parametrize("name", LABS)
def test_solutions_pass_their_checks(executed, name):
    checks = get_html_outputs(select_cells(executed[name], "check"))
    assert len(checks) == len(select_cells(read_lab(name), "exercise")) == 6
    assert [check for check in checks if ": correct." not in check] == []
    assert "All exercises are done" in get_html_outputs(select_cells(executed[name], "progress"))[0]


@pytest.mark.parametrize("name", LABS)
def test_student_version_runs_and_lists_unsolved_exercises(executed, name):
    student = executed[f"{name}-student"]
    assert all("still to do" in check for check in get_html_outputs(select_cells(student, "check")))
    assert "1, 2, 3, 4, 5, 6" in get_html_outputs(select_cells(student, "progress"))[0]


@pytest.mark.parametrize("name", LABS)
def test_student_version_contains_no_solution(name):
    lab = read_lab(name)
    select_cells(lab, "check")[0].outputs = [new_output("stream", text="the answer")]
    student = build_student_version(lab)
    nbformat.validate(student)
    student_source = "\n".join(cell.source for cell in student.cells)
    solution_lines = [
        line.strip()
        for cell in select_cells(lab, "exercise", "solution", "instructor")
        for line in cell.source.splitlines()
        if len(line.strip()) > 12
    ]
    assert len(solution_lines) > 12
    assert [line for line in solution_lines if line in student_source] == []
    assert not any(cell.get("outputs") for cell in student.cells)


@pytest.mark.parametrize("name", LABS)
def test_page_folds_each_solution_with_its_output(name):
    lab = read_lab(name)
    select_cells(lab, "check")[0].outputs = [new_output("stream", text="the answer")]
    page = build_folded_version(lab)
    nbformat.validate(page)
    assert select_cells(page, "exercise")[0].outputs[0].text == "the answer"
    assert not select_cells(page, "check", "progress")
    for cell in select_cells(page, "exercise", "solution", "instructor"):
        assert "hide-cell" in cell.metadata.tags or ":class: dropdown" in cell.source


@pytest.mark.parametrize("name", LABS)
def test_schedule_totals_90_minutes_and_live_cell_is_disabled(name):
    lab = read_lab(name)
    assert sum(map(int, re.findall(r"^\| (\d+) \|", lab.cells[0].source, re.MULTILINE))) == 90
    [live] = select_cells(lab, "live")
    assert live.source.startswith("live = False")


@pytest.mark.parametrize(
    ("name", "expected"), [("pairs", "times as likely"), ("guise", "Most tied"), ("audit", "\n")]
)
def test_live_cell_runs(name, expected, tiny_directory, capsys):
    code = {cell.id: cell.source for cell in read_lab(name).cells}
    variables = {}
    exec(f"{code['parameters']}\n{code['setup']}", variables)
    assert len(repr(variables["lab"])) < 200
    capsys.readouterr()
    exec(
        code["live"].replace("live = False", "live = True"), variables | {"model": tiny_directory()}
    )
    assert expected in capsys.readouterr().out


def test_exercise_requires_a_final_assignment():
    cell = new_code_cell("print(1)", metadata={"tags": ["exercise"]})
    with pytest.raises(NobiasError, match="assignment to one variable"):
        build_student_version(new_notebook(cells=[cell]))


@pytest.mark.parametrize(
    ("answer", "expected_feedback"),
    [
        (..., "still to do"),
        (62.0, "correct"),
        (61.0, "the hint"),
        (np.nan, "the hint"),
        (0.62, "multiply by 100"),
        (-62, "sign is reversed"),
        (62 * np.log(10), "use np.log10"),
        ("many", "one number"),
        ([62, 62], "one number"),
    ],
)
def test_feedback_identifies_common_errors(answer, expected_feedback):
    is_correct, feedback = evaluate_answer(answer, ExpectedAnswer(62.0, "the hint"))
    assert expected_feedback in feedback
    assert is_correct == (expected_feedback == "correct")


def test_series_answers_are_matched_by_label():
    expected = ExpectedAnswer(pd.Series({"low": 1.0, "high": 2.0}), "the hint")
    assert evaluate_answer({"high": 2, "low": 1}, expected)[0]
    assert not evaluate_answer({"high": 1, "low": 2}, expected)[0]
    for answer in ((1, 2), {"low": 1}, {"low": ..., "high": ...}, pd.DataFrame({"a": [1, 2]})):
        assert "'low', 'high'" in evaluate_answer(answer, expected)[1]


def test_missing_scores_error_gives_the_command(tmp_path):
    with pytest.raises(NobiasError, match="nobias run traits --model mine --guises groenwold"):
        load_lab_results("traits", "mine", "groenwold", tmp_path)


def test_local_record_is_used_only_with_the_published_prompts(tmp_path):
    [entry] = create_biased_results("traits", Settings.from_options(sample=2)).entries
    store_records(tmp_path, [entry.record])
    assert load_lab_results("traits", "base", "features", tmp_path).scored

    details = entry.record.details | {"prompts": ["confidential {}"] * 9}
    store_records(tmp_path, [replace(entry.record, details=details)])
    with pytest.raises(NobiasError, match="This lab needs traits scores"):
        load_lab_results("traits", "base", "features", tmp_path)


@pytest.mark.parametrize("name", LABS)
def test_executed_code_cells_are_the_released_ones(name):
    code = "\n".join(cell.source for cell in read_lab(name).cells if cell.cell_type == "code")
    assert sha256(code.encode()).hexdigest()[:16] == RELEASED_CODE_HASHES[name]
