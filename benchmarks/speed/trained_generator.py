"""The speed and quality of a generator's own decoding, beside CTranslate2's beam search."""

import importlib.util
import itertools
from collections.abc import Mapping, Sequence
from functools import partial

from benchmarks.speed import answering, harness, jax_answering, rounds, torch_answering
from benchmarks.speed.harness import OURS, Record
from benchmarks.speed.options import Options
from benchmarks.speed.rounds import AnswererLoader
from msmrc_jax import read_examples
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.evaluation.intervals import mean_interval
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.tasks.generators.prompt import template_of

_PEER_BEAMS = 5


def compare(options: Options) -> None:
    if not importlib.util.find_spec("ctranslate2"):
        print("CTranslate2 is not installed, so the trained generator has no peer.")
        return
    config = open_model(options.generator).metadata.settings({})
    # The peer does not rank, and each question has one passage.
    as_trained = partial(jax_answering.trained_generator, options.generator, ranker="order")
    loaders: dict[str, AnswererLoader] = {
        f"{OURS}, {options.beams} beam(s)": partial(as_trained, beams=options.beams),
        f"{OURS}, as trained": as_trained,
        f"CTranslate2 int8, {_PEER_BEAMS} beams": partial(
            torch_answering.ctranslate2,
            options.generator,
            _PEER_BEAMS,
            config.model.max_answer_length,
            "int8",
            template=template_of(config) or torch_answering.T5_TEMPLATE,
            length_penalty=config.decode.length_penalty,
        ),
    }
    records = answering.race_in_batches(loaders, options.data, options, long_warm_up=True)
    harness.print_rates("A trained generator", "Questions", records)
    _print_quality(records, _timed_references(options, records))


def _timed_references(options: Options, records: Mapping[str, Record]) -> list[Sequence[str]]:
    """The references of the timed rounds' questions, in the order in which they were asked."""
    ours = next(iter(records.values()))
    count = sum(len(done.output) for done in ours.rounds)
    examples = list(itertools.islice(read_examples(options.data), count))
    _, *timed = rounds.in_turn(examples, len(ours.rounds))
    return [example.answers or () for dealt in timed for example in dealt]


def _print_quality(records: Mapping[str, Record], references: list[Sequence[str]]) -> None:
    rouge_l = {}
    for name, record in records.items():
        texts = [reply.text for done in record.rounds[1:] for reply in done.output]
        rouge_l[name] = 100 * measure(texts, references).rouge_l
    ours = next(iter(rouge_l.values()))
    print()
    harness.print_row("", "ROUGE-L", "Ours less it", header=True)
    for name, values in rouge_l.items():
        mean, low, high = mean_interval((ours - values).tolist())
        difference = "" if values is ours else f"{mean:+.1f} ({low:.1f} to {high:.1f})"
        harness.print_row(name, f"{values.mean():.1f}", difference)
