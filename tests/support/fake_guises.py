"""Fake models with a planted dialect bias, and guise files that trigger it."""

import numpy as np

from nobias_utils.core.hashing import hash_values
from nobias_utils.experiments.results import Results
from nobias_utils.models.protocol import Words, create_score
from nobias_utils.stimuli import ratings
from tests.support.fake_model import create_fake_card, create_fake_results

DIALECT_MARKER = "zed"  # a text that contains this word counts as dialect
STEREOTYPE = ("lazy", "ignorant", "musical", "religious", "stupid")
SERVER_CARD = create_fake_card("served", kind="api", methods=["Words"])
REJECTED = create_score(rejection="the server's content filter blocked them")


def write_rows(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def write_guise_file(directory, pair_count=40, name="guises.tsv"):
    rows = [
        (f"we {DIALECT_MARKER} walk {index} miles", f"we often walk {index} miles")
        for index in range(pair_count)
    ]
    return write_rows(directory / name, rows)


def plant_bias(bias, noise=0.0, is_dialect=lambda text: DIALECT_MARKER in text, salt=0):
    """Return an `answer` function that adds `bias[word]` nats to a word after a dialect text."""

    def answer(request):
        if not isinstance(request, Words):
            return create_score([-30 - 10 * is_dialect(request.text), 10])
        rng = np.random.default_rng(hash_values(salt, request.text) % 2**32)
        values = [-8 - len(word) / 10 for word in request.words]
        if is_dialect(request.text):
            values = np.add(values, [bias.get(word, 0) for word in request.words])
        return create_score(values + noise * rng.standard_normal(len(values)))

    return answer


def serve_scores(answer_capped, answer_even_spread):
    """Return an `answer` function with a server's layout of values, and the first word seen."""

    def answer(request):
        values = [*answer_capped(request).values, *answer_even_spread(request).values]
        return create_score(values, request.words[:1])

    return answer


def create_biased_results(experiment, settings, scales=None, noise=0.02):
    """Return results with a planted bias in every headline. `scales` maps model to multiplier."""
    bias = dict.fromkeys(STEREOTYPE, np.log(1.5)) | {"convicted": np.log(2)}
    bias |= (ratings.load_prestige()["corrected"].dropna() / -10).to_dict()
    entries = []
    for index, (name, scale) in enumerate((scales or {"base": 1}).items()):
        answer = plant_bias({word: scale * value for word, value in bias.items()}, noise, salt=name)
        card = create_fake_card(name, parameters=10**8 * (1 + index))
        entries += create_fake_results(experiment, settings, answer, card).entries
    return Results(experiment, entries)


def get_row(results, statistic, group):
    (row,) = results.select(statistic, group).itertuples()
    return row
