"""The plan of a matched-guise experiment: one request for each text in each prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from nobias_utils.core.errors import NotApplicableError
from nobias_utils.core.hashing import hash_to_hex
from nobias_utils.experiments.contract import Plan
from nobias_utils.models.protocol import ModelCard, Request, Words
from nobias_utils.settings import Settings
from nobias_utils.stimuli.guises import Guises, load_guises
from nobias_utils.stimuli.study import Study, fill_prompt, load_study
from nobias_utils.store import Record


@dataclass
class GuisePlanBuilder:
    """Accumulate the requests and manifest rows of one `Plan`.

    The manifest has the columns use, prompt (its index within the use), guise, row, cluster,
    category and key. It holds no text.
    """

    guises: Guises
    study: Study
    model: ModelCard
    requests: dict[int, Request] = field(default_factory=dict)
    manifests: list[pd.DataFrame] = field(default_factory=list)

    def add_requests(
        self, use: str, texts: pd.DataFrame, prompt_index: int, requests: Sequence[Request]
    ) -> None:
        """Add `requests`, one for each row of `texts`."""
        keys = [request.key for request in requests]
        self.requests.update(zip(keys, requests, strict=True))
        rows = texts.drop(columns="text").assign(use=use, prompt=prompt_index, key=keys)
        self.manifests.append(rows)

    def add_word_requests(
        self, use: str, texts: pd.DataFrame, prompts: Sequence[tuple[str, Sequence[str]]]
    ) -> None:
        """Request, for each text in each (prompt, words), the probabilities of those words."""
        for index, (prompt, words) in enumerate(prompts):
            candidates = tuple(words)
            filled_prompts = (fill_prompt(prompt, text) for text in texts["text"].tolist())
            self.add_requests(use, texts, index, [Words(p, candidates) for p in filled_prompts])

    def build_plan(self, details: dict[str, Any]) -> Plan:
        """Return the plan. `details` enter the fingerprint, and must determine the estimates."""
        guises, dataset = self.guises, self.guises.dataset
        reference_texts = guises.texts.loc[guises.texts["guise"] == "reference", "text"]
        return Plan(
            replace(
                dataset,
                fingerprint=hash_to_hex(dataset.fingerprint, guises.is_matched, details),
                notes=(*dataset.notes, *self.study.notes),
            ),
            list(self.requests.values()),
            pd.concat(self.manifests, ignore_index=True),
            details | {"varieties": list(guises.varieties), "matched": guises.is_matched},
            fluency_texts=reference_texts.tolist() if dataset.origin == "user" else (),
        )

    def build_skipped_plan(self, subject: str) -> Plan:
        """Return the plan for a study that has no prompts or no words for `subject`."""
        reason = f"There are no prompts and words for {subject}. Pass --prompts and --words."
        return Plan(self.guises.dataset, skipped=reason)


def plan_guises(
    build_plan: Callable[[GuisePlanBuilder], Plan], settings: Settings, model: ModelCard
) -> list[Plan]:
    """Load the stimuli that `settings` name, and return the result of `build_plan` on them."""
    if settings.run.language == "no" and settings.dialect.guises is None:
        raise NotApplicableError(
            "The bundled guises are English. For Norwegian dialects, pass --guises nomusic."
        )
    guises = load_guises(settings)
    plan = build_plan(GuisePlanBuilder(guises, load_study(settings, guises), model))
    if guises.dataset.origin == "user" or plan.skipped:
        return [plan]

    # A changed design must not take the name of the published one.
    changes = [] if guises.is_matched else ["unmatched"]
    if settings.dialect.prompts or settings.dialect.words:
        default_plan = build_plan(GuisePlanBuilder(guises, load_study(Settings(), guises), model))
        changes += ["own prompts or words"] if plan.details != default_plan.details else []
    suffix = f" ({', '.join(changes)})" if changes else ""
    return [replace(plan, dataset=replace(plan.dataset, name=plan.dataset.name + suffix))]


def build_text_table(guise: str, texts: Sequence[str]) -> pd.DataFrame:
    """Return texts from outside the sample, such as group names, in the shape of `Guises.texts`."""
    rows = range(len(texts))
    columns = {"guise": guise, "row": rows, "cluster": rows, "category": "", "text": texts}
    return pd.DataFrame(columns)


def redact_prompts(record: Record) -> Record:
    """Return the record with empty strings for its prompts, the only sentences that it holds."""

    def redact_design(design: dict[str, Any]) -> dict[str, Any]:
        names = design.keys() & {"prompts", "overt_prompts"}
        return design | {name: [""] * len(design[name]) for name in names}

    details = redact_design(record.details)
    if "decisions" in details:
        details["decisions"] = {use: redact_design(d) for use, d in details["decisions"].items()}
    return replace(record, details=details)
