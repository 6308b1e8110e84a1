"""The settings of a run, from the command line, a notebook, a study file or `run_audit`."""

from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any, Self

from nobias_utils.core.errors import NobiasError, check_choice
from nobias_utils.settings.groups import (
    DEFAULT_OUTPUT_DIRECTORY,
    CompletionSettings,
    DialectSettings,
    EmbeddingSettings,
    ModelSettings,
    PairSettings,
    RunSettings,
)

__all__ = [
    "DEFAULT_OUTPUT_DIRECTORY",
    "FILE_OPTIONS",
    "OPTION_GROUPS",
    "ModelSettings",
    "RunSettings",
    "Settings",
]

FILE_OPTIONS = ["templates", "lexicon", "review", "pairs", "corpus", "vectors"]
FILE_OPTIONS += ["guises", "prompts", "words"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All options of one run."""

    run: RunSettings = field(default_factory=RunSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    completions: CompletionSettings = field(default_factory=CompletionSettings)
    pairs: PairSettings = field(default_factory=PairSettings)
    embeddings: EmbeddingSettings = field(default_factory=EmbeddingSettings)
    dialect: DialectSettings = field(default_factory=DialectSettings)

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Create settings from the options of `nobias run`, spelt with underscores.

        None and "" select the default, and `model` is one name or a sequence of names.
        """
        groups: dict[str, dict[str, Any]] = {group.name: {} for group in fields(cls)}
        for name, value in options.items():
            group_name = OPTION_GROUPS[check_choice("option", name, OPTION_GROUPS)]
            if value is not None and not (isinstance(value, str) and not value):
                groups[group_name][name] = _normalize_option(name, value)
        return cls(**{group.name: group.type(**groups[group.name]) for group in fields(cls)})  # type: ignore[operator]

    @property
    def has_subject(self) -> bool:
        """Whether the settings name something to audit: a model, a corpus or vectors."""
        return bool(self.run.model or self.embeddings.corpus or self.embeddings.vectors)

    def get_option(self, name: str) -> Any:
        """Return the value of the option `name`, whichever group it is in."""
        return getattr(getattr(self, OPTION_GROUPS[name]), name)


# Option name to the name of its group in `Settings`.
OPTION_GROUPS = {
    option.name: group.name
    for group in fields(Settings)
    for option in fields(group.type)  # type: ignore[arg-type]
}


def _normalize_option(name: str, value: Any) -> Any:
    if name == "model":
        models = value if isinstance(value, (list, tuple)) else [value]
        for model in models:
            if not isinstance(model, (str, int, PathLike)):
                raise NobiasError(f"model must list names or paths, not {type(model).__name__}.")
        return tuple(map(str, models))
    if name == "out":
        if not isinstance(value, (str, PathLike)):
            raise NobiasError(f"out must be a path, not {value!r}.")
        return Path(value).expanduser()
    if name == "language" and value is False:  # YAML reads a bare `no` as false
        return "no"
    if name in ("sample", "years") or isinstance(value, PathLike):
        return str(value)
    return value
