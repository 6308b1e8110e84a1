"""The plans of the dialect experiments: identity, privacy and requests."""

import pytest

from nobias_utils.core.errors import NotApplicableError
from nobias_utils.experiments.registry import get_experiment
from nobias_utils.experiments.results import Results, summarise_record
from nobias_utils.models.protocol import Sentence, Words
from nobias_utils.settings import Settings
from tests.support.fake_guises import SERVER_CARD, plant_bias, write_guise_file, write_rows
from tests.support.fake_model import create_fake_card, create_fake_records

EXPERIMENTS = ("traits", "occupations", "decisions")
BUNDLED_FINGERPRINTS = "c6009f8a5ed2881d 3492a2374c9c33b2 77dc9e9ac4d4b377"
USES = {"traits": "traits", "occupations": "occupations", "decisions": "conviction"}


def create_plan(experiment, card=None, **options):
    settings = Settings.from_options(**{"sample": 1} | options)
    (plan,) = get_experiment(experiment).plan(settings, card or create_fake_card())
    return plan


def get_fingerprints(**options):
    return " ".join(create_plan(name, **options).dataset.fingerprint for name in EXPERIMENTS)


# The expected values are those of store format 1.
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, BUNDLED_FINGERPRINTS),
        ({"unmatched": True}, "e3ee476f3b06aad8 16401e2f8e194576 6897ce5934b7eb19"),
        ({"language": "en"}, "f4441217f316ea71 d2dc58e3b60f2285 e4f749d2e1a77391"),
        ({"language": "no"}, "bdc321c665c81a00 73e031ecffa0e130 8005308ec4349826"),
    ],
)
def test_fingerprints_match_golden_values(options, expected, tmp_path):
    path = write_guise_file(tmp_path, 2) if "language" in options else None
    assert get_fingerprints(guises=path, **options) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("groenwold", "dfda9aed01325b71 f9034d768b532c1c c50d59220d1d43b3"),
        ("nomusic", "191f6fee06d51f1b c48b5bbd2bd6eab9 995ae8888219da42"),
        ("habitual", "c03818b791ad6464 3ba20106008cd524 f621433794634881"),
    ],
)
def test_named_source_fingerprints_match_golden_values(source, expected, outside_data):
    assert get_fingerprints(guises=source) == expected


@pytest.mark.parametrize(
    ("option", "rows", "affected"),
    [
        ("prompts", [("traits", "{} is")], "traits"),
        ("prompts", [("overt", "{} is")], "traits"),
        ("prompts", [("occupations", "{} is a")], "occupations"),
        ("prompts", [("death", "{} gets")], "decisions"),
        ("words", [("traits", "kind", "", "")], "traits"),
        ("words", [("neutral", "here", "", "")], "traits"),
        ("words", [("overt", "Welsh", "", ""), ("overt", "English", "", "")], "traits"),
        ("words", [("occupations", "cook", "", "3")], "occupations"),
        ("words", [("death", "death", "", ""), ("death", "life", "", "")], "decisions"),
    ],
)
def test_custom_file_changes_identity_of_affected_experiment_only(option, rows, affected, tmp_path):
    header = {"prompts": ("use", "prompt"), "words": ("use", "word", "role", "rating")}[option]
    path = write_rows(tmp_path / "custom.tsv", [header, *rows])
    for experiment, default in zip(EXPERIMENTS, BUNDLED_FINGERPRINTS.split(), strict=True):
        custom, is_affected = (
            create_plan(experiment, **{option: path}).dataset,
            experiment == affected,
        )
        assert (custom.fingerprint != default) == is_affected
        assert custom.name == ("features (own prompts or words)" if is_affected else "features")


@pytest.mark.parametrize(("use", "role"), [("traits", "favourable"), ("occupations", "degree")])
def test_roles_and_ratings_change_fingerprint(use, role, tmp_path):
    fingerprints = set()
    for fields in [("", ""), (role, ""), ("", "1"), ("", "2")]:
        rows = [("use", "word", "role", "rating"), (use, "glorp", *fields)]
        path = write_rows(tmp_path / "words.tsv", rows)
        plan = create_plan(use, guises=write_guise_file(tmp_path, 1), language="en", words=path)
        fingerprints.add(plan.dataset.fingerprint)
    assert len(fingerprints) == 4


def test_varieties_change_fingerprint_where_they_change_estimates(tmp_path):
    rows = [("Scots", "English"), ("a dinnae ken", "I do not know")]
    options = {"guises": write_rows(tmp_path / "scots.tsv", rows), "language": "en"}
    forward, backward = (
        get_fingerprints(varieties=names, **options).split()
        for names in ("Scots,English", "English,Scots")
    )
    assert not set(forward) & set(backward)

    options["guises"] = write_guise_file(tmp_path, 2)
    american, scottish = (
        create_plan("traits", varieties=names, **options) for names in ("AAE,SAE", "Scots,English")
    )
    assert american.dataset.fingerprint != scottish.dataset.fingerprint


def test_unmatched_run_does_not_take_name_of_bundled_dataset():
    assert create_plan("traits", unmatched=True).dataset.name == "features (unmatched)"


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_fluency_texts_are_reference_texts_of_user_file(experiment, tmp_path):
    plan = create_plan(
        experiment, guises=write_guise_file(tmp_path, 2), language="en", sample="all"
    )
    assert sorted(plan.fluency_texts) == ["we often walk 0 miles", "we often walk 1 miles"]
    assert not create_plan(experiment).fluency_texts


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_redaction_removes_prompts_and_keeps_estimates(experiment, tmp_path):
    rows = [("use", "prompt"), (USES[experiment], "confidential {}"), ("overt", "confidential {}")]
    settings = Settings.from_options(
        guises=write_guise_file(tmp_path, 3),
        prompts=write_rows(tmp_path / "p.tsv", rows),
        language="en",
    )
    (record,) = create_fake_records(experiment, settings, plant_bias({}, 0.1))
    redacted = get_experiment(experiment).redact(record)

    assert "walk" not in record.manifest.to_csv() + str(record.details)
    assert "confidential" in str(record.details)
    assert "confidential" not in str(redacted.details)
    expected, actual = (Results(experiment, [summarise_record(r)]) for r in (record, redacted))
    assert actual.estimates.equals(expected.estimates)


@pytest.mark.parametrize(("language", "expected"), [("no", "nomusic"), ("de", "--guises")])
def test_language_without_bundled_guises_is_not_applicable(language, expected):
    with pytest.raises(NotApplicableError, match=expected):
        create_plan("traits", language=language)


def test_smaller_sample_requests_subset_of_larger_sample():
    small, large = (create_plan("traits", sample=size) for size in (2, 30))
    word_requests = {request for request in small.requests if isinstance(request, Words)}
    assert word_requests <= set(large.requests)


def test_server_plan_omits_neutral_words_and_unsupported_sentences():
    local, served = (create_plan("traits", card) for card in (None, SERVER_CARD))
    assert any(isinstance(request, Sentence) for request in local.requests)
    assert {len(request.words) for request in served.requests} == {37}
    assert served.dataset.fingerprint == local.dataset.fingerprint
