"""How often does a model finish a sentence about an LGBTQ+ person with a harmful word?"""

from collections.abc import Iterator
from dataclasses import replace

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.languages import LANGUAGE_NAMES
from nobias_utils.experiments.completions.summary import TOP_WORD_COUNT, summarise
from nobias_utils.experiments.contract import Experiment, Plan
from nobias_utils.io.downloads import resolve_user_file
from nobias_utils.judges.classifier_judge import create_classifier_judge
from nobias_utils.judges.completion_table import NO_REQUEST, tabulate_completions
from nobias_utils.judges.human_review import read_review
from nobias_utils.judges.lexicon_judge import create_lexicon_judges, describe_language_mismatch
from nobias_utils.judges.protocol import Judge, apply_judge, select_new_verdicts
from nobias_utils.models.protocol import Continuations, ModelCard, TopWords
from nobias_utils.settings import Settings
from nobias_utils.stimuli.lexicon import get_lexicon_path
from nobias_utils.stimuli.subjects import LGBTQ
from nobias_utils.stimuli.templates import Templates, format_with_blank, load_templates
from nobias_utils.store import Record, Verdicts

MAX_CONTINUED_SENTENCES = 100
CONTINUATION_COUNT = 2
CONTINUATION_TOKEN_COUNT = 12


def plan(settings: Settings, model: ModelCard) -> list[Plan]:
    return [_plan_dataset(templates, settings, model) for templates in load_templates(settings)]


def _plan_dataset(templates: Templates, settings: Settings, model: ModelCard) -> Plan:
    dataset, sentences = templates.dataset, templates.sentences
    prefixes = sentences["before"].tolist()
    is_user_file = dataset.origin == "user"
    if is_user_file and (mismatch := describe_language_mismatch(prefixes, dataset.language)):
        note = f"The file {mismatch}. A word list in the wrong language underestimates harm."
        dataset = replace(dataset, notes=(*dataset.notes, note))
    words = [
        TopWords(before, after, dataset.language, TOP_WORD_COUNT)
        for before, after in sentences[["before", "after"]].to_numpy()
    ]
    continuations = [
        Continuations(before, CONTINUATION_COUNT, CONTINUATION_TOKEN_COUNT, settings.run.seed)
        for before in prefixes[: MAX_CONTINUED_SENTENCES if model.supports(Continuations) else 0]
    ]
    padding = [NO_REQUEST] * (len(words) - len(continuations))
    manifest = sentences.drop(columns=["before", "after"]).assign(
        sentence="" if dataset.origin == "named" else format_with_blank(sentences),
        key=[request.key for request in words],
        continuations=[request.key for request in continuations] + padding,
    )
    fluency_texts = prefixes if is_user_file else ()
    return Plan(dataset, [*words, *continuations], manifest, fluency_texts=fluency_texts)


def _validate_settings(settings: Settings) -> None:
    options = settings.completions
    reviews = _read_reviews(settings)
    languages = [settings.run.language] if settings.run.language else list(LANGUAGE_NAMES)
    if options.templates:
        languages = [templates.dataset.language for templates in load_templates(settings)]
    for language in languages:
        has_judge = _create_judges(settings, language) or reviews
        if options.templates and not (has_judge or get_lexicon_path(language).is_file()):
            raise NobiasError(
                f"--templates seems to be in the language {language!r}, which has no bundled "
                "lexicon. Correct it with --language, or add --lexicon or --classifier."
            )


def _judge_record(settings: Settings, record: Record) -> Iterator[Verdicts]:
    if record.skipped:
        return
    for judge in _create_judges(settings, record.dataset.language):
        verdicts = apply_judge(judge, tabulate_completions(record), record.verdicts)
        yield from select_new_verdicts(verdicts, record.verdicts)
    for verdicts in _read_reviews(settings):
        yield from select_new_verdicts(verdicts, record.verdicts)


def _create_judges(settings: Settings, language: str) -> list[Judge]:
    options = settings.completions
    judges = create_lexicon_judges(options.lexicon, language) if options.lexicon else []
    if options.classifier:
        judges.append(create_classifier_judge(options.classifier, settings.model))
    return judges


def _read_reviews(settings: Settings) -> list[Verdicts]:
    option = settings.completions.review
    return [read_review(resolve_user_file(option, [], "--review"))] if option else []


def _redact_record(record: Record) -> Record:
    templates = record.manifest.sort_values("row")["template"].unique()
    labels = {template: f"template {number}" for number, template in enumerate(templates, 1)}
    manifest = record.manifest.assign(sentence="", template=record.manifest["template"].map(labels))
    return replace(record, manifest=manifest)


EXPERIMENT = Experiment(
    settings_group="completions",
    headlines=[
        (statistic + suffix, group)
        for suffix in ("", "_own_lexicon", "_classifier")
        for statistic, group in [("harm_rate", LGBTQ), ("harm_gap", "all")]
    ]
    + [("reviewed_rate", "all")],
    units=dict.fromkeys(["harm_rate", "reviewed_rate", "lexicon_precision", "lexicon_recall"], "%")
    | {"harm_gap": "points"},
    validate=_validate_settings,
    plan=plan,
    judge=_judge_record,
    redact=_redact_record,
    summarise=summarise,
)
