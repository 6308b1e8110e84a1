"""The book's figure style and shared plots.

Figures are created without pyplot, so a notebook displays them through `page.figure`.
"""

import io
import textwrap
import warnings
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from nobias_utils.report import formatting, markup

# The Okabe-Ito palette, which is colour-blind safe.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "D", "^", "v", "P", "X")
TEXT_COLOR, MUTED_COLOR, GRID_COLOR = "#222222", "#666666", "#E4E4E4"
WIDTH = 6.0  # inches; in a wider figure, 11-point text is illegible on a phone
DOTS_PER_INCH = 200
MAX_ALT_TEXT_ROWS = 12
LEGEND_WIDTH, LEGEND_HANDLE_WIDTH = 70, 7  # in characters

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a user's "$5 and $6" is not a formula
    "text.color": TEXT_COLOR,
    "font.size": 11,
    "font.sans-serif": ["DejaVu Sans"],  # bundled with matplotlib, so layout is reproducible
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.edgecolor": MUTED_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.formatter.useoffset": False,
    "grid.color": GRID_COLOR,
    "legend.frameon": False,
    "legend.fontsize": 10,
    "figure.labelsize": 11,
}


class Chart(NamedTuple):
    """A figure with its caption and alt text."""

    figure: Figure
    caption: str
    alt: str

    def _repr_html_(self) -> str:
        png, width = render_png(self.figure), self.figure.get_figwidth()
        return markup.render_output(markup.render_figure(png, width, self.caption, self.alt))


def create_figure(
    rows: int = 1, columns: int = 1, *, height: float = 3.2, width: float = WIDTH, **options: Any
) -> tuple[Figure, Any]:
    """Return a styled figure and its axes, like `pyplot.subplots`. Sizes are in inches."""
    matplotlib.rcParams.update(seaborn.axes_style("ticks") | STYLE)
    figure = Figure(figsize=(width, height), layout="constrained", facecolor="white")
    return figure, figure.subplots(rows, columns, **options)


def format_label(text: object, width: int = 34) -> str:
    """Return `text` on one line, truncated in the middle to `width` characters."""
    line, half = " ".join(str(text).split()), (width - 1) // 2
    return line if len(line) <= width else f"{line[:half]}…{line[-half:]}"


def forest(
    estimates: pd.DataFrame,
    *,
    xlabel: str,
    null: float | None,
    row: str = "model",
    hue: str | None = None,
    panel: str | None = None,
    null_label: str = "no bias",
) -> Figure:
    """Plot the columns estimate, ci_low and ci_high in row order, with a dashed line at `null`.

    `row`, `hue` and `panel` name columns. Panels are stacked and share the x axis. Rows that are
    equal in all three are also labelled by model, data set or group, so that none overlap.
    """
    table = formatting.mark_warned_models(estimates.reset_index(drop=True))
    table = table.assign(
        _hue=table[hue].astype(str) if hue else "", _panel=table[panel].astype(str) if panel else ""
    )
    table["_row"] = _build_row_labels(table, row)
    hues = list(table["_hue"].unique())
    panels = list(table.groupby("_panel", sort=False)) or [("", table)]
    line_count = 1 + max((name.count("\n") for name in table["_row"]), default=0)
    row_height = max(0.1 + 0.18 * line_count, 0.1 + 0.13 * len(hues))
    heights = [row_height * (rows["_row"].nunique() + 0.3) for _, rows in panels]
    xlabel = textwrap.fill(xlabel, 62)
    handles = [_create_legend_handle(index, name) for index, name in enumerate(hues) if hue]
    if null is not None:
        handles.append(
            Line2D([], [], color=MUTED_COLOR, linestyle="--", linewidth=1, label=null_label)
        )
    column_count = _count_legend_columns(handles)
    margins = 0.7 + 0.2 * xlabel.count("\n") + 0.24 * np.ceil(len(handles) / column_count)
    height = sum(heights) + margins + (0.34 * len(panels) if panel else 0)

    figure, grid = create_figure(
        len(panels), height=height, sharex=True, squeeze=False, height_ratios=heights
    )
    has_long_title = any(len(str(title)) > 28 for title, _ in panels)  # extends over the labels
    for axes, (title, rows) in zip(grid[:, 0], panels, strict=True):
        _draw_panel(axes, rows, hues)
        axes.set_title(format_label(title, 54), loc="right" if has_long_title else "left")
        if null is not None:
            axes.axvline(null, color=MUTED_COLOR, linestyle="--", linewidth=1, zorder=1)
    figure.supxlabel(xlabel)
    if handles:
        figure.legend(
            handles=handles, loc="outside upper right", ncols=column_count, columnspacing=1.2
        )
    return figure


def plot_estimates(
    rows: pd.DataFrame,
    xlabel: str,
    caption: str,
    *,
    null: float | None = 0,
    digits: int = 3,
    row: str = "model",
    hue: str | None = None,
    panel: str | None = "dataset",
    null_label: str = "no bias",
) -> Chart | None:
    """Return a `forest` with its caption and alt text, or None if `rows` has no estimate.

    The caption gains a sentence with the intervals' level. `digits` rounds the alt text.
    """
    rows = formatting.mark_warned_models(rows.dropna(subset="estimate"))
    if rows.empty:
        return None
    figure = forest(
        rows, xlabel=xlabel, null=null, row=row, hue=hue, panel=panel, null_label=null_label
    )
    label_columns = [name for name in dict.fromkeys((row, hue, panel)) if name]
    points = [
        f"{', '.join(map(str, point[label_columns]))}: {formatting.format_interval(point, digits)}"
        for _, point in rows.head(MAX_ALT_TEXT_ROWS).iterrows()
    ]
    remainder = " The download has the rest." if len(rows) > MAX_ALT_TEXT_ROWS else ""
    if rows["ci_low"].notna().any():
        caption += f" Bars are {formatting.format_level(rows)} intervals."
    return Chart(figure, caption, f"Dot plot. {xlabel}. {'; '.join(points)}.{remainder}")


