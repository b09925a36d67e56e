"""The host's share of the work: how fast it can feed a device, and how soon the command answers."""

import dataclasses
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks.speed import harness, jax_answering, jax_training, random_models, training
from benchmarks.speed.options import Options
from msmrc_jax import Example, read_examples
from msmrc_jax.config.GONE import with_settings
from msmrc_jax.dataset.batches import BatchPlan
from msmrc_jax.dataset.packing import Batch, Row
from msmrc_jax.dataset.store import Store
from msmrc_jax.devices import platforms
from msmrc_jax.devices.chips import CHIPS
from msmrc_jax.inference.memory import Memory
from msmrc_jax.inference.pipeline import Pipeline
from msmrc_jax.tasks.registry import build_task
from msmrc_jax.tasks.task import Task
from msmrc_jax.training import throughput
from msmrc_jax.training.state import parameter_shapes
from msmrc_jax.workers import available_cores

# A chip counts as fed if it can run at this share of its peak.
_UTILISATION = 0.4
_CHIPS = ("TPU v5e", "NVIDIA H100")
# For each task: its paper's batch size, and the family whose base size counts the FLOPs.
_METHODS = {"multispan": (48, "bert"), "reag": (64, "t5")}
_SMALL_BATCH = 16
_MAX_STEPS = 100
_QUESTIONS_IN_ROUND = 2048
_GENERATED = "It is about 42 metres deep in the middle of summer."
_TIMED_WARM_UP = """
import sys, time
from msmrc_jax.cli import process
process.configure()
from msmrc_jax import Reader
reader = Reader.load(sys.argv[1])
start = time.perf_counter()
reader.warm_up()
print(time.perf_counter() - start)
"""


def feeding(options: Options) -> None:
    tasks = {
        name: jax_training.open_task(training.small_config(name, options))[0] for name in _METHODS
    }
    _print_training(tasks, options)
    _print_answering(tasks, options)


def startup(options: Options) -> None:
    """Times `msmrc answer` for one question, and `warm_up()` in a process like `msmrc serve`'s.

    The first round fills the cache.
    """
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    answering = []
    warming_up = []
    with tempfile.TemporaryDirectory() as scratch:
        environment["MSMRC_CACHE_DIR"] = os.path.join(scratch, "cache")
        model = jax_answering.export_span_reader(options.encoder, scratch)
        question = ["--question=how deep is the well", "--passage=The well is 42 metres deep."]
        command = [sys.executable, "-m", "msmrc_jax", "answer", model, *question]
        for _ in range(options.rounds + 1):
            start = time.perf_counter()
            subprocess.run(command, env=environment, check=True, capture_output=True)
            answering.append(time.perf_counter() - start)
            script = [sys.executable, "-c", _TIMED_WARM_UP, model]
            warming_up.append(float(subprocess.check_output(script, env=environment)))
    for name, seconds in [("msmrc answer", answering), ("warm_up()", warming_up)]:
        print(f"\n`{name}`: {seconds[0]:.1f} s at first, then {harness.spread(seconds[1:])}")


def _print_training(tasks: dict[str, Task], options: Options) -> None:
    print("\nBuilding training batches on one core\n")
    chips_fed = [f"{chip} fed" for chip in _CHIPS]
    harness.print_row("Model", "Questions a second", *chips_fed, header=True)
    notes = []
    for name, (batch_size, family) in _METHODS.items():
        task = tasks[name]
        store = jax_training.prepared_store(task)
        base_size = build_task(task.config, random_models.architecture_of(family), task.tokenizer)
        small = _Batches(base_size, store, _SMALL_BATCH)
        large = _Batches(base_size, store, batch_size)
        notes += [f"{name}, {batches.describe()}" for batches in (small, large)]

        rates = [large.questions_per_cpu_second() for _ in range(options.rounds)]
        flops_per_second = np.median(rates) * large.flops_per_question
        needed = [_UTILISATION * CHIPS[chip].peak_tflops * 1e12 for chip in _CHIPS]
        fed = [f"{flops_per_second / flops:.2g}" for flops in needed]
        harness.print_row(f"{family}-base, batch {batch_size}", harness.spread(rates), *fed)
    print("", *notes, sep="\n")


