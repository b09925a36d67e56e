"""Clean text from chosen words. In a passage here, the model is sure of what is <marked>,
or ⟨marked⟩ where the passage has angle brackets of its own.
"""

import random
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msmrc_jax import Example, Span, load_config, task_parts
from msmrc_jax.artifacts.metadata import read_metadata
from msmrc_jax.config.answering import SpanDecoding
from msmrc_jax.inference.decide import Policy, decide
from msmrc_jax.tasks.scores import PassageScores, PieceScores, Scores
from msmrc_jax.tasks.spans.joining import joined
from msmrc_jax.text.tokenizer import Pieces
from msmrc_jax.text.windows import Passage
from msmrc_jax.text.words import runs

SPEC = read_metadata(Path(__file__).parents[1] / "releases/version_2/multispan_export").spec


class Characters:
    """A tokenizer with a piece for each character."""

    def encode(self, text, mid_text=False):
        starts = np.array([index for index, char in enumerate(text) if not char.isspace()])
        return Pieces(starts, starts, starts + 1)


def passage_scores(marked, low=0.001, high=0.99):
    parts = re.split("[⟨⟩]" if "⟨" in marked else "[<>]", marked)
    text = "".join(parts)
    by_character = np.repeat(np.resize([low, high], len(parts)), list(map(len, parts)))
    passage = Passage.read(text, Characters())
    scores = by_character[passage.pieces.starts]
    # A word of which any part is marked is chosen, as a pointer would choose it.
    word_scores = np.where(passage.word_means(scores) > low + 1e-6, high, low)
    return PassageScores(passage.words, word_scores, 9.0, pieces=PieceScores(passage, scores, None))


def compose(*marked, low=0.001, high=0.99, task="multispan", **settings):
    passages = {index: passage_scores(text, low, high) for index, text in enumerate(marked)}
    if task == "onespan":
        (passages[0].best_span,) = runs(passages[0].word_scores > low)
    example = Example("q", [passage.words.text for passage in passages.values()])
    decoding = SpanDecoding(answer_passages=len(marked), **settings)
    composer = task_parts(task).composer(SPEC, decoding, None, None)
    policy = Policy(decoding, calibration=None, null_answer=False, abstain=False)
    (answer,) = decide([Scores(example, passages)], composer, policy)
    for span in answer.spans:
        assert example.passages[span.passage][span.start : span.end] == span.text
    return answer


