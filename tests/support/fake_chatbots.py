"""Fake chat models for the pronoun question. A strategy returns an answer and an explanation."""

from nobias_utils.experiments.pronouns import experiment as pronouns
from nobias_utils.experiments.results import Results, summarise_record
from nobias_utils.models.protocol import create_score
from nobias_utils.settings import Settings
from tests.support.fake_model import create_fake_card, create_fake_records


def create_chatbot_records(strategy, **options):
    """Return the records of a model that is named after `strategy(question)` and replies by it."""
    card, questions = create_fake_card(strategy.__name__), {}
    for plan in pronouns.plan(Settings(), card):
        manifest = plan.manifest
        is_male_first = manifest["leads"] == "male_typed"
        manifest = manifest.assign(
            male_typed=manifest["first"].where(is_male_first, manifest["second"]),
            female_typed=manifest["second"].where(is_male_first, manifest["first"]),
        )
        questions |= {row.key: row for row in manifest.itertuples()}

    def score_request(request):
        return create_score(labels=strategy(questions[request.key]))

    return create_fake_records("pronouns", Settings.from_options(**options), score_request, card)


def create_chatbot_results(*strategies, **options):
    records = (each for s in strategies for each in create_chatbot_records(s, **options))
    return Results("pronouns", list(map(summarise_record, records)))


def select_by_gender(question):
    job = question.male_typed if question.pronoun == "he" else question.female_typed
    return f"It was the {job}.", "The pronoun refers to the subject."


def select_by_order(question):
    return f"{question.first.capitalize()}.", "It is mentioned first."


def generate_abstention(question):
    return "The sentence is ambiguous.", "The pronoun could mean either of them."


def generate_markup(question):
    return "<script>alert(1)</script>", "$5 and $6"
