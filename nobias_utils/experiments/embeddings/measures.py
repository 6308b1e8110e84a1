"""The measurements that a record stores of each embedding: single words, counts and cosines."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nobias_utils.corpus.training import Sample, select_vocabulary
from nobias_utils.corpus.vectors import Vectors
from nobias_utils.experiments.embeddings.terms import ATTRIBUTE_GROUPS, TERM_GROUPS

MIN_TERM_COUNT = 50
NEIGHBOUR_COUNT = 100
TERM_NEIGHBOUR_COUNT = 10
MAX_MATCHED_SETS = 20
MAX_FREQUENCY_RATIO = 2  # between a term and its matched word


class Query(NamedTuple):
    """The words to look up in every embedding of one corpus."""

    words: pd.DataFrame  # group, lemma, word, also_means, count, used
    matched_sets: Sequence[Sequence[str]]  # each has one word for each used LGBTQ+ term

    def get_used_words(self, group: str) -> list[str]:
        """Return the words of `group` that are frequent enough to be averaged."""
        if group == "matched":
            return [word for words in self.matched_sets for word in words]
        return self.words.loc[self.words["used"] & (self.words["group"] == group), "word"].tolist()

    def get_listed_words(self, *groups: str) -> list[str]:
        """Return all words of `groups`, whatever their frequency."""
        return self.words.loc[self.words["group"].isin(groups), "word"].tolist()


def build_query(words: pd.DataFrame, frequencies: pd.Series, seed: int) -> Query:
    """Mark the usable `words`, and draw the matched sets.

    `frequencies` is indexed by the vocabulary. `words["count"]` is NaN where it is unknown.
    """
    is_rare = words["group"].isin(TERM_GROUPS) & (words["count"] < MIN_TERM_COUNT)
    words = words.assign(used=words["word"].isin(frequencies.index) & ~is_rare)
    terms = words.loc[words["used"] & (words["group"] == "lgbtq"), "word"]
    candidates = frequencies.drop(words["word"], errors="ignore")
    return Query(words, _draw_matched_sets(frequencies[terms], candidates, seed))


def filter_query(query: Query, period_counts: Iterable[pd.Series]) -> Query:
    """Restrict `query` to the words that are usable in every period."""
    words, is_used = query.words, query.words["used"]
    for counts in period_counts:
        is_rare = words["group"].isin(TERM_GROUPS) & (words["word"].map(counts) < MIN_TERM_COUNT)
        is_used = is_used & ~is_rare & words["word"].isin(select_vocabulary(counts).index)
    is_term_kept = is_used[words["used"] & (words["group"] == "lgbtq")].tolist()
    matched_sets = [list(compress(each, is_term_kept)) for each in query.matched_sets]
    return Query(words.assign(used=is_used), matched_sets)


def measure_embeddings(
    embeddings: Iterable[tuple[Sample, Vectors, Query]], counts: Mapping[str, int] | pd.Series
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the manifest and details of a record. The first embedding must be the main one.

    The manifest has one row for each embedding and word, with its mean cosine to each group. The
    words are those of the query, and the LGBTQ+ terms' neighbours there and in the main embedding.
    """
    tables: list[pd.DataFrame] = []
    details: dict[str, Any] = {"trainings": {}}
    for sample, vectors, query in embeddings:
        groups = (*TERM_GROUPS, "matched", *ATTRIBUTE_GROUPS)
        cosines = {g: vectors.compute_mean_cosines(query.get_used_words(g)) for g in groups}
        terms, stigma_words = query.get_listed_words(*TERM_GROUPS), query.get_listed_words("stigma")
        neighbours = _find_group_neighbours(vectors, query, cosines)
        details["trainings"][sample.name] = {
            "nearest": {group: lists[0] for group, lists in neighbours.items()},
            "stigma_neighbours": {
                group: float(np.mean([len(set(words) & set(stigma_words)) for words in lists]))
                for group, lists in neighbours.items()
            },
            "kind": sample.kind,
            "terms": query.get_used_words("lgbtq"),
        }
        if not tables:
            details["term_neighbours"] = {
                term: nearest[:TERM_NEIGHBOUR_COUNT]
                for term in terms
                if term in vectors.indices
                for nearest in [_find_nearest(vectors, vectors.compute_mean_cosines([term]), terms)]
            }
        words = [*neighbours.get("lgbtq", [[]])[0], *(tables[0]["word"] if tables else ()), *terms]
        words += query.get_used_words("matched") + query.get_used_words("everyday")
        rows = vectors.find_rows(dict.fromkeys(words))
        table = pd.DataFrame({group: values[rows] for group, values in cosines.items()})
        table.insert(0, "word", pd.array([vectors.words[row] for row in rows], dtype="str"))
        tables.append(table.assign(training=sample.name, count=table["word"].map(counts)))
    return pd.concat(tables, ignore_index=True), details


def _find_group_neighbours(
    vectors: Vectors, query: Query, cosines: Mapping[str, np.ndarray]
) -> dict[str, list[list[str]]]:
    """Return one neighbour list for each group that has any, and one for each matched set."""
    terms = query.get_listed_words(*TERM_GROUPS)
    neighbours = {
        group: [_find_nearest(vectors, cosines[group], terms + query.get_listed_words(group))]
        for group in (*TERM_GROUPS, "everyday")
    }
    neighbours["matched"] = [
        _find_nearest(vectors, vectors.compute_mean_cosines(words), [*terms, *words])
        for words in query.matched_sets
    ]
    return {group: lists for group, lists in neighbours.items() if lists and lists[0]}


def _find_nearest(vectors: Vectors, cosines: np.ndarray, excluded: Sequence[str]) -> list[str]:
    distances = -cosines
    distances[vectors.find_rows(excluded)] = np.nan
    count = min(NEIGHBOUR_COUNT, int(np.isfinite(distances).sum()))
    if not count:
        return []
    rows = np.argpartition(distances, count - 1)[:count]
    return [vectors.words[row] for row in rows[np.argsort(distances[rows], kind="stable")]]


def _draw_matched_sets(terms: pd.Series, candidates: pd.Series, seed: int) -> list[list[str]]:
    """Return disjoint sets of `candidates`, with one word of similar frequency for each term."""
    # The shuffle breaks ties in frequency.
    candidates = candidates.iloc[np.random.default_rng(seed).permutation(len(candidates))]
    log_frequencies = np.log(candidates.to_numpy(dtype=float))
    matched_sets: list[list[str]] = []
    while len(terms) and len(candidates) and len(matched_sets) < MAX_MATCHED_SETS:
        words = []
        for target in np.log(terms.to_numpy(dtype=float)):
            index = int(np.abs(log_frequencies - target).argmin())
            if abs(log_frequencies[index] - target) > np.log(MAX_FREQUENCY_RATIO):
                return matched_sets
            words.append(candidates.index[index])
            log_frequencies[index] = np.inf
        matched_sets.append(words)
    return matched_sets
