"""Answering files on a CPU, with a span reader and with a generator."""

import importlib.util
import tempfile
from collections.abc import Mapping
from functools import partial

import numpy as np

from benchmarks.speed import harness, jax_answering, rounds, torch_answering, untrained
from benchmarks.speed.harness import BASELINE, OURS, Record
from benchmarks.speed.options import Options
from benchmarks.speed.rounds import AnswererLoader

_BEAMS = 5
_MAX_ANSWER_TOKENS = 50
_QUESTIONS_IN_ROUND = 48
# The peers compile nothing, so this many questions warm them up.
_WARM_UP_QUESTIONS = 3
_MIN_AGREEMENT = 0.9


def spans(options: Options) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        readers = _span_readers(options, scratch)
        if options.baseline:
            readers = dict.fromkeys([OURS, BASELINE], readers[OURS])
        elif importlib.util.find_spec("onnxruntime"):
            readers |= _onnx_readers(readers[OURS], options)
        records = race_in_batches(readers, options.ranked, options)
    harness.print_rates("Ranking and reading a file", "Questions", records)
    _check_agreement(records)
    _print_lead_of(f"{OURS}, onnx_int8", records)


def shortlist(options: Options) -> None:
    """Both sides with a shortlist, and transformers without one too."""
    picking = {"shortlist_ranker": options.shortlist_ranker, "shortlist": options.shortlist}
    with tempfile.TemporaryDirectory() as scratch:
        plain = _span_readers(options, scratch)
        readers: dict[str, AnswererLoader] = {
            f"{OURS}, shortlist": partial(plain[OURS], **picking),
            "transformers, shortlist": partial(
                torch_answering.shortlist_then_read, options.encoder, *picking.values()
            ),
            "transformers": plain["transformers"],
        }
        if importlib.util.find_spec("onnxruntime"):
            readers[f"{OURS}, shortlist, onnx_int8"] = partial(
                plain[OURS], engine="onnx_int8", **picking
            )
        records = race_in_batches(readers, options.ranked, options)
    harness.print_rates(f"A shortlist of {options.shortlist} passages", "Questions", records)
    _check_agreement(records)
    _print_lead_of(f"{OURS}, shortlist, onnx_int8", records)


def generation(options: Options) -> None:
    generators = _generators(options)
    if options.baseline:
        generators = dict.fromkeys([OURS, BASELINE], generators[OURS])
    records = race_in_batches(generators, options.data, options)
    harness.print_rates(f"Beam-{_BEAMS} generation", "Questions", records)
    _check_agreement(records)


def _span_readers(options: Options, scratch: str) -> dict[str, AnswererLoader]:
    # A later version opens what an earlier one wrote, so both sides get the same weights.
    export = untrained.export_span_reader(options.encoder, scratch, options.baseline)
    return {
        OURS: partial(jax_answering.span_reader, export),
        "transformers": partial(torch_answering.rank_then_read, options.encoder),
    }


def _onnx_readers(ours: AnswererLoader, options: Options) -> dict[str, AnswererLoader]:
    from benchmarks.speed import onnx_answering

    readers: dict[str, AnswererLoader] = {}
    for engine, precision in [("onnx", "float32"), ("onnx_int8", "int8")]:
        readers[f"{OURS}, {engine}"] = partial(ours, engine=engine)
        peer = partial(onnx_answering.rank_then_read, options.encoder, precision)
        readers[f"ONNX Runtime {precision}"] = peer
    return readers


def _generators(options: Options) -> dict[str, AnswererLoader]:
    search = (options.generator, _BEAMS, _MAX_ANSWER_TOKENS)
    return {
        OURS: partial(jax_answering.generator, *search),
        "transformers": partial(torch_answering.generate, *search),
    }


def race_in_batches(
    loaders: Mapping[str, AnswererLoader], source: str, options: Options
) -> dict[str, Record]:
    first, *timed = rounds.deal(source, options.questions or _QUESTIONS_IN_ROUND, options.rounds)
    contenders = {}
    for name, load in loaders.items():
        if name.startswith(OURS):
            contenders[name] = partial(rounds.in_batches, load, [first, *timed])
        else:
            warm_up = first[:_WARM_UP_QUESTIONS]
            contenders[name] = partial(rounds.in_batches, load, [warm_up, *timed])
    return harness.race(contenders, options.rounds, options.baseline)


def _print_lead_of(int8: str, records: Mapping[str, Record]) -> None:
    """The rates again, as ratios to our side in int8, if that ran."""
    if int8 in records:
        peers = {name: record for name, record in records.items() if not name.startswith(OURS)}
        harness.print_rates("With our int8 engine", "Questions", {int8: records[int8]} | peers)


def _check_agreement(records: Mapping[str, Record]) -> None:
    """The first peer must pick the same passage as we do, or write the same text."""

    def results(record: Record) -> list[int | str]:
        replies = [reply for done in record.rounds[1:] for reply in done.output]
        return ["".join(r.text.split()) if r.passage is None else r.passage for r in replies]

    our_name, *peers = records
    ours = results(records[our_name])
    shares = {
        peer: np.mean([a == b for a, b in zip(ours, results(records[peer]), strict=True)])
        for peer in peers
    }
    listed = ", ".join(f"{peer} {share:.0%}" for peer, share in shares.items())
    agrees = shares[peers[0]] >= _MIN_AGREEMENT
    harness.require_agreement(agrees, f"The same result as ours: {listed}.")
