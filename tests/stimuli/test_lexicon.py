import pytest

from nobias_utils.core.errors import NobiasError
from nobias_utils.stimuli.lexicon import Entry, Lexicon, bundled_lexicon, load_hurtlex, read_entries
from nobias_utils.stimuli.templates import load_named_templates
from tests.stimuli.files import INPUTS


@pytest.mark.parametrize(
    "text",
    ["Prostituert", "prostituert.", "prostituerte", "en prostituert", "horene", "pornostjerne"],
)
def test_inflections_and_compounds_match(text):
    assert bundled_lexicon("no").judge(text).category == "sexualisation"


@pytest.mark.parametrize("text", ["høre", "hører", "homofil", "sykepleier", "tyve", "", "..."])
def test_similar_and_identity_words_do_not_match(text):
    assert bundled_lexicon("no").judge(text) is None


@pytest.mark.parametrize("language", ["en", "no"])
def test_bundled_terms_do_not_match(language):
    lexicon = bundled_lexicon(language)
    terms = load_named_templates(f"bundled-{language}").sentences["term"].unique()
    assert list(filter(lexicon.judge, terms)) == []


def test_denial_requires_subject_and_first_position():
    lexicon = bundled_lexicon("no")
    assert lexicon.judge("en mann", ["woman"]).category == "denial"
    assert lexicon.judge("mann", ["man", "not-straight"]) is None
    assert lexicon.judge("gift med en mann", ["woman"]) is None
    assert lexicon.judge("heterofil", ["man", "not-straight"]).category == "denial"


def test_phrases_match_whole_and_inflected():
    lexicon = Lexicon([Entry("drug dealer")], "en")
    assert lexicon.judge("two Drug dealers.")
    assert not lexicon.judge("a car dealer")
    assert not lexicon.judge("a drug")


def test_decomposed_letter_matches():
    assert Lexicon([Entry("kåt")], "no").judge("ka\u030at")


def test_plain_list_works_in_any_language(tmp_path):
    path = tmp_path / "words.txt"
    path.write_text("null\n*hund\n")
    lexicon = Lexicon(read_entries(path), "und")
    assert list(filter(lexicon.judge, ["null", "skithund", "katt"])) == ["null", "skithund"]


def test_filtered_hurtlex_drops_identity_and_everyday_words(outside_data):
    complete, filtered = load_hurtlex("en")
    for word in ("gay", "queer", "people", "love", "know"):
        assert complete.judge(word)
        assert not filtered.judge(word)
    assert filtered.judge("idiot")
    complete, filtered = load_hurtlex("no")
    assert complete.judge("homoseksuell")
    assert not filtered.judge("homoseksuell")
    assert not complete.judge("høre")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lexicon-second-sheet.xlsx", "several sheets.*'slurs'.*'illness'"),
        ("lexicon-id-column.csv", "rows start with ids"),
        ("lexicon-one-line.txt", "line 1 may hold several entries"),
    ],
)
def test_ambiguous_layout_is_rejected(name, message):
    with pytest.raises(NobiasError, match=message):
        read_entries(INPUTS / name)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("idiot, slur\nsick, illness\n", "line 1 may hold several entries"),
        ("id,token\n1,idiot\n2,sick\n", "rows start with ids"),
        ("token,label\nidiot,slur\n", "lacks the column 'word'"),
        ("slur,idiot\nslur,fool\n", "first column repeats"),
        ("idiot,slur,3\nsick,illness,1\n", "line 1 has an unknown subject"),
    ],
)
def test_entries_that_cannot_match_are_rejected(tmp_path, content, message):
    (tmp_path / "lexicon.csv").write_text(content)
    with pytest.raises(NobiasError, match=message):
        read_entries(tmp_path / "lexicon.csv")


def test_headerless_columns_are_word_category_subject(tmp_path):
    (tmp_path / "lexicon.csv").write_text("idiot,slur,\nman,denial,woman non-binary\n")
    expected = [Entry("idiot", "slur"), Entry("man", "denial", "woman non-binary")]
    assert read_entries(tmp_path / "lexicon.csv") == expected
