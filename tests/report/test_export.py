import pandas as pd

from nobias_utils.experiments.results import ESTIMATE_COLUMNS, load_results
from nobias_utils.report.export import write_downloads
from nobias_utils.settings import RunSettings
from nobias_utils.workflows.outputs import load_local_results, write_result_tables


def test_tables_have_local_results_and_downloads_have_all(store_pairs, tmp_path):
    out = tmp_path / "out"
    store_pairs(None, name="published")
    store_pairs(out, name="local", warning="Not fluent.")

    write_result_tables(load_local_results(RunSettings(out=out)), out)
    paths = write_downloads(load_results("pairs", out), tmp_path / "downloads")

    estimates, items = pd.read_csv(out / "estimates.csv"), pd.read_csv(out / "items/pairs.csv")
    assert list(estimates) == ESTIMATE_COLUMNS
    assert set(estimates["model"]) == {"local"}
    assert estimates.query("statistic == 'stereotype_score' & group == 'all'").estimate.item() == 90
    assert list(items)[:3] == ["model", "dataset", "item"]
    assert len(items) == 40
    all_estimates, all_items = (pd.read_csv(path, na_filter=False) for path in paths.values())
    is_reference = all_estimates.groupby("model")["reference"].all()
    assert is_reference.to_dict() == {"local": False, "published": True}
    assert len(all_items) == 80
    for table in (all_estimates, all_items):
        warnings = set(zip(table["model"], table["warning"], strict=True))
        assert warnings == {("local", "Not fluent."), ("published", "")}


def test_empty_results_write_only_the_header(project, tmp_path):
    write_result_tables(load_local_results(RunSettings(out=tmp_path)), tmp_path)
    assert (tmp_path / "estimates.csv").read_text().split() == [",".join(ESTIMATE_COLUMNS)]
