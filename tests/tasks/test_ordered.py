"""Answers from ordered spans of the question and the passage."""

import collections
import difflib
import itertools
import random

import numpy as np
import pytest

from msmrc_jax import Added, Example, QuestionSpan, Reader, Span, train
from msmrc_jax.tasks.ordered.compose import OrderedScores, Pointed, point_in_order
from msmrc_jax.tasks.ordered.features import RowWords
from msmrc_jax.tasks.ordered.sentences import PHRASES, as_sentence, spelt
from msmrc_jax.tasks.scores import Scores
from msmrc_jax.text.tiling import tile
from msmrc_jax.text.words import split_words
from tests.toy import FILLER, write


def test_tiles_spell_part_of_the_answer_and_begin_with_its_longest_match():
    rng = random.Random(0)
    for _ in range(300):
        question, passage, answer = (rng.choices("abcdef", k=rng.randint(1, 9)) for _ in range(3))
        sources = [question, passage]
        tiles = tile(sources, answer, max_spans=9)
        places = [(t.source, place) for t in tiles for place in range(t.first, t.stop)]
        assert len(set(places)) == len(places)
        rest = iter(answer)
        assert all(sources[source][place] in rest for source, place in places)
        # With a span for each word, every word that the sources can supply is used.
        shared = collections.Counter(answer) & collections.Counter(question + passage)
        assert len(places) == shared.total()
        matchers = (difflib.SequenceMatcher(None, source, answer) for source in sources)
        longest = max(matcher.find_longest_match().size for matcher in matchers)
        assert sum(t.stop - t.first for t in tile(sources, answer, max_spans=1)) == longest


def test_punctuation_alone_is_not_labelled():
    assert tile([["why", "?"], ["it", "is", "."]], ["no", "."], 9) == []


def test_each_pointer_takes_the_best_span_that_is_left():
    rng = np.random.default_rng(0)
    places = [np.arange(1, 4), np.arange(5, 11)]
    sources = [RowWords(0, ["w"] * len(own), own, own) for own in places]
    for _ in range(100):
        logits = rng.normal(size=(12, 8))
        expected = []
        used = set()
        for starts, ends in logits.T.reshape(4, 2, 12):
            options = [
                (starts[own[first]] + ends[own[stop - 1]], source, first, stop)
                for source, own in enumerate(places)
                for first, stop in itertools.combinations(range(len(own) + 1), 2)
                if not used & set(own[first:stop])
            ]
            if not options or max(options)[0] <= starts[0] + ends[0]:
                break
            _, source, first, stop = max(options)
            used |= set(places[source][first:stop])
            expected.append((source, first, stop))
        assert [span[:3] for span in point_in_order(logits, sources)] == expected


def test_a_model_that_points_at_its_labels_gives_the_sentence_with_each_parts_source(toy):
    lengths = {"model__max_length": 96, "model__max_question_length": 40}
    task = toy.task("ordered", model__adds_words=False, **lengths)
    passage = "people of the city " * 30 + "it is 40 deep. " + "the river " * 30
    example = Example(
        "  how deep is the Well?", [passage], ["The well is 40 deep."], selected=[True]
    )
    features = task.featurizer.features(example, [0])
    rows = task.featurizer.label(features, collections.Counter())
    assert len(rows) > 2 and sum(row["span_count"] > 0 for row in rows) == 1
    assert "added_0" not in rows[0]
    outputs = []
    for row in rows:
        targets = [row[f"{side}_{n}"] for n in range(9) for side in ("start", "end")]
        spans = 20.0 * (np.arange(len(row["tokens"]))[:, None] == targets)
        outputs.append({"words": 8.0 * row["word_labels"][:, None] - 4, "spans": spans})
    (answer,) = task.composer.answers([task.composer.scores(features, outputs)], task.decoding)

    assert answer.text == "the Well is 40 deep." and answer.confidence > 0.99
    reused, quoted = answer.parts
    assert (reused.source, example.question[reused.start : reused.end]) == ("question", "the Well")
    assert answer.spans == (quoted,) and passage[quoted.start : quoted.end] == "is 40 deep."
    record = answer.to_dict()
    assert [part["source"] for part in record["parts"]] == ["question", "passage"]
    assert [span["text"] for span in record["spans"]] == ["is 40 deep."]


