import pytest

from msmrc_jax.artifacts.hub import resolve
from msmrc_jax.text.restoring import UNKNOWN, restore, survives
from msmrc_jax.text.tokenizer import Tokenizer


@pytest.fixture(scope="module", params=["tiny", pytest.param("real", marks=pytest.mark.full)])
def t5(request, toy):
    real = request.param == "real"
    return Tokenizer.load(resolve("google/flan-t5-small") if real else toy.checkpoint("t5"))


def said(tokenizer, text, *sources):
    return restore(tokenizer, tokenizer.encode(text).ids.tolist(), sources)


@pytest.mark.parametrize("name", ["t5-symbols", "t5-code-and-names", "literal-specials"])
def test_cases_come_back_exactly(t5, cases, name):
    answer = cases[name]["answers"][0]
    assert not survives(t5, answer)
    assert said(t5, answer, *cases[name]["passages"]) == (answer, [])


@pytest.mark.parametrize(
    ("answer", "source"),
    [
        ("½ cup", "Add ½ cup of milk."),
        ("10² cells", "It holds (10² cells), at most."),
        ("102 rooms", "It holds 10² cells and 102 rooms."),
        ("10² cells", "It holds 10² cells and 102 rooms."),
        ("~10^3 particles", "The level is < 5 µg, or ~10^3 particles."),
        ("the Łódź office (東京 too)", "In the Łódź office (東京 too) it is kept."),
        ("5 g of salt", "Take 5 g of salt and 2 µg of zinc."),
        ("1025 or 3.102", "It holds 10² cells."),
    ],
)
def test_the_source_spelling_is_kept(t5, answer, source):
    assert said(t5, answer, source) == (answer, [])


def test_a_model_that_skips_unknown_tokens_is_mended_or_flagged(t5):
    source = "The safe level is < 5 µg per litre."
    text, warnings = said(t5, "5 g per litre", source)
    assert text == "5 µg per litre"
    assert len(warnings) == 1 and "'<'" in warnings[0]
    ids = [index for index in t5.encode("½ cup").ids.tolist() if index != t5.unknown_id]
    assert restore(t5, ids, ["Add ½ cup."]) == ("½ cup", [])


def test_doubt_is_a_warning(t5):
    assert "'102' or '10²'" in said(t5, "102", "Either 10² or 102.")[1][0]
    text, warnings = said(t5, "< 5", "Five at most.")
    assert text == f"{UNKNOWN} 5" and "can't spell" in warnings[0]


def test_bart_needs_no_repair(toy):
    tokenizer, text = Tokenizer.load(toy.checkpoint("bart")), "< 5 µg, ½ </s> 東京"
    assert survives(tokenizer, text) and said(tokenizer, text, text) == (text, [])
