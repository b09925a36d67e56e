"""Finds out whether a public reader was trained with a null answer, as on SQuAD 2.0.

Nothing in a checkpoint's files says so. But only such a reader prefers its null answer when a
passage is on a question's topic and lacks the answer. The questions here are model-written.
"""

from msmrc_jax.example import Example
from msmrc_jax.inference.abstention import signals
from msmrc_jax.inference.pipeline import Pipeline
from msmrc_jax.tasks.model import Params

_PASSAGE = "The old bridge was built in 1902 by Anna Berg. It is 80 metres long."
_ANSWERABLE = ("When was the old bridge built?", "How long is the old bridge?")
_UNANSWERABLE = (
    "When was the old tunnel closed?",
    "Who destroyed the old bridge?",
    "How long is the new railway?",
    "How much did the old bridge cost?",
)


def has_null_answer(pipeline: Pipeline, params: Params) -> bool:
    """Whether the reader refuses most of the unanswerable questions, and none of the others."""
    examples = [Example(question, _PASSAGE) for question in (*_ANSWERABLE, *_UNANSWERABLE)]
    refuses = [signals(scores)[1] < 0 for scores in pipeline.scores(params, examples)]
    wrongly = sum(refuses[: len(_ANSWERABLE)])
    rightly = sum(refuses[len(_ANSWERABLE) :])
    return not wrongly and 2 * rightly > len(_UNANSWERABLE)
