"""The host's share: how many chips one core can feed, and how soon the command answers."""

import argparse
import dataclasses
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks.speed import harness, jax_training, training
from benchmarks.speed.synthetic import BACKBONES
from msmrc_jax import read_examples
from msmrc_jax.dataset.batches import BatchPlan
from msmrc_jax.devices.chips import CHIPS
from msmrc_jax.inference.pipeline import CHUNK, Pipeline
from msmrc_jax.models.families import architecture_from_config
from msmrc_jax.tasks.registry import build_task
from msmrc_jax.tasks.task import Task
from msmrc_jax.training import throughput
from msmrc_jax.training.state import parameter_shapes

_UTILISATION, _FED = 0.4, ("TPU v5e", "NVIDIA H100 80GB")
# Each small config's paper batch, and the base-size model whose FLOPs are counted.
_METHODS = {"multispan_small": (48, "BERT-base"), "reag_small": (64, "T5-base")}


def feeding(args: argparse.Namespace) -> None:
    print(f"\nOne core, with no model\n\n| Work | Questions a second | {' | '.join(_FED)} |")
    print("|---" * 4 + "|")
    notes = []
    for name, (size, backbone) in _METHODS.items():
        task, _, store = jax_training.prepared(training.configured(name, args))
        base = build_task(
            task.config, architecture_from_config(BACKBONES[backbone]), task.tokenizer
        )
        for batch_size in (16, size):
            plan = BatchPlan(store, batch_size, 0)
            steps = range(min(max(plan.steps_per_epoch - 1, 1), 100))
            work = jax.jit(functools.partial(throughput.work_done, base))
            done = [jax.device_get(work(plan.batch(step))) for step in steps]
            tokens = np.array([step["tokens"] for step in done])
            real = tokens.sum() / (tokens / [1 - step["padding_share"] for step in done]).sum()
            shapes = len({plan.layout(step).shape for step in steps})
            notes.append(f"{name}, batch {batch_size}: {real:.1%} real tokens, {shapes} shapes")
        flops = np.mean([step["model_flops"] for step in done]) / size
        batches = [_rate(plan.batch, steps) for _ in range(args.rounds)]
        notes.append(f"{name}, batch {size}: {harness.spread(batches)} batches a second")
        _print_row(f"Training batches, {backbone}", size * np.array(batches), flops)

        examples, pipeline = list(read_examples(args.data)), _without_model(task)
        first, *parts = (
            examples[n :: args.rounds + 1][: 4 * CHUNK] for n in range(args.rounds + 1)
        )

        def answer(part: list[Any], pipeline: Pipeline = pipeline) -> None:
            pipeline.answers(pipeline.all_scores({"backbone": {}}, part), abstain=False)

        answer(first)
        rates = [len(part) * _rate(answer, [part]) for part in parts]
        # A forward pass is a third of a training step. A search costs more, so this errs low.
        _print_row(f"Tokenising and composing, {backbone}", np.array(rates), flops / 3)
    print("", *notes, sep="\n")


def startup(args: argparse.Namespace) -> None:
    command = [sys.executable, "-m", "msmrc_jax", "answer", args.span_reader()]
    command += ["--question", "how deep is the well", "--passage", "The well is 42 metres deep."]
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(args.rounds + 1):
            start = time.perf_counter()
            subprocess.run(
                command,
                env=environment | {"MSMRC_CACHE_DIR": cache},
                check=True,
                capture_output=True,
            )
            seconds.append(time.perf_counter() - start)
    print(f"\n`msmrc answer`: {seconds[0]:.1f} s at first, then {harness.spread(seconds[1:])}")


def _rate(work: Callable[[Any], Any], items: Any) -> float:
    start = time.process_time()
    for item in items:
        work(item)
    return len(items) / (time.process_time() - start)


def _print_row(title: str, rates: np.ndarray, flops: float) -> None:
    needed = [_UTILISATION * CHIPS[chip].peak_tflops * 1e12 / flops for chip in _FED]
    fed = " | ".join(f"{np.median(rates) / each:.2g}" for each in needed)
    print(f"| {title} | {harness.spread(rates)} | {fed} |", flush=True)


def _without_model(task: Task) -> Pipeline:
    """The real pipeline, with random numbers in the place of the device's outputs."""
    pipeline, rng, made = Pipeline(task), np.random.default_rng(0), {}
    shapes = parameter_shapes(task)

    def predict(_: Any, batch: Any) -> Any:
        if (shape := batch["tokens"].shape) not in made:
            like = jax.eval_shape(task.model.predict, shapes, batch)
            made[shape] = jax.tree.map(lambda a: rng.normal(-2, 2, a.shape).astype(a.dtype), like)
        return made[shape]

    pipeline._predictor._predict = predict
    if task.generative:
        ids = task.tokenizer.encode("It is about 42 metres deep in the middle of summer.").ids
        pipeline._predictor._pool = _Said({"tokens": ids, "lengths": len(ids)})
    return pipeline


@dataclasses.dataclass
class _Said:
    row: dict[str, Any]

    def search(self, _: Any, memories: list[Any]) -> list[dict[str, Any]]:
        return list(itertools.repeat(self.row | {"finished": True, "scores": -1.0}, len(memories)))
