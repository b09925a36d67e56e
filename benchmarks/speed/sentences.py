"""A generator's speed and ROUGE-L beside CTranslate2's, on each question's selected passage."""

import importlib.util
import itertools
import os
from collections.abc import Mapping
from functools import partial

import numpy as np

from benchmarks.speed import harness, jax_answering, rounds, torch_answering
from benchmarks.speed.harness import OURS, Record
from benchmarks.speed.options import Options
from benchmarks.speed.rounds import AnswererLoader, Question
from msmrc_jax import Example, read_examples, score

_BEAMS = 5
_MAX_ANSWER_TOKENS = 64
_LENGTH_PENALTY = 0.6
_QUESTIONS_IN_ROUND = 27
_MIN_AGREEMENT = 0.5  # Only our side mends its text, and the beam searches differ in details.
# The peer does not rank, and stops once as many answers have ended as it has beams.
SETTINGS = {
    "ranker": "order",
    "max_answer_length": _MAX_ANSWER_TOKENS,
    "length_penalty": _LENGTH_PENALTY,
    "early_stopping": True,
    "prefer_supported": False,
    "yes_no": True,
}


def one_at_a_time(options: Options) -> None:
    sides = _sides(options, 1, ("onnx_int8", "onnx", "jax"), "int8", in_batches=False)
    alone = {name: partial(rounds.one_at_a_time, load) for name, load in sides.items()}
    _race("Greedy search, one question at a time", alone, options)


def in_batches(options: Options) -> None:
    sides = _sides(options, 1, ("onnx_int8", "onnx"), "int8", in_batches=True)
    _race("Greedy search in batches", sides, options)


def with_beams(options: Options) -> None:
    sides = _sides(options, _BEAMS, ("onnx", "jax"), "float32", in_batches=True)
    _race(f"{_BEAMS} beams in float32, in batches", sides, options)


def labelled_examples(options: Options) -> list[Example]:
    """Those of `--data`'s files, with one passage each, and sentences as references if any."""
    examples = []
    for number, one in enumerate(itertools.chain(*map(read_examples, options.data.split(",")))):
        passage = one.passages[int(np.argmax(one.selected or [0]))]
        if answers := one.well_formed_answers or one.answers:
            examples.append(Example(one.question, passage, answers, id=number))
    return examples[: (options.questions or _QUESTIONS_IN_ROUND) * (options.rounds + 1)]


def _sides(
    options: Options, beams: int, engines: tuple[str, ...], precision: str, in_batches: bool
) -> dict[str, AnswererLoader]:
    if not importlib.util.find_spec("ctranslate2"):
        raise SystemExit('CTranslate2 is not installed. Run: pip install ".[benchmarks]"')
    ours = partial(jax_answering.trained_generator, options.generator, beams=beams, **SETTINGS)
    sides: dict[str, AnswererLoader] = {
        f"{OURS}, {engine}": partial(ours, engine=engine)
        for engine in engines
        if engine != "jax" or options.with_jax
    }
    template = harness.in_own_process(jax_answering.prompt_of, options.generator)
    search = (beams, _MAX_ANSWER_TOKENS, _LENGTH_PENALTY)
    peer = partial(torch_answering.ctranslate2, options.generator, template, *search, precision)
    sides[f"CTranslate2 {precision}"] = peer
    if in_batches:
        sides[f"CTranslate2 {precision}, a batch to a core"] = partial(peer, os.cpu_count() or 1)
    return sides


def _race(title: str, sides: Mapping[str, AnswererLoader], options: Options) -> None:
    dealt = rounds.in_turn(labelled_examples(options), options.rounds + 1)
    questions = [[Question(one.question, one.passages) for one in some] for some in dealt]
    loaders = {name: partial(rounds.in_batches, load, questions) for name, load in sides.items()}
    records = harness.race(loaders, options.rounds)
    harness.print_rates(title, "Questions", records)
    _print_whole_job(records, list(itertools.chain(*dealt)))


def _print_whole_job(records: Mapping[str, Record], examples: list[Example]) -> None:
    """Over every round, the first included, in which we compile."""
    seconds = {name: sum(done.seconds for done in one.rounds) for name, one in records.items()}
    texts = {
        name: [reply.text for done in record.rounds for reply in done.output]
        for name, record in records.items()
    }
    exact = ["".join(text.split()) for text in texts[f"{OURS}, onnx"]]
    print()
    columns = ("Ours over it, with compiling", "Loading, s", "ROUGE-L", "Same text as onnx")
    harness.print_row(f"{len(examples)} questions", *columns, header=True)
    shares = []
    for name, record in records.items():
        ratio = seconds[name] / next(iter(seconds.values()))
        predictions = {one.id: text for one, text in zip(examples, texts[name], strict=True)}
        rouge_l = score(predictions, examples)["rouge_l"]
        pairs = zip(texts[name], exact, strict=True)
        shares.append(np.mean(["".join(text.split()) == wanted for text, wanted in pairs]))
        figures = (f"{ratio:.2f}", f"{record.load_seconds:.0f}", f"{rouge_l:.1f}")
        harness.print_row(name, *figures, f"{shares[-1]:.0%}")
    least = min(share for name, share in zip(records, shares, strict=True) if "int8" not in name)
    finding = f"The sides in float32 have the same text for at least {least:.0%}."
    harness.require_agreement(least >= _MIN_AGREEMENT, finding)
