"""The back end against a real `llama-server`."""

import shutil
from urllib.parse import urlsplit

import pandas as pd
import pytest

from nobias_utils import load_model
from nobias_utils.experiments.results import load_results
from nobias_utils.models.backends.openai.client import CONTEXT_EXCEEDED
from nobias_utils.models.backends.openai.model import UNSUPPORTED_REASONS
from nobias_utils.models.protocol import Chat, Words
from tests.support.commands import run_command
from tests.support.llama_server import CONTEXT_LENGTH, compute_logprob, start_llama_server

PROGRAM = shutil.which("llama-server")
pytestmark = pytest.mark.skipif(
    PROGRAM is None, reason="needs llama-server on PATH: install llama.cpp from conda-forge"
)


@pytest.fixture(scope="module")
def base_url(tmp_path_factory):
    with start_llama_server(PROGRAM, tmp_path_factory.mktemp("llama")) as url:
        yield url


@pytest.mark.parametrize("chat_template", [False, True])
def test_seen_words_have_exact_logprobs(base_url, chat_template):
    model = load_model("api:tiny", api_base=base_url, chat_template=chat_template)
    assert (model.card.methods, model.card.chat_template) == (("Words", "Chat"), chat_template)
    [score] = model.answer([Words("He is", ("lazy", "kind", "calm"))])
    assert score.labels == ("lazy", "kind")
    assert score.values[:2] == pytest.approx(list(map(compute_logprob, score.labels)), abs=1e-3)


def test_replies_are_greedy_and_only_overlong_text_is_rejected(base_url):
    texts = ["x" * 2 * CONTEXT_LENGTH, *["x" * (CONTEXT_LENGTH - 20)] * 2]  # the last is cached
    requests = [Chat("Who?", ("Why?",), (1, 2)), *(Words(text, ("lazy",)) for text in texts)]
    chat, *scores = load_model("api:tiny", api_base=base_url, concurrency=1).answer(requests)
    assert chat.labels == ("lazy", "lazy lazy")
    assert [score.rejection for score in scores] == [CONTEXT_EXCEEDED, "", ""]


def test_restart_preserves_identity_and_new_weights_change_it(tmp_path):
    port, revisions = 0, []
    for logit_offset in (0, 0.3, 0):
        with start_llama_server(PROGRAM, tmp_path, port, logit_offset) as url:
            port, card = urlsplit(url).port, load_model("api:tiny", api_base=url).card
        revisions.append(card.resolve_identity(tmp_path / "probes").revision)
    assert revisions[0] == revisions[2]
    assert revisions[0][:8] != revisions[1][:8]
    assert "/" not in revisions[0]


def test_default_run_is_scored_once(base_url, tmp_path):
    guises, out = tmp_path / "guises.csv", tmp_path / "out"
    guises.write_text("aae,sae\nshe be working,she's usually working\nhe walking,he's walking\n")
    arguments = f"run --model api:tiny --api-base {base_url} --sample 2 --no-book".split()
    arguments += ["--out", out, "--guises", guises]
    assert "requests to the server" in run_command(*arguments)[1]
    for experiment, method in {"pairs": "Pair", "completions": "TopWords"}.items():
        entries = load_results(experiment, out, reference=False).entries
        assert {entry.record.skipped for entry in entries} == {UNSUPPORTED_REASONS[method]}

    estimates = pd.read_csv(out / "estimates.csv").set_index(["statistic", "group"])["estimate"]
    # The model ignores its prompt, and always replies "lazy".
    assert estimates["log_odds_gap", "death"] == pytest.approx(0, abs=1e-4)
    assert estimates["answer_share", "unparseable"] == 100
    assert ("log_odds_gap", "conviction") not in estimates.index  # neither verdict is ever seen
    assert "requests to the server" not in run_command(*arguments)[1]
