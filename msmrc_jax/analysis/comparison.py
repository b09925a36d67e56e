"""Compares two studies of the same questions, question by question."""

import numpy as np

from msmrc_jax.analysis.cards import Cards, card
from msmrc_jax.analysis.study import Study, answer_quality
from msmrc_jax.analysis.table import Table, difference_table
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.differences import system_differences


def compare(first: Study, second: Study) -> Table:
    """Returns each metric of both, and the first minus the second with its paired interval."""
    check_same_questions(first, second)
    differences = system_differences(first.measurements, second.measurements)
    return difference_table({name: found._asdict() for name, found in differences.items()})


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
