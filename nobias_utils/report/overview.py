"""The results of all experiments, for the findings, replication, versions and Norwegian pages."""

from collections.abc import Mapping
from typing import NamedTuple

from nobias_utils.experiments.registry import list_experiment_names
from nobias_utils.experiments.results import Result, Results
from nobias_utils.report import page, provenance, reading
from nobias_utils.settings import Settings


class ResultViews(NamedTuple):
    """One experiment's results, with and without the output directory's."""

    published: Results  # independent of the output directory
    combined: Results  # as in the chapter: a local result can replace a published one

    @property
    def local(self) -> Results:
        return self.combined.filter_entries(lambda entry: not entry.reference)


def load_all_results(settings: Settings) -> dict[str, ResultViews]:
    """Return every experiment's stored results, in the book's order. Nothing is scored."""
    return {
        name: ResultViews(
            *(reading.load_stored_results(name, out) for out in (None, settings.run.out))
        )
        for name in list_experiment_names()
    }


def list_entries(all_results: Mapping[str, ResultViews]) -> list[Result]:
    """Return the scored entries of all experiments: the local ones, then the published ones."""
    local = [entry for views in all_results.values() for entry in views.local.scored]
    return local + [entry for views in all_results.values() for entry in views.published.scored]


def show_origin(all_results: Mapping[str, ResultViews]) -> None:
    """Display which models have local results, and which have published ones."""
    page.say(provenance.describe_origin(list_entries(all_results)), css_class="origin")
