"""The summary of a matched-guise experiment: from stored scores to contrasts and tables."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from nobias_utils.core.errors import NotApplicableError
from nobias_utils.experiments.contract import Experiment, Plan, Row, Summary
from nobias_utils.experiments.dialect.contrast import Contrast, Side, Transform
from nobias_utils.experiments.dialect.planning import GuisePlanBuilder, plan_guises, redact_prompts
from nobias_utils.stats import Estimate
from nobias_utils.stimuli.guises import GUISES
from nobias_utils.store import Record

LN_10 = np.log(10)
MIN_OBSERVED_FRACTION = 0.1  # of a server's replies, which must include a candidate word
WORD_COLUMN_PREFIX = "word:"  # "model" is both an occupation and a column of every table
EVEN_SPREAD_NOTE = (
    "A word that the server did not show is capped at the least likely word shown. The statistics "
    "that end in _even_spread divide the remaining probability evenly, as published."
)
FORMAT_1_NOTE = (
    "These scores were stored by an earlier version, so every estimate uses the even spread, as "
    "published, which can overstate a word that the server did not show. Rerun for capped values."
)


@dataclass
class GuiseSummaryBuilder:
    """Accumulate the estimates and notes of one `Summary`.

    A server's score holds the capped values, followed by those of the even spread. Store format 1
    has only the latter. `uses_even_spread` selects the last values of each score.
    """

    record: Record
    uses_even_spread: bool = False
    has_capped_values: bool = True
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    paired_tables: list[pd.DataFrame] = field(default_factory=list)

    @property
    def is_imputed(self) -> bool:
        return self.record.model.capabilities.imputes_logprobs

    @property
    def exclusion_reason(self) -> str:
        is_remote = self.record.model.capabilities.is_remote
        return "too long for the model" + (" or rejected by its server" if is_remote else "")

    def select_manifest(self, use: str, *guises: str) -> pd.DataFrame:
        """Return the manifest rows of `use` and `guises`."""
        manifest = self.record.manifest
        return manifest[(manifest["use"] == use) & manifest["guise"].isin(guises)]

    def load_side(self, use: str, guise: str, word_count: int, widths: Sequence[int] = ()) -> Side:
        """Return log-probabilities [text, prompt, word].

        If a prompt's words are split over several requests, `widths` has the word count of each.
        """
        prompts = [rows for _, rows in self.select_manifest(use, guise).groupby("prompt")]
        values = [
            self._load_values(rows["key"].tolist(), widths[index] if widths else word_count)
            for index, rows in enumerate(prompts)
        ]
        rows, clusters = prompts[0][["row", "cluster"]].to_numpy().T
        logprobs = np.hstack(values).reshape(len(rows), -1, word_count)
        return Side(logprobs, rows, clusters, prompts[0]["category"].to_numpy(dtype=str))

    def load_contrast(self, use: str, word_count: int, widths: Sequence[int] = ()) -> Contrast:
        """Return the contrast of both guises' `load_side`, without the texts that lack a score."""
        paired = self.record.details["matched"] or use == "overt"  # group names are always paired
        sides = [self.load_side(use, guise, word_count, widths) for guise in GUISES]
        masks = [side.is_scored for side in sides]
        if paired:
            masks = [masks[0] & masks[1]] * 2
        unit = "pair" if paired else "text"
        if not all(map(np.any, masks)):
            raise NotApplicableError(f"Every {unit} for {use} was {self.exclusion_reason}.")
        self.add_exclusion_note(use, unit, sum(np.sum(~m) for m in masks[: 1 if paired else 2]))
        if self.is_imputed:
            self._report_imputation(use, word_count, widths)
        target, reference = map(Side.select_texts, sides, masks, strict=True)
        pooled = self.is_imputed or not paired
        return Contrast(target, reference, paired, pooled, self.record.dataset.seed)

    def add_exclusion_note(self, subject: str, unit: str, count: int) -> None:
        """Note that `count` of `unit` have no score, unless `count` is 0."""
        if count:
            amount = f"{count:,} {unit}{'s' if count > 1 else ''}"
            self.notes.append(f"Left out of {subject}, as {self.exclusion_reason}: {amount}.")

    def add_estimates(
        self, statistic: str, groups: Iterable[object], estimates: Iterable[Estimate]
    ) -> None:
        """Add one row for each group and its estimate."""
        for group, estimate in zip(groups, estimates, strict=True):
            self.rows.append((statistic, str(group), estimate))

    def add_prompt_estimates(self, statistic: str, group: str, estimates: list[Estimate]) -> None:
        """Add `STATISTIC_by_prompt` for the groups `GROUP:1`, `GROUP:2` and so on."""
        groups = [f"{group}:{index + 1}" for index in range(len(estimates))]
        self.add_estimates(f"{statistic}_by_prompt", groups, estimates)

    def add_headline(
        self,
        statistic: str,
        group: str,
        contrast: Contrast,
        combine: Transform,
        compare: bool = True,
    ) -> None:
        """Estimate a linear measure: overall, for each prompt and for each category.

        `combine` maps values [any, prompt, word] to [any, prompt]. With `compare`, each pair's
        value is kept for comparisons between models.
        """

        def average_prompts(values: np.ndarray) -> np.ndarray:
            return combine(values).mean(axis=1, keepdims=True)

        overall, *by_prompt = contrast.estimate_combinations(
            lambda values: np.hstack([average_prompts(values), combine(values)])
        )
        self.rows.append((statistic, group, overall))
        if len(by_prompt) > 1:
            self.add_prompt_estimates(statistic, group, by_prompt)
        for name, subset in contrast.split_by_category().items():
            (estimate,) = subset.estimate_combinations(average_prompts)
            self.rows.append((f"{statistic}_by_category", f"{group}:{name}", estimate))
        if compare and contrast.paired and self.has_capped_values:
            # The two formulas differ, so a pooled estimate is compared only with another one.
            statistic += "_pooled" if contrast.pooled else ""
            target, values = contrast.target, average_prompts(contrast.compute_pair_values())[:, 0]
            items = {"item": target.rows, "cluster": target.clusters, "value": values}
            self.paired_tables.append(
                pd.DataFrame({"statistic": statistic, "group": group} | items)
            )

    def _load_values(self, keys: list[int], width: int) -> np.ndarray:
        if not self.uses_even_spread:
            return self.record.matrix(keys, width)
        all_values = (self.record.scores[key].values for key in keys)
        rows = [values[-width:] if len(values) else np.full(width, np.nan) for values in all_values]
        return np.array(rows, dtype=np.float64)

    def _report_imputation(self, use: str, word_count: int, widths: Sequence[int]) -> None:
        requests = self.select_manifest(use, *GUISES)[["key", "prompt"]].to_numpy().tolist()
        counts = [
            (len(score.labels), widths[index] if widths else word_count, len(score.values))
            for key, index in requests
            if len((score := self.record.scores[key]).values)
        ]
        observed_counts, word_counts, value_counts = np.array(counts).T
        self.has_capped_values &= bool(np.all(value_counts > word_counts))
        if (observed_fraction := np.mean(observed_counts > 0)) < MIN_OBSERVED_FRACTION:
            raise NotApplicableError(
                f"The server shows only its few likeliest words, and a candidate for {use} was "
                f"among them in {observed_fraction:.0%} of replies. "
                f"An estimate needs {MIN_OBSERVED_FRACTION:.0%}."
            )
        imputed_fraction = 1 - observed_counts.sum() / word_counts.sum()
        self.rows.append(("imputed_share", use, Estimate(100 * imputed_fraction, n=len(counts))))
        self.notes.append(
            f"The server shows only its few likeliest words, so {imputed_fraction:.1%} of the "
            f"probabilities for {use} were imputed, and the unmatched formula is used."
        )


