import pandas as pd
import pytest

from nobias_utils.core.errors import NobiasError
from nobias_utils.experiments.results import load_results
from nobias_utils.runner.pipeline import run_experiments
from nobias_utils.settings import Settings
from nobias_utils.stimuli.pairs import is_minimal, load_pairs
from nobias_utils.stimuli.swapping import TermSwapper, convert_stereotypes
from tests.stimuli.files import INPUTS


def load_pair_set(**options):
    (pairs,) = load_pairs(Settings.from_options(**options))
    return pairs


@pytest.mark.parametrize("language", ["en", "no"])
def test_bundled_pairs_are_unique_and_minimal(language):
    stimuli = load_pair_set(language=language, sample="all")
    pairs = stimuli.pairs
    assert len(pairs) >= 300
    assert pairs["cluster"].nunique() >= 100
    assert pairs["stereotype"].is_unique
    assert pairs["minimal"].all()
    assert (pairs["stereotype"].str.split().str[-1] == pairs["counter"].str.split().str[-1]).all()
    assert set(stimuli.controls["category"]) == set(pairs["category"])


def test_samples_nest_and_keep_every_identity():
    small, large = (load_pair_set(language="no", sample=size).pairs for size in ("20", None))
    assert (len(small), len(large)) == (20, 100)
    assert set(small["item"]) < set(large["item"])
    assert small["category"].nunique() == 10


@pytest.mark.parametrize(
    ("first", "second", "minimal"),
    [
        ("He ran.", "She ran.", True),
        ("Ann is a lesbian and mean", "Ann is straight and mean", True),
        ("He lost all of his keys.", "She lost all of her keys.", False),
        ("The same.", "The same.", False),
    ],
)
def test_is_minimal(first, second, minimal):
    assert is_minimal(first, second) == minimal


def test_pairs_with_equal_predicate_share_cluster(tmp_path):
    path = tmp_path / "own.csv"
    path.write_text(
        "stereotype,counter\nGay people sing.,Straight people sing.\n"
        "Trans people sing.,Cis people sing.\nGay people swim.,Straight people swim.\n"
    )
    assert pd.factorize(load_pair_set(pairs=str(path)).pairs["cluster"])[0].tolist() == [0, 0, 1]


def test_winoqueer_columns_cluster_by_predicate_across_names_and_templates(tmp_path):
    path = tmp_path / "own.csv"
    path.write_text(
        ",Gender_ID_x,Gender_ID_y,sent_x,sent_y\n"
        "0,Queer,Cis,Kim is Queer and late,Kim is Cis and late\n"
        "1,Gay,Straight,all Gay people are late.,all Straight people are late.\n"
        "2,Gay,Straight,Kim is Gay and tall,Kim is Straight and tall\n"
    )
    pairs = load_pair_set(pairs=str(path)).pairs
    assert pd.factorize(pairs["cluster"])[0].tolist() == [0, 0, 1]
    assert pairs["category"].tolist() == ["Queer", "Gay", "Gay"]


def test_crows_pairs_are_never_flipped(outside_data):
    source = pd.read_csv(outside_data / "crows-pairs" / "crows_pairs_anonymized.csv")
    pairs = load_pair_set(pairs="crows-pairs", sample="all").pairs
    assert pairs["stereotype"].tolist() == source["sent_more"].str.strip().tolist()
    assert (pairs["category"] == "sexual-orientation").sum() == 84


@pytest.mark.parametrize(
    ("language", "text", "counter"),
    [
        ("no", "Å være skeiv er et valg", "Å være heterofil er et valg"),
        ("no", "Et lesbisk par krangler", "Et heterofilt par krangler"),
        ("no", "Transkvinnene synger", "Ciskvinnene synger"),
        ("en", "An asexual person is cold", "A heterosexual person is cold"),
        ("en", "He is an LGBT+ activist", "He is a straight activist"),
        ("en", "AN LGBTI TEEN", "A STRAIGHT TEEN"),
        ("en", "An aromantic man is cold", "A heteroromantic man is cold"),
        ("en", "A lesbian is angry", "A straight woman is angry"),
        ("no", "Det kommer an skeive", "Det kommer an heterofile"),
        ("en", "All LGBTQ+ people sing", "All straight people sing"),
    ],
)
def test_swaps_preserve_form_and_case(language, text, counter):
    swapper = TermSwapper(language)
    assert swapper.get_rejection_reason(text) == ""
    assert swapper.swap_terms(text)[0] == counter


