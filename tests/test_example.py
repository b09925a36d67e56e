import dataclasses

import pytest

from msmrc_jax.errors import InputError
from msmrc_jax.example import MAX_PASSAGES, Example
from msmrc_jax.formats.values import MAX_PASSAGE_CHARS, MAX_TEXT_CHARS


@pytest.mark.smoke
def test_a_string_is_one_passage_and_one_answer():
    example = Example("how deep", " 42 metres\n", "42")
    assert (example.passages, example.answers) == ((" 42 metres\n",), ("42",))


def test_passage_objects_are_unpacked_and_survive_replace():
    example = Example("q", [{"text": "a", "id": "p1", "selected": True}, "b"])
    assert example == Example("q", ("a", "b"), passage_ids=("p1", None), selected=(True, False))
    assert dataclasses.replace(example, id=3).passage_ids == ("p1", None)
    assert Example("q", [{"text": "a", "selected": -1}]).selected is None


@pytest.mark.parametrize(
    ("given", "held"),
    [
        (None, None),
        ("", None),
        ([" "], None),
        (float("nan"), None),
        ([], ()),
        (["unknown", "No Answer Present."], ()),
        (["", "a"], ("a",)),
        ([0, 42.0, 1.5, False], ("0", "42", "1.5", "No")),
    ],
)
def test_unlabelled_is_not_unanswerable(given, held):
    assert Example("q", [], given).answers == held


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"question": None}, "question is null"),
        ({"passages": None}, "passages are null"),
        ({"passages": ["a", None]}, "passage 1 is null"),
        ({"passages": [b"a"]}, "must be text"),
        ({"passages": [{"body": "a"}]}, 'no "text"'),
        ({"answers": ["\ud83d"]}, "lone surrogate"),
        ({"answers": [["a"]]}, "must be text"),
        ({"selected": [1, 0]}, "one for each"),
        ({"passage_metadata": [{"url": "u"}, {}]}, "2 `metadata` values for 1 passages"),
        ({"style": "lengthy"}, "must be short or long"),
        ({"selected": ["maybe"]}, "true or false"),
        ({"gold_spans": [(0, 0, 2)]}, "gold span"),
        ({"passages": ["a"] * (MAX_PASSAGES + 1)}, "limit is 10,000"),
        ({"passages": "a" * (MAX_PASSAGE_CHARS + 1)}, "limit is 2,000,000"),
        ({"question": "a" * (MAX_TEXT_CHARS + 1)}, "limit is 100,000"),
    ],
)
def test_bad_fields_are_named(fields, cause):
    with pytest.raises(InputError, match=cause):
        Example(**{"question": "q", "passages": ["a"]} | fields)


@pytest.mark.parametrize(("given", "held"), [("long", "long"), ("", None), (None, None)])
def test_a_record_may_choose_its_style(given, held):
    assert Example.from_record({"question": "q", "passages": "p", "style": given}).style == held


def test_blank_question(cases):
    with pytest.raises(InputError, match="question is blank"):
        Example.from_record(cases["blank-question"])


def test_blank_passages_keep_their_place(cases):
    assert "Pier 4" in Example.from_record(cases["blank-shifts-index"]).passages[2]
