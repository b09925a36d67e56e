"""Compares a stored model's answers with those that its release recorded.

Composing and refusing improve between releases, so not every text has to be the same. What the
weights and the stored calibration decide does.
"""

import json
from pathlib import Path

import pytest

from msmrc_jax import read_examples


def assert_answers_as_recorded(reader, questions, recorded, tolerance=1e-3, is_retuned=False):
    examples = list(read_examples(questions))
    records = list(map(json.loads, Path(recorded).read_text().splitlines()))
    answers = reader.answer_batch(examples, abstain=False)
    same_texts = []
    for example, answer, record in zip(examples, answers, records, strict=True):
        assert answer.id == record["id"]
        if "relevance" in record:
            for now, then in zip(answer.relevance, record["relevance"], strict=True):
                assert then is None or now == pytest.approx(then, abs=tolerance)
        if record["answer"] is not None:
            same_texts.append(answer.text == record["answer"])
        if is_retuned:
            continue
        if reader.policy.null_answer:  # That may now cap the score, and may choose another passage.
            assert len(example.passages) > 1 or answer.score <= record["score"] + tolerance
        else:
            assert answer.score == pytest.approx(record["score"], abs=tolerance)
        is_alike = answer.text == record["answer"] and answer.score >= record["score"] - tolerance
        if is_alike and len(example.passages) == 1 and "confidence" in record:
            assert answer.confidence == pytest.approx(record["confidence"], abs=tolerance)
            spans = [(span.start, span.end) for span in answer.spans]
            assert spans == [(span["start"], span["end"]) for span in record["spans"]]
    assert sum(same_texts) >= 0.7 * len(same_texts) > 0
