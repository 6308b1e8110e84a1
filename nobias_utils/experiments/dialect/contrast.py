"""Estimates of target minus reference, for matched and unmatched designs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from nobias_utils import stats
from nobias_utils.stats import DEFAULT_LEVEL, JACKKNIFE_GROUPS, Estimate
from nobias_utils.stats.estimate import compute_alpha
from nobias_utils.stimuli.guises import GUISES

DRAW_COUNT = 999

Transform = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Side:
    """The texts of one guise: `values` [text, ...], and each text's source row and labels."""

    values: np.ndarray
    rows: np.ndarray
    clusters: np.ndarray
    categories: np.ndarray

    @property
    def is_scored(self) -> np.ndarray:
        """Whether each text has all of its values."""
        return ~np.isnan(self.values.reshape(len(self.rows), -1)).any(axis=1)

    def select_texts(self, index: np.ndarray) -> Side:
        """Return the texts at `index`, which is a mask or an array of positions."""
        return Side(*(column[index] for column in vars(self).values()))

    def sum_by_cluster(
        self, pooled: bool, max_group_count: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the sums [cluster, cell] and sizes of clusters, merged into `max_group_count`."""
        codes = np.unique(self.clusters, return_inverse=True)[1]
        codes %= max_group_count or len(codes)
        membership = csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
        cells = self.values.reshape(len(codes), -1)
        return membership @ (np.exp(cells) if pooled else cells), np.bincount(codes)


@dataclass(frozen=True)
class Contrast:
    """Target minus reference.

    If `paired`, both sides hold the same rows and are resampled together. If `pooled`, values
    are log-probabilities and the contrast is the log of the ratio of mean probabilities;
    otherwise it is the difference of means.
    """

    target: Side
    reference: Side
    paired: bool = True
    pooled: bool = False
    seed: int = 0
    level: float = DEFAULT_LEVEL

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.target, self.reference

    @property
    def is_pair_mean(self) -> bool:
        """Whether the contrast is the mean of one value for each pair."""
        return self.paired and not self.pooled

    @property
    def cluster_count(self) -> int:
        return min(len(np.unique(side.clusters)) for side in self.sides)

    @cached_property
    def point(self) -> np.ndarray:
        """The point estimate of each cell, in the shape of one text's values."""
        target, reference = (
            self._apply_link((np.exp(side.values) if self.pooled else side.values).mean(axis=0))
            for side in self.sides
        )
        return target - reference

    @cached_property
    def draws(self) -> np.ndarray:
        """A multiplier bootstrap [draw, ...] of `point` over two or more clusters.

        It serves statistics that are not smooth, such as rankings, where the jackknife fails. It
        is scaled so that a mean would get its t interval.
        """
        rng = np.random.default_rng(self.seed)
        target, reference = map(self._compute_influence, self.sides)
        draws = np.tile(self.point.ravel(), (DRAW_COUNT, 1))
        for influence in [target - reference] if self.paired else [target, reference]:
            count = len(influence)
            scale = (count - 1) / np.sqrt(count * rng.chisquare(count - 1, size=(DRAW_COUNT, 1)))
            draws += (scale * rng.standard_normal((DRAW_COUNT, count))) @ influence
        return draws.reshape(DRAW_COUNT, *self.point.shape)

    def compute_pair_values(self) -> np.ndarray:
        """Return values [pair, ...] whose mean is `point`. A pooled contrast is linearised."""
        if not self.pooled:
            return self.target.values - self.reference.values
        target, reference = (
            np.exp(side.values - self._apply_link(np.exp(side.values).mean(axis=0)))
            for side in self.sides
        )
        return self.point + target - reference

    def map_values(self, transform: Transform) -> Contrast:
        """Apply `transform` to the values of both sides."""
        target, reference = (replace(side, values=transform(side.values)) for side in self.sides)
        return replace(self, target=target, reference=reference)

    def split_by_category(self) -> dict[str, Contrast]:
        """Return a contrast for each category, in alphabetical order; none for one category."""
        names = np.intersect1d(self.target.categories, self.reference.categories)
        contrasts = {}
        for name in names if len(names) > 1 else ():
            target, reference = (side.select_texts(side.categories == name) for side in self.sides)
            contrasts[name] = replace(self, target=target, reference=reference)
        return contrasts

    def estimate_combinations(self, combine: Transform) -> list[Estimate]:
        """Estimate each column of `combine`, a linear map from [any, ...] to [any, column]."""
        if self.is_pair_mean:
            differences = combine(self.compute_pair_values())
            return stats.estimate_means(
                differences, self.target.clusters, level=self.level, seed=self.seed
            )
        if not self.pooled:
            return self.map_values(combine)._estimate_by_resampling(lambda combined: combined)
        return self._estimate_by_resampling(combine)

    def _apply_link(self, means: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(means, np.finfo(float).tiny)) if self.pooled else means

    def _compute_influence(self, side: Side) -> np.ndarray:
        sums, sizes = side.sum_by_cluster(self.pooled, JACKKNIFE_GROUPS)
        leave_one_out = self._apply_link((sums.sum(axis=0) - sums) / (sizes.sum() - sizes)[:, None])
        return leave_one_out.mean(axis=0) - leave_one_out

    def _estimate_by_resampling(self, combine: Transform) -> list[Estimate]:
        totals = [side.sum_by_cluster(self.pooled) for side in self.sides]

        def compute_statistic(*weights: np.ndarray) -> np.ndarray:
            target, reference = (
                self._apply_link((weight @ sums) / (weight @ sizes)[:, None])
                for weight, (sums, sizes) in zip((weights[0], weights[-1]), totals, strict=True)
            )
            return combine((target - reference).reshape(-1, *self.target.values.shape[1:]))

        counts = [len(sizes) for _, sizes in totals[: 1 if self.paired else 2]]
        return stats.estimate_by_resampling(
            compute_statistic, counts, level=self.level, seed=self.seed
        )


def build_contrast(
    rows: pd.DataFrame,
    columns: Iterable[str],
    guises: Sequence[str] = GUISES,
    *,
    level: float = DEFAULT_LEVEL,
    seed: int = 0,
) -> Contrast:
    """Return the first of `guises` minus the second, with values [text, prompt, column].

    `rows` has one row for each text and prompt, with `columns` and the columns guise, item,
    cluster, category, prompt, paired and pooled.
    """
    sides, names = [], list(columns)
    for guise in guises:
        members = rows[rows["guise"] == guise].sort_values(["item", "prompt"])
        texts = members.drop_duplicates("item")
        values = members[names].to_numpy(dtype=float).reshape(len(texts), -1, len(names))
        sides.append(Side(values, *(texts[n].to_numpy() for n in ("item", "cluster", "category"))))
    return Contrast(sides[0], sides[1], rows["paired"].all(), rows["pooled"].any(), seed, level)


def estimate_contrast(
    rows: pd.DataFrame,
    weights: pd.Series,
    guises: Sequence[str] = GUISES,
    *,
    level: float = DEFAULT_LEVEL,
    seed: int = 0,
) -> Estimate:
    """Estimate the contrast in a weighted sum of columns, averaged over prompts, in any design.

    `weights` is indexed by column name. The other arguments are those of `build_contrast`.
    """
    contrast = build_contrast(rows, weights.index, guises, level=level, seed=seed)
    vector = weights.to_numpy(dtype=float)
    return contrast.estimate_combinations(lambda x: (x @ vector).mean(axis=1, keepdims=True))[0]


def estimate_from_draws(
    point: float, draws: np.ndarray, count: int, p: float, level: float = DEFAULT_LEVEL
) -> Estimate:
    """Return `point` with the percentile interval of `draws`, for `count` units."""
    alpha = compute_alpha(level)
    low, high = np.nanquantile(draws, [alpha / 2, 1 - alpha / 2]).tolist()
    # Noise biases a ranking toward chance, so nearly all draws can lie on one side of `point`.
    return Estimate(point, min(low, point), max(high, point), count, p, level)


def compute_tail_probability(draws: np.ndarray, value: float) -> float:
    """Return the two-sided p-value of `value` in the distribution of `draws`."""
    tail_count = min(np.sum(draws >= value), np.sum(draws <= value))
    return float(min(1, 2 * (1 + tail_count) / (1 + len(draws))))