class _Batches:
    """The first training batches of one size, and the work that they give the task's model."""

    def __init__(self, task: Task, store: Store, batch_size: int) -> None:
        self._batch_size = batch_size
        self._plan = BatchPlan(store, batch_size, seed=0)
        # An epoch's last batch may be short.
        self._steps = range(min(max(self._plan.steps_per_epoch - 1, 1), _MAX_STEPS))
        work_done = jax.jit(functools.partial(throughput.work_done, task))
        self._work = [jax.device_get(work_done(self._plan.batch(step))) for step in self._steps]
        self.flops_per_question = np.mean([w["model_flops"] for w in self._work]) / batch_size

    def describe(self) -> str:
        real = sum(work["tokens"] for work in self._work)
        padded = sum(work["tokens"] / (1 - work["padding_share"]) for work in self._work)
        shapes = {self._plan.layout(step).shape for step in self._steps}
        return f"batch {self._batch_size}: {real / padded:.1%} real tokens, {len(shapes)} shapes"

    def questions_per_cpu_second(self) -> float:
        start = time.process_time()
        for step in self._steps:
            self._plan.batch(step)
        return len(self._steps) * self._batch_size / (time.process_time() - start)


def _print_answering(tasks: dict[str, Task], options: Options) -> None:
    print("\nTokenising and composing, with a GPU's batch sizes and no model\n")
    columns = ["Work", "Workers", "Questions a second", "The main process's CPU ms a question"]
    harness.print_row(*columns, header=True)
    per_round = options.questions or _QUESTIONS_IN_ROUND
    workloads = [
        ("Spans", tasks["multispan"], options.data),
        ("Spans", tasks["multispan"], options.ranked),
        ("Generation", tasks["reag"], options.data),
    ]
    notes = set()
    for title, task, source in workloads:
        examples = list(read_examples(source))
        if len(examples) < per_round * (options.rounds + 1):
            notes.add(f"The questions of {source} repeat, so their words have been seen before.")
        passages = np.mean([len(example.passages) for example in examples])
        for workers in (1, options.workers or max(available_cores(), 2)):
            pipeline = _without_model(task, workers)
            stream = itertools.cycle(examples)
            _, *timed = (
                _time_round(pipeline, stream, per_round) for _ in range(options.rounds + 1)
            )
            pipeline.close()
            wall_seconds, cpu_seconds = np.array(timed).T
            harness.print_row(
                f"{title}, {passages:.0f} passage(s)",
                "none" if workers == 1 else str(workers),
                harness.spread(per_round / wall_seconds),
                harness.spread(1000 * cpu_seconds / per_round),
            )
    print("", f"This machine has {available_cores()} cores.", *sorted(notes), sep="\n")


def _time_round(pipeline: Pipeline, examples: Iterator[Example], count: int) -> tuple[float, float]:
    """The seconds that answering takes: on the clock, and of this process's CPU time."""
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    for _ in pipeline.answer_stream({"backbone": {}}, itertools.islice(examples, count), False):
        pass
    return time.perf_counter() - wall_start, time.process_time() - cpu_start


def _without_model(task: Task, workers: int) -> Pipeline:
    """The real pipeline with a GPU's tuning, and with random numbers for the device's outputs."""
    config = with_settings(task.config, {"workers": workers})
    config.model.relevance_head = True
    task = build_task(config, task.architecture, task.tokenizer)
    tuning = dataclasses.replace(platforms.GPU, fused_attention=None)
    with mock.patch.dict(platforms._PLATFORMS, cpu=tuning):
        pipeline = Pipeline(task)
    rng = np.random.default_rng(0)
    outputs_by_shape: dict[tuple[int, ...], Any] = {}

    def predict(params: Any, batch: Batch) -> Any:
        shape = batch["tokens"].shape
        if shape not in outputs_by_shape:
            shapes = jax.eval_shape(task.model.predict, parameter_shapes(task), batch)
            if task.spec.generative:
                # The memory stays on the device, so its width costs the host nothing.
                shapes["token"]["memory"] = jax.ShapeDtypeStruct((*shape, 1), np.float32)
            outputs_by_shape[shape] = jax.tree.map(
                lambda array: rng.normal(-2, 2, array.shape).astype(array.dtype), shapes
            )
        return jax.tree.map(jax.device_put, outputs_by_shape[shape])

    ids = task.tokenizer.encode(_GENERATED).ids
    beams = config.decode.beams
    generated = {
        "tokens": np.tile(ids, (beams, 1)),
        "lengths": len(ids) - np.arange(beams),  # So that the beams differ.
        "finished": np.ones(beams, bool),
        "scores": -1.0 - np.arange(beams),
    }

    def search(params: Any, memory: Memory) -> dict[int, list[Row]]:
        return {0: [dict(generated) for _ in memory.questions[0]]}

    pipeline._predictor._runner._predict = predict
    if pool := pipeline._predictor._search_pool:
        pool.search = search
    return pipeline
