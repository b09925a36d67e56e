"""From a question and two passages to a public Flan-T5's answer or refusal, as in `msmrc ask`."""

import itertools
from functools import partial

import numpy as np

from benchmarks.speed import harness, jax_answering, rounds, torch_answering
from benchmarks.speed.harness import OURS
from benchmarks.speed.options import Options
from benchmarks.speed.rounds import Question
from msmrc_jax import read_examples

_QUESTIONS_IN_ROUND = 4
_WORDS = 100
_MAX_ANSWER_TOKENS = 50
_MIN_AGREEMENT = 0.6  # Only our side rounds to int8, and checks its text.


def compare(options: Options) -> None:
    count = (options.questions or _QUESTIONS_IN_ROUND) * (options.rounds + 1)
    questions = []
    for example in itertools.islice(read_examples(options.ranked), count):
        # The selected passage comes first, so that most questions have an answer.
        order = np.argsort(np.logical_not(example.selected or [0] * len(example.passages)))
        words = " ".join(example.passages[index] for index in order).split()
        passages = [" ".join(words[start : start + _WORDS]) for start in (0, _WORDS)]
        questions.append(Question(example.question, passages))
    dealt = rounds.in_turn(questions, options.rounds + 1)

    model = (options.generator, _MAX_ANSWER_TOKENS)
    sides = {
        f"{OURS}, onnx_int8": partial(jax_answering.answer_or_refuse, *model),
        "transformers": partial(torch_answering.answer_or_refuse, *model),
    }
    loaders = {name: partial(rounds.in_batches, load, dealt) for name, load in sides.items()}
    records = harness.race(loaders, options.rounds)
    harness.print_rates("One question at a time, with a null answer", "Questions", records)
    ours, theirs = (
        ["".join(reply.text.split()) for done in record.rounds for reply in done.output]
        for record in records.values()
    )
    share = np.mean([one == other for one, other in zip(ours, theirs, strict=True)])
    finding = f"The same text or refusal for {share:.0%}. We refused {ours.count('')} of {count}."
    harness.require_agreement(share >= _MIN_AGREEMENT, finding)
