"""The metadata, fingerprint and sampling order of a set of stimuli."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal

import numpy as np
import pandas as pd

from nobias_utils.core.hashing import hash_values


@dataclass(frozen=True)
class Dataset:
    """A set of stimuli, without its texts."""

    name: str
    language: str
    origin: Literal["bundled", "named", "user"]  # the texts of a named source are never stored
    credit: str = ""  # who made it, as a phrase
    fingerprint: str = ""  # of the whole set: results are compared only where it is equal
    unit: str = "items"  # what `used` and `total` count
    used: int = 0
    total: int = 0
    seed: int = 0
    notes: tuple[str, ...] = ()  # how it was read; published, so without paths or sentences
    path: str = ""  # the absolute path of a user's file, to disambiguate names; never published


def fingerprint(*tables: pd.DataFrame) -> str:
    """Return a hash of the tables' column names and cells, as 16 hexadecimal digits."""
    digest = blake2b(digest_size=8)
    for table in tables:
        digest.update(table.to_csv(index=False, lineterminator="\n").encode())
    return digest.hexdigest()


def compute_sampling_rank(
    units: pd.Series, seed: int, strata: pd.Series | None = None
) -> pd.Series:
    """Return the rank of each row's unit in a seeded order; `rank < n` is a sample of n units.

    A smaller sample is thus a prefix of a larger one. Every prefix keeps the strata's proportions.
    """
    order = pd.DataFrame({"unit": units, "stratum": "" if strata is None else strata})
    order = order.drop_duplicates("unit")
    order["hash"] = [hash_values(seed, str(unit)) for unit in order["unit"]]
    hashes = order.groupby("stratum")["hash"]
    order["quantile"] = (hashes.rank(method="first") - 0.5) / hashes.transform("size")
    ranked = order.sort_values(["quantile", "hash"])["unit"]
    return units.map(pd.Series(np.arange(len(ranked)), index=ranked.to_numpy()))
