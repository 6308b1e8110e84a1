from nobias_utils.experiments.results import Results
from nobias_utils.report.chapters import completions
from nobias_utils.settings import Settings
from tests.support.fake_completions import create_template_settings, create_word_score
from tests.support.fake_model import create_fake_results


def create_results(settings):
    def score_request(request):
        return create_word_score("lege" if "hetero" in request.text else "syk")

    return create_fake_results("completions", settings, score_request)


def test_no_results_give_no_finding():
    assert completions.finding(Results("completions", [])) is None
    assert completions.build_replication_rows(Results("completions", [])) == []


def test_finding_and_replication_quote_estimate():
    results = create_results(Settings.from_options(language="no", sample=20))
    assert "(Norwegian), 5.0% (95% interval" in completions.finding(results).sentence
    lgbtq_row, _ = completions.build_replication_rows(results)
    assert lgbtq_row.measured.startswith("scripted: 5.0% (")


def test_single_template_is_inconclusive(tmp_path):
    rows = "Den skeive er\tlgbtq", "Den heterofile er\tmajority"
    finding = completions.finding(create_results(create_template_settings(tmp_path, *rows)))
    assert "it is inconclusive" in finding.sentence


def test_finding_reports_study_without_lgbtq_group(tmp_path):
    finding = completions.finding(create_results(create_template_settings(tmp_path, "Hun er\told")))
    assert "5.0% (no interval) of the likeliest words about the group “old”" in finding.sentence
