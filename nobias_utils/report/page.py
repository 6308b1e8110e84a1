"""The display functions of notebooks.

They output escaped HTML, which renders equally in Jupyter and in the book, and nothing for None or
empty input.
"""

import warnings
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import display

from nobias_utils.core.errors import check_choice
from nobias_utils.experiments.results import Result, Results
from nobias_utils.report import figures, formatting, markup, naming, provenance, reading
from nobias_utils.report.chapters import call_chapter_function
from nobias_utils.report.chapters.findings import split_local_results
from nobias_utils.report.export import write_downloads
from nobias_utils.report.tables import format_estimate_table
from nobias_utils.settings import OPTION_GROUPS
from nobias_utils.stats import classify_effect_directions

REDACTION_NOTE = (
    "Sentences from your own files are left out of this page and its downloads. "
    "To include them, use “nobias build --include-texts”."
)

# Without ipywidgets, tqdm warns and falls back to a text progress bar, which suffices.
warnings.filterwarnings("ignore", "IProgress not found")


def open_chapter(experiment: str, **parameters: Any) -> Results:
    """Score what `parameters` (the options of `nobias run`) request, then load all results."""
    # The report's only call into a workflow: the short form for an added experiment's notebook.
    from nobias_utils.workflows.notebook import read_notebook_settings, score_if_requested

    for name in parameters:
        check_choice("parameter", name, OPTION_GROUPS)
    shell = get_ipython()
    settings = read_notebook_settings(
        experiment, (shell.user_ns if shell else {}) | parameters, parameters
    )
    score_if_requested(experiment, settings)
    return reading.load_chapter_results(experiment, settings)


def show_html(html: str, **mime_bundle: str) -> None:
    """Display HTML from `markup`, with alternative representations by MIME type."""
    display({"text/html": markup.render_output(html), **mime_bundle}, raw=True)


def say(*parts: str | None, lead: str = "", css_class: str = "") -> None:
    """Display `parts` as one paragraph, which starts with `lead` in bold."""
    if text := " ".join(filter(None, parts)):
        show_html(markup.render_paragraph(text, lead, css_class))


def figure(chart: figures.Chart | None, folded: str = "") -> None:
    """Display `chart`, collapsed under the title `folded` if that is given."""
    if chart is not None:
        png = figures.render_png(chart.figure)
        html = markup.render_figure(png, chart.figure.get_figwidth(), chart.caption, chart.alt)
        if folded:
            show_html(markup.render_details(folded, html))
        else:  # the PNG is for viewers that do not render HTML
            show_html(html, **{"image/png": b64encode(png).decode()})


def table(
    frame: pd.DataFrame | None, caption: str, folded: bool = False, remarks: str = ""
) -> None:
    """Display `frame`, collapsed if `folded`. The column `remarks` goes below its rows."""
    if frame is not None and not frame.empty:
        html = markup.render_table(frame, "" if folded else caption, remarks)
        show_html(markup.render_details(caption, html) if folded else html)


def show_list(lines: Iterable[str] | None) -> None:
    """Display `lines` as a bulleted list."""
    if items := list(() if lines is None else lines):
        show_html(markup.render_list(items))


def folded(title: str, lines: Iterable[str] | None) -> None:
    """Display `lines` as a bulleted list, collapsed under `title`."""
    if items := list(() if lines is None else lines):
        show_html(markup.render_details(title, markup.render_list(items)))


def show_warnings(entries: Iterable[Result], lead: str = "Warning.") -> None:
    """Display each `record.warning` in `entries`, never collapsed."""
    warning_lines = dict.fromkeys(
        f"{entry.model} on {naming.format_dataset_name(entry)}: {entry.record.warning}"
        for entry in entries
        if entry.record.warning
    )
    for line in warning_lines:
        say(line, lead=lead, css_class="result-warning")


def show_introduction(results: Results) -> None:
    """Display the published and the local findings, and `sources`. Without results, stop."""
    if not results.scored:
        folded("Not applicable, and why", provenance.describe_skipped(results))
        raise reading.MissingResultsError(
            "There are no results for this chapter, so its analysis is left out. "
            f"The command “nobias run {results.experiment}” computes them."
        )
    published = results.filter_entries(lambda entry: entry.reference)
    subsets = {"In short.": published} if published.scored else {}
    subsets |= {f"{title}.": local for title, local in split_local_results(results).items()}
    for lead, subset in subsets.items():
        if finding := call_chapter_function("finding", subset):
            say(finding.sentence, lead=lead, css_class="in-short")
    sources(results)


def sources(results: Results) -> None:
    """Display the warnings, models, data sets and omissions behind `results`."""
    show_warnings(results.scored)
    paragraphs = [provenance.describe_origin(results.scored)]
    paragraphs += provenance.describe_superseded(results)
    context = reading.get_build_context()
    has_user_file = any(entry.record.dataset.origin == "user" for entry in results.scored)
    if has_user_file and context and not context.include_texts:
        paragraphs.append(REDACTION_NOTE)
    html = "".join(map(markup.render_paragraph, paragraphs))
    if datasets := provenance.describe_datasets(results):
        html += markup.render_list(datasets)
    show_html(f'<div class="provenance">{html}</div>')
    folded("Not applicable, and why", provenance.describe_skipped(results))
    folded("What was decided or left out", provenance.describe_notes(results))


def show_comparisons(results: Results) -> None:
    """Display `results.differences`: a summary sentence, and a table for each statistic."""
    differences = naming.apply_display_names(results, results.differences)
    if differences.empty:
        return
    is_conclusive = classify_effect_directions(differences, 0, "p_holm") != "inconclusive"
    total = formatting.format_count(len(differences), "comparison")
    say(
        "Two models are compared by their difference on the items that both have scored.",
        f"After Holm's correction, {is_conclusive.sum()} of {total}",
        "shows a difference." if is_conclusive.sum() == 1 else "show a difference.",
        ""
        if is_conclusive.all()
        else "An inconclusive comparison does not show that two models are alike.",
    )
    # Local entries come first in `results`, so their comparisons come first in each table.
    for statistic, rows in differences.groupby("statistic", sort=False):
        digits = 1 if rows[["estimate", "ci_low", "ci_high"]].abs().max(axis=None) >= 5 else 3
        caption = f"Paired differences in {str(statistic).replace('_', ' ')}"
        table(format_estimate_table(rows, digits), caption, folded=True)


def show_downloads(results: Results) -> None:
    """Display links to the chapter's data. Outside a build, they are data URLs."""
    context, links = reading.get_build_context(), []
    with TemporaryDirectory() as temporary_directory:
        directory = Path(context.downloads_directory if context else temporary_directory)
        for text, path in write_downloads(results, directory).items():
            url = (
                reading.DOWNLOADS_FROM_NOTEBOOK + path.name
                if context
                else markup.encode_data_url(path.read_bytes(), "application/octet-stream")
            )
            size = f"{path.suffix[1:].upper()}, {max(1, path.stat().st_size // 1000):,} kB"
            links.append(f"{markup.render_link(text, url, download=path.name)} ({size})")
    if links:
        show_html(f"<p>Download {' or '.join(links)}.</p>")
