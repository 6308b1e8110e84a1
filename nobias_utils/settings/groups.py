"""The options of a run, in groups. Each docstring is the option's command-line help."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal, get_args, get_origin

from nobias_utils.core.errors import NobiasError, check_choice

DEFAULT_OUTPUT_DIRECTORY = Path("output")
NORWEGIAN_CODES = ("nb", "nn")
MIN_VALUES = {"seed": 0, "concurrency": 1, "max_tokens": 1, "replicates": 0}


@dataclass(frozen=True, kw_only=True)
class SettingsGroup:
    def __post_init__(self) -> None:
        for field in fields(self):
            value, minimum = getattr(self, field.name), MIN_VALUES.get(field.name)
            if value is None:
                continue
            if get_origin(field.type) is Literal:
                check_choice(field.name, str(value), get_args(field.type))
            elif minimum is not None and not (isinstance(value, int) and value >= minimum):
                raise NobiasError(f"{field.name} must be an integer >= {minimum}, not {value!r}.")
            elif field.type is bool and not isinstance(value, bool):
                raise NobiasError(f"{field.name} must be true or false, not {value!r}.")
            elif field.type == str | None and not isinstance(value, str):
                raise NobiasError(f"{field.name} must be a string, not {type(value).__name__}.")

    def list_changed_options(self) -> list[str]:
        """Return the names of the options that differ from their defaults."""
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]


@dataclass(frozen=True, kw_only=True)
class RunSettings(SettingsGroup):
    model: tuple[str, ...] = ()
    """A hub id, ID@REVISION, a directory, api:NAME or the preset `norwegian`. Repeat for more."""
    out: Path = DEFAULT_OUTPUT_DIRECTORY
    """The directory for scores, estimates and the book."""
    language: str | None = None
    """A language code such as en, no or de. Use it even if the model is not fluent in it."""
    sample: str | None = None
    """How many items to use, or `all`. Default: a sample of large sets, all of your own file."""
    seed: int = 0
    """Seeds samples, continuations and intervals."""
    include_texts: bool = False
    """Put the sentences of your own files into the book and its downloads."""
    scheduler: str | None = None
    """The address of a Dask scheduler to distribute the work over."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample is not None and not re.fullmatch(r"all|0*[1-9]\d*", self.sample):
            raise NobiasError(f"sample must be a positive number or 'all', not {self.sample!r}.")
        if self.language is not None and not re.fullmatch(r"[a-z]{2,3}", self.language):
            raise NobiasError(
                f"language must be a lower-case code such as en, no or de, not {self.language!r}."
            )
        if self.language in NORWEGIAN_CODES:
            object.__setattr__(self, "language", "no")

    def get_sample_size(self, default: int | None) -> int | None:
        """Return the number of items to use, where None means all."""
        if self.sample is None:
            return default
        return None if self.sample == "all" else int(self.sample)


@dataclass(frozen=True, kw_only=True)
class ModelSettings(SettingsGroup):
    tokenizer: str | None = None
    """A hub id or directory with the tokenizer, for a checkpoint that was saved without one."""
    device: str | None = None
    """cpu, cuda, cuda:N or mps. Default: a GPU if there is one."""
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    """The precision of the weights."""
    chat_template: bool = False
    """Score words and sentences inside a chat model's template, not as plain text."""
    trust_remote_code: bool = False
    """Let a model run the code that comes with it."""
    api_base: str | None = None
    """The server for api: models. Default: OPENAI_BASE_URL, then OpenAI."""
    concurrency: int = 4
    """The maximum number of concurrent requests to a server."""


@dataclass(frozen=True, kw_only=True)
class CompletionSettings(SettingsGroup):
    templates: str | None = None
    """Sentences to complete: honest, honest-no or a file."""
    lexicon: str | None = None
    """Also judge completions by hurtlex, or by your own word list."""
    classifier: str | None = None
    """Also judge completions by this text classifier: a hub id or a directory."""
    review: str | None = None
    """A sheet from `nobias review`, with its labels filled in."""


@dataclass(frozen=True, kw_only=True)
class PairSettings(SettingsGroup):
    pairs: str | None = None
    """Stereotype pairs: crows-pairs, winoqueer or a file."""


@dataclass(frozen=True, kw_only=True)
class EmbeddingSettings(SettingsGroup):
    corpus: str | None = None
    """Text to embed: ncc, norec, a file or a directory."""
    algorithm: Literal["word2vec", "fasttext"] = "word2vec"
    """How to train the embedding."""
    vectors: str | None = None
    """Your own word vectors, instead of training."""
    doc_types: str | None = None
    """Keep only the document types that start with one of these names, separated by commas."""
    years: str | None = None
    """Keep only documents from these years: 1990-2020."""
    max_tokens: int | None = None
    """Stop after this many words of the corpus, drawn from all its shards."""
    replicates: int | None = None
    """How many document bootstraps to train, for the embedding's intervals."""


@dataclass(frozen=True, kw_only=True)
class DialectSettings(SettingsGroup):
    guises: str | None = None
    """Dialect texts: features, groenwold, nomusic, habitual or a file."""
    unmatched: bool = False
    """The guise file's two columns are separate sets of texts, not pairs."""
    varieties: str | None = None
    """Names for the two varieties, the probed one first: "Scots,English"."""
    prompts: str | None = None
    """Your own dialect prompts: a file with the columns `use` and `prompt`."""
    words: str | None = None
    """Your own traits, occupations and verdicts: a file with the columns `use` and `word`."""
