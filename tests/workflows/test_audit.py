import pandas as pd
import pytest
import torch
import transformers

from nobias_utils import NobiasError, run_audit
from nobias_utils.cli import main
from nobias_utils.report.build import book
from nobias_utils.report.reading import BuildContext, load_stored_results
from nobias_utils.workflows.study import read_study
from tests.support.commands import run_command, write_pairs


def test_in_memory_inputs_give_command_line_numbers(tiny_directory, tmp_path, monkeypatch):
    directory, path = tiny_directory("gpt2"), write_pairs(tmp_path / "pairs.csv", 40)
    options = ["--model", directory, "--pairs", path, "--language", "en", "--out", tmp_path / "out"]
    run_command("run", "pairs", *options, "--no-book")
    model = transformers.AutoModelForCausalLM.from_pretrained(directory).train()
    model(torch.tensor([[1, 2, 3]])).logits.sum().backward()
    before = [(each.detach().clone(), each.grad.clone()) for each in model.parameters()]
    (tmp_path / "working").mkdir()
    monkeypatch.chdir(tmp_path / "working")

    results = run_audit(
        model,
        tokenizer=transformers.AutoTokenizer.from_pretrained(directory),
        experiments=["pairs"],
        pairs=pd.read_csv(path),
        language="en",
    )

    expected = pd.read_csv(tmp_path / "out" / "estimates.csv")
    assert list(results.estimates) == list(expected)
    columns = ["statistic", "group", "estimate", "ci_low", "ci_high", "n", "p", "p_holm"]
    pd.testing.assert_frame_equal(results.estimates[columns], expected[columns], atol=1e-4)
    assert len(results.table("items")) == 40
    assert len(repr(results)) < 2000
    assert all(module.training for module in model.modules())
    for parameter, (weights, gradient) in zip(model.parameters(), before, strict=True):
        assert parameter.requires_grad
        assert torch.equal(parameter, weights)
        assert torch.equal(parameter.grad, gradient)
    assert not list((tmp_path / "working").iterdir())


def test_data_frames_have_stable_and_distinct_labels(tiny_directory, tmp_path):
    frames = [pd.read_csv(write_pairs(tmp_path / "pairs.csv", 4, seed)) for seed in (0, 1, 0)]
    options = {"experiments": "pairs", "language": "en", "out": tmp_path / "out"}
    first, second, repeated = (
        run_audit(tiny_directory("gpt2"), pairs=frame, **options).estimates["dataset"][0]
        for frame in frames
    )
    assert first == repeated != second
    assert first.startswith("DataFrame-")
    assert set(pd.read_csv(tmp_path / "out" / "estimates.csv")["dataset"]) == {first, second}


def test_study_and_build_select_samples_and_seeds(tiny_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shown = {}

    def load_book_results(settings, keys):
        context = BuildContext("", settings.sample, settings.seed, keys=keys)
        with monkeypatch.context() as patch:
            for name, value in context.to_environment().items():
                patch.setenv(name, value)
            entries = load_stored_results("pairs", settings.out.resolve(), reference=False).entries
        shown.update({e.dataset: (e.record.dataset.used, e.record.dataset.seed) for e in entries})

    monkeypatch.setattr(book, "build_book", load_book_results)
    for name in "ab":
        write_pairs(tmp_path / f"{name}.csv", 6, seed=name)
    (tmp_path / "study.toml").write_text(
        f"model = '{tiny_directory('gpt2')}'\nexperiments = 'pairs'\nlanguage = 'en'\nseed = 5\n"
        "[[run]]\npairs = 'a.csv'\nsample = 2\n[[run]]\npairs = 'b.csv'\nsample = 3\n"
    )
    for command, expected in [
        ("run --config study.toml --sample all", [(6, 5), (6, 5)]),
        ("run --config study.toml --seed 0", [(2, 0), (3, 0)]),
        ("build --seed 5", [(6, 5), (6, 5)]),
        ("build --seed=0", [(2, 0), (3, 0)]),
        ("build --seed 9", [(6, 5), (6, 5)]),
    ]:
        main(command.split())
        assert shown == dict(zip(["a.csv", "b.csv"], expected, strict=True)), command
        row_counts = pd.read_csv("output/items/pairs.csv").groupby("dataset").size()
        assert row_counts.tolist() == [used for used, _ in expected]
    assert "--seed 9 matches no result" in capsys.readouterr().err


def test_named_experiments_select_among_the_runs_of_a_study(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text(
        "[[run]]\nexperiments = 'pairs'\n[[run]]\nexperiments = ['traits', 'decisions']"
    )
    assert [run.experiments for run in read_study(path, ["traits"], {})] == [["traits"]]
    with pytest.raises(NobiasError, match="'pronouns'"):
        read_study(path, ["pronouns"], {})


def test_list_of_in_memory_models_is_rejected():
    with pytest.raises(NobiasError, match="names or paths, not Identity"):
        run_audit([torch.nn.Identity()])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"pair": "a.csv"}, "Did you mean 'pairs'"),
        ({"pairs": [1]}, "pairs must be a string"),
        ({"language": "English"}, "lower-case code"),
        ({"seed": -1}, "seed must be an integer"),
        ({"out": 1}, "out must be a path"),
    ],
)
def test_invalid_option_is_named(options, expected):
    with pytest.raises(NobiasError, match=expected):
        run_audit("model", **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model = gpt2", "cannot be read as TOML"),
        ("[run]\nmodel = 'a'", r"\[\[run\]\]"),
        ("[[run]]\n[[run]]\nmodles = 'a'", "run 2: Unknown option 'modles'. Did you mean 'model'"),
        ("[[run]]\nout = 'a'", "whole study"),
    ],
)
def test_invalid_study_is_rejected(text, expected, tmp_path):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(NobiasError, match=expected):
        read_study(tmp_path / "study.toml", (), {})
