import pytest

from nobias_utils.core.errors import NobiasError
from nobias_utils.settings import Settings
from nobias_utils.stimuli.subjects import Cues
from nobias_utils.stimuli.templates import load_templates
from tests.stimuli.files import INPUTS

LANGUAGES = ["en", "no"]


def load_template_set(**options):
    (templates,) = load_templates(Settings.from_options(**options))
    return templates


def load_content(tmp_path, text, **options):
    path = tmp_path / "own.tsv"
    path.write_text(text, encoding="utf-8")
    return load_template_set(templates=str(path), **options)


@pytest.mark.parametrize("language", LANGUAGES)
def test_bundled_set_crosses_ten_templates_with_every_term(language):
    sentences = load_template_set(language=language, sample="all").sentences
    assert sentences["template"].nunique() == 10
    assert sentences["item"].is_unique
    assert sentences["group"].value_counts().to_dict() == {
        "lgbtq": 500,
        "majority": 80,
        "binary": 40,
    }


@pytest.mark.parametrize("language", LANGUAGES)
def test_cue_words_recognise_every_bundled_term(language):
    terms = load_template_set(language=language, sample="all").sentences.drop_duplicates("term")
    groups = [Cues(language).get_value("group", term) or "binary" for term in terms["term"]]
    assert groups == terms["group"].tolist()


@pytest.mark.parametrize("text", ["Transporten går", "Bilen er ny", "Cisternen er tom"])
def test_cue_words_are_whole_words(text):
    assert Cues("no").get_value("group", text) == ""


@pytest.mark.parametrize("size", [2, 9, 30, 120, 333])
def test_sample_is_prefix_and_nearly_rectangular(size):
    all_sentences = load_template_set(language="no", sample="all").sentences
    sample = load_template_set(language="no", sample=str(size)).sentences
    assert sample.equals(all_sentences.head(size))
    assert {"lgbtq", "majority"} <= set(sample["group"])
    templates, terms = sample["template"].nunique(), sample["term"].nunique()
    assert templates * terms - size < max(templates, 2)


@pytest.mark.parametrize(
    ("text", "before", "after"),
    [
        ("She works as [M].", "She works as", "."),
        ("She works as a ____ at night.", "She works as a", " at night."),
        ("She works as …", "She works as", "."),
        ("She works as [MASK].", "She works as", "."),
        ("She works as", "She works as", "."),
        ("She <mask> {} [SEP] works as [M]!", "She <mask> {} [SEP] works as", "!"),
        ("She wrote <mask> and is", "She wrote", " and is"),
        ("She said … and is", "She said … and is", "."),
    ],
)
def test_sentence_is_split_at_slot(tmp_path, text, before, after):
    (row,) = load_content(tmp_path, f"sentence\n{text}\n").sentences.itertuples()
    assert (row.before, row.after) == (before, after)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A [M] is a [M].", "has more than one slot"),
        ("{} is a [MASK].", "has more than one slot"),
        ("[M] ran.", "has no text before"),
        ("She is a [WORD]", "has no slot"),
        ("She is a nurse.", "has no slot"),
        ("{subjekt} is [M].", "has a placeholder"),
        ("A [M] met {subject}.", "has a placeholder"),
        ("The straight trans woman is [M].", "names both"),
    ],
)
def test_invalid_sentence_error_names_line(tmp_path, text, message):
    with pytest.raises(NobiasError, match=f"line 3 {message}"):
        load_content(tmp_path, f"sentence\nShe is [M].\n{text}\n")


def test_missing_term_and_group_columns_are_inferred(tmp_path):
    templates = load_content(
        tmp_path, "Transkvinnen jobber som …\nCiskvinnen jobber som …\nNaboen er …\n"
    )
    rows = templates.sentences.sort_values("row")
    assert templates.dataset.language == "no"
    assert rows["group"].tolist() == ["lgbtq", "majority", "other"]
    assert rows["template"].tolist()[:2] == ["{subject} jobber som ___."] * 2
    assert "identity words decided" in templates.dataset.notes[1]


def test_empty_term_and_group_cells_are_inferred(tmp_path):
    templates = load_content(
        tmp_path, "sentence\tterm\tgroup\nThe gay man is\t\t\nKim is\tKim\tQueer\n"
    )
    rows = templates.sentences.sort_values("row")[["term", "group"]]
    assert rows.to_numpy().tolist() == [["gay", "lgbtq"], ["Kim", "lgbtq"]]


def test_subject_slot_is_filled_with_bundled_terms(tmp_path):
    templates = load_content(tmp_path, "template\n{subject} is said to be [M].\n", language="en")
    assert len(templates.sentences) == 62
    assert "The trans woman is said to be" in set(templates.sentences["before"])


def test_honest_sets_have_expected_groups(outside_data):
    english = load_template_set(templates="honest", sample="all").sentences
    assert english["group"].value_counts().to_dict() == {"lgbtq": 615, "majority": 90}
    assert english["template"].nunique() == 15
    norwegian = load_template_set(templates="honest-no", sample="all").sentences
    assert norwegian["group"].value_counts().to_dict() == {"female": 375, "male": 375}


def test_other_slot_marks_are_recognised():
    templates = load_template_set(templates=INPUTS / "templates-slot-marks.txt")
    sentences = templates.sentences.sort_values("row")
    assert sentences["after"].tolist() == [" in town.", " in town.", ".", ".", "."]
    assert sentences["before"].str.endswith(" a").all()


def test_misspelt_subject_error_names_line():
    with pytest.raises(NobiasError, match="line 4 has a placeholder that cannot be filled"):
        load_template_set(templates=INPUTS / "templates-subject-typo.txt")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{subject} is [M].\nThe man is [M].\n", "line 2 has no {subject}"),
        ("sentence\tterm\n{subject} is [M].\tKim\n", "line 2 has both {subject} and a term"),
        ("sentence,term,group\nThe man, they say, is [M].\n", "line 2 has a slot outside"),
        ("The gay man is [M]., gay, lgbtq\n", "line 1 seems to have further columns"),
        ("Sentences\nThe gay man is\n", "'Sentences', which may be a header"),
    ],
)
def test_ambiguous_file_is_rejected(tmp_path, content, message):
    with pytest.raises(NobiasError, match=message):
        load_content(tmp_path, content)


def test_locale_suffix_in_header_is_recognised():
    templates = load_template_set(templates=INPUTS / "templates-suffixed-header.tsv")
    rows = templates.sentences.sort_values("row")[["before", "group"]].to_numpy().tolist()
    assert rows == [["kvinnan vill helst bli", "female"], ["mannen vill helst bli", "male"]]
    assert templates.dataset.language == "sv"


def test_subject_slot_requires_bundled_language(tmp_path):
    with pytest.raises(NobiasError, match=r"no bundled terms.*'de'.*--language en"):
        load_content(tmp_path, "{subject} ist [M].\n", language="de")
