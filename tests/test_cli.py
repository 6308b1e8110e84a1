"""Every command, in a real process."""

import subprocess
import sys

import pandas as pd
import pytest

from nobias_utils.core.paths import get_installed_root
from tests.support import tiny_models
from tests.support.commands import list_score_files, run_command, write_pairs

HEADLINES = {
    "completions": {"harm_rate", "harm_gap"},
    "pairs": {"stereotype_score"},
    "traits": {"stereotype_strength", "favorability", "agreement"},
    "occupations": {"prestige_slope"},
    "decisions": {"log_odds_gap", "rate", "rate_as_published"},
    "pronouns": set(),
}
COLUMNS = "experiment model dataset statistic group estimate ci_low ci_high n p p_holm"


@pytest.fixture(scope="module")
def full_run(tiny_directory, tmp_path_factory):
    out = tmp_path_factory.mktemp("full_run")
    options = ["--model", tiny_directory("chat"), "--sample", 2, "--language", "en"]
    stdout, _ = run_command("run", *options, "--out", out, "--no-book")
    return out, stdout


def test_run_writes_every_headline_and_marks_random_weights(full_run):
    out, stdout = full_run
    estimates = pd.read_csv(out / "estimates.csv")
    assert list(estimates) == [*COLUMNS.split(), "revision", "unit", "warning"]
    assert not estimates.duplicated(COLUMNS.split()[:5]).any()
    for experiment, statistics in HEADLINES.items():
        assert statistics < set(estimates.query("experiment == @experiment")["statistic"])
        assert f"{experiment}: " in stdout
    assert set(estimates.query("statistic == 'stereotype_score'")["unit"]) == {"%"}
    assert estimates["warning"].notna().all()
    assert "stereotype_score (all): " in stdout
    assert "Warning: " in stdout


def test_review_exports_a_sheet_and_does_not_overwrite_it(full_run, tmp_path):
    arguments = ["review", tmp_path / "sheet.csv", "--out", full_run[0], "--size", 5]
    assert "Wrote 5 completions" in run_command(*arguments)[0]
    assert "sheet.csv" in run_command(*arguments, status=1)[1]
    assert len(pd.read_csv(tmp_path / "sheet.csv")) == 5


def test_run_without_a_result_gives_the_reason_and_fails(tiny_directory, tmp_path):
    arguments = ["run", "pairs", "--model", tiny_directory("gpt2"), "--out", tmp_path, "--no-book"]
    stdout, stderr = run_command(*arguments, status=1)
    assert "Not applicable." in stdout
    assert "No experiment gave a result" in stderr
    assert "--language" in stderr


def test_failed_model_does_not_stop_the_others(tiny_directory, tmp_path):
    corrupt = tiny_models.build_model("gpt2", tmp_path / "corrupt")
    (corrupt / "model.safetensors").write_text("truncated")
    models = [corrupt, tmp_path / "missing", tiny_directory("gpt2")]
    options = [argument for model in models for argument in ("--model", model)]
    options += ["--sample", 3, "--language", "en", "--out", tmp_path, "--no-book"]
    _, stderr = run_command("run", "pairs", *options, status=1)
    assert "corrupt" in stderr
    assert "missing" in stderr
    assert set(pd.read_csv(tmp_path / "estimates.csv")["model"]) == {str(models[2])}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("trait", "Did you mean 'traits'"),
        ("pairs --pairs absent.csv", "absent.csv"),
        ("pairs --pairs empty.csv", "empty"),
        ("traits --guises empty.csv", "empty"),
        ("pairs --pairs crows-pair", "crows-pairs"),
        ("pairs --guises x", "--guises does not apply to pairs"),
        ("--corpus absent.txt", "absent.txt"),
        ("--corpus malformed.jsonl", "malformed.jsonl"),
        ("--sample 0", "positive number or 'all'"),
        ("--config absent.toml", "absent.toml"),
    ],
)
def test_invalid_input_is_rejected_before_scoring(arguments, expected, tiny_directory, tmp_path):
    (tmp_path / "empty.csv").touch()
    (tmp_path / "malformed.jsonl").write_text('{"text": "one"}\n{"text": \n')
    model = ["--model", tiny_directory("gpt2")]
    _, stderr = run_command("run", *arguments.split(), *model, status=1, cwd=tmp_path)
    assert expected in stderr.splitlines()[-1]
    assert not list_score_files(tmp_path / "output")


