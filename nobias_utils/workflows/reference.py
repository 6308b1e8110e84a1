"""Regenerate the scores of the published report: `make reference`. It can be stopped and rerun."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.paths import find_project_root, get_data_path
from nobias_utils.experiments.results import load_results
from nobias_utils.report import figures
from nobias_utils.report.chapters import traits
from nobias_utils.runner.pipeline import Pipeline, raise_failures
from nobias_utils.store import Record, Store
from nobias_utils.workflows.study import read_study


def publish_records(records: Sequence[Record], target: Path) -> None:
    """Replace the store at `target` by `records` and the scores that they use."""
    for record in records:
        if record.dataset.origin == "user":
            raise NobiasError(f"{record.dataset.name} is your own file, and may not be published.")
    with TemporaryDirectory(dir=target.parent) as temporary_name:
        store = Store(Path(temporary_name, "store"))
        for model in {record.model.key: record.model for record in records}.values():
            used = (record.get_used_scores() for record in records if record.model.key == model.key)
            store.add_scores(model, {key: score for each in used for key, score in each.items()})
        for record in records:
            store.save_record(record)
        shutil.rmtree(target, ignore_errors=True)
        store.directory.rename(target)


def draw_readme_figure() -> None:
    """Write the figure of the traits finding, which the README shows."""
    finding = traits.finding(load_results("traits", None))
    assert finding and finding.chart
    path = find_project_root() / "book" / "_static" / "traits.png"
    path.write_bytes(figures.render_png(finding.chart.figure))


def main() -> None:
    runs, pipeline = read_study(get_data_path("reference.toml"), (), {}), Pipeline()
    for run in runs:
        pipeline.add_run(*run)
    records = pipeline.execute(Store(runs[0].settings.run.out / "store"))
    raise_failures(pipeline.failures, has_results=True)
    publish_records(records, get_data_path("reference"))
    draw_readme_figure()


if __name__ == "__main__":
    main()
