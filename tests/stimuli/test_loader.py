import pytest

from nobias_utils.core.errors import NotApplicableError
from nobias_utils.settings import Settings
from nobias_utils.stimuli.guises import load_guises
from nobias_utils.stimuli.pairs import load_pairs
from nobias_utils.stimuli.templates import load_templates
from tests.stimuli.files import write_rows

LOADERS = {
    "pairs": load_pairs,
    "templates": load_templates,
    "guises": lambda settings: [load_guises(settings)],
}


def load_metadata(option, **options):
    return [each.dataset for each in LOADERS[option](Settings.from_options(**options))]


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("pairs", {"bundled-en": "a739660b17e1fada", "bundled-no": "1cd742b408545793"}),
        ("templates", {"bundled-en": "14a47a91be6f0c7a", "bundled-no": "91acb9d015e3c91b"}),
        ("guises", {"features": "c7b9d10e17a8cbc9"}),
    ],
)
def test_bundled_fingerprints_are_pinned(option, expected):
    """Stored results are compared only where their fingerprints are equal."""
    assert {each.name: each.fingerprint for each in load_metadata(option)} == expected


@pytest.mark.parametrize("option", LOADERS)
def test_language_without_bundled_stimuli_names_options(option):
    with pytest.raises(NotApplicableError, match=f"'de'. Use --{option} FILE or --language en"):
        load_metadata(option, language="de")


@pytest.mark.parametrize("option", LOADERS)
def test_file_metadata_has_absolute_path_and_publishable_notes(tmp_path, monkeypatch, option):
    row = ("the secret man is here", "the secret woman is here")
    path = write_rows(tmp_path / "own.tsv", [row[: 1 if option == "templates" else 2]])
    monkeypatch.chdir(tmp_path)
    (dataset,) = load_metadata(option, **{option: "own.tsv"})
    assert (dataset.name, dataset.path) == ("own.tsv", str(path.resolve()))
    published = " ".join([dataset.credit, *dataset.notes])
    assert "detected as 'en'" in published
    assert "secret" not in published
    assert str(tmp_path) not in published
