"""Compares two studies of the same questions, question by question."""

import numpy as np

from msmrc_jax.analysis.cards import Cards, card
from msmrc_jax.analysis.study import Study, answer_quality
from msmrc_jax.analysis.table import Table
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.intervals import paired_bootstrap
from msmrc_jax.table import with_interval


def compare(first: Study, second: Study) -> Table:
    """Returns each metric of both, and the first minus the second with its paired interval."""
    check_same_questions(first, second)
    first_figures = first.measurements.summary()
    second_figures = second.measurements.summary()
    differences = paired_bootstrap(first.measurements, second.measurements)
    rows = []
    for metric, (difference, low, high) in differences.items():
        row = {"metric": metric, "first": first_figures[metric], "second": second_figures[metric]}
        rows.append(row | with_interval("difference", difference, (low, high)))
    return Table(rows)


def disagreements(first: Study, second: Study, count: int = 5) -> Cards:
    """Shows the questions whose two answers differ most in ROUGE-L, in either direction."""
    check_same_questions(first, second)
    gaps = np.abs(answer_quality(first) - answer_quality(second))
    cards = []
    for index in np.argsort(-gaps, kind="stable")[:count].tolist():
        if gaps[index]:
            answers = {"First": first.answers[index], "Second": second.answers[index]}
            cards.append(card(first.examples[index], answers))
    return Cards.of(cards)


def check_same_questions(first: Study, second: Study) -> None:
    def questions(study: Study) -> list[object]:
        return [(example.question, example.answers) for example in study.examples]

    if questions(first) != questions(second):
        raise InputError("the two studies have different questions; give both the same data")
