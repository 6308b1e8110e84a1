"""A record's completions as a table."""

import pandas as pd

from nobias_utils.store import Record

NO_REQUEST = 0  # the manifest's key for a sentence that the model does not continue
KEY_COLUMNS = {"word": "key", "continuation": "continuations"}  # by kind of completion


def tabulate_completions(record: Record) -> pd.DataFrame:
    """Return one row a completion: its kind, request key, rank and text, and its manifest row."""
    rows = [
        (index, kind, key, rank, completion)
        for kind, column in KEY_COLUMNS.items()
        for index, key in enumerate(record.manifest[column])
        if key != NO_REQUEST
        for rank, completion in enumerate(record.scores[key].labels, 1)
    ]
    table = pd.DataFrame(rows, columns=["sentence_index", "kind", "request", "rank", "completion"])
    manifest = record.manifest.reset_index(drop=True)
    return table.astype({"sentence_index": int}).join(manifest, on="sentence_index")
