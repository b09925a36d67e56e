"""`data.references=sentences`, and the sample's well-formed answers."""

import pytest

from msmrc_jax import Example, read_examples
from msmrc_jax.dataset import sources
from msmrc_jax.dataset.sentences import with_sentences
from msmrc_jax.text.lexical import unsupported
from tests.toy import write

PASSAGE = "The town of Edinburg lies in Hidalgo County, in the south of Texas."


def target(answer, question="what county is edinburg in", **fields):
    example = with_sentences(Example(question, PASSAGE, answer, **fields))
    return example.answers[0], example.style


def test_a_sentence_teaches_the_long_style_and_any_other_answer_the_short():
    sentence = "Edinburg is in Hidalgo County."
    assert target("Hidalgo", well_formed_answers=sentence) == (sentence, "long")
    assert target(sentence) == (sentence, "long")
    assert target("Hidalgo County") == ("Hidalgo County", "short")
    assert target("It lies in the south of Texas.")[1] == "short"


def test_a_sources_own_style_decides():
    assert target("Hidalgo", well_formed_answers="It is Hidalgo.", style="short")[0] == "Hidalgo"
    assert target("It is Hidalgo.", style="long") == ("It is Hidalgo.", "long")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("edinburg is in hidalgo county , texas .", "Edinburg is in Hidalgo County, Texas."),
        (
            'the town \'s name is " edinburg " ( south ) .',
            'The town\'s name is "Edinburg" (south).',
        ),
        ("gc.auto is .5 in texas", "gc.auto is .5 in Texas"),
        ("The hidalgo county is there .", "The hidalgo county is there ."),
    ],
)
def test_lower_case_and_tokenising_are_undone_and_no_value_changes(given, expected):
    assert target("x", well_formed_answers=given)[0] == expected


def test_unanswerable_rows_are_kept_and_unlabelled_ones_dropped(toy, tmp_path):
    rows = [{"question": f"q{n}", "passages": [f"p{n}"]} for n in range(4)]
    rows[0]["answers"] = []
    rows[1]["answers"] = ["p1"]
    rows[2] |= {"answers": ["p2"], "well_formed_answers": ["It is p2."]}
    data = write(tmp_path / "rows.jsonl", rows)
    config = toy.config(data__train=data, data__dev="none", data__references="sentences")
    (chunk,) = sources.chunks(config)
    assert [(example.answers, example.style) for example in chunk.examples] == [
        ((), None),
        (("p1",), "short"),
        (("It is p2.",), "long"),
    ]


def test_the_style_does_not_tell_which_rows_are_unanswerable(toy, tmp_path):
    rows = [{"question": f"q{n}", "passages": [f"p{n}"], "answers": []} for n in range(5)]
    rows[0]["answers"] = ["p0"]
    rows[3] |= {"answers": ["p3"], "well_formed_answers": ["It is p3."]}
    data = write(tmp_path / "rows.jsonl", rows)
    styles = ["short", "short", "short", "long", "long"]
    config = toy.config(data__train=data, data__dev="none", data__references="sentences")
    (chunk,) = sources.chunks(config)
    assert [example.style for example in chunk.examples] == styles
    config.data.dev = str(data)
    assert [example.style for example in sources.dev_examples(config, store=None)] == styles


@pytest.mark.parametrize("part", ["train", "train_extra", "train_pairs", "dev", "test"])
def test_each_answer_of_the_sample_has_a_sentence_that_adds_no_name_or_number(part):
    for example in read_examples(f"sample:{part}"):
        assert bool(example.answers) == bool(example.well_formed_answers)
        for sentence in example.well_formed_answers:
            assert sentence[0].isupper() and sentence.endswith(".")
            assert not unsupported(sentence, [example.question, *example.passages])
