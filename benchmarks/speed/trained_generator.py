"""The speed and quality of a generator trained as `reag_small` is, beside CTranslate2's search."""

import importlib.util
import itertools
from collections.abc import Mapping
from functools import partial

from benchmarks.speed import answering, harness, jax_answering, rounds, torch_answering
from benchmarks.speed.harness import OURS, Record
from benchmarks.speed.options import Options
from benchmarks.speed.rounds import AnswererLoader
from msmrc_jax import Example, read_examples, score

_PEER_BEAMS = 5
_MAX_ANSWER_TOKENS = 64
_LENGTH_PENALTY = 0.6
_FLAN_PROMPT = "Read this and answer the question\n\n{passage}\n\n{question}"
# The peer does not rank, and each question has one passage.
SETTINGS = {
    "ranker": "order",
    "prompt": _FLAN_PROMPT,
    "max_answer_length": _MAX_ANSWER_TOKENS,
    "length_penalty": _LENGTH_PENALTY,
}


def compare(options: Options) -> None:
    if not importlib.util.find_spec("ctranslate2"):
        print("CTranslate2 is not installed, so the trained generator has no peer.")
        return
    as_trained = partial(jax_answering.trained_generator, options.generator, **SETTINGS)
    loaders: dict[str, AnswererLoader] = {
        f"{OURS}, {options.beams} beam(s)": partial(as_trained, beams=options.beams),
        f"{OURS}, as trained": as_trained,
        f"CTranslate2 int8, {_PEER_BEAMS} beams": partial(
            torch_answering.ctranslate2,
            options.generator,
            _PEER_BEAMS,
            _MAX_ANSWER_TOKENS,
            "int8",
            template=_FLAN_PROMPT,
            length_penalty=_LENGTH_PENALTY,
        ),
    }
    records = answering.race_in_batches(loaders, options.data, options, long_warm_up=True)
    harness.print_rates("A trained generator", "Questions", records)
    _print_quality(records, _timed_examples(options, records))


def _timed_examples(options: Options, records: Mapping[str, Record]) -> list[Example]:
    """The timed rounds' questions, in the order in which they were asked."""
    ours = next(iter(records.values()))
    count = sum(len(done.output) for done in ours.rounds)
    examples = list(itertools.islice(read_examples(options.data), count))
    _, *timed = rounds.in_turn(examples, len(ours.rounds))
    return list(itertools.chain(*timed))


def _print_quality(records: Mapping[str, Record], examples: list[Example]) -> None:
    print()
    harness.print_row("", "ROUGE-L", header=True)
    for name, record in records.items():
        texts = [reply.text for done in record.rounds[1:] for reply in done.output]
        predictions = {example.id: text for example, text in zip(examples, texts, strict=True)}
        figures = score(predictions, examples)
        low, high = figures["intervals"]["rouge_l"]
        harness.print_row(name, f"{figures['rouge_l']:.1f} ({low:.1f} to {high:.1f})")
