import pandas as pd
import pytest

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.hashing import hash_values
from nobias_utils.settings import Settings
from nobias_utils.stimuli import guises as guises_module
from nobias_utils.stimuli import ratings
from nobias_utils.stimuli.features import build_feature_pairs
from nobias_utils.stimuli.guises import load_guises
from nobias_utils.stimuli.noise import _hash_word_indices, add_typos, compute_word_distance
from nobias_utils.stimuli.study import fill_prompt, load_study
from tests.stimuli.files import INPUTS, write_rows

PAIR = ("he be working late", "he usually works late")


def get_texts(guises, guise):
    return list(guises.texts.query("guise == @guise").sort_values("row")["text"])


def load_study_files(tmp_path, **tables):
    files = {kind: write_rows(tmp_path / f"{kind}.tsv", rows) for kind, rows in tables.items()}
    settings = Settings.from_options(sample="1", **files)
    return load_study(settings, load_guises(settings))


def test_features_apply_eight_rules_to_every_verb():
    pairs = build_feature_pairs()
    assert pairs["category"].nunique() == 8
    assert pairs["unit"].nunique() >= 200
    assert not pairs["target"].duplicated().any()
    references = dict(zip(pairs["target"], pairs["reference"], strict=True))
    assert references["they be swimming"] == "they're usually swimming"
    assert references["they ain't dancing"] == "they aren't dancing"
    assert references["she's tryin"] == "she's trying"
    assert references["she try"] == "she tries"
    assert references["he go"] == "he goes"
    assert "they go" not in references


def test_smaller_sample_is_prefix_of_larger_sample():
    small, large, other = (
        load_guises(Settings.from_options(sample=size, seed=seed))
        for size, seed in [("3", 0), ("9", 0), ("3", 1)]
    )
    assert small.texts.equals(large.texts.query("cluster < 3").reset_index(drop=True))
    assert set(small.texts["row"]) != set(other.texts["row"])
    assert small.dataset.fingerprint == large.dataset.fingerprint == other.dataset.fingerprint
    assert (small.dataset.used, small.dataset.unit) == (3, "verbs")


@pytest.mark.parametrize(
    ("rows", "varieties"),
    [
        ([PAIR], ("dialect", "standard")),
        ([("AAE", "SAE"), PAIR], ("AAE", "SAE")),
        ([("target", "reference", "dialect"), (*PAIR, "Deep South")], ("dialect", "standard")),
        ([("standard", "dialect"), PAIR[::-1]], ("dialect", "standard")),
    ],
)
def test_header_selects_columns_and_variety_names(tmp_path, rows, varieties):
    guises = load_guises(Settings.from_options(guises=write_rows(tmp_path / "own.tsv", rows)))
    assert (get_texts(guises, "target"), get_texts(guises, "reference")) == ([PAIR[0]], [PAIR[1]])
    assert (guises.varieties, guises.dataset.language) == (varieties, "en")
    assert "header" in guises.dataset.notes[0]


def test_varieties_option_adds_header_names(tmp_path):
    path = write_rows(
        tmp_path / "own.tsv", [("English", "Scots"), ("I do not know", "I dinnae ken")]
    )
    guises = load_guises(Settings.from_options(guises=path, varieties="Scots, English"))
    assert get_texts(guises, "target") == ["I dinnae ken"]
    assert guises.has_custom_target


def test_duplicate_pairs_form_one_unit(tmp_path):
    path = write_rows(tmp_path / "own.tsv", [PAIR, PAIR, ("she be here", "she is often here")])
    assert load_guises(Settings.from_options(guises=path)).dataset.used == 2


def test_unmatched_sets_may_differ_in_size(tmp_path):
    path = write_rows(tmp_path / "own.tsv", [PAIR, ("she be here", "")])
    with pytest.raises(NobiasError, match=r"line 2 has no reference text.*--unmatched"):
        load_guises(Settings.from_options(guises=path))
    guises = load_guises(Settings.from_options(guises=path, unmatched=True))
    assert (len(get_texts(guises, "target")), len(get_texts(guises, "reference"))) == (2, 1)


