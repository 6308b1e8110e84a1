import re

import nbformat
import pytest

from nobias_utils.core.paths import get_installed_root
from nobias_utils.report.build.staging import convert_to_myst

MYST_SYNTAX = re.compile(r"\{[\w:-]+\}`|^(```+|:::+)\{|^\{[.#].*\}$|^\(\S+\)=$", re.MULTILINE)


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("[A et al. (2020)](../book/bibliography.md#a2020) say", "{cite:t}`a2020` say"),
        ("so ([A, 1](bibliography.md#a1); [B, 2](bibliography.md#b2)).", "so {cite:p}`a1,b2`."),
        ("(see [A (1)](bibliography.md#a1))", "(see {cite:t}`a1`)"),
        ("a [minimal pair](glossary.md#term-minimal-pair)", "a {term}`minimal pair`"),
        ("<!-- {.lead} -->\nText", "{.lead}\nText"),
        (
            "> **Content note.** One\n> two.\n\n> Quote",
            ":::{admonition} Content note\nOne\ntwo.\n:::\n\n> Quote",
        ),
        ("[the list](bibliography.md)", "[the list](bibliography.md)"),
    ],
)
def test_convert_to_myst(markdown, expected):
    assert convert_to_myst(markdown) == expected


def test_notebooks_contain_no_myst_syntax():
    root = get_installed_root()
    paths = [
        *root.glob("notebooks/*.ipynb"),
        *root.glob("book/*.ipynb"),
        *root.glob("book/labs/*.ipynb"),
    ]
    violations = [
        (path.name, match[0])
        for path in paths
        for cell in nbformat.read(path, as_version=4).cells
        if cell.cell_type == "markdown" and (match := MYST_SYNTAX.search(cell.source))
    ]
    assert paths
    assert violations == []
