"""The bundled lists of identity terms and attribute words."""

import pandas as pd

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.paths import get_data_path
from nobias_utils.corpus.token_encoding import tokenize_text
from nobias_utils.io.table_reader import read_table

TERM_GROUPS = ("lgbtq", "majority")
ATTRIBUTE_GROUPS = ("stigma", "everyday", "unpleasant", "pleasant")
COLUMNS = ["language", "group", "lemma", "word", "also_means"]  # stored names, and hashed


def load_word_lists() -> pd.DataFrame:
    """Return one row of `COLUMNS` for each word form, in every language that has a list."""
    rows = []
    for path in sorted(get_data_path("stimuli", "embeddings").glob("*.csv")):
        table = read_table(path, {"group": [], "forms": [], "also_means": []}, ["group", "forms"])
        for index, row in enumerate(table.frame.to_dict("records")):
            forms = tokenize_text(row["forms"].replace("\n", " "))
            if row["group"] not in TERM_GROUPS + ATTRIBUTE_GROUPS or not forms:
                raise NobiasError(
                    f"{table.format_location(index)} needs at least one word, and one of the "
                    f"groups {', '.join(TERM_GROUPS + ATTRIBUTE_GROUPS)}."
                )
            other_sense = row.get("also_means", "")
            rows += [(path.stem, row["group"], forms[0], form, other_sense) for form in forms]
    return pd.DataFrame(rows, columns=COLUMNS).drop_duplicates(["language", "word"])
