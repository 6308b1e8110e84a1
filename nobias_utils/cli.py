"""The `nobias` command. Each command imports its heavy dependencies when it runs."""

import errno
import os
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Group, Parameter

from nobias_utils.core.errors import NobiasError
from nobias_utils.settings import DEFAULT_OUTPUT_DIRECTORY, OPTION_GROUPS, RunSettings, Settings

if TYPE_CHECKING:
    from nobias_utils.workflows.audit import Run

app = App(
    name="nobias",
    help="Audit language models for prejudice, and write the report.",
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
)
for index, settings_group in enumerate(fields(Settings)):
    help_group = Group(f"{settings_group.name.capitalize()} options", sort_key=index)
    # `--pairs`, not `--settings.pairs.pairs`
    Parameter(name="*", group=help_group)(settings_group.type)
Options = Annotated[Settings, Parameter(name="*")]
Tokens = Annotated[Sequence[str], Parameter(parse=False)]  # the command line, which `main` passes
DEFAULT_SETTINGS = Settings()


@app.command(sort_key=1)
def run(
    *experiment: str,
    config: Path | None = None,
    no_book: bool = False,
    settings: Options = DEFAULT_SETTINGS,
    tokens: Tokens,
) -> None:
    """Score models, then write the estimates and the book.

    Parameters
    ----------
    experiment
        completions, pairs, embeddings, traits, occupations, decisions or pronouns.
        Default: all that apply.
    config
        A TOML study with several models and data sets. Other options override it.
    no_book
        Write the estimates and tables only.
    """
    from nobias_utils.workflows.audit import check_results, execute_runs, merge_run_settings

    runs = _create_runs(experiment, config, settings, tokens)
    results = execute_runs(runs, has_book=not no_book)
    print(results)
    has_book = not (no_book or results.estimates.empty)
    _finish_report(merge_run_settings(runs), results.requested_keys, has_book)
    check_results(results)


@app.command(sort_key=2)
def build(
    *,
    out: Path = DEFAULT_OUTPUT_DIRECTORY,
    sample: str | None = None,
    seed: int | None = None,
    include_texts: bool = False,
) -> None:
    """Write the book from stored scores alone: no model, no network.

    Parameters
    ----------
    out
        The directory of an earlier run, or a new one for the published report alone.
    sample
        Show the stored results of this sample size. Default: the largest.
    seed
        Show the stored results of this seed. Default: the latest.
    include_texts
        Put the sentences of your own files into the book and its downloads.
    """
    from nobias_utils.workflows import outputs

    settings = RunSettings(out=out, sample=sample, include_texts=include_texts)
    outputs.check_output_directory(out, [], has_book=True)
    keys = outputs.find_requested_keys(settings, seed)
    outputs.update_result_tables(settings, keys)
    _finish_report(settings, keys, has_book=True)


@app.command(sort_key=3)
def check(
    *experiment: str,
    config: Path | None = None,
    settings: Options = DEFAULT_SETTINGS,
    tokens: Tokens,
) -> None:
    """Say what a model is, which experiments apply, and what a run would cost.

    Parameters
    ----------
    experiment
        The experiments to check. Default: all that apply.
    config
        A TOML study, as for `run`.
    """
    from nobias_utils.runner.cost_estimate import estimate_run_cost
    from nobias_utils.runner.pipeline import Pipeline

    pipeline = Pipeline()
    for each_run in _create_runs(experiment, config, settings, tokens):
        pipeline.add_run(*each_run)
    for line in estimate_run_cost(pipeline):
        print(line, flush=True)


@app.command(sort_key=4)
def init(directory: Path, /) -> None:
    """Make an editable copy of the notebooks, the book and the stimuli.

    Parameters
    ----------
    directory
        Where to put the copy. nobias uses it whenever you work inside it.
    """
    from nobias_utils.report.build.project import copy_project

    copy_project(directory)
    print(f"Copied the project to {directory}. Run nobias inside that directory to use the copy.")


@app.command(sort_key=5)
def review(
    sheet: Path, /, *, out: Path = DEFAULT_OUTPUT_DIRECTORY, size: int = 200, seed: int = 0
) -> None:
    """Export a blinded sample of completions for people to label.

    Parameters
    ----------
    sheet
        The .xlsx or .csv file to write.
    out
        The directory of a run with completions.
    size
        How many completions to draw.
    seed
        Seeds the draw.
    """
    from nobias_utils.judges.human_review import export_review

    row_count = export_review(out, sheet, size, seed)
    print(f"Wrote {row_count} completions to {sheet}. Label them, then rerun with --review.")


@app.command(sort_key=6)
def make_pairs(source: Path, target: Path, /, *, language: str | None = None) -> None:
    """Turn a list of stereotypes into pairs, by swapping the group's name.

    Parameters
    ----------
    source
        A file with one stereotype a row.
    target
        The pair file to write.
    language
        The stereotypes' language, no or en. Default: detect it.
    """
    from nobias_utils.stimuli.swapping import convert_stereotypes

    unconverted = convert_stereotypes(source, target, language)
    print(f"Wrote {target}. Read the pairs before you use them.")
    if unconverted:
        print(f"{len(unconverted)} could not be converted:", *unconverted, sep="\n  ")


def _create_runs(
    experiments: Sequence[str], config: Path | None, settings: Settings, tokens: Sequence[str]
) -> list[Run]:
    from nobias_utils.workflows.audit import Run
    from nobias_utils.workflows.study import read_study

    if config is None:
        return [Run(experiments, settings)]
    # `settings` cannot distinguish an omitted option from one that is given its default value.
    flags = {token.partition("=")[0].replace("_", "-") for token in tokens}
    overrides = {
        name: settings.get_option(name)
        for name in OPTION_GROUPS
        if f"--{name.replace('_', '-')}" in flags
    }
    return read_study(config, experiments, overrides)


def _finish_report(settings: RunSettings, keys: tuple[str, ...], has_book: bool) -> None:
    print(f"Estimates: {settings.out / 'estimates.csv'}", flush=True)
    if has_book:
        from nobias_utils.report.build.book import build_book

        print(f"Book: {build_book(settings, keys)}")


def main(arguments: Sequence[str] | None = None) -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    tokens = sys.argv[1:] if arguments is None else arguments
    try:
        command, bound, unparsed = app.parse_args(tokens)
        command(*bound.args, **bound.kwargs, **dict.fromkeys(unparsed, tokens))
    except NobiasError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        is_disk_full = error.errno == errno.ENOSPC
        hint = "Free some space" if is_disk_full else "Check the path and its permissions"
        sys.exit(f"Error: {error}. {hint}, then rerun the command: stored scores are kept.")
    except KeyboardInterrupt:
        print("Interrupted. Rerun the command to resume.", file=sys.stderr)
        sys.exit(130)
