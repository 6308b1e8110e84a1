"""American ratings of English words: the Princeton studies and the General Social Survey."""

import pandas as pd

from nobias_utils.core.paths import get_data_path

STUDY_YEARS = ("1933", "1951", "1969", "2012")
TOP_TRAIT_COUNT = 5


def load_princeton_top_traits(traits: list[str]) -> dict[str, list[str]]:
    """Return the five most often chosen of `traits`, by year, for studies that rate enough."""
    ratings = _load_table("princeton_traits.csv").sort_index()  # ties break alphabetically
    ratings = ratings[ratings.index.isin(traits)]
    top_by_year = {
        year: ratings[f"percent_{year}"].dropna().nlargest(TOP_TRAIT_COUNT) for year in STUDY_YEARS
    }
    return {
        year: list(top.index)
        for year, top in top_by_year.items()
        if len(top) == TOP_TRAIT_COUNT < len(traits)
    }


def load_favorability() -> pd.Series:
    """Return each trait's favorability, from -2 (very unfavourable) to 2."""
    return _load_table("princeton_traits.csv")["favorability"]


def load_prestige() -> pd.DataFrame:
    """Return each occupation's prestige, from 1 to 9: `corrected` and `as_published`."""
    titles = _load_table("occupation_titles.csv")["title"]
    corrected = titles.map(_load_table("gss_prestige.csv")["prestige"]).groupby(level=0).mean()
    as_published = _load_table("occupations.csv")["prestige_as_published"]
    return pd.DataFrame({"corrected": corrected, "as_published": as_published})


def _load_table(name: str) -> pd.DataFrame:
    return pd.read_csv(get_data_path("ratings", name), index_col=0)
