"""What comes with an answer: confidence, alternatives, relevance and the caller's own keys."""

import dataclasses
import json
import pickle
import uuid

import numpy as np
import pytest

from msmrc_jax import Answer, Example, InputError, Reader, read_examples, score
from msmrc_jax.evaluation.confidence import confidence_figures
from tests.toy import write

PASSAGES = ["the city of people", "the 3 well and 8 in water", "river 5 on at 6 the"]


@pytest.fixture(scope="module")
def reader(toy):
    return Reader.load(toy.multispan)


@pytest.fixture(scope="module")
def pointer(toy):
    return Reader.load(toy.checkpoint("bert", "pointer"))


@pytest.mark.parametrize("name", ["reader", "pointer"])
def test_alternatives_differ_are_ordered_and_leave_the_answer_alone(request, name):
    reader = request.getfixturevalue(name)
    alone = reader.answer("how deep", PASSAGES, abstain=False)
    best = reader.answer("how deep", PASSAGES, abstain=False, top_k=5)
    assert not alone.alternatives and dataclasses.replace(best, alternatives=()) == alone
    answers = [best, *best.alternatives]
    assert len({answer.text for answer in answers}) == len(answers) > 1
    confidences = [answer.confidence for answer in answers]
    assert confidences == sorted(confidences, reverse=True) and 0.02 <= confidences[-1] <= 1
    for span in (span for answer in answers for span in answer.spans):
        assert PASSAGES[span.passage][span.start : span.end] == span.text


def test_with_a_cross_encoder_alternatives_come_from_other_passages_too(toy):
    reader = Reader.load(toy.multispan, ranker=str(toy.multispan))
    alone = reader.answer("how deep", PASSAGES)
    best = reader.answer("how deep", PASSAGES, top_k=3)
    assert best.text == alone.text and best.relevance == alone.relevance
    assert {best.text, *(other.text for other in best.alternatives)} >= {"3 8", "5 6"}


def test_each_passage_has_a_relevance(reader):
    without, blank, with_answer = reader.answer(
        "how deep", [PASSAGES[0], " ", PASSAGES[1]]
    ).relevance
    assert blank is None and 0 <= without < 0.5 < with_answer <= 1


def test_a_threshold_is_obeyed_for_one_call_and_by_any_model(toy, reader, pointer):
    for model in (reader, pointer):
        answer = model.answer("how deep", PASSAGES, abstain_threshold=0)
        refusal = model.answer("how deep", PASSAGES, abstain_threshold=1, top_k=2)
        assert answer.text and refusal.text is None and refusal.confidence == 0
        assert refusal.alternatives[0].text
        assert model.answer("how deep", PASSAGES).reason != refusal.reason
    strict = Reader.load(toy.checkpoint("bert", "pointer"), abstain_threshold=1)
    assert strict.answer("how deep", PASSAGES).text is None
    assert strict.answer("how deep", PASSAGES, abstain=False).text


@pytest.mark.parametrize("setting", [{"top_k": 0}, {"top_k": 1.5}, {"abstain_threshold": 2}])
def test_a_bad_setting_of_a_call_is_refused(reader, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        reader.answer_stream([], **setting)


def test_a_model_with_no_styles_refuses_one(toy):
    with pytest.raises(InputError, match="leave the style out"):
        Reader.load(toy.multispan, style="long")
    with pytest.raises(InputError, match="leave the style out"):
        Reader.load(toy.multispan).answer_batch([Example("how deep", "3 and 8", style="long")])


@pytest.mark.parametrize("id", [uuid.UUID(int=7), 1.5, True, ["a", 1], {"b": 1, "a": [None]}])
def test_ids_and_other_keys_come_back(reader, id):
    keys = {"title": "Wells", "score": np.float32(0.5)}
    example = Example("how deep", [{"text": PASSAGES[1], "id": id, **keys}], ["3 8"], id=id)
    (answer,) = pickle.loads(pickle.dumps(reader.answer_batch([example])))
    span = answer.spans[0]
    assert (answer.id, span.passage_id, span.metadata) == (id, id, keys)
    assert span.sentence == PASSAGES[1]
    record = json.loads(json.dumps(answer.to_dict()))
    assert record["spans"][0]["metadata"] == {"title": "Wells", "score": 0.5}
    assert score([record], [example])["rouge_l"] == pytest.approx(100)


def test_a_files_other_passage_keys_are_kept(tmp_path):
    by_row = [{"passage_text": "a", "is_selected": 1, "url": "u"}]
    by_column = {"passage_text": ["a"], "url": ["u"], "stray": [1, 2]}
    rows = [{"query": "q", "passages": passages} for passages in (by_row, by_column)]
    examples = read_examples(write(tmp_path / "rows.jsonl", rows))
    assert [example.passage_metadata for example in examples] == [({"url": "u"},)] * 2


def test_training_calibrates_confidence(toy, reader):
    assert reader.model.calibration.confidence_weights
    examples = list(read_examples(toy.test))
    answers = reader.answer_batch(examples, abstain=False)
    figures = confidence_figures(answers, [example.answers for example in examples])
    assert figures["calibration_error"] < 10


def test_the_figures_of_confidence():
    given = [("a", 0.95), ("a", 0.91), ("b", 0.3), ("a", 0.2), (None, 0.0)]
    answers = [Answer(text, confidence=confidence) for text, confidence in given]
    figures = confidence_figures(answers, [["a"], ["a"], ["a"], [], []])
    assert figures == pytest.approx({"confidence_gap": 100, "calibration_error": 16})