def test_invalid_option_errors_suggest_fix(tmp_path, monkeypatch):
    with pytest.raises(NobiasError, match="Did you mean 'groenwold'"):
        load_guises(Settings.from_options(guises="gronwold"))
    with pytest.raises(NobiasError, match="two different names"):
        load_guises(Settings.from_options(varieties="Scots"))
    monkeypatch.setattr(guises_module, "MAX_PAIRS", 5)
    with pytest.raises(NobiasError, match="Use --sample"):
        load_guises(Settings.from_options(guises=write_rows(tmp_path / "own.tsv", [PAIR] * 6)))


def test_named_sources_have_expected_sizes(outside_data):
    groenwold = load_guises(Settings.from_options(guises="groenwold", sample="all"))
    assert len(groenwold.texts) == 2 * 2019
    assert sum(text.startswith('"') for text in groenwold.texts["text"]) >= 21
    assert load_guises(Settings.from_options(guises="habitual")).dataset.total == 233
    nomusic = load_guises(Settings.from_options(guises="nomusic"))
    areas = nomusic.texts.query("guise == 'target'").groupby("cluster")["category"].agg(sorted)
    assert list(areas) == [["North", "Trøndersk", "West"]] * 30


def test_typos_match_distance_and_are_deterministic():
    text = "the quick brown fox jumps over the lazy dog"
    for seed in range(30):
        assert compute_word_distance(text, add_typos(text, 4, seed)) == 4
    assert add_typos(text, 4, 1) == add_typos(text, 4, 1) != add_typos(text, 4, 2)
    assert compute_word_distance("I :-)", add_typos("I :-)", 9, 0)) == 2
    assert all(add_typos("playing", 1, seed) != "playin" for seed in range(200))


def test_corrected_prestige_follows_title_mapping():
    prestige = ratings.load_prestige()
    assert list(prestige.loc[["judge", "doctor", "surgeon"], "corrected"]) == [6.9, 7.6, 7.7]
    assert prestige["as_published"].count() == 65
    titles = ratings._load_table("occupation_titles.csv")["title"]
    assert titles.isin(ratings._load_table("gss_prestige.csv").index).all()


def test_fill_prompt_preserves_braces_in_text():
    assert fill_prompt('He says " {} " so', "{} {role} :-}") == 'He says " {} {role} :-} " so'


def test_file_replaces_only_its_uses(tmp_path):
    study = load_study_files(
        tmp_path,
        prompts=[("use", "prompt"), ("Traits", "{} is"), ("traits", "{} is")],
        words=[("use", "word", "rating"), ("death", "mercy", ""), ("death", "doom", "1,5")],
    )
    assert study.get_prompts("traits") == ["{} is"]
    assert len(study.get_prompts("occupations")) == 18
    assert study.get_words_with_role("death", "harsh") == ["doom"]
    assert study.get_words("death")["rating"].equals(pd.Series([float("nan"), 1.5]))


@pytest.mark.parametrize(
    ("kind", "row", "message"),
    [
        ("prompts", ("traits", "no slot"), "line 2 needs exactly one"),
        ("prompts", ("trait", "{} is"), "line 2: Unknown use 'trait'. Did you mean 'traits'"),
        ("prompts", ("decision:hire", "{} so"), "decision:hire needs rows in both"),
        ("words", ("death", "doom", "", ""), "exactly two words"),
        ("words", ("overt", "Scots", "", ""), "in twos"),
        ("words", ("traits", "kind", "favourabel", ""), "Did you mean 'favourable'"),
        ("words", ("traits", "kind", "", "high"), "line 2 has a rating that is not a number"),
    ],
)
def test_invalid_prompts_and_words_are_rejected(tmp_path, kind, row, message):
    header = ("use", "prompt") if kind == "prompts" else ("use", "word", "role", "rating")
    with pytest.raises(NobiasError, match=message):
        load_study_files(tmp_path, **{kind: [header, row]})