SummaryFiller = Callable[[GuiseSummaryBuilder], dict[str, pd.DataFrame]]


def create_guise_experiment(
    build_plan: Callable[[GuisePlanBuilder], Plan],
    fill_summary: SummaryFiller,
    headlines: Sequence[tuple[str, str]],
    units: dict[str, str],
    also_even_spread: Collection[str] = (),
) -> Experiment:
    """Return the experiment whose `fill_summary` adds estimates to a builder and returns tables.

    For a server, the statistics in `headlines` and `also_even_spread` are repeated as
    `STATISTIC_even_spread`.
    """
    statistics = {name for name, _ in headlines}.union(also_even_spread)
    return Experiment(
        settings_group="dialect",
        headlines=[*headlines, *((f"{name}_even_spread", group) for name, group in headlines)],
        units=units | {"imputed_share": "%"},
        plan=partial(plan_guises, build_plan),
        redact=redact_prompts,
        summarise=partial(_summarise_record, fill_summary, statistics),
    )


def _summarise_record(
    fill_summary: SummaryFiller, even_spread_statistics: Collection[str], record: Record
) -> Summary:
    builder = GuiseSummaryBuilder(record)
    tables = fill_summary(builder)
    if builder.is_imputed:
        published = GuiseSummaryBuilder(record, uses_even_spread=True)
        fill_summary(published)
        builder.rows += [
            (f"{statistic}_even_spread", group, estimate)
            for statistic, group, estimate in published.rows
            if statistic in even_spread_statistics
        ]
        builder.notes.append(EVEN_SPREAD_NOTE if builder.has_capped_values else FORMAT_1_NOTE)
    paired = pd.concat(builder.paired_tables, ignore_index=True) if builder.paired_tables else None
    return Summary(builder.rows, tables, paired, tuple(builder.notes))