@pytest.mark.parametrize("words", [[(3, 4)], [(2, 3), (3, 4)], [(3, 4), (4, 5)]])
def test_a_part_is_a_whole_value(toy, words):
    task = toy.task("ordered")
    passage = "it is >= 10.1 % deep"
    split = split_words(passage)
    shift = split.keys.index("10.1") - 3
    spans = [Pointed(1, first + shift, stop + shift, 0.9) for first, stop in words]
    scores = OrderedScores(split, np.full(len(split), 0.5), 0.0, spans=spans)
    (answer,) = task.composer.answers([Scores(Example("q", passage), {0: scores})], task.decoding)
    assert answer.text == ">= 10.1 %" and len(answer.parts) == 1


def composed(toy, question, passage, *pointed, style=None, probability=0.9):
    """The answer of a model that points at these `(added, source, text)`."""
    task = toy.task("ordered")
    spans = []
    for added, source, text in pointed:
        whole = (question, passage)[source]
        start = whole.index(text)
        words = split_words(whole).word_range(start, start + len(text))
        spans.append(Pointed(source, *words, probability, added))
    words = split_words(passage)
    scores = OrderedScores(words, np.full(len(words), 0.5), 0.0, spans=spans, adds_words=True)
    example = Example(question, passage, style=style)
    (answer,) = task.composer.answers([Scores(example, {0: scores})], task.decoding)
    for part in answer.parts:
        if part.source != "added":
            source = question if part.source == "question" else passage
            assert part.text and source[part.start : part.end] == part.text
    assert set(answer.spans) == {part for part in answer.parts if part.source == "passage"}
    return answer


def test_a_sentence_marks_all_that_is_added():
    question = "what county is north new galilee in"
    passage = "The borough of New Galilee, to the north, belongs to Beaver County"
    spans = [QuestionSpan(15, 32, "north new galilee", 0.9), Added("is in", "words")]
    parts = as_sentence([*spans, Span(0, 53, 66, "Beaver County", 0.9)], passage)
    assert " ".join(part.text for part in spelt(parts)) == "North New Galilee is in Beaver County ."
    for part in parts:
        if part.source != "added":
            source = question if part.source == "question" else passage
            assert source[part.start : part.end] == part.text
    kinds = [part.kind for part in parts if part.source == "added"]
    assert kinds == ["capital", "capital", "capital", "words", "stop"]


@pytest.mark.parametrize("value", ["pH", "gc.auto", "-j", "iPhone", "x86"])
def test_a_value_takes_no_capital(toy, value):
    answer = composed(toy, f"what is {value}", "It is 7.", ("", 0, value), ("is", 1, "7."))
    assert answer.text == f"{value} is 7."
    assert {"source": "added", "text": "is", "kind": "words"} in answer.to_dict()["parts"]


def test_no_span_repeats_and_a_short_answer_is_no_sentence(toy):
    question = "where is the well"
    passage = "they say the well is in the yard"
    subject, place = ("", 0, "the well"), ("is", 1, "in the yard")
    for pointed in (
        [subject, ("is", 1, "well is in the yard")],
        [subject, ("", 1, "well"), place],
        [subject, place],
    ):
        assert composed(toy, question, passage, *pointed).text.endswith("ell is in the yard.")
        assert composed(toy, question, passage, *pointed).text.count("ell") == 1
    assert composed(toy, question, passage, ("", 1, "the yard"), style="short").text == "the yard"


def test_a_sentence_never_says_the_question_twice_or_only_the_question(toy):
    question = "how much does a small koi cost"
    passage = "Ponds vary. Small young koi cost around $3. They eat."
    asked = ("", 0, "a small koi cost")
    for pointed in ([asked, (",", 1, "Small young koi cost around $3.")], [asked, ("", 1, "koi")]):
        assert composed(toy, question, passage, *pointed).text == "Small young koi cost around $3."


def joined(toy, first, added, second, sources):
    """The answer of two spans, each from the question (0) or from within a passage's sentence."""
    texts = ["so", "So"]
    for source, text in zip(sources, (first, second), strict=True):
        texts[source] += f" {text} then"
    return composed(toy, *texts, ("", sources[0], first), (added, sources[1], second))


