"""Clean text from chosen words. In a passage here, the model is sure of what is <marked>."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msmrc_jax import Example, Span, load_config, task_parts
from msmrc_jax.artifacts.metadata import read_metadata
from msmrc_jax.config.answering import SpanDecoding
from msmrc_jax.tasks.scores import PassageScores, PieceScores, Scores
from msmrc_jax.tasks.spans.joining import joined
from msmrc_jax.text.tokenizer import Pieces
from msmrc_jax.text.windows import Passage

SPEC = read_metadata(Path(__file__).parents[1] / "releases/version_2/multispan_export").spec


class Characters:
    """A tokenizer with a piece for each character."""

    def encode(self, text, mid_text=False):
        starts = np.array([index for index, char in enumerate(text) if not char.isspace()])
        return Pieces(starts, starts, starts + 1)


def passage_scores(marked, low=0.001, high=0.99):
    text = re.sub("[<>]", "", marked)
    parts = re.split("[<>]", marked)
    by_character = np.repeat(np.resize([low, high], len(parts)), list(map(len, parts)))
    passage = Passage.read(text, Characters())
    scores = by_character[passage.pieces.starts]
    # A word of which any part is marked is chosen, as a pointer would choose it.
    word_scores = np.where(passage.word_means(scores) > low + 1e-6, high, low)
    return PassageScores(passage.words, word_scores, 0.0, pieces=PieceScores(passage, scores, None))


def compose(*marked, low=0.001, **settings):
    passages = {index: passage_scores(text, low) for index, text in enumerate(marked)}
    example = Example("q", [passage.words.text for passage in passages.values()])
    decoding = SpanDecoding(answer_passages=len(marked), **settings)
    composer = task_parts("multispan").composer(SPEC, decoding, None, None)
    (answer,) = composer.answers([Scores(example, passages)], decoding)
    for span in answer.spans:
        assert example.passages[span.passage][span.start : span.end] == span.text
    return answer


@pytest.mark.parametrize(
    ("marked", "text"),
    [
        ("It has <donkeys,> all rescued<, as well as goats>.", "donkeys, as well as goats"),
        ("It has <donkeys> of all ages<, goats> too.", "donkeys, goats"),
        ("It has <donkeys,> all rescued.", "donkeys"),
        ("Yes<, donkeys> live here.", "donkeys"),
        ("It is <42 metres> deep in all<.>", "42 metres."),
        ("It is <42 metres.> It is dry<.>", "42 metres."),
        ("It is <42 metres -> or so they say.", "42 metres"),
        ("It is <42 metres> deep, and <42 metres> wide.", "42 metres"),
        ("It was built in <1987>.[4] It stands.", "1987"),
        ("Call str.encode(encoding='<utf-8>') on it.", "utf-8"),
        ("It fell to -<5> at night.", "-5"),
        ("It weighs <3>.5 kg in all.", "3.5"),
        ("It is written for <.NET> today.", ".NET"),
        ("It is in <Paris (France>) today.", "Paris (France)"),
        ("It is (in <Paris)> today.", "Paris"),
        ("It is in <Paris (the capital> of a large country in Europe).", "Paris the capital"),
        ('He sang <"Let It Be> at last" there.', "Let It Be"),
        ('He sang <"Let It Be"> there.', '"Let It Be"'),
        ("He sang <the song 'Help>' there.", "the song 'Help'"),
        ("It is <the students' 12\" pipe> over there.", "the students' 12\" pipe"),
        ("It costs five <€> or so.", "€"),
    ],
)
def test_the_text_is_clean(marked, text):
    assert compose(marked).text == text


def test_another_passage_adds_only_what_is_new():
    passages = ["It is <42 metres> deep.", "About <42 Metres.> Or so.", "It is <dry> in summer."]
    assert compose(*passages).text == "42 metres dry"


def test_short_answers_are_listed_with_commas():
    answer = compose("By <Neil Diamond> and then by <Urge Overkill>.", style="short")
    assert answer.text == "Neil Diamond, Urge Overkill"


@pytest.mark.parametrize(
    ("marked", "text"),
    [
        ("Add <a few leaves> of <basil> to it.", "a few leaves of basil"),
        ("It is <the Bank> of the <West> today.", "the Bank of the West"),
        ("It borders <Spain> and <France> too.", "Spain, France"),
        ("It borders <Spain>, <France> and the sea.", "Spain, France"),
        ("It stops at <Saltby,> at <Wrenhaven> and here.", "Saltby, Wrenhaven"),
    ],
)
def test_no_comma_is_put_inside_an_item(marked, text):
    assert compose(marked, style="short").text == text


def test_the_papers_join_whole_words_plainly():
    assert load_config("multispan_full").decode.joining == "plain"
    answer = compose("In <1987>.[4] It has <donkeys,> and more<.>", joining="plain")
    assert answer.text == "1987.[4 donkeys, ."


@pytest.mark.parametrize("low", [0.001, 0.2, 0.5])
def test_a_model_that_is_unsure_everywhere_gives_few_words(low):
    passage = "The well is in the village. It is deep and cold, and nobody uses it."
    answer = compose(passage, low=low)
    assert len(answer.text.split()) == 1 and answer.confidence < 0.2
    assert compose(passage, low=0.9).text == passage


def test_punctuation_alone_is_no_answer():
    assert compose("It is deep<.>").text in ("It", "is", "deep")
    assert compose("<...> ?").text is None


@given(st.lists(st.tuples(st.sampled_from([*"()[],;.“”", "ab", "cd", "7"]), st.booleans())))
def test_any_choice_of_words_gives_clean_text(words):
    marked = "Well " + " ".join(f"<{word}>" if is_chosen else word for word, is_chosen in words)
    answer = compose(marked)
    assert re.search(r"\w", answer.text) and answer.text[0] not in ",;." and answer.text[-1] != ","
    for opener, closer in ("()", "[]", "“”"):
        assert answer.text.count(opener) == answer.text.count(closer)
    edges = [edge for span in answer.spans for edge in (span.start, span.end)]
    assert edges == sorted(edges)


def test_a_span_gives_its_sentence():
    (span,) = compose("It is old. It is <42 metres> deep. It is dry.").spans
    assert span.sentence == "It is 42 metres deep."


@pytest.mark.parametrize(
    ("texts", "as_list", "expected"),
    [
        (["北京", "上海"], False, "北京上海"),
        (["1987", "年"], False, "1987年"),
        (["北京", "上海"], True, "北京、上海"),
        (["北京，", "上海"], True, "北京，上海"),
        (["แมว", "ดำ"], False, "แมวดำ"),
        (["แมว", "หมา"], True, "แมว หมา"),
        (["서울", "부산"], True, "서울, 부산"),
    ],
)
def test_no_space_is_put_into_a_script_that_has_none(texts, as_list, expected):
    spans = [Span(0, 0, len(text), text, 1.0) for text in texts]
    assert joined(spans, as_list) == expected


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["copper", "and tin"], "copper and tin"),
        (["beetles", "caterpillars and", "earthworms"], "beetles, caterpillars and earthworms"),
        (["by card", "or by app"], "by card or by app"),
        (["sand", "oranges"], "sand, oranges"),
    ],
)
def test_a_list_gets_no_comma_beside_a_conjunction(texts, expected):
    spans = [Span(0, 0, len(text), text, 1.0) for text in texts]
    assert joined(spans, as_list=True) == expected
