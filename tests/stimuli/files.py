"""Input files for the stimulus tests."""

from pathlib import Path

INPUTS = Path(__file__).parents[1] / "fixtures" / "inputs"


def write_rows(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return path
