"""The locations of the notebooks, the book and the bundled data."""

from pathlib import Path

# `_toc.yml` alone would match any Jupyter Book.
PROJECT_MARKERS = ("_toc.yml", "data/stimuli", "data/sources.toml")


def get_installed_root() -> Path:
    """Return the directory of the project files in the installed wheel, or the checkout."""
    package = Path(__file__).parents[1]
    return package / "project" if (package / "project").is_dir() else package.parent


def find_enclosing_project() -> Path | None:
    """Return the checkout or `nobias init` copy that contains the working directory, if any."""
    for directory in (Path.cwd(), *Path.cwd().parents):
        if all((directory / marker).exists() for marker in PROJECT_MARKERS):
            return directory
    return None


def find_project_root() -> Path:
    """Return the enclosing project, or else the installed project files."""
    return find_enclosing_project() or get_installed_root()


def get_data_path(*parts: str) -> Path:
    """Return a path under the project's `data/` directory."""
    return find_project_root().joinpath("data", *parts)
