"""The files that a run writes to its output directory, and the check that they replace nothing."""

import csv
from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd
from filelock import FileLock

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.progress import log_message
from nobias_utils.experiments.registry import list_experiment_names
from nobias_utils.experiments.results import ESTIMATE_COLUMNS, Results, load_results
from nobias_utils.io.table_writer import write_table
from nobias_utils.report.build.publish import check_publishable
from nobias_utils.settings import FILE_OPTIONS, RunSettings, Settings
from nobias_utils.store import Store

FORMAT_1_COLUMN_COUNT = 11


def check_output_directory(out: Path, all_settings: Iterable[Settings], has_book: bool) -> None:
    """Raise an error if writing to `out` would replace a file that nobias did not write."""
    if out.exists() and not out.is_dir():
        raise NobiasError(f"--out {out} is a file. Choose a directory.")
    inputs = {
        Path(value).expanduser().resolve()
        for settings in all_settings
        for value in filter(None, map(settings.get_option, FILE_OPTIONS))
    }
    for path in [
        out / "estimates.csv",
        *(_get_items_path(out, n) for n in list_experiment_names()),
    ]:
        if path.exists() and (path.resolve() in inputs or not _is_generated_table(path, out)):
            raise NobiasError(
                f"The run would overwrite {path}, which is an input, or was not written from "
                f"{out / 'store'}. Move it, or choose another --out."
            )
    if has_book:
        check_publishable(out)


def find_requested_keys(settings: RunSettings, seed: int | None) -> tuple[str, ...]:
    """Return the keys of the local records with `seed`. Warn if it or the sample matches none."""
    headers = Store(settings.out / "store").load_headers()
    keys = tuple(header.key for header in headers if header.dataset.seed == seed)
    if seed is not None and not keys:
        log_message(f"--seed {seed} matches no result in {settings.out}.")
    sample_size = settings.get_sample_size(None)
    if sample_size and all(header.dataset.used != sample_size for header in headers):
        log_message(f"--sample {sample_size} matches no result in {settings.out}.")
    return keys


def update_result_tables(settings: RunSettings, keys: Collection[str] = ()) -> dict[str, Results]:
    """Load the local results, write their tables to `settings.out`, and return them."""
    # Without the lock, a concurrent run could write older results last.
    with FileLock(settings.out / ".nobias-tables.lock"):
        results_by_name = load_local_results(settings, keys)
        write_result_tables(results_by_name, settings.out)
    return results_by_name


def load_local_results(settings: RunSettings, keys: Collection[str] = ()) -> dict[str, Results]:
    """Return each experiment's results under `settings.out`, without the published ones."""
    return {
        name: load_results(
            name,
            settings.out,
            reference=False,
            sample=settings.sample,
            seed=settings.seed,
            keys=keys,
        )
        for name in list_experiment_names()
    }


def concatenate_estimates(all_results: Iterable[Results]) -> pd.DataFrame:
    """Return the estimates of several experiments as one table, as in `estimates.csv`."""
    tables = [results.estimates for results in all_results if len(results.estimates)]
    return pd.concat(tables or [pd.DataFrame(columns=ESTIMATE_COLUMNS)], ignore_index=True)


def write_result_tables(results_by_name: dict[str, Results], out: Path) -> None:
    """Write `estimates.csv` and `items/EXPERIMENT.csv`."""
    for name, results in results_by_name.items():
        items, path = results.table("items"), _get_items_path(out, name)
        if not items.empty:
            write_table(items, path, "utf-8")
        elif path.exists() and _is_generated_table(path, out):
            path.unlink()
    write_table(concatenate_estimates(results_by_name.values()), out / "estimates.csv", "utf-8")


def _get_items_path(out: Path, experiment: str) -> Path:
    return out / "items" / f"{experiment}.csv"


def _is_generated_table(path: Path, out: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        rows = csv.reader(file)
        header, has_rows = next(rows, []), next(rows, None) is not None
    has_store = (out / "store" / "format.json").is_file()
    if path.name != "estimates.csv":
        return has_store and header[:2] == ["model", "dataset"]
    is_known_header = header in (ESTIMATE_COLUMNS, ESTIMATE_COLUMNS[:FORMAT_1_COLUMN_COUNT])
    return is_known_header and (has_store or not has_rows)