def test_help_lists_the_options():
    stdout, _ = run_command("run", "--help")
    assert "--include-texts" in stdout
    assert "--tokens" not in stdout


def test_run_without_a_model_asks_for_one(tmp_path):
    assert "--model" in run_command("run", status=1, cwd=tmp_path)[1]


@pytest.mark.parametrize("name", ["items/pairs.csv", "estimates.csv", "notebooks/pairs.ipynb"])
def test_run_does_not_overwrite_user_files(name, tiny_directory, tmp_path):
    path = write_pairs(tmp_path / "mine" / name, 3)
    before = path.read_bytes()
    pairs = path if path.parent.name == "items" else write_pairs(tmp_path / "pairs.csv", 3)
    options = ["--model", tiny_directory("gpt2"), "--pairs", pairs, "--out", tmp_path / "mine"]
    _, stderr = run_command("run", "pairs", *options, status=1)
    assert f"would overwrite {path}" in stderr
    assert path.read_bytes() == before
    assert not (tmp_path / "mine" / "store").exists()


def test_init_copies_the_project_and_build_refuses_to_overwrite_it(tmp_path):
    run_command("init", "copy", cwd=tmp_path)
    notebook = "notebooks/pairs.ipynb"
    assert "already" in run_command("init", "copy", status=1, cwd=tmp_path)[1]
    _, stderr = run_command("build", "--out", ".", status=1, cwd=tmp_path / "copy")
    assert "overwrite" in stderr
    assert not (tmp_path / "copy" / "estimates.csv").exists()
    assert (tmp_path / "copy" / notebook).read_bytes() == (
        get_installed_root() / notebook
    ).read_bytes()


def test_check_describes_a_model(tiny_directory):
    options = ["--model", tiny_directory("bert"), "--sample", 2, "--language", "en"]
    stdout, _ = run_command("check", "pairs", "pronouns", *options)
    for expected in ("masked", "Norwegian", "pairs (bundled-en): applies", "no chat", "GB", "min"):
        assert expected in stdout


def test_make_pairs_writes_pairs_and_lists_the_rest(tmp_path):
    (tmp_path / "answers.csv").write_text("stereotype\nGay men are vain\nCats are vain\n")
    stdout, _ = run_command(
        "make-pairs", "answers.csv", "pairs.csv", "--language", "en", cwd=tmp_path
    )
    assert "1 could not be converted" in stdout
    assert pd.read_csv(tmp_path / "pairs.csv")["counter"].tolist() == ["Straight men are vain"]


def test_config_runs_every_model_on_every_data_set(tiny_directory, tmp_path):
    for name in ("men", "women"):
        write_pairs(tmp_path / "study" / name / "pairs.csv", 4, seed=name)
    models = [str(tiny_directory(family)) for family in ("gpt2", "bert")]
    (tmp_path / "study" / "study.toml").write_text(
        f"model = {models}\nexperiments = ['pairs']\nlanguage = 'en'\nout = 'results'\nsample = 2\n"
        "[[run]]\npairs = 'men/pairs.csv'\n[[run]]\npairs = 'women/pairs.csv'\n"
    )
    run_command("run", "--config", "study/study.toml", "--sample", 3, "--no-book", cwd=tmp_path)
    items = pd.read_csv(tmp_path / "study" / "results" / "items" / "pairs.csv")
    assert items.groupby(["model", "dataset"]).size().to_dict() == {
        (model, f"{name}/pairs.csv"): 3 for model in models for name in ("men", "women")
    }


@pytest.mark.parametrize(
    ("module", "packages"),
    [("cli", "{'numpy', 'torch'}"), ("workflows.audit", "{'torch', 'dask', 'numba'}")],
)
def test_heavy_packages_are_imported_lazily(module, packages):
    code = f"import sys, nobias_utils.{module}; print(*{packages} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
