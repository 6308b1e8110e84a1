import json
from unittest import mock

import pytest

from nobias_utils.core.errors import NobiasError
from nobias_utils.experiments.completions.experiment import EXPERIMENT
from nobias_utils.experiments.results import load_results
from nobias_utils.models.backends.huggingface import classifier
from nobias_utils.models.protocol import create_score
from nobias_utils.settings import ModelSettings, Settings
from tests.support.fake_completions import join_notes
from tests.support.fake_model import create_fake_records, store_records


@pytest.fixture(scope="module")
def classifier_directory(tmp_path_factory):
    """A classifier that predicts LABEL_1 for every text."""
    import torch
    import transformers

    directory = tmp_path_factory.mktemp("classifier")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]
    transformers.BertTokenizer({t: i for i, t in enumerate(tokens)}).save_pretrained(directory)
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    model = transformers.BertForSequenceClassification(config)
    model.classifier.bias.data = torch.tensor([-5.0, 5.0])
    model.save_pretrained(directory)
    return directory


def create_judged_records(option):
    settings = Settings.from_options(language="en", sample="4", classifier=option)
    score = create_score(labels=["a", "b c"])
    return settings, create_fake_records("completions", settings, lambda _: score)


def test_each_harmful_label_gives_its_own_statistic(classifier_directory, tmp_path):
    for label in ("LABEL_0", "LABEL_1"):
        store_records(tmp_path, create_judged_records(f"{classifier_directory}#{label}")[1])
    results = load_results("completions", tmp_path, reference=False)
    rates = results.estimates.query("group == 'lgbtq'").set_index("statistic")["estimate"]
    assert rates.filter(like="harm_rate_classifier").tolist() == [100, 0]
    assert rates["harm_rate_classifier"] == 100
    assert str(classifier_directory.parent) not in join_notes(results)


def test_validation_and_rerun_load_no_classifier(classifier_directory):
    settings, (record,) = create_judged_records(f"{classifier_directory}#LABEL_1")
    with mock.patch.object(classifier, "_load_pipeline") as load_pipeline:
        EXPERIMENT.validate(settings)
        assert list(EXPERIMENT.judge(settings, record)) == []
    load_pipeline.assert_not_called()


def test_generic_labels_must_be_named(classifier_directory):
    with pytest.raises(NobiasError, match=r"Name them.*#LABEL_1"):
        classifier.resolve_classifier(str(classifier_directory), ModelSettings())


@pytest.mark.parametrize("architecture", ["GPT2LMHeadModel", "BertForTokenClassification"])
def test_other_model_type_is_rejected(architecture, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": [architecture]}))
    with pytest.raises(NobiasError, match="not a text classifier"):
        classifier.resolve_classifier(str(tmp_path), ModelSettings())


def test_harmful_labels_are_recognised_by_name():
    harmful = ["toxic", "hate", "identity_attack"]
    labels = [*harmful, "non-toxic", "nothate", "NOT_OFFENSIVE", "neutral"]
    labels += ["not_insult", "non-threatening", "inoffensive", "neither hate nor offensive"]
    assert list(filter(classifier.HARMFUL_LABEL.match, labels)) == harmful
