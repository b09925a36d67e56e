"""The host's share of the work: how fast it builds training batches, tokenises and composes."""

import itertools
import os
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed import harness, untrained
from benchmarks.speed.harness import BASELINE, OURS, Record, Round, Work
from benchmarks.speed.options import Options
from msmrc_jax import Reader, read_examples
from msmrc_jax.dataset.batches import BatchPlan
from msmrc_jax.dataset.store import Store

_MAX_STEPS = 100
_QUESTIONS_IN_ROUND = 512
# A model this small costs little beside the host's work.
_WIDTH = 8
_SEARCH = {"beams": 1, "max_answer_length": 12}


class _Method(NamedTuple):
    task: str
    family: str
    batch_size: int  # Its paper's.
    settings: dict[str, Any]


_MULTISPAN = _Method("multispan", "bert", 48, {"model.yes_no_head": False})
_REAG = _Method("reag", "t5", 64, {"model.max_answer_length": 64})


def compare(options: Options) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        span_reader = _tiny_settings(_MULTISPAN, options.encoder, scratch)
        generator = _tiny_settings(_REAG, options.generator, scratch)
        _race_batches(_MULTISPAN, span_reader, scratch, options)
        _race_batches(_REAG, generator, scratch, options)

        spans = untrained.export(Path(scratch, "spans"), span_reader, options.baseline)
        _race_answers("Spans", spans, {}, options.data, options)
        if options.ranked != options.data:
            _race_answers("Spans", spans, {}, options.ranked, options)
        generation = untrained.export(Path(scratch, "generation"), generator, options.baseline)
        _race_answers("Generation", generation, _SEARCH, options.data, options)


def _tiny_settings(method: _Method, tokenizer_name: str, scratch: str) -> dict[str, Any]:
    """The settings of a random model of one narrow layer, with a real model's tokenizer."""
    from transformers import AutoTokenizer  # The contenders import this module too.

    folder = Path(scratch, method.family)
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    tokenizer.save_pretrained(folder)
    untrained.write_backbone(
        folder, method.family, layers=1, width=_WIDTH, vocab_size=len(tokenizer)
    )
    return {
        "task": method.task,
        "model.backbone": str(folder),
        "model.max_length": 512,
        **method.settings,
    }


def _race(load: harness.Loader, options: Options) -> dict[str, Record]:
    names = [OURS, BASELINE] if options.baseline else [OURS]
    return harness.race(dict.fromkeys(names, load), options.rounds, options.baseline)


def _race_batches(
    method: _Method, settings: dict[str, Any], scratch: str, options: Options
) -> None:
    rows = {"data.train": options.data, "data.dev": "none", "model.relevance_head": False}
    records = _race(partial(_batch_builder, settings | rows, method.batch_size, scratch), options)
    title = f"Building {method.task} batches of {method.batch_size} on one core"
    harness.print_rates(title, "Questions", records)


def _batch_builder(settings: dict[str, Any], batch_size: int, scratch: str) -> Work:
    """Each round builds the first batches of a run, and counts only its CPU time."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    config = untrained.config_flag(folder, settings | {"data.cache_dir": str(folder)})
    untrained.run_msmrc("prepare", config)
    (prepared,) = (folder / "prepared").iterdir()
    plan = BatchPlan(Store.open(prepared), batch_size, seed=0)
    # An epoch's last batch may be short.
    steps = min(max(plan.steps_per_epoch - 1, 1), _MAX_STEPS)

    def work(_: int) -> Round:
        start = time.process_time()
        for step in range(steps):
            plan.batch(step)
        return Round(steps * batch_size, seconds=time.process_time() - start)

    return work


def _race_answers(
    title: str, model: str, settings: dict[str, Any], source: str, options: Options
) -> None:
    per_round = options.questions or _QUESTIONS_IN_ROUND
    passage_counts = [len(example.passages) for example in read_examples(source)]
    title += f", {np.mean(passage_counts):.0f} passage(s)"
    if len(passage_counts) < per_round * (options.rounds + 1):
        title += ", repeated questions"
    for workers in sorted({1, options.workers or max(os.cpu_count() or 1, 2)}):
        load = partial(_answerer, model, settings | {"workers": workers}, source, per_round)
        records = _race(load, options)
        harness.print_rates(f"{title}, workers={workers}", "Questions", records)
        print()
        for name, record in records.items():
            milliseconds = [1000 * done.output / done.amount for done in record.rounds[1:]]
            print(f"{name}: {harness.spread(milliseconds)} CPU ms a question in the main process")


def _answerer(model: str, settings: dict[str, Any], source: str, per_round: int) -> Work:
    """A round's output is this process's CPU seconds, which leave out those of its workers."""
    reader = Reader.load(model, **settings)
    examples = itertools.cycle(list(read_examples(source)))

    def work(_: int) -> Round:
        start = time.process_time()
        for _ in reader.answer_stream(itertools.islice(examples, per_round), abstain=False):
            pass
        return Round(per_round, time.process_time() - start)

    return work
