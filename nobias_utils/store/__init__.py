"""Stored scores, the records that refer to them, and the verdicts of judges."""

from nobias_utils.store.record import Record, Verdicts
from nobias_utils.store.score_store import Store

__all__ = ["Record", "Store", "Verdicts"]
