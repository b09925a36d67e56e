"""Two studies of the same questions, in pairs."""

import numpy as np

from msmrc_jax.analysis.cards import Cards, card
from msmrc_jax.analysis.study import Study, quality
from msmrc_jax.analysis.table import Table, with_interval
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.intervals import paired_bootstrap


def compare(first: Study, second: Study) -> Table:
    """Each metric of both, and the first less the second with its paired interval."""
    check_paired(first, second)
    a, b = first._measured.summary(), second._measured.summary()
    paired = paired_bootstrap(first._measured, second._measured)
    return Table(
        [
            {"metric": name, "first": a[name], "second": b[name]}
            | with_interval("difference", difference, bounds)
            for name, (difference, *bounds) in paired.items()
        ]
    )


def disagreements(first: Study, second: Study, count: int = 5) -> Cards:
    """The questions whose two answers differ most in ROUGE-L, in either direction."""
    check_paired(first, second)
    gaps = np.abs(quality(first) - quality(second))
    return Cards.of(
        card(
            first.examples[i],
            first.examples[i].answers or (),
            {"First": first.answers[i], "Second": second.answers[i]},
        )
        for i in np.argsort(-gaps, kind="stable")[:count].tolist()
        if gaps[i]
    )


def check_paired(first: Study, second: Study) -> None:
    ours, theirs = ([(e.question, e.answers) for e in s.examples] for s in (first, second))
    if ours != theirs:
        raise InputError("the two studies have different questions; give both the same data")
