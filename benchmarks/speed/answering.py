"""Answering files and single questions, with a span reader and with a generator."""

import argparse
import importlib.util
import itertools
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from benchmarks.speed import harness, jax_answering, rounds, torch_answering
from benchmarks.speed.torch_answering import Question
from msmrc_jax import read_examples

_BEAMS, _LIMIT = 5, 50


def spans(args: argparse.Namespace) -> None:
    records = _in_batches(_span_readers(args, command_line=True), args.ranked, args)
    harness.print_rates("Ranking and reading a file", "Questions", records)
    _check_agreement(records)


def generation(args: argparse.Namespace) -> None:
    full = _generators(args, command_line=True)
    early = {"msmrc_jax, early stopping": partial(full["msmrc_jax"], early_stopping=True)}
    for precision in ("float32", "int8") if importlib.util.find_spec("ctranslate2") else ():
        early[f"CTranslate2 {precision}"] = partial(
            torch_answering.ctranslate2, args.generator, _BEAMS, _LIMIT, precision
        )
    records = _in_batches(full | early, args.data, args)
    harness.print_rates("Beam-5 generation", "Questions", records)
    _check_agreement(records)
    if len(early) > 1:
        alike = {name: records[name] for name in early}
        harness.print_rates("With the same rule for stopping", "Questions", alike)
        _check_agreement(alike)


def latency(args: argparse.Namespace) -> None:
    for title, loaders, source in [
        ("spans", _span_readers(args, command_line=False), args.ranked),
        ("generation", _generators(args, command_line=False), args.data),
    ]:
        first, *parts = _dealt(source, -(-args.single_questions // args.rounds), args.rounds)
        contenders = {
            name: partial(rounds.one_at_a_time, load, [first[:3], *parts])
            for name, load in loaders.items()
        }
        records = harness.race(contenders, args.rounds)
        harness.print_rates(f"One question at a time: {title}", "Questions", records)
        ours, theirs = (
            1000 * np.percentile([s for r in record.rounds[1:] for s in r.latencies], [50, 99])
            for record in records.values()
        )
        for name, a, b in zip(("Median", "99th percentile"), ours, theirs, strict=True):
            print(f"{name}: {a:.0f} ms against {b:.0f} ms, {b / a:.2f} times as fast")
        _check_agreement(records)


def _span_readers(args: argparse.Namespace, command_line: bool) -> dict[str, rounds.Loader]:
    return {
        "msmrc_jax": partial(jax_answering.reader, args.span_reader(), command_line),
        "transformers": partial(torch_answering.rank_then_read, args.encoder),
    }


def _generators(args: argparse.Namespace, command_line: bool) -> dict[str, rounds.Loader]:
    settings = {"beams": _BEAMS, "max_answer_length": _LIMIT, "length_penalty": 1.0}
    return {
        "msmrc_jax": partial(jax_answering.reader, args.generator, command_line, **settings),
        "transformers": partial(torch_answering.generate, args.generator, _BEAMS, _LIMIT),
    }


def _dealt(source: str, each: int, rounds: int) -> list[list[Question]]:
    """Other questions for each round, so that none is cheaper for having been seen."""
    examples = itertools.islice(read_examples(source), each * (rounds + 1))
    questions: list[Question] = [(example.question, example.passages) for example in examples]
    return [questions[number :: rounds + 1] for number in range(rounds + 1)]


def _in_batches(
    loaders: Mapping[str, rounds.Loader], source: str, args: argparse.Namespace
) -> dict[str, harness.Record]:
    first, *parts = _dealt(source, args.questions, args.rounds)
    contenders = {
        # The peers compile nothing, so a few questions warm them up.
        name: partial(rounds.in_batches, load, [first if "msmrc" in name else first[:3], *parts])
        for name, load in loaders.items()
    }
    return harness.race(contenders, args.rounds)


def _check_agreement(records: Mapping[str, harness.Record]) -> None:
    """The first peer must pick the same passage as we do, or write the same text."""

    def compared(record: harness.Record) -> list[Any]:
        outputs = [output for done in record.rounds[1:] for output in done.output]
        return [o[0] if isinstance(o, tuple) else "".join(o.split()) for o in outputs]

    ours, *others = map(compared, records.values())
    same = [np.mean([a == b for a, b in zip(ours, other, strict=True)]) for other in others]
    listed = ", ".join(f"{n} {share:.0%}" for n, share in zip([*records][1:], same, strict=True))
    harness.require(same[0] >= 0.9, f"The same result as ours: {listed}.")
