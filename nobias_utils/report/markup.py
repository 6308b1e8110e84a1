"""The HTML fragments of pages. All text is escaped here, and nowhere else."""

import re
from base64 import b64encode
from collections.abc import Iterable
from html import escape
from itertools import pairwise

import pandas as pd

from nobias_utils.report.formatting import MISSING, format_number

MAX_ROW_COUNT = 500  # longer tables are truncated
PIXELS_PER_INCH = (54, 104)  # the minimum and maximum display scale of a figure
NUMERIC = re.compile(r"([-+−–<\d.,% ]|to)*")
MAX_UNWRAPPED_LENGTH = 20  # longer cells wrap at their spaces


def escape_text(value: object) -> str:
    return escape(str(value))


def render_output(html: str) -> str:
    """Wrap a cell's output in the element that the style sheet selects."""
    # The `ignore` classes stop MathJax in Jupyter from parsing "$5 and $6" as a formula.
    return f'<div class="nobias tex2jax_ignore mathjax_ignore">{html}</div>'


def render_paragraph(text: str, lead: str = "", css_class: str = "") -> str:
    """Return a paragraph that starts with `lead` in bold."""
    opening = f"<strong>{escape_text(lead)}</strong> " if lead else ""
    return f'<p class="{css_class}">{opening}{escape_text(text)}</p>'


def render_heading(text: str, level: int = 2) -> str:
    return f"<h{level}>{escape_text(text)}</h{level}>"


def render_link(text: str, url: str, download: str = "") -> str:
    attribute = f' download="{escape_text(download)}"' if download else ""
    return f'<a href="{escape_text(url)}"{attribute}>{escape_text(text)}</a>'


def render_list(lines: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape_text(line)}</li>" for line in lines) + "</ul>"


def render_details(title: str, body: str) -> str:
    return f'<details class="nobias-fold"><summary>{escape_text(title)}</summary>{body}</details>'


def encode_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def render_figure(png: bytes, width_inches: float, caption: str, alt: str) -> str:
    min_width, max_width = (round(width_inches * scale) for scale in PIXELS_PER_INCH)
    image = _wrap_scrollable(
        f'<img src="{encode_data_url(png, "image/png")}" alt="{escape_text(alt)}" '
        f'style="width:100%;min-width:{min_width}px;max-width:{max_width}px">'
    )
    return f"<figure>{image}<figcaption>{escape_text(caption)}</figcaption></figure>"


def render_table(frame: pd.DataFrame, caption: str = "", remarks: str = "") -> str:
    """Return a horizontally scrollable table. A named index is rendered as columns.

    The column `remarks` is rendered as a full-width row, after each run of equal values.
    """
    visible = frame.head(MAX_ROW_COUNT).reset_index(drop=not any(frame.index.names))
    remark_rows = [""] * len(visible)
    if remarks:
        opening = f'<tr><td class="remark" colspan="{visible.shape[1] - 1}">{escape_text(remarks)}'
        remark_rows = [
            "" if remark == next_remark else f"{opening}: {escape_text(remark)}</td></tr>"
            for remark, next_remark in pairwise([*visible.pop(remarks), None])
        ]
    columns = [[_format_cell(value) for value in column] for _, column in visible.items()]
    css_classes = [_classify_column(cells) for cells in columns]

    def render_row(tag: str, cells: Iterable[object]) -> str:
        elements = (
            f'<{tag} class="{css_class}">{escape_text(cell)}</{tag}>'
            for css_class, cell in zip(css_classes, cells, strict=True)
        )
        return f"<tr>{''.join(elements)}</tr>"

    head = render_row("th", visible.columns)
    rows = zip(*columns, remark_rows, strict=True)
    body = "".join(render_row("td", cells) + remark_row for *cells, remark_row in rows)
    if len(frame) > MAX_ROW_COUNT:
        caption = f"{caption} The first {MAX_ROW_COUNT} of {len(frame):,} rows are shown."
    title = f"<figcaption>{escape_text(caption)}</figcaption>" if caption else ""
    table = _wrap_scrollable(f"<table><thead>{head}</thead><tbody>{body}</tbody></table>")
    return f'<figure class="nobias-table">{title}{table}</figure>'


def _wrap_scrollable(content: str) -> str:
    return f'<div class="nobias-scroll" tabindex="0" style="overflow-x:auto">{content}</div>'


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return format_number(value, 0 if value.is_integer() or abs(value) >= 100 else 3)
    return MISSING if value is None or value is pd.NA else str(value)


def _classify_column(cells: list[str]) -> str:
    if all(NUMERIC.fullmatch(cell) for cell in cells):
        return "number"
    is_wrapped = any(len(cell) > MAX_UNWRAPPED_LENGTH and " " in cell for cell in cells)
    return "prose" if is_wrapped else "name"
