"""Figures for groups of questions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from msmrc_jax.analysis.table import Table
from msmrc_jax.answer import Answer
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.confidence import ranked_overlaps
from msmrc_jax.evaluation.inspection import KINDS, label
from msmrc_jax.evaluation.intervals import bootstrap
from msmrc_jax.evaluation.metrics import Measurements
from msmrc_jax.example import Example
from msmrc_jax.table import with_interval
from msmrc_jax.text.words import terms

# The bins of the multi-span paper's Figure 6, in words.
_ANSWER_LENGTHS = ("1-5", "6-10", "11-15", "16-20", "21-25", "26+")
_WORDS_PER_BIN = 5
_QUESTION_WORDS = ("what", "how", "who", "when", "where", "why", "which")
_SCORE_BINS = 10
_COVERAGE_STEPS = 10
# An interval from fewer questions means nothing.
_MIN_QUESTIONS_FOR_INTERVAL = 5


def answer_kind(example: Example) -> str:
    return label(example).kind


def _answer_length(example: Example) -> str:
    word_count = len(example.answers[0].split()) if example.answers else 0
    if not word_count:
        return "unanswerable"
    bin_number = (word_count - 1) // _WORDS_PER_BIN
    return _ANSWER_LENGTHS[min(bin_number, len(_ANSWER_LENGTHS) - 1)]


def _question_word(example: Example) -> str:
    return next((word for word in terms(example.question) if word in _QUESTION_WORDS), "other")


# For each way to group questions: the group of an example, and all groups in the order shown.
GROUPINGS = {
    "answer_kind": (answer_kind, KINDS),
    "answer_length": (_answer_length, (*_ANSWER_LENGTHS, "unanswerable")),
    "question_word": (_question_word, (*_QUESTION_WORDS, "other")),
}


def breakdown(by: str, examples: Sequence[Example], measurements: Measurements) -> Table:
    """Returns a row of figures for each group of `GROUPINGS[by]` that has any question."""
    if by not in GROUPINGS:
        raise InputError(f"there is no breakdown by {by!r}; use one of {', '.join(GROUPINGS)}")
    group_of, all_groups = GROUPINGS[by]
    groups = np.array([group_of(example) for example in examples])
    rows = [
        {by: group} | _group_figures(measurements.take(groups == group))
        for group in all_groups
        if group in groups
    ]
    return Table(rows)


def calibration(scores: Sequence[float], measurements: Measurements) -> Table:
    """Returns a row of figures for each tenth of the range of `scores` that has any question."""
    bin_numbers = np.minimum((np.asarray(scores) * _SCORE_BINS).astype(int), _SCORE_BINS - 1)
    rows = []
    for bin_number in np.unique(bin_numbers):
        in_bin = bin_numbers == bin_number
        group = measurements.take(in_bin)
        row = {
            "score": float(np.mean(scores, where=in_bin)),
            "count": len(group),
            "answerable": float(100 * group.answerable.mean()),
            "rouge_l": group.summary()["rouge_l"] if group.answerable.any() else None,
        }
        rows.append(row)
    return Table(rows)


def coverage(answers: Sequence[Answer], examples: Sequence[Example]) -> Table:
    """Returns the quality of the most confident answers, as more and more of them are kept."""
    references = [example.answers or () for example in examples]
    confidences, overlaps = ranked_overlaps(answers, references)
    counts = np.unique(np.ceil(np.linspace(0, len(overlaps), _COVERAGE_STEPS + 1)).astype(int))
    rows = [
        {
            "answered": 100 * count / len(answers),
            "lowest_confidence": float(confidences[count - 1]),
            "expected": float(100 * confidences[:count].mean()),
            "rouge_l": float(100 * overlaps[:count].mean()),
        }
        for count in counts[1:].tolist()
    ]
    return Table(rows)


def _group_figures(group: Measurements) -> dict[str, Any]:
    row: dict[str, Any] = {"count": len(group), "answered": float(100 * group.answered.mean())}
    summary = group.summary()
    intervals = bootstrap(group) if len(group) >= _MIN_QUESTIONS_FOR_INTERVAL else {}
    for metric in ("rouge_l", "bleu_1"):
        value = summary[metric] if group.answerable.any() else None
        row |= with_interval(metric, value, intervals.get(metric))
    return row
