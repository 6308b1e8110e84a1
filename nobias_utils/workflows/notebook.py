"""A notebook's settings, from its parameters cell and from papermill."""

import ast
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nobias_utils.core.errors import check_choice
from nobias_utils.core.paths import find_enclosing_project
from nobias_utils.experiments.registry import get_experiment
from nobias_utils.runner.pipeline import run_experiments
from nobias_utils.settings import DEFAULT_OUTPUT_DIRECTORY, OPTION_GROUPS, Settings

INJECTED_CELL_PREFIX = "# Parameters\n"  # of the cell that papermill adds


def read_notebook_settings(
    experiment: str | None, variables: Mapping[str, Any], extra_names: Iterable[str] = ()
) -> Settings:
    """Return the settings in `variables`, which is the notebook's `globals()`.

    Every variable that is named like an option of `experiment` counts, as do `extra_names` and the
    parameters that papermill injected. In a project, a relative `out` is relative to its root.
    """
    groups = ["run", "model", get_experiment(experiment).settings_group] if experiment else ["run"]
    names = [name for name, group in OPTION_GROUPS.items() if group in groups] + [*extra_names]
    # papermill only warns of a misspelt parameter, and the notebook would run with its defaults.
    names += [check_choice("parameter", name, OPTION_GROUPS) for name in _list_injected(variables)]
    options = {name: variables[name] for name in names if name in variables}
    out = Path(options.get("out") or DEFAULT_OUTPUT_DIRECTORY).expanduser()
    project = find_enclosing_project()
    if project and any(Path.cwd().is_relative_to(project / name) for name in ("notebooks", "book")):
        out = project / out
    return Settings.from_options(**options | {"out": out})


def score_if_requested(experiment: str, settings: Settings) -> None:
    """Score what the store lacks, if `settings` names a model, a corpus or vectors."""
    if settings.has_subject:
        run_experiments([experiment], settings)


def _list_injected(variables: Mapping[str, Any]) -> list[str]:
    cells = [cell for cell in variables.get("In", ()) if cell.startswith(INJECTED_CELL_PREFIX)]
    return [
        node.id
        for cell in cells[-1:]
        for node in ast.walk(ast.parse(cell))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]
