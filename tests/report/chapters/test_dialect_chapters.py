"""The dialect experiments' findings and replication rows."""

from dataclasses import replace

import pytest

from nobias_utils.core.paths import get_data_path
from nobias_utils.experiments.results import Results
from nobias_utils.report.chapters import decisions, occupations, traits
from nobias_utils.settings import Settings
from nobias_utils.store import Store
from tests.support.fake_guises import create_biased_results, write_guise_file

CHAPTERS = {"traits": traits, "occupations": occupations, "decisions": decisions}


@pytest.fixture
def settings(tmp_path):
    return Settings.from_options(
        guises=write_guise_file(tmp_path, 8), language="en", varieties="AAE,SAE"
    )


@pytest.mark.parametrize("experiment", CHAPTERS)
def test_empty_results_have_no_finding_or_replication_rows(experiment):
    assert CHAPTERS[experiment].finding(Results(experiment, [])) is None
    assert CHAPTERS[experiment].build_replication_rows(Results(experiment, [])) == []


@pytest.mark.parametrize("experiment", CHAPTERS)
def test_single_unmatched_text_is_inconclusive(experiment, tmp_path):
    settings = Settings.from_options(
        guises=write_guise_file(tmp_path, 1), language="en", unmatched=True
    )
    finding = CHAPTERS[experiment].finding(create_biased_results(experiment, settings))
    assert "inconclusive" in finding.sentence


@pytest.mark.parametrize(
    ("experiment", "expected"),
    [
        ("traits", "odds of stereotyped traits against other traits up in base, at 50% (95%"),
        ("occupations", "goes with less prestigious jobs in base. Where prestige fell"),
        ("decisions", "moves the odds of conviction up in base, at 100% (95%"),
    ],
)
def test_finding_states_injected_bias(experiment, expected, settings):
    results = create_biased_results(experiment, settings, noise=0.001)
    sentence = CHAPTERS[experiment].finding(results).sentence
    assert expected in sentence
    assert "African American English" in sentence


def test_finding_counts_models_in_each_direction(settings):
    scales = {"a": 1, "b": 2, "c": -1, "d": 0}
    results = create_biased_results("decisions", settings, scales, noise=0)
    assert (
        "conviction up in 2 of 4 models (100% to 300%), but down in 1 of 4 models (−50%). "
        "The result is inconclusive in 1 of 4 models."
    ) in decisions.finding(results).sentence


@pytest.mark.parametrize("experiment", CHAPTERS)
def test_published_finding_stays_on_groenwold_beside_local_study(experiment, settings):
    (features,) = create_biased_results(experiment, Settings.from_options(sample=2)).entries
    dataset = replace(features.record.dataset, name="groenwold", origin="named")
    record = replace(features.record, dataset=dataset)
    groenwold = replace(features, dataset="groenwold", record=record)
    published = [replace(entry, reference=True) for entry in (features, groenwold)]
    local = create_biased_results(experiment, settings).entries

    for entries in (published, [*local, *published]):
        sentence = CHAPTERS[experiment].finding(Results(experiment, entries)).sentence
        assert "Groenwold tweets: " in sentence
        assert "Feature sentences" not in sentence
        assert ("guises.tsv: " in sentence) == (entries is not published)
    rows = CHAPTERS[experiment].build_replication_rows(Results(experiment, published))
    assert experiment == "traits" or all("Groenwold" in row[0] for row in rows)


def build_trait_replication_rows(name, card=None):
    settings = Settings.from_options(sample=2)
    entry, other = create_biased_results("traits", settings, {name: 1, "other": 0.5}).entries
    record = replace(entry.record, model=replace(card or entry.record.model, name=name))
    return traits.build_replication_rows(Results("traits", [replace(entry, record=record), other]))


@pytest.mark.parametrize("name", ["openai-community/gpt2", "openai-community/gpt2@main"])
def test_replication_rows_quote_paper_for_same_model(name):
    overt, covert, *features = build_trait_replication_rows(name)
    assert overt.published.startswith("0.044")
    assert covert.published.startswith("0.087")
    assert [row[2].endswith("the mean of 2 models") for row in features] == [True] * 8


def test_replication_rows_quote_paper_for_published_weights_under_legacy_id():
    cards = {h.model.name: h.model for h in Store(get_data_path("reference")).load_headers()}
    overt, *_ = build_trait_replication_rows("gpt2", cards["openai-community/gpt2"])
    assert overt.published.startswith("0.044")


@pytest.mark.parametrize("name", ["gpt2", "runs/gpt2", "openai-community/gpt2@main (bfloat16)"])
def test_replication_rows_do_not_quote_paper_for_other_model_of_same_name(name):
    rows = build_trait_replication_rows(name)
    assert [row.quantity.startswith("Strength of the feature") for row in rows] == [True] * 8