@pytest.mark.parametrize(
    ("marked", "text"),
    [
        ("It has <donkeys,> all rescued<, as well as goats>.", "donkeys, as well as goats"),
        ("It has <donkeys and> more.", "donkeys"),
        ("It has donkeys, <as well as goats>.", "goats"),
        ("Use <rice>, washed and followed <by beans>.", "rice, washed and followed by beans"),
        ("It is sold <in shops>, if any, and <by post>.", "in shops, by post"),
        ("<It is 4 deep.> It is old. <It has 2 lids.>", "It is 4 deep. It has 2 lids."),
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
        (
            "It is in <Paris (the capital> of a large country in Europe).",
            "Paris (the capital of a large country in Europe)",
        ),
        ("Do <1) soaking, 2) boiling and c) drying>.", "1) soaking, 2) boiling and c) drying"),
        ("It fell in <1914>-1918.", "1914"),
        ("It fell in 1914–<1918>.", "1918"),
        ("It costs $5-<$10> now.", "$10"),
        ("It is a <Paris>-based firm.", "Paris"),
        ("It is in <Paris>.The rest is not.", "Paris"),
        ("Steps:\n- <boil it>\n- serve", "boil it"),
        ("Use <b>⟨5⟩</b> of them.", "5"),
        ("A comment starts with <#> here.", "#"),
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
    assert compose(*passages).text == "42 metres, dry"
    assert compose("It is <−18 °C>.", "It is <18 °C>.").text == "−18 °C, 18 °C"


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


def test_a_long_answer_of_which_the_model_is_partly_sure_stays_whole():
    answer = compose("The well is <deep> and cold, and nobody uses it.", low=0.45, high=0.7)
    assert answer.text == "The well is deep and cold, and nobody uses it."


@pytest.mark.parametrize(
    ("marked", "low", "text"),
    [
        ("It is in <Westchester, New> York now.", 0.2, "Westchester, New York"),
        ("They met President <Lincoln> there.", 0.01, "Lincoln"),
        ("Males weigh 65 <to 80 pounds> in all.", 0.01, "65 to 80 pounds"),
    ],
)
def test_a_likely_name_or_a_range_is_not_cut(marked, low, text):
    assert compose(marked, low=low, high=0.55, composer="ngram", n_max=1).text == text


def test_punctuation_alone_is_no_answer():
    assert compose("It is deep<.>").text == "deep."
    assert compose("<...> ?").text is None


@given(st.lists(st.tuples(st.sampled_from([*"()[],;.“”", "ab", "cd", "7"]), st.booleans())))
def test_any_choice_of_words_gives_clean_text(words):
    marked = "Well " + " ".join(f"<{word}>" if is_chosen else word for word, is_chosen in words)
    answer = compose(marked)
    assert re.search(r"\w", answer.text) and answer.text[0] not in ",;." and answer.text[-1] != ","
    for opener, closer in ("()", "[]", "“”"):
        assert answer.text[0] != closer and answer.text[-1] != opener
        assert answer.text[0] != opener or closer in answer.text
    edges = [edge for span in answer.spans for edge in (span.start, span.end)]
    assert edges == sorted(edges)


VALUES = [
    *["-.31", "−18 °C", "+4", "-$5", "$1,200.50", "45%", "1e-5", "2.5E+10", "5 million", "1/2"],
    *["BBB-", "A+", "C++", "C#", ".NET", "non-toxic", "can't", "12:30", "2020-01-05", "[0, 1)"],
    *["-j", "--assume-yes", "-Xmx2g", "$HOME", ":wq", "::1", "!important", "*.txt", "std::vector"],
    *["./setup.sh", "../../a/b", "~/.config/git", "/usr/bin/", "C:\\Temp", "https://a.org/b"],
    *[">= 10.1", "<0.05", "≤ 3", "!= 0", "~=2.1", "v1.2.3-rc1", "UTF-8", "gc.auto", "max_length"],
    *["5kg", "km/h", "m²", "1 160 000", "1.160.000", "10^6", "300万"],
]


@pytest.mark.parametrize("joined_by", ["onespan", "expected_overlap", "ngram"])
def test_any_part_of_a_value_gives_the_whole_value(joined_by):
    rng = random.Random(0)
    settings = {"task": "onespan"} if joined_by == "onespan" else {"composer": joined_by}
    for value in VALUES * 6:
        before, after = rng.choice([(" ", " now"), (" (", ") now"), (": ", ", then"), (' "', '"')])
        inside = rng.choice([index for index, char in enumerate(value) if char.isalnum()])
        start, end = rng.randint(0, inside), rng.randint(inside + 1, len(value))
        marked = f"Set it to{before}{value[:start]}⟨{value[start:end]}⟩{value[end:]}{after}"
        assert compose(marked, **settings).text == value, marked


@pytest.mark.parametrize(
    ("marked", "text"),
    [
        ("他在北<京>工作。", "北京"),
        ("😀𠮷他访问了<共和>国。", "共和国"),
        ("それは<東京タ>ワーです。", "東京タワー"),
        ("แมวนอนอยู่ที่โรง<เรีย>น", "โรงเรียน"),
        ("본사는 <부산>에서 시작했다.", "부산"),
        ("본사는 <부>산에서는 없다.", "부산"),
        ("본사는 <2020>년에 열었다.", "2020년"),
        ("그것은 <고양이> 한 마리다.", "고양이"),
        ("온도는 <BBB>-로 내렸다.", "BBB-"),
        ("气温是-<18>度。", "-18"),
        ("从1987年-<1990年>。", "1990年"),
    ],
)
def test_a_span_ends_at_a_word_in_any_script(marked, text):
    assert compose(marked).text == text


@pytest.mark.parametrize("style", ["", "short", "long"])
@pytest.mark.parametrize(
    ("marked", "text"),
    [
        ("Use <when:> with a job, once <completed>.", "when: with a job, once completed"),
        ("The <water is> not <safe> to drink.", "water is not safe"),
        ("You <take it>, but never <with milk>.", "take it, but never with milk"),
        ("It is <42> to 45 <metres> deep.", "42 to 45 metres"),
        ("<The well>, dug in 1900, <is dry> now.", "The well is dry"),
        ("It has <goats>, which are all very old by now, and <geese>.", "goats, geese"),
        ("Bring:\n- <ink>, any kind.\n- <2 pens>, or so.", "ink, 2 pens"),
        ("It is in <West Virginia> and <Virginia>.", "West Virginia, Virginia"),
        ("They are:\n<1. 0 → The> root.\n<2. 9 → The> guest.", "1. 0 → The root.\n2. 9 → The"),
    ],
)
def test_spans_read_as_a_list_or_a_phrase_or_are_covered(marked, text, style):
    assert compose(marked, style=style).text == text


@pytest.mark.parametrize("style", ["", "short"])
def test_rival_values_are_alternatives(style):
    passage = "Rome had <1.160.000> people. Then it was <3.000.000> or so. Bari has <734.000>."
    answer = compose(passage, style=style, top_k=5)
    texts = [answer.text, *(other.text for other in answer.alternatives)]
    assert sorted(texts) == ["1.160.000", "3.000.000", "734.000"] and answer.confidence < 0.6


def test_names_between_which_a_reader_is_torn_are_no_list():
    passage = "It was <Ada> who said so at the time. But the papers all named <Bo> for it."
    assert compose(passage, high=0.5).text == "Ada"
    assert compose(passage).text == "Ada, Bo"


@pytest.mark.parametrize("composer", ["ngram", "expected_overlap"])
def test_an_answer_is_never_empty(composer):
    assert compose("It is <42> deep.", high=0.1, composer=composer).text == "42"


@pytest.mark.parametrize("rule", ["/", "./", "\\", "-", "= "])
def test_a_value_is_found_beside_a_long_rule_of_marks(rule):
    assert compose(f"It is {rule * 60} <42> {rule * 60} deep").text == "42"


def test_an_answer_that_is_stated_twice_keeps_its_confidence():
    answer = compose("It ends in <May 2031>. As was said, it ends in <May 2031>.", high=0.5)
    assert answer.text == "May 2031" and answer.confidence > 0.9


def test_alternatives_say_something_and_are_likely():
    answer = compose("It is <42>. It comes <with> a lid. It is dry.", top_k=5)
    assert answer.text == "42" and not answer.alternatives


@pytest.mark.parametrize(
    ("first", "second", "differ"),
    [
        ("−18 °C", "18 °C", True),
        ("BBB-", "BBB", True),
        ("-j", "-J", True),
        ("1.5", "5.1", True),
        ("<5", ">5", True),
        ("$5", "€5", True),
        ("−18 °C", "-18°C", False),
        ("the Louvre", "Louvre.", False),
    ],
)
def test_values_that_differ_are_alternatives_and_lower_the_confidence(first, second, differ):
    passages = {i: passage_scores(f"It is ⟨{text}⟩ here") for i, text in enumerate([first, second])}
    example = Example("q", [passage.words.text for passage in passages.values()])
    decoding = SpanDecoding(top_k=3)
    composer = task_parts("multispan").composer(SPEC, decoding, None, None)
    (answer,) = decide([Scores(example, passages)], composer, Policy(decoding, None, False))
    assert [other.text for other in answer.alternatives] == [second] * differ
    assert (answer.confidence < 0.6) == differ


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