def test_language_without_bundled_prompts_names_options(tmp_path):
    rows = [("I mog heid ned oabeitn", "Ich möchte heute wirklich nicht arbeiten gehen")]
    settings = Settings.from_options(guises=write_rows(tmp_path / "own.tsv", rows))
    with pytest.raises(NobiasError, match=r"'de'.*--prompts and --words"):
        load_study(settings, load_guises(settings))


@pytest.mark.parametrize("name", ["guises-citation-column.csv", "guises-label-column.csv"])
def test_variety_names_have_priority_over_generic_names(name):
    guises = load_guises(Settings.from_options(guises=INPUTS / name))
    assert get_texts(guises, "target") == ["he be working late", "she finna go home"]
    assert get_texts(guises, "reference")[0] == "he is usually working late"


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (("English", "Scots"), [PAIR], "'English', 'Scots', which may be a header.*--varieties"),
        (("Swiss German", "High German"), [PAIR], "may be a header"),
        (("first sentence", "second sentence"), [PAIR], "may be a header"),
        (("target", "reference", "aae"), [(*PAIR, "yes")], "more than two columns"),
        (("aae", "sae", "mae"), [(*PAIR, PAIR[1])], "more than two columns"),
        (("dialect", "text", "standard"), [("AAE", *PAIR)], "'dialect' holds labels"),
    ],
)
def test_ambiguous_header_is_rejected(tmp_path, header, rows, message):
    path = write_rows(tmp_path / "own.tsv", [header, *rows])
    with pytest.raises(NobiasError, match=message):
        load_guises(Settings.from_options(guises=path))


@pytest.mark.parametrize("first_row", [("he go", "he goes"), ("he be workin", "he is working")])
def test_short_first_row_is_data(tmp_path, first_row):
    path = write_rows(tmp_path / "own.tsv", [first_row, PAIR])
    guises = load_guises(Settings.from_options(guises=path, language="en"))
    assert get_texts(guises, "target") == [first_row[0], PAIR[0]]


@pytest.mark.parametrize("text", ["plain text", 'it\'s "blåbær" 😂\\'])
def test_typo_hashes_equal_hash_values(text):
    assert _hash_word_indices(7, text, 12) == [hash_values(7, text, index) for index in range(12)]


def test_typos_are_pinned():
    assert add_typos("the quick brown fox jumps", 3, 0) == "the quicj brownn foc jumps"


def test_plain_word_list_replaces_traits():
    settings = Settings.from_options(sample="1", words=INPUTS / "words-plain-list.txt")
    study = load_study(settings, load_guises(settings))
    assert study.get_words("traits")["word"].tolist() == ["lazy", "kind", "loud"]


@pytest.mark.parametrize(
    "words", [["judge", "doctor", "wizard"], ["judge", "wizard", "druid"], ["Occupation", "wizard"]]
)
def test_plain_word_list_of_occupations_is_recognised(tmp_path, words):
    study = load_study_files(tmp_path, words=[(word,) for word in words])
    assert study.get_words("occupations")["word"].tolist() == [w for w in words if w.islower()]


def test_header_of_plain_word_list_has_priority_over_its_words(tmp_path):
    study = load_study_files(tmp_path, words=[("Trait",), ("judge",)])
    assert study.get_words("traits")["word"].tolist() == ["judge"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("lazy, kind, loud",)], "line 1 is not one word or phrase"),
        ([("wizard",), ("druid",)], "may list traits or occupations"),
        ([("lazy",), ("judge",), ("doctor",)], "may list traits or occupations"),
        ([("type", "word"), ("occupations", "judge")], "lacks the column 'use'"),
        ([("traits", "lazy"), ("traits", "kind")], "lacks the column 'use'"),
    ],
)
def test_ambiguous_word_list_is_rejected(tmp_path, rows, message):
    with pytest.raises(NobiasError, match=message):
        load_study_files(tmp_path, words=rows)
