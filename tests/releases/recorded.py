"""Compares a stored model's answers with those that its release recorded.

Joining, citing and refusing improve between releases. What the weights, the composer and the stored
calibration decide stays the same.
"""

import dataclasses
import json
import re
from pathlib import Path

import pytest

from msmrc_jax import read_examples


def assert_answers_as_recorded(reader, questions, recorded, tolerance=1e-3, is_retuned=False):
    examples = list(read_examples(questions))
    records = list(map(json.loads, Path(recorded).read_text().splitlines()))
    answers = reader.answer_batch(examples, abstain=False)
    is_generator = reader.model.spec.generative
    unjoined = answers if is_generator else _decided(reader, examples, joining="plain")
    marked = _decided(reader, examples, lexical_check=False) if is_generator else answers
    rows = zip(examples, answers, unjoined, marked, records, strict=True)
    for example, answer, plain, unchecked, record in rows:
        assert answer.id == record["id"]
        if "relevance" in record:
            for now, then in zip(answer.relevance, record["relevance"], strict=True):
                assert then is None or now == pytest.approx(then, abs=tolerance)
        if is_retuned:  # Other composer settings may take in a word more.
            assert set(_words(record["answer"])) <= set(_words(plain.text))
            continue
        if record["answer"] is not None and example.answers:
            assert _words(record["answer"]) in map(_words, (answer.text, plain.text))
        if reader.policy.null_answer:  # That may now cap the score, and may choose another passage.
            assert len(example.passages) > 1 or answer.score <= record["score"] + tolerance
        else:
            assert answer.score == pytest.approx(record["score"], abs=tolerance)
        is_alike = answer.text == record["answer"] and answer.score >= record["score"] - tolerance
        if is_alike and len(example.passages) == 1 and "confidence" in record:
            assert answer.confidence == pytest.approx(record["confidence"], abs=tolerance)
            spans = [[(span.start, span.end) for span in one.spans] for one in (answer, unchecked)]
            assert [(span["start"], span["end"]) for span in record["spans"]] in spans


def _decided(reader, examples, **settings):
    """The words that the model chose, before they are joined or held to its answer."""
    decoding = dataclasses.replace(reader.policy.decoding, **settings)
    policy = dataclasses.replace(reader.policy, decoding=decoding, abstain=False)
    return reader.decide(list(reader.score_stream(examples)), policy)


def _words(text):
    return re.findall(r"\w+", text or "")
