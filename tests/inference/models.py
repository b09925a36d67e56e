"""Trained tiny models, so that these tests train none, and questions for them.

The first release's stored models know the problem of `tests.toy`: the answer is the numbers.
"""

from pathlib import Path

import pytest

from msmrc_jax import Example
from tests.toy import records

RELEASE = Path(__file__).parents[1] / "releases" / "version_1"
MULTISPAN = RELEASE / "multispan_export"
REAG = RELEASE / "reag_export"
STYLED = RELEASE.parent / "version_2_recipes" / "general_export"
NUMBERS = "the 4 river of 7 well"
QUOTED = "4 river of 7"  # The numbers are no list, so the answer covers them.
PLAIN = "people in the city at the river"


def questions(count):
    """Some have no passage, and some a passage that needs several windows."""
    examples = []
    for index, record in enumerate(records(count, seed=5)):
        passages = [passage["text"] for passage in record["passages"]]
        if index % 11 == 3:
            passages = []
        elif index % 7 == 5:
            passages.append(f"{PLAIN} " * 12)
        examples.append(Example(record["question"], passages, id=index))
    return examples


def assert_same_answers(found, expected):
    """Scores may differ in their last digits when the rows were packed differently."""

    def exact_part(answer):
        spans = [(span.passage, span.start, span.end) for span in answer.spans]
        return answer.id, answer.text, answer.reason, answer.warnings, spans

    assert list(map(exact_part, found)) == list(map(exact_part, expected))
    assert [a.score for a in found] == pytest.approx([a.score for a in expected], abs=1e-4)
