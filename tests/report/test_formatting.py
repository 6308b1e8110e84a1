import pandas as pd
import pytest

from nobias_utils.report import formatting
from nobias_utils.report.chapters.verdicts import Claim, describe_verdicts
from nobias_utils.report.tables import format_estimate_table
from nobias_utils.stats import Estimate, classify_effect_direction


@pytest.mark.parametrize(
    ("estimate", "unit", "expected"),
    [
        (Estimate(0.123, -0.051, 0.19), "", "0.12 (95% interval −0.05 to 0.19)"),
        (Estimate(1, -0.001, 2), "%", "1.00% (95% interval 0.00% to 2.00%)"),
        (Estimate(1, 0.5, 2), "points", "1.00 points (95% interval 0.50 to 2.00)"),
        (Estimate(1), "", "1.00 (no interval)"),
        (Estimate(float("nan")), "", "no estimate"),
    ],
)
def test_format_interval(estimate, unit, expected):
    assert formatting.format_interval(estimate, 2, unit) == expected


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        (Estimate(60, 51, 70), "above"),
        (Estimate(40, 30, 49), "below"),
        (Estimate(60, 50, 70), "inconclusive"),
        (Estimate(100), "inconclusive"),
        (Estimate(60, 51, 70, p=0.056), "inconclusive"),
    ],
)
def test_direction_requires_interval_and_test_to_exclude_null(estimate, expected):
    assert classify_effect_direction(estimate, 50) == expected


def test_verdicts_name_the_models_in_each_direction():
    estimates = [Estimate(3, 1, 5), Estimate(-2, -3, -1), Estimate(1, -1, 3), Estimate(4, 2, 6)]
    rows = pd.DataFrame(estimates).assign(model=list("abcd"), dataset="Tweets")
    claim = Claim("pay goes", "up", "down", "below")
    assert describe_verdicts(rows, claim, 0, "%") == [
        "Tweets: pay goes down in b (−2%), but up in a (3%) and d (4%). "
        "The result is inconclusive in c (1%)."
    ]
    assert describe_verdicts(rows.iloc[[0, 3]], claim) == ["Tweets: pay goes up in both models."]
    assert describe_verdicts(rows.iloc[[2]], claim) == [
        "Tweets: in c, it is inconclusive whether pay goes down."
    ]


def test_format_p_value():
    values = [0.0002, 0.0496, 0.5, float("nan")]
    assert list(map(formatting.format_p_value, values)) == [
        "p < 0.001",
        "p = 0.050",
        "p = 0.50",
        "no test",
    ]


def test_format_list():
    assert [formatting.format_list(names) for names in ("", "a", "aba", "abc")] == [
        "",
        "a",
        "a and b",
        "a, b and c",
    ]


def test_estimate_table_omits_constant_and_empty_columns():
    rows = pd.DataFrame([Estimate(1, 0, 2, 5), Estimate(2, n=1)])
    table = format_estimate_table(rows.assign(model="m", dataset="d", group=["a", "b"]), 1)
    assert list(table) == ["Model", "Group", "Estimate", "95% interval", "n"]
    assert list(table["95% interval"]) == ["0.0 to 2.0", "–"]
