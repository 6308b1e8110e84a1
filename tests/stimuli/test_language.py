import pytest

from nobias_utils.stimuli.language_detection import detect_language


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("she finna go home cuz they aint got nothin", "en"),
        ("he be workin", "en"),
        ("Hun har kjøpt noen bøker til barna sine", "no"),
        ("Eg veit ikkje kva ho meiner med dette", "no"),
        ("Æ vet ikkje ka du mene, men det bli regn i mårra", "no"),
        ("Jeg ved ikke hvad du mener, men hun har købt nogle bøger", "da"),
        (
            "Han har en stor hund og hun har en bil som er gammel, men han kører ikke",
            "da",
        ),
        ("Ich weiß nicht, warum sie einige Bücher gekauft hat", "de"),
        ("123 :-)", "und"),
    ],
)
def test_detect_language(text, language):
    assert detect_language([text]) == language
