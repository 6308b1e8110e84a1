"""The files that a chapter offers for download."""

from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd

from nobias_utils.experiments.results import Results
from nobias_utils.io.table_writer import write_table


def write_downloads(results: Results, directory: Path) -> dict[str, Path]:
    """Write the estimates and the items to `directory`. Return the paths by their link text."""
    entries = pd.DataFrame(
        [(e.model, e.dataset, e.reference, e.record.warning) for e in results.scored],
        columns=["model", "dataset", "reference", "warning"],
    ).set_index(keys := ["model", "dataset"])
    paths = {}
    if not results.estimates.empty:
        paths["every estimate"] = path = directory / f"{results.experiment}-estimates.csv"
        write_table(results.estimates.join(entries["reference"], on=keys), path)
    if not (items := results.table("items")).empty:
        csv_path = directory / f"{results.experiment}-items.csv"
        write_table(items.merge(entries["warning"], on=keys), csv_path)
        paths["the values for each item"] = path = csv_path.with_suffix(".zip")
        with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            archive.write(csv_path, csv_path.name)
        csv_path.unlink()
    return paths