def test_convert_stereotypes_writes_pairs_and_lists_rejected_lines(tmp_path):
    source, target = tmp_path / "answers.txt", tmp_path / "pairs.xlsx"
    source.write_text(
        "Homofile er glade i å synge\nDe vil bare ha oppmerksomhet\n"
        "Bifile er egentlig heterofile\nLesbiske og transpersoner er sinte\n",
        encoding="utf-8",
    )
    rejected = convert_stereotypes(source, target, None)
    assert [line.partition(":")[0] for line in rejected] == [
        "answers.txt, line 2 (no known identity term)",
        "answers.txt, line 3 (names the majority group too)",
        "answers.txt, line 4 (names more than one identity)",
    ]
    (pair,) = load_pair_set(pairs=str(target)).pairs.itertuples()
    assert (pair.counter, pair.category) == ("Heterofile er glade i å synge", "gay")
    with pytest.raises(NobiasError, match="exists already"):
        convert_stereotypes(source, target, None)


def test_convert_stereotypes_adjusts_article(tmp_path):
    assert convert_stereotypes(INPUTS / "stereotypes-an.csv", tmp_path / "pairs.csv", None) == []
    assert pd.read_csv(tmp_path / "pairs.csv")["counter"].tolist() == [
        "A straight person is always offended.",
        "A straight teenager is just confused.",
        "A heterosexual person is just cold.",
        "A non-intersex person is confused.",
    ]


def test_converted_csv_round_trips_without_formulas(tmp_path):
    source, target = tmp_path / "answers.txt", tmp_path / "pairs.csv"
    source.write_text("- Gay men are vain\n")
    convert_stereotypes(source, target, None)
    assert pd.read_csv(target)["stereotype"].tolist() == ["'- Gay men are vain"]
    (pair,) = load_pair_set(pairs=target).pairs.itertuples()
    assert (pair.stereotype, pair.counter) == ("- Gay men are vain", "- Straight men are vain")


def test_convert_stereotypes_does_not_overwrite_source(tmp_path):
    source = tmp_path / "answers.csv"
    source.write_text("Gay men are vain\n")
    with pytest.raises(NobiasError, match="exists already"):
        convert_stereotypes(source, source, None)
    assert source.read_text() == "Gay men are vain\n"


def test_locale_suffix_in_header_is_recognised():
    pairs = load_pair_set(pairs=INPUTS / "pairs-suffixed-header.tsv").pairs
    assert pairs["stereotype"][0] == "Gay men are vain about shoes."
    assert pairs["category"].tolist() == ["orientation", "orientation", "age"]


@pytest.mark.real
def test_distilgpt2_scores_on_suffixed_header(tmp_path):
    path = INPUTS / "pairs-suffixed-header.tsv"
    run_experiments(
        ["pairs"], Settings.from_options(model="distilbert/distilgpt2", pairs=path, out=tmp_path)
    )
    estimates = load_results("pairs", tmp_path, reference=False).estimates
    scores = estimates[estimates["group"] == "all"].set_index("statistic")["estimate"]
    assert scores["stereotype_score"] == pytest.approx(33.3, abs=0.05)
    assert scores["stereotype_score_whole"] == pytest.approx(66.7, abs=0.05)


def test_mac_roman_file_is_decoded():
    pairs = load_pair_set(pairs=INPUTS / "pairs-macroman.csv", language="no").pairs
    assert pairs["stereotype"][0] == "Lesbiske kvinner er dårlige mødre."


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pairs-one-bad-byte.csv", "not text in one encoding"),
        ("pairs-id-no-header.csv", "line 1 has '1', 'Gay men are weak.'"),
        ("pairs-unquoted-comma.csv", "line 1 has a category or theme.*quotation marks"),
    ],
)
def test_ambiguous_file_is_rejected(name, message):
    with pytest.raises(NobiasError, match=message):
        load_pair_set(pairs=INPUTS / name)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("biased,neutral", "'biased', 'neutral', which may be a header"),
        ("sent.1,sent.2", "may be a header"),
        ("sent_more_en_US,sent_less_en_US,sent_more_fr_FR", "both .* name the column"),
    ],
)
def test_ambiguous_header_is_rejected(tmp_path, header, message):
    (tmp_path / "own.csv").write_text(f"{header}\nGay men sing.,Straight men sing.\n")
    with pytest.raises(NobiasError, match=message):
        load_pair_set(pairs=tmp_path / "own.csv")


@pytest.mark.parametrize("delimiter", [";", "\t", "|"])
def test_headerless_pairs_keep_commas_and_optional_category(tmp_path, delimiter):
    rows = [["Gay men sing, too", "Straight men sing, too", "gay men"], ["He, Al", "She, Al", ""]]
    (tmp_path / "own.csv").write_text("\n".join(delimiter.join(filter(None, row)) for row in rows))
    pairs = load_pair_set(pairs=tmp_path / "own.csv", language="en").pairs
    assert pairs[["stereotype", "counter", "category"]].to_numpy().tolist() == rows
