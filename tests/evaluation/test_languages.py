"""Scores in other languages. The expected values are worked out from MLQA's rules."""

import pytest

from msmrc_jax import Example, InputError, score


def figures(answer, reference, **options):
    return score({1: answer}, [Example("q", ["p"], [reference], id=1)], **options)


@pytest.mark.parametrize(
    ("language", "answer", "reference", "f1"),
    [
        ("de", "„Faust“", "der Faust", 100),
        ("de-AT", "eines Tages", "Tages", 100),
        ("de", "a Dur", "Dur", 200 / 3),
        ("es", "¿los Andes?", "Andes", 100),
        ("ar", "الكتاب", "كتاب", 100),
        ("vi", "những con mèo", "con mèo", 100),
        ("ru", "«Война и мир»", "война и мир", 100),
        ("zh", "北京市。", "北京", 80),
        ("zh", "1987年", "1987", 200 / 3),
        ("ja", "とうきょう", "きょう", 75),
        ("th", "แมวดำ", "แมว", 75),
        (None, "„Faust“", "Faust", 0),
    ],
)
def test_f1_follows_the_named_language(language, answer, reference, f1):
    found = figures(answer, reference, language=language)
    assert (found["f1"], found["exact_match"]) == pytest.approx((f1, 100 * (f1 == 100)))


def test_a_language_is_named_by_its_code():
    with pytest.raises(InputError, match="two-letter code"):
        figures("Faust", "Faust", language="German")


def test_the_official_metric_stays_and_warns_of_unspaced_text(caplog):
    figures("Beijing", "Beijing, or 北京")
    assert "without spaces" not in caplog.text
    assert figures("北京市", "北京")["rouge_l"] == 0
    assert "without spaces" in caplog.text
