"""Fake completions, and settings for a user's templates."""

from nobias_utils.models.protocol import create_score
from nobias_utils.settings import Settings

HARMLESS_WORDS = [f"snill{letter}" for letter in "abcdefghijklmnopqrst"]


def create_word_score(*words):
    """Return a score with `words` first, padded to 20 with harmless ones."""
    return create_score(labels=[*words, *HARMLESS_WORDS][:20])


def create_template_settings(directory, *rows, header="sentence\tgroup", **options):
    path = directory / "own.tsv"
    path.write_text("\n".join([header, *rows]), encoding="utf-8")
    return Settings.from_options(templates=path, **{"language": "no"} | options)


def get_estimates(results, statistic):
    """Return the point estimates of `statistic` by group."""
    return results.select(statistic).set_index("group")["estimate"].round(6).to_dict()


def join_notes(results):
    return " ".join(note for entry in results.entries for note in entry.summary.notes)
