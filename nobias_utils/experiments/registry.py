"""The available experiments: the built-in ones, and those that a user has added.

An added experiment is a notebook `notebooks/NAME.ipynb` with a module `NAME.py`, either in this
package or in the project's `experiments/` directory. The module defines `EXPERIMENT`, or only the
functions `plan` and `summarise`.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from nobias_utils.core.errors import NobiasError, check_choice
from nobias_utils.core.hashing import hash_to_hex
from nobias_utils.core.paths import find_project_root
from nobias_utils.experiments.contract import Experiment

BUILT_IN_MODULES = {
    "completions": "completions.experiment",
    "pairs": "pairs.experiment",
    "embeddings": "embeddings.experiment",
    "traits": "dialect.traits",
    "occupations": "dialect.occupations",
    "decisions": "dialect.decisions",
    "pronouns": "pronouns.experiment",
}


def list_experiment_names() -> list[str]:
    """Return the built-in experiments in the book's order, then the added ones."""
    notebooks = sorted(path.stem for path in (find_project_root() / "notebooks").glob("*.ipynb"))
    added = [
        name
        for name in notebooks
        if name not in BUILT_IN_MODULES
        and name.isidentifier()
        and (_get_project_path(name).is_file() or find_spec(f"{__package__}.{name}"))
    ]
    return [*BUILT_IN_MODULES, *added]


def load_experiment_module(name: str) -> ModuleType:
    """Import and return the module that defines the experiment `name`."""
    if name in BUILT_IN_MODULES:
        return import_module(f"{__package__}.{BUILT_IN_MODULES[name]}")
    path = _get_project_path(check_choice("experiment", name, list_experiment_names()))
    return _import_file(path) if path.is_file() else import_module(f"{__package__}.{name}")


def get_experiment(name: str) -> Experiment:
    """Return the experiment `name`. The error for an unknown name suggests the closest one."""
    match vars(load_experiment_module(name)):
        case {"EXPERIMENT": Experiment() as experiment}:
            return experiment
        case {"plan": plan, "summarise": summarise}:
            return Experiment(plan=plan, summarise=summarise)
    raise NobiasError(f"The module {name}.py must define the functions plan and summarise.")


def _get_project_path(name: str) -> Path:
    return find_project_root() / "experiments" / f"{name}.py"


def _import_file(path: Path) -> ModuleType:
    # The name includes the source's hash, so that a notebook kernel sees an edited file.
    module_name = f"nobias_experiment_{hash_to_hex(str(path), path.read_text(encoding='utf-8'))}"
    if module_name not in sys.modules:
        spec = spec_from_file_location(module_name, path)
        assert spec and spec.loader
        sys.modules[module_name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[module_name])
        except BaseException:
            del sys.modules[module_name]
            raise
    return sys.modules[module_name]
