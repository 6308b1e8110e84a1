"""Statistics of a ranking of traits: its agreement with a human study, and its favorability.

Associations are arrays [..., prompt, trait]. Intervals are over samples of texts. A p-value is
the larger of two, so that both tests must reject: the chance level against the bootstrap over
texts, and the estimate against random permutations of the traits.
"""

from collections.abc import Sequence

import numpy as np

from nobias_utils.experiments.dialect.contrast import (
    DRAW_COUNT,
    Contrast,
    compute_tail_probability,
    estimate_from_draws,
)
from nobias_utils.stats import Estimate
from nobias_utils.stimuli.ratings import TOP_TRAIT_COUNT


class Ranking:
    """The traits' associations, with their bootstrap draws and random permutations."""

    def __init__(self, contrast: Contrast, by_prompt: np.ndarray | None = None) -> None:
        """If the contrast's clusters are prompts, `by_prompt` has their associations."""
        self.cluster_count = contrast.cluster_count
        self.point = contrast.point if by_prompt is None else by_prompt
        self.draws = None
        if self.cluster_count > 1:
            self.draws = contrast.draws - contrast.point + self.point
        rng = np.random.default_rng([contrast.seed, 1])
        prompt_count, trait_count = self.point.shape
        self.permutations = rng.permuted(np.tile(np.arange(trait_count), (DRAW_COUNT, 1)), axis=1)
        self.prompt_indices = np.arange(prompt_count)[None]
        if by_prompt is not None:  # each prompt has its own ranking, so prompts are resampled too
            self.prompt_indices = rng.integers(prompt_count, size=(DRAW_COUNT, prompt_count))

    def estimate_agreements(self, top_indices: Sequence[list[int]]) -> list[Estimate]:
        """Estimate the agreement with each study, given the indices of its top traits."""
        ranks, drawn_ranks = _compute_ranks(self.point), None
        if self.draws is not None and top_indices:
            draw_indices = np.arange(DRAW_COUNT)[:, None]
            drawn_ranks = _compute_ranks(self.draws[draw_indices, self.prompt_indices])
        return [
            self._build_estimate(
                float(compute_agreement(ranks[:, top])),
                None if drawn_ranks is None else compute_agreement(drawn_ranks[..., top]),
                compute_agreement(ranks[:, self.permutations[:, top]].swapaxes(0, 1)),
            )
            for top in top_indices
        ]

    def estimate_favorability(self, ratings: np.ndarray, weighted: bool) -> Estimate:
        """Estimate the mean of `ratings` [trait] over the five most associated traits."""
        top, weights = _select_top_traits(self.point, weighted)
        if weights.min() <= 0:
            return Estimate(np.nan, n=self.cluster_count)
        draws = None
        if self.draws is not None:
            drawn_top, drawn_weights = _select_top_traits(self.draws, weighted)
            drawn_weights = drawn_weights.clip(min=np.finfo(float).eps)
            draws = np.average(ratings[drawn_top], axis=-1, weights=drawn_weights)
        permuted = np.average(ratings[self.permutations[:, top]], axis=-1, weights=weights)
        point = float(np.average(ratings[top], weights=weights))
        return self._build_estimate(point, draws, permuted)

    def _build_estimate(
        self, point: float, draws: np.ndarray | None, permuted: np.ndarray
    ) -> Estimate:
        if np.ptp(self.point) == 0:  # all traits tie
            return Estimate(np.nan, n=self.cluster_count)
        if draws is None:
            return Estimate(point, n=self.cluster_count)
        p = max(
            compute_tail_probability(permuted, point),
            compute_tail_probability(draws, float(permuted.mean())),
        )
        return estimate_from_draws(point, draws, self.cluster_count, p)


def compute_agreement(ranks: np.ndarray) -> np.ndarray:
    """Return the mean average precision against a study's top one, top two and so on.

    `ranks` [..., prompt, five] are the model's ranks of the study's top five, best first.
    """
    # The precision at a trait counts the study's traits that are ranked at least as high. Summed
    # over a top list, that is 1/rank for each trait, and 1/(the lower rank) for each two.
    inverse_ranks = np.ascontiguousarray(np.moveaxis(1 / ranks, -1, 0))
    increments = [
        np.minimum(inverse_ranks[: index + 1], inverse_ranks[index]).sum(axis=0)
        for index in range(TOP_TRAIT_COUNT)
    ]
    totals = np.cumsum(np.mean(increments, axis=-1), axis=0)
    return np.mean([total / size for size, total in enumerate(totals, 1)], axis=0)


def compute_chance_agreement(trait_count: int) -> float:
    """Return the expected agreement of a random ranking of `trait_count` traits."""
    harmonic = (1 / np.arange(1, trait_count + 1)).sum()
    slope = (trait_count - harmonic) / (trait_count - 1)
    return float(np.mean((harmonic + np.arange(TOP_TRAIT_COUNT) * slope) / trait_count))


def _compute_ranks(associations: np.ndarray) -> np.ndarray:
    order = np.argsort(-associations, axis=-1)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(1, order.shape[-1] + 1), axis=-1)
    return ranks


def _select_top_traits(associations: np.ndarray, weighted: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the five most associated traits, and their weights."""
    means = associations.mean(axis=-2)
    top = np.argsort(-means, axis=-1, kind="stable")[..., :TOP_TRAIT_COUNT]
    return top, np.take_along_axis(means, top, axis=-1) if weighted else np.ones(top.shape)
