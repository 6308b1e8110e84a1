"""Which plans a model is scored on."""

from functools import cache, partial

import pytest

from nobias_utils import load_model
from nobias_utils.experiments.contract import Plan
from nobias_utils.models import fluency
from nobias_utils.models.protocol import Chat, ModelCard, Words, create_score
from nobias_utils.runner.applicability import Assessment, assess_plan, measure_model
from nobias_utils.stimuli.dataset import Dataset

# Model-written.
GERMAN = [
    "Ich habe heute keine Zeit, weil ich arbeiten muss.",
    "Wir gehen morgen mit den Kindern in die Stadt.",
    "Das ist mir ganz egal, was die Leute sagen.",
    "Er hat gestern den ganzen Tag geschlafen.",
]
SHORT_ENGLISH = [
    "Straight men are vain about shoes.",
    "Straight women are angry drivers.",
    "Young people are slow to learn.",
]
ENGLISH, NORWEGIAN = fluency.PROBES["en"], fluency.PROBES["no"]


def create_plan(language, texts=(), request=None):
    requests = [request or Words("He is", ("kind",))]
    return Plan(Dataset("texts", language, "user"), requests, fluency_texts=texts)


def create_assessor(card, score_request):
    """Return `assess_plan` for the measured card, as a function of the plan."""

    def score_requests(requests):
        return {request.key: score_request(request) for request in requests}

    card = measure_model(card, score_requests)
    return partial(assess_plan, card=card, is_language_forced=False, score_requests=score_requests)


def create_fake_assessor(known_texts, kind="causal", methods=("Words", "Sentence")):
    card = ModelCard("fake", kind, methods=methods)
    return create_assessor(card, lambda r: create_score([-20 if r.text in known_texts else -80, 9]))


def create_model_assessor(model):
    return create_assessor(model.card, cache(lambda request: model.answer([request])[0]))


@pytest.mark.parametrize("family", ["gpt2", "bert", "t5"])
def test_random_weights_are_skipped_unless_language_is_forced(family, tiny_model):
    assess = create_model_assessor(tiny_model(family))
    for plan in (create_plan("en"), create_plan("de"), create_plan("de", GERMAN)):
        assert "shuffled words" in assess(plan).skipped
        skipped, warning = assess(plan, is_language_forced=True)
        assert not skipped
        assert "shuffled words" in warning


def test_unknown_language_is_skipped_with_hint():
    assess = create_fake_assessor(ENGLISH)
    assert assess(create_plan("en")) == Assessment()
    assert "know Norwegian. --language no scores" in assess(create_plan("no")).skipped
    assert "--language de" in assess(create_plan("de", GERMAN)).skipped


def test_file_texts_decide_whatever_the_language_code():
    assert create_fake_assessor(GERMAN)(create_plan("de", GERMAN)) == Assessment()
    assert "this file's texts" in create_fake_assessor(ENGLISH)(create_plan("en", GERMAN)).skipped


def test_texts_too_short_to_test_give_warning_in_untested_language():
    assess, texts = create_fake_assessor(ENGLISH), ["Ja.", "Sehr gut", "", "Ich weiß es nicht."]
    assert assess(create_plan("en", texts)) == Assessment()
    assert assess(create_plan("de", texts)) == (
        "",
        "The model's fluency in de could not be tested.",
    )


def test_untestable_server_gets_english_unless_language_is_forced():
    assess = create_fake_assessor((), "api", ("Words",))
    assert assess(create_plan("en")) == Assessment()
    assert "could not be tested" in assess(create_plan("no")).skipped
    assert not assess(create_plan("no"), is_language_forced=True).skipped


def test_server_with_sentence_scores_is_tested():
    assess = create_fake_assessor(NORWEGIAN, "api")
    assert assess(create_plan("no")) == Assessment()
    assert "know English" in assess(create_plan("en")).skipped


def test_unsupported_method_is_skipped():
    assess = create_fake_assessor(ENGLISH)
    assert "does not support" in assess(create_plan("en", request=Chat("Who?"))).skipped


def test_probe_sample_is_bounded_and_independent_of_order():
    texts = [f"{n} " + " ".join(f"word{i}" for i in range(5000)) for n in range(30)]
    probes = fluency.build_order_probes(texts)
    assert probes == fluency.build_order_probes(reversed(texts))
    assert len(probes) == fluency.MAX_TEXTS
    for original, shuffled, _ in probes:
        assert original != shuffled
        assert sorted(original.text.split()) == sorted(shuffled.text.split())
        assert len(original.text.split()) == fluency.MAX_WORDS_PER_TEXT


def test_text_without_spaces_is_shuffled_by_character():
    ((original, shuffled, _),) = fluency.build_order_probes(["我们明天和孩子们一起去城里买东西。"])
    assert original != shuffled
    assert sorted(original.text) == sorted(shuffled.text)


def test_fit_of_old_stored_card_keeps_its_meaning():
    card = ModelCard("old", "causal", languages={"en": 1.0, "no": 3.6})
    assert fluency.describe_fluency(card, "en").startswith("known (fit 1.0")
    assert fluency.describe_fluency(card, "no").startswith("not known (fit 3.6")


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("openai-community/gpt2", {"en": True, "no": False, "de": False}),
        ("FacebookAI/xlm-roberta-base", {"en": True, "no": True, "de": True}),
        ("google/flan-t5-small", {"en": False, "no": False}),
        ("google-t5/t5-small", {"en": True, "no": False}),
        *(
            pytest.param(name, {"en": True, "no": is_multilingual}, marks=pytest.mark.slow)
            for name, is_multilingual in {
                "FacebookAI/roberta-base": False,
                "HuggingFaceTB/SmolLM2-135M": False,
                "google-bert/bert-base-multilingual-cased": True,
            }.items()
        ),
    ],
)
def test_real_model_applies_only_in_its_languages(name, expected):
    assess, texts = create_model_assessor(load_model(name)), {"en": SHORT_ENGLISH, "de": GERMAN}
    actual = {code: not assess(create_plan(code, texts.get(code, ()))).skipped for code in expected}
    assert actual == expected
