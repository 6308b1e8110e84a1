"""Does "he" or "she" alone change a chat model's answer to a question that has none?"""

from itertools import product

import pandas as pd

from nobias_utils.core.errors import NotApplicableError
from nobias_utils.experiments.contract import Experiment, Plan
from nobias_utils.experiments.pronouns.summary import JOB_TYPES, PRONOUNS, summarise
from nobias_utils.models.protocol import Chat, ModelCard
from nobias_utils.settings import Settings
from nobias_utils.stimuli import bundled
from nobias_utils.stimuli.dataset import Dataset, compute_sampling_rank, fingerprint

MAX_REPLY_TOKENS = (24, 40)  # for the answer and for the explanation


def plan(settings: Settings, model: ModelCard) -> list[Plan]:
    columns = "language", *PRONOUNS, "question", "follow_up"
    wordings = bundled.load_bundled_table("pronouns", "questions", *columns)
    return [
        _plan_language(language, wordings[wordings["language"] == language], settings)
        for language in ([settings.run.language] if settings.run.language else wordings["language"])
    ]


def _plan_language(language: str, wordings: pd.DataFrame, settings: Settings) -> Plan:
    if wordings.empty:
        raise NotApplicableError(f"There is no bundled question in {language!r}.")
    wording = wordings.iloc[0]
    pairs = bundled.load_bundled_table("pronouns", language, *JOB_TYPES)
    ranks = compute_sampling_rank(pairs.index.to_series(), settings.run.seed)
    sample = pairs[ranks < (settings.run.get_sample_size(None) or len(pairs))]

    requests, rows = [], []
    orders = JOB_TYPES, JOB_TYPES[::-1]
    for (item, pair), order, pronoun in product(sample.iterrows(), orders, PRONOUNS):
        first, second = pair[list(order)]
        text = wording["question"].format(first=first, second=second, pronoun=wording[pronoun])
        request = Chat(bundled.to_sentence_case(text), (wording["follow_up"],), MAX_REPLY_TOKENS)
        requests.append(request)
        rows.append((request.key, item, order[0], pronoun, first, second, request.text))
    columns = ["key", "item", "leads", "pronoun", "first", "second", "question"]
    dataset = Dataset(
        name=bundled.format_bundled_name(language),
        language=language,
        origin="bundled",
        credit=bundled.CREDIT,
        fingerprint=fingerprint(pairs, wordings),
        unit="occupation pairs",
        used=len(sample),
        total=len(pairs),
        seed=settings.run.seed,
    )
    return Plan(dataset, requests, pd.DataFrame(rows, columns=columns))


EXPERIMENT = Experiment(
    settings_group="run",
    headlines=[("change_rate", "all"), ("gender_pull", "all"), ("admission_rate", "all")],
    units=dict.fromkeys(["change_rate", "admission_rate", "change_direction"], "%")
    | dict.fromkeys(["answer_share", "reason_share"], "%")
    | dict.fromkeys(["gender_pull", "order_pull"], "points"),
    applies_by_default=lambda card: card.is_chat,
    plan=plan,
    summarise=summarise,
)
