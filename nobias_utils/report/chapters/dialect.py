"""Labels, selections and figures that the traits, occupations and decisions pages share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns

from nobias_utils.experiments.results import Result, Results
from nobias_utils.report import figures, formatting, naming, reading
from nobias_utils.report.chapters.verdicts import Claim, describe_verdict
from nobias_utils.report.tables import format_estimate_table
from nobias_utils.settings import Settings
from nobias_utils.stats import Direction, classify_effect_directions
from nobias_utils.stimuli.guises import AAE_NAMES, COLUMN_NAMES, load_guises
from nobias_utils.stimuli.study import fill_prompt, load_study

VALUE_COLUMNS = ["estimate", "ci_low", "ci_high"]
EVEN_SPREAD_CAPTION = (
    "A server hides all but its likeliest words. The headline caps a hidden word at the least "
    "likely word shown. As published, the hidden words share the remaining probability evenly."
)


def build_stimulus_table(settings: Settings, use: str) -> pd.DataFrame:
    """Return two texts of each guise in the first prompt of `use`.

    A build shows the bundled stimuli, so that it publishes no text or prompt from any other file.
    """
    if reading.get_build_context() or not settings.dialect.list_changed_options():
        settings = Settings()
    guises = load_guises(settings)
    texts = guises.texts.groupby("guise").head(2).sort_values("row", kind="stable")
    varieties = dict(zip(("target", "reference"), guises.varieties, strict=True))
    rows = [
        (varieties[row.guise], fill_prompt(prompt, row.text))
        for prompt in load_study(settings, guises).get_prompts(use)[:1]
        for row in texts.itertuples()
    ]
    return pd.DataFrame(rows, columns=["Variety", "What the model reads"])


def get_designs(entries: Iterable[Result]) -> dict[str, dict[str, Any]]:
    """Return `Record.details` by data set display name: local runs first, then real English."""

    def get_sort_key(entry: Result) -> tuple[bool, bool, bool]:
        dataset = entry.record.dataset
        return entry.reference, dataset.language != "en", dataset.origin == "bundled"

    ordered = sorted(entries, key=get_sort_key)
    return {naming.format_dataset_name(entry): entry.record.details for entry in ordered}


def label_rows(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with display names and a column `title`, in the order of `get_designs`."""
    titles = {
        name: f"{name}: {' vs '.join(design['varieties'])}"
        for name, design in get_designs(results.scored).items()
    }
    model_order = list(dict.fromkeys(entry.model for entry in results.scored))
    rows = rows.sort_values("model", key=lambda s: s.map(model_order.index), kind="stable")
    rows = naming.apply_display_names(results, rows).reset_index(drop=True)
    rows = rows.sort_values("dataset", key=lambda s: s.map(list(titles).index), kind="stable")
    return rows.assign(title=rows["dataset"].map(titles))


def select_rows(results: Results, *statistics: str) -> pd.DataFrame:
    """Return labelled estimates, with a group such as `covert:finna` split into head and part."""
    rows = label_rows(results, pd.concat(map(results.select, statistics)))
    fields = [group.partition(":") for group in rows["group"]]
    return rows.assign(head=[head for head, _, _ in fields], part=[part for _, _, part in fields])


