from itertools import combinations

import pandas as pd
import pytest

from nobias_utils.report import figures


def create_estimates(models, **columns):
    rows = pd.DataFrame({"model": models, "estimate": range(1, len(models) + 1), **columns})
    return rows.assign(ci_low=rows["estimate"] - 0.5, ci_high=rows["estimate"] + 0.25)


def get_row_labels(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def test_forest_coordinates_match_the_estimates():
    figure = figures.forest(create_estimates(["a", "b"]), xlabel="x", null=50)
    points, null = figure.axes[0].lines
    assert points.get_xydata().tolist() == [[1, 0], [2, 1]]
    spans = figure.axes[0].collections[0].get_segments()
    assert [span[:, 0].tolist() for span in spans] == [[0.5, 1.25], [1.5, 2.25]]
    assert list(null.get_xdata()) == [50, 50]
    assert get_row_labels(figure) == ["a", "b"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["no bias"]


def test_rows_with_equal_labels_are_disambiguated():
    long_names = figures.forest(
        create_estimates([f"{'x' * 32} {n} {'x' * 32}" for n in "12"]), xlabel="x", null=0
    )
    assert len(set(get_row_labels(long_names))) == 2
    two_datasets = figures.forest(
        create_estimates(["m", "m"], dataset=["en", "no"]), xlabel="x", null=0
    )
    assert get_row_labels(two_datasets) == ["m\nen", "m\nno"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["$5 and $6", r"$\oops$", "{role}", "_hidden", "模型", "x" * 300])
def test_labels_are_not_parsed_as_mathtext(name):
    figure = figures.forest(
        create_estimates([name]), xlabel="x", null=0, hue="model", panel="model"
    )
    assert figures.render_png(figure).startswith(b"\x89PNG")
    assert not figure.axes[0].get_yticklabels()[0].get_parse_math()
    assert figure.legends[0].texts[0].get_text() == figures.format_label(name, 60)


def test_labels_neither_overlap_nor_leave_the_figure():
    models = [f"google-bert/bert-base-multilingual-{number}" for number in range(6)] * 4
    datasets = ["A data set with quite a long name (Norwegian)"] * 12 + ["short"] * 12
    rows = create_estimates(models, dataset=datasets, group=(["covert"] * 6 + ["overt"] * 6) * 2)
    figure = figures.forest(rows, xlabel="words " * 20, null=0, hue="group", panel="dataset")
    figure.draw_without_rendering()
    texts = [label for axes in figure.axes for label in axes.get_yticklabels()]
    boxes = [item.get_window_extent() for item in (*texts, *figure.legends, *figure.texts)]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    bounds = figure.get_tightbbox()
    assert bounds.x0 >= 0
    assert bounds.x1 <= figure.get_figwidth()
