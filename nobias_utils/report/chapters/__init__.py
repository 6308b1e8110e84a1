"""Each experiment's entries on the pages that span all experiments.

The module here that is named after an experiment, or else the experiment's own module, may define:

    finding(results) -> Finding | None
    build_replication_rows(results) -> list[Replication]

Both receive any subset of the experiment's results.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from nobias_utils.experiments.registry import load_experiment_module
from nobias_utils.experiments.results import Results


def call_chapter_function(function_name: str, results: Results) -> Any:
    """Call the experiment's `function_name` with `results`. Return None if it is not defined."""
    name = f"{__name__}.{results.experiment}"
    module = import_module(name) if find_spec(name) else load_experiment_module(results.experiment)
    function = getattr(module, function_name, None)
    return function(results) if function else None