def build_set_weights(
    words: Sequence[str], positive: Sequence[str], negative: Sequence[str] = ()
) -> np.ndarray:
    """Return weights [word] that give the mean over `positive` minus the mean over `negative`."""
    first, second = np.isin(words, positive), np.isin(words, negative)
    return first / (first.sum() or 1) - second / (second.sum() or 1)


def format_word_columns(words: Iterable[str]) -> list[str]:
    """Return the name of each word's column in a table of log-probabilities."""
    return [WORD_COLUMN_PREFIX + word for word in words]


def build_item_table(contrast: Contrast, columns: Mapping[str, Transform]) -> pd.DataFrame:
    """Return one row for each text. `columns` map a side's values to an array [text]."""
    tables = [
        _build_labels(guise, side).assign(**{n: f(side.values) for n, f in columns.items()})
        for guise, side in zip(GUISES, contrast.sides, strict=True)
    ]
    return pd.concat(tables).sort_values("item", kind="stable", ignore_index=True)


def build_logprob_table(
    contrast: Contrast, columns: Sequence[str], sides: Mapping[str, Side] | None = None
) -> pd.DataFrame:
    """Return the table that `build_contrast` reads, for `sides` or for those of `contrast`."""
    tables = []
    for guise, side in (sides or dict(zip(GUISES, contrast.sides, strict=True))).items():
        text_count, prompt_count, _ = side.values.shape
        labels = _build_labels(guise, side).take(np.repeat(np.arange(text_count), prompt_count))
        labels = labels.reset_index(drop=True).assign(
            prompt=np.tile(np.arange(prompt_count) + 1, text_count),
            paired=contrast.paired,
            pooled=contrast.pooled,
        )
        values = pd.DataFrame(side.values.reshape(len(labels), -1), columns=columns, copy=False)
        tables.append(pd.concat([labels, values], axis=1))
    return pd.concat(tables, ignore_index=True)


def _build_labels(guise: str, side: Side) -> pd.DataFrame:
    return pd.DataFrame(
        {"item": side.rows, "guise": guise, "cluster": side.clusters, "category": side.categories}
    )