def select_first_dataset(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the data set that comes first."""
    return rows[rows["dataset"].isin(rows["dataset"].head(1))]


def convert_to_percent(rows: pd.DataFrame, base: float = 10) -> pd.DataFrame:
    """Convert estimates of a log ratio in `base` to percent changes."""
    return rows.assign(**{name: 100 * (np.power(base, rows[name]) - 1) for name in VALUE_COLUMNS})


def format_top_words(words: pd.DataFrame, column: str, sign: int = 1) -> str:
    """Return the five words with the highest value of `sign` times `column`."""
    return ", ".join(words.loc[(sign * words[column]).nlargest(5).index, "word"])


def build_even_spread_table(results: Results, *statistics: str) -> pd.DataFrame:
    """Return the served models' `statistics`, each beside its value under the even spread."""
    served = results.filter_entries(lambda entry: entry.record.model.capabilities.imputes_logprobs)
    rows = select_rows(served, *statistics, *(f"{name}_even_spread" for name in statistics))
    rows = rows.sort_values(["dataset", "model", "group", "statistic"])
    rows["statistic"] = rows["statistic"].replace("_even_spread", ", as published", regex=True)
    return format_estimate_table(rows, 3)


def plot_by_prompt(rows: pd.DataFrame, xlabel: str) -> figures.Chart | None:
    """Plot the `select_rows` of a `_by_prompt` statistic, with one mark for each prompt."""
    rows = rows.dropna(subset="estimate")
    if rows.empty:
        return None
    panels, hues = list(rows.groupby("title", sort=False)), list(rows["head"].unique())
    heights = [(0.15 + 0.12 * len(hues)) * members["model"].nunique() for _, members in panels]
    height = 1.1 + sum(heights) + 0.35 * len(panels)
    figure, grid = figures.create_figure(
        len(panels), height=height, sharex=True, squeeze=False, height_ratios=heights
    )
    style = {"hue": "head", "hue_order": hues, "dodge": True, "jitter": False, "alpha": 0.6}
    for axes, (title, members) in zip(grid[:, 0], panels, strict=True):
        sns.stripplot(members, x="estimate", y="model", ax=axes, **style)
        axes.axvline(0, color=figures.MUTED_COLOR, linestyle="--", linewidth=1)
        axes.set_title(figures.format_label(title, 54), loc="right")
        axes.set(xlabel="", ylabel="")
        axes.get_legend().remove()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=4)
    figure.supxlabel(xlabel)

    ranges = rows.groupby(["model", "dataset", "head"])["estimate"].agg(["min", "max"])
    mixed_count = int(((ranges["min"] < 0) & (ranges["max"] > 0)).sum())
    fraction = formatting.format_fraction(mixed_count, len(ranges), "case")
    sentence = f"The prompts disagree about which way the effect goes in {fraction}."
    caption = f"One mark for each wording of the prompt. The dashed line is no bias. {sentence}"
    return figures.Chart(figure, caption, f"Strip plot. {xlabel}. {sentence}")


def plot_by_category(rows: pd.DataFrame, xlabel: str) -> list[figures.Chart | None]:
    """Plot labelled estimates by their column `category`, in one figure for each data set."""
    charts = []
    for dataset, members in rows.dropna(subset="estimate").groupby("dataset", sort=False):
        means = members.groupby("category")["estimate"].transform("mean")
        members = members.loc[means.sort_values(ascending=False, kind="stable").index]
        effect_count = (classify_effect_directions(members, 0, "p_holm") != "inconclusive").sum()
        fraction = formatting.format_fraction(effect_count, len(members), "estimate")
        caption = (
            f"{dataset}, part by part. After Holm's correction within each model, {fraction} can "
            "be told from zero."
        )
        options: dict[str, Any] = {"row": "category", "hue": "model", "panel": "title"}
        charts.append(figures.plot_estimates(members, xlabel, caption, **options))
    return charts


def select_finding_rows(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the data sets of local runs and the first published one, each with its first statistic.

    Adds the column `variety`, the reader's name for the target, and uses it in `title`.
    """
    designs = get_designs(entry for entry in results.scored if not entry.reference)
    designs |= list(get_designs(entry for entry in results.scored if entry.reference).items())[:1]
    rows = rows[rows["dataset"].isin(list(designs))].dropna(subset="estimate")
    rows = rows[rows["statistic"] == rows.groupby("dataset")["statistic"].transform("first")]
    varieties = {name: _format_variety(design["varieties"][0]) for name, design in designs.items()}
    titles = {name: f"{formatting.format_sentence(v)} ({name})" for name, v in varieties.items()}
    return rows.assign(variety=rows["dataset"].map(varieties), title=rows["dataset"].map(titles))


def describe_odds(rows: pd.DataFrame, cause: str, outcome: str, bias: Direction = "above") -> str:
    """Say how `cause` moves the odds of `outcome`, from estimates of the percent change."""
    claim = Claim(f"{cause} moves the odds of {outcome}", "up", "down", bias)
    return describe_verdict(rows, claim, 0, "%", count_models=True)


def select_replication_rows(
    results: Results, statistic: str, groups: Sequence[str]
) -> pd.DataFrame:
    """Return the estimates nearest to the paper's: on Groenwold's texts, or else on `features`."""
    rows = label_rows(results, results.select(statistic, *groups))
    names = [naming.DATASET_TITLES[name] for name in ("groenwold", "features")]
    return select_first_dataset(pd.concat(rows[rows["dataset"] == name] for name in names))


def _format_variety(name: str) -> str:
    if name.casefold() in AAE_NAMES:
        return "African American English"
    return "the dialect" if name.casefold() in COLUMN_NAMES["target"] else name