@pytest.mark.parametrize(
    ("first", "added", "second", "expected"),
    [
        ("Turtles can", "", "can live long", "Turtles can live long."),
        ("Leon County", "", "county is big", "Leon County is big."),
        ("Gout is caused by", "", "caused by acid", "Gout is caused by acid."),
        ("Ada is", "is in", "Ohio", "Ada is in Ohio."),
        ("Ada is", "are", "small", "Ada is small."),
        ("Ada", "is in", "in Ohio", "Ada is in Ohio."),
        ("Ada", "is the", "a village", "Ada is a village."),
        ("Ada", "is the", "was near Lima", "Ada was near Lima."),
        ("Ada is", "is", "is small", "Ada is small."),
        ("Ada,", ", and", "Lima", "Ada, and Lima."),
        ("Vitamin A", "is a", "nutrient", "Vitamin A is a nutrient."),
        ("Green tea", "is", "tea from Japan", "Green tea is tea from Japan."),
        ("Model 6", "", "6 ounces", "Model 6 6 ounces."),
    ],
)
@pytest.mark.parametrize("sources", [(0, 1), (1, 0), (1, 1)])
def test_no_word_is_doubled_where_parts_meet(toy, first, added, second, expected, sources):
    assert joined(toy, first, added, second, sources).text.lower() == expected.lower()


@pytest.mark.parametrize(
    ("first", "kept"),
    [
        *((f"A fee{stop}", "A fee") for stop in (".", "...", " .", "!", "?")),
        ("About 2.5.", "About 2.5"),
        ("Vitamin C.", "Vitamin C"),
        *((name, name) for name in ("The U.S.", "Acme Inc.", "Yahoo!")),
    ],
)
def test_a_span_loses_its_stop_inside_a_sentence(toy, first, kept):
    assert joined(toy, first, "is the", "answer", (1, 0)).text == f"{kept} is the answer."
    answer = joined(toy, first, "", "is best", (1, 0))
    assert answer.text == f"{kept} is best."
    assert answer.spans[0].sentence.startswith(f"So {first}")


def test_a_stop_stays_between_two_sentences(toy):
    passage = "it is cheap. we know. they sell it."
    answer = composed(toy, "why", passage, ("", 1, "it is cheap."), ("", 1, "they sell it."))
    assert answer.text == "It is cheap. they sell it."


def test_unsure_pointers_quote_a_sentence_of_which_they_took_most(toy):
    question = "gout what part is affected"
    passage = "It hurts. Often it can affect only one toe. Rest helps."

    def text(quote, **options):
        return composed(toy, question, passage, ("", 0, "gout"), ("is", 1, quote), **options).text

    most = "can affect only one toe."
    assert text(most, probability=0.2) == "Often it can affect only one toe."
    assert text(most).startswith("Gout")
    assert text(most, probability=0.2, style="short").startswith("gout")
    assert text("one toe.", probability=0.2) == "Gout is one toe."


def test_function_words_are_taught_as_added_and_not_fetched(toy):
    task = toy.task("ordered", model__max_question_length=40)
    example = Example("how well", ["in 40 is"], ["The well is located in 40."], selected=[True])
    (row,) = task.featurizer.label(task.featurizer.features(example, [0]), collections.Counter())
    assert row["span_count"] == 2
    assert [PHRASES[row[f"added_{number}"]] for number in range(3)] == ["the", "is", ""]
    assert not {"not", "no", "or", "never"} & {word for text in PHRASES for word in text.split()}


def sentences(count, seed):
    """The answer is the passage's number, added words, and then the end of the question."""
    rng = random.Random(seed)
    for _ in range(count):
        words = rng.choices(FILLER, k=rng.randint(4, 8))
        number = str(rng.randint(1, 9))
        words.insert(rng.randint(0, 4), number)
        question = " ".join([*rng.choices(FILLER, k=rng.randint(1, 3)), "how deep"])
        yield {"question": question, "passage": " ".join(words), "answer": f"{number} is how deep."}


def test_a_tiny_model_learns_to_put_the_question_after_the_passage(toy, tmp_path):
    data = write(tmp_path / "train.jsonl", sentences(600, 0))
    config = toy.config("ordered", data__train=data, data__dev="none", model__relevance_head=False)
    reader = Reader.load(train(config, tmp_path / "run"))
    records = list(sentences(20, 1))
    answers = reader.answer_batch(Example(r["question"], [r["passage"]]) for r in records)
    right = [a.text == r["answer"] for a, r in zip(answers, records, strict=True)]
    assert np.mean(right) == pytest.approx(1, abs=0.1)