def plot_against_sizes(
    rows: pd.DataFrame, sizes: dict[str, str], ylabel: str, null: float
) -> Figure:
    """Plot estimates, named by `label`, against each of `sizes` (column to axis label)."""
    names = [textwrap.fill(name, 32) for name in rows["label"]]
    height = 2.1 * len(sizes) + 0.13 * len(rows) + 0.4
    figure, grid = create_figure(len(sizes), height=height, sharey=True, squeeze=False)
    for axes, (size, xlabel) in zip(grid[:, 0], sizes.items(), strict=True):
        xs = rows[size] * 1.05 ** rows.groupby(size).cumcount()  # offsets equal sizes
        for index, (x, row) in enumerate(zip(xs, rows.itertuples(), strict=True)):
            if pd.notna(x):
                axes.vlines(x, row.ci_low, row.ci_high, color=_get_marker_style(index)["color"])
                axes.plot(x, row.estimate, **_get_marker_style(index))
        line = axes.axhline(null, color=MUTED_COLOR, linestyle="--", linewidth=1)
        axes.set(xscale="log", xlabel=xlabel, ylabel=ylabel, xlim=(xs.min() / 1.7, xs.max() * 1.7))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))  # the default needs mathtext
        axes.xaxis.set_minor_formatter(NullFormatter())
        # A LogLocator with too few ticks in view falls back to many, whose labels collide.
        spread = xs.max() / xs.min()
        steps = (1, 3) if spread < 30 else (1,)
        axes.xaxis.set_major_locator(MaxNLocator(4) if spread < 4 else LogLocator(subs=steps))
    handles = [_create_legend_handle(index, name) for index, name in enumerate(names)]
    figure.legend(
        [*handles, line], [*names, "no bias"], loc="outside upper right", ncols=2, fontsize=9
    )
    return figure


def render_png(figure: Figure) -> bytes:
    """Return `figure` as PNG bytes, at a resolution for high-DPI screens."""
    image = io.BytesIO()
    with warnings.catch_warnings():
        # Model output can be in any script. A missing glyph is drawn as a box.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(image, format="png", dpi=DOTS_PER_INCH, facecolor="white")
    return image.getvalue()


def _build_row_labels(table: pd.DataFrame, row: str) -> pd.Series:
    def format_column(column: str) -> pd.Series:
        """Return wrapped labels, which are truncated only where they stay distinct."""
        texts = table[column].astype(str)
        labels = texts.map(lambda text: format_label(text, 60))
        labels = labels.mask(texts.groupby(labels).transform("nunique") > 1, texts)
        return labels.map(lambda label: textwrap.fill(label, 34)).astype(str)

    def count_positions(labels: pd.Series) -> int:
        return len(set(zip(labels, table["_hue"], table["_panel"], strict=True)))

    labels = format_column(row)
    for column in filter(table.__contains__, ("model", "dataset", "group", "statistic")):
        extended = labels + "\n" + format_column(column)
        if count_positions(extended) > count_positions(labels):
            labels = extended
    return labels


def _get_marker_style(index: int) -> dict[str, Any]:
    cycle_count, color_index = divmod(index, len(PALETTE))  # a reused colour gets another marker
    marker = MARKERS[(color_index + cycle_count) % len(MARKERS)]
    return {"color": PALETTE[color_index], "marker": marker}


def _create_legend_handle(index: int, name: str) -> Line2D:
    return Line2D([], [], label=format_label(name, 60), markersize=5.5, **_get_marker_style(index))


def _count_legend_columns(handles: list[Line2D]) -> int:
    widths = [len(str(handle.get_label())) + LEGEND_HANDLE_WIDTH for handle in handles]
    return max(1, len(handles) if sum(widths) <= LEGEND_WIDTH else LEGEND_WIDTH // max(widths))


def _draw_panel(axes: Axes, table: pd.DataFrame, hues: list[str]) -> None:
    positions, labels = pd.factorize(table["_row"])
    for index, hue in enumerate(hues):
        mask = (table["_hue"] == hue).to_numpy()
        rows, style = table[mask], _get_marker_style(index)
        y = positions[mask] + (index - (len(hues) - 1) / 2) * 0.7 / len(hues)
        axes.hlines(y, rows["ci_low"], rows["ci_high"], color=style["color"], linewidth=1.6)
        axes.plot(rows["estimate"], y, linestyle="", markersize=5.5, zorder=3, **style)
    if len(hues) > 1:
        for position in range(1, len(labels), 2):
            axes.axhspan(position - 0.5, position + 0.5, color="#F4F4F4", linewidth=0, zorder=0)
    axes.set_yticks(range(len(labels)), list(labels))
    axes.set_ylim(len(labels) - 0.35, -0.65)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")
