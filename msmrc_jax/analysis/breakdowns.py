"""Figures for groups of questions."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from msmrc_jax.analysis.table import Table, with_interval
from msmrc_jax.dataset.supervision import terms
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.inspection import KINDS, label
from msmrc_jax.evaluation.intervals import bootstrap
from msmrc_jax.evaluation.metrics import Measurements
from msmrc_jax.example import Example

# The bins of the multi-span paper's Figure 6.
_LENGTHS = ("1-5", "6-10", "11-15", "16-20", "21-25", "26+")
_WORDS = ("what", "how", "who", "when", "where", "why", "which")
_BINS = 10
_FEWEST = 5  # An interval from fewer questions means nothing.


def _answer_length(example: Example) -> str:
    words = len(example.answers[0].split()) if example.answers else 0
    return _LENGTHS[min((words - 1) // 5, len(_LENGTHS) - 1)] if words else "unanswerable"


def _question_word(example: Example) -> str:
    return next((word for word in terms(example.question) if word in _WORDS), "other")


# For each way to group: an example's group, and the order of the groups.
GROUPINGS: dict[str, tuple[Callable[[Example], str], Sequence[str]]] = {
    "answer_kind": (lambda example: label(example).kind, KINDS),
    "answer_length": (_answer_length, (*_LENGTHS, "unanswerable")),
    "question_word": (_question_word, (*_WORDS, "other")),
}


def breakdown(by: str, examples: Sequence[Example], measured: Measurements) -> Table:
    if by not in GROUPINGS:
        raise InputError(f"there is no breakdown by {by!r}; use one of {', '.join(GROUPINGS)}")
    group_of, order = GROUPINGS[by]
    members = collections.defaultdict(list)
    for index, example in enumerate(examples):
        members[group_of(example)].append(index)
    return Table([{by: g} | _figures(measured.take(members[g])) for g in order if g in members])


def calibration(scores: Sequence[float], measured: Measurements) -> Table:
    bins = np.minimum((np.asarray(scores) * _BINS).astype(int), _BINS - 1)
    rows = []
    for number in np.unique(bins):
        own = measured.take(bins == number)
        rows.append(
            {
                "score": float(np.mean(scores, where=bins == number)),
                "count": len(own),
                "answerable": float(100 * own.answerable.mean()),
                "rouge_l": own.summary()["rouge_l"] if own.answerable.any() else None,
            }
        )
    return Table(rows)


def _figures(measured: Measurements) -> dict[str, Any]:
    row = {"count": len(measured), "answered": float(100 * measured.answered.mean())}
    summary, bounds = measured.summary(), bootstrap(measured)
    for name in ("rouge_l", "bleu_1"):
        value = summary[name] if measured.answerable.any() else None
        row |= with_interval(name, value, len(measured) >= _FEWEST and bounds[name])
    return row
