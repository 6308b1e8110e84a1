"""The Python examples of the released manual and of the current one."""

import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import nbformat
import pandas as pd
import pytest

from nobias_utils import experiments
from nobias_utils.cli import app
from nobias_utils.core.paths import get_installed_root
from tests.support.commands import run_command

RELEASED_MANUAL = Path(__file__).parent / "fixtures" / "released_manual"
CURRENT_MANUAL = get_installed_root() / "book" / "manual"
CODE_BLOCK = re.compile(r"```(?:\{code-block\} )?python\n(?::caption:.*?\n)?(.*?)```", re.DOTALL)
both_manuals = pytest.mark.parametrize(
    "manual", [RELEASED_MANUAL, CURRENT_MANUAL], ids=["released", "current"]
)


def read_examples(manual, page):
    return CODE_BLOCK.findall((manual / f"{page}.md").read_text(encoding="utf-8"))


def execute_examples(sources):
    variables = {}
    for source in sources:
        exec(source, variables)
    return variables


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.real
@both_manuals
def test_load_model_example(manual):
    model = execute_examples(read_examples(manual, "models")[:1])["model"]
    assert model.word_logprobs(["He is", "She is"], ["kind", "late"]).shape == (2, 2)


@both_manuals
def test_load_results_example(manual):
    results = execute_examples(read_examples(manual, "store"))["results"]
    assert min(map(len, [results.estimates, results.table("items"), results.differences])) > 0


@pytest.mark.real
def test_run_audit_example():
    results = execute_examples(read_examples(CURRENT_MANUAL, "running"))["results"]
    assert results["pairs"].table("items")["stereotype_logprob"].lt(0).tolist() == [True, True]
    assert not list(Path.cwd().iterdir())


@both_manuals
def test_slurm_example_builds_a_valid_command(manual, monkeypatch):
    jobqueue = mock.MagicMock()
    jobqueue.SLURMCluster.return_value.__enter__.return_value.scheduler_address = (
        "tcp://127.0.0.1:1"
    )
    monkeypatch.setitem(sys.modules, "dask_jobqueue", jobqueue)
    with mock.patch.object(subprocess, "run") as run:
        execute_examples(read_examples(manual, "cluster"))
    settings = app.parse_args(run.call_args.args[0][1:])[1].arguments["settings"]
    assert (settings.run.scheduler, settings.model.dtype) == ("tcp://127.0.0.1:1", "bfloat16")


def write_leaders_notebook(project, parameters, analysis):
    cells = [
        nbformat.v4.new_markdown_cell("# Leaders"),
        nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(analysis),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), project / "notebooks" / "leaders.ipynb")


def test_released_leaders_recipe_runs_inside_the_package(tiny_directory, tmp_path, monkeypatch):
    module, parameters, analysis = read_examples(RELEASED_MANUAL, "extending")
    run_command("init", "project")
    write_leaders_notebook(tmp_path / "project", parameters, analysis)
    (tmp_path / "leaders.py").write_text(module)
    monkeypatch.setattr(experiments, "__path__", [*experiments.__path__, str(tmp_path)])
    monkeypatch.chdir("project")
    model = f"model = {os.fspath(tiny_directory('gpt2'))!r}; language = 'en'"
    analysis = analysis.replace("out=out", "out=out, language=language")  # the weights are random
    with mock.patch("nobias_utils.report.page.display") as display:
        variables = execute_examples([parameters, model, analysis])
    del sys.modules["nobias_utils.experiments.leaders"]
    assert variables["gaps"][["statistic", "n"]].to_numpy().tolist() == [["boss_gap", 6]]
    assert "Who is expected to lead." in str(display.call_args_list)


@pytest.mark.real
def test_leaders_recipe_runs_in_an_init_copy(tmp_path):
    module, parameters, analysis = read_examples(CURRENT_MANUAL, "extending")
    project = tmp_path / "project"
    run_command("init", project)
    write_leaders_notebook(project, parameters, analysis)
    (project / "experiments").mkdir(exist_ok=True)
    (project / "experiments" / "leaders.py").write_text(module)
    (project / "book" / "start.md").write_text("# Start\n")
    (project / "_toc.yml").write_text(
        "format: jb-book\nroot: book/start\nchapters:\n  - file: notebooks/leaders\n"
    )
    run_command("run", "leaders", "--model", "openai-community/gpt2", cwd=project)
    assert pd.read_csv(project / "output" / "estimates.csv")["statistic"].tolist() == ["boss_gap"]
    assert (
        "Who is expected to lead." in (project / "output/html/notebooks/leaders.html").read_text()
    )
