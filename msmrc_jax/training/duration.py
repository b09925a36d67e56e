"""A run's steps, and an estimate of its hours."""

import math
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from msmrc_jax.config.source import DataSource
from msmrc_jax.dataset.batches import BatchPlan
from msmrc_jax.dataset.named_splits import parse_split
from msmrc_jax.dataset.store import Store
from msmrc_jax.devices.chips import chip_named
from msmrc_jax.tasks.task import Task
from msmrc_jax.training import plan
from msmrc_jax.training.optimizer import total_steps

_BATCHES_MEASURED = 8
# For data that is not at hand: about the lengths of MS MARCO's passages and answers.
_PASSAGE_TOKENS = 100
_ANSWER_TOKENS = 20
_SHARE_OF_PEAK = 0.3
_SHARE_OF_MATRIX_PRODUCT = 0.6
_LEFT_OUT = "no time for compiling, evaluating, saving or an anchor's forward pass"


def duration(task: Task, mesh: Mesh, store: Store | None) -> dict[str, Any]:
    """The "steps" and "hours", and what they "assume"; empty with no data.

    `store` has the rows, if they are at hand.
    """
    train = task.config.train
    work = _measured_work(task, store) if store else _assumed_work(task)
    if work is None:
        return {}
    steps_per_epoch, step_flops, about_data = work
    steps = total_steps(train, steps_per_epoch)
    chip = chip_named(mesh.devices.flat[0].device_kind)
    if peak := train.peak_tflops or (chip and chip.peak_tflops):
        rate = _SHARE_OF_PEAK * peak * 1e12 * mesh.size
        about_rate = f"{_SHARE_OF_PEAK:.0%} of the peak of {peak:g} TFLOP/s, which is a guess"
    else:
        product_rate = _matrix_product_rate()
        rate = _SHARE_OF_MATRIX_PRODUCT * product_rate
        about_rate = (
            f"{_SHARE_OF_MATRIX_PRODUCT:.0%} of the {product_rate / 1e12:.2g} TFLOP/s"
            " of a matrix product here"
        )
    hours = steps * step_flops / rate / 3600
    return {"steps": steps, "hours": hours, "assumes": f"{about_data}; {about_rate}; {_LEFT_OUT}"}


def _measured_work(task: Task, store: Store) -> tuple[int, float, str]:
    """An epoch's steps, a step's FLOPs, and where they come from."""
    batches = BatchPlan(store, task.config.train.batch_size, task.config.seed)
    steps = range(min(_BATCHES_MEASURED, batches.steps_per_epoch))
    flops = [plan.model_flops(task, batches.batch(step)) for step in steps]
    return batches.steps_per_epoch, float(np.mean(flops)), "the data's own lengths"


def _assumed_work(task: Task) -> tuple[int, float, str] | None:
    """As `_measured_work`, from the published sizes of named splits."""
    questions = 0.0
    for source in map(DataSource.parse, task.config.data.train):
        split = parse_split(source.path)
        if not split or split.name not in split.data_set.questions:
            return None
        questions += source.weight * split.data_set.questions[split.name]
    if not questions:
        return None
    rows = plan.usual_rows(task)
    has_one_passage = all("answerable" in source for source in task.config.data.train)
    is_joined = task.spec.generative and not task.spec.fusion and not has_one_passage
    length = task.spec.max_length if is_joined else min(_PASSAGE_TOKENS, task.spec.max_length)
    one_question = plan.full_batch(task, rows, length, _ANSWER_TOKENS)
    batch_size = task.config.train.batch_size
    flops = batch_size * plan.model_flops(task, one_question)
    about = f"{questions:,.0f} questions, all trained on, each with {rows} x {length} tokens"
    return math.ceil(questions / batch_size), flops, about


def _matrix_product_rate(size: int = 1024) -> float:
    """The FLOPs a second of this machine's best of a few products."""
    matrix = jnp.ones((size, size))
    seconds = []
    for _ in range(10):
        start = time.perf_counter()
        jax.block_until_ready(matrix @ matrix)
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)
