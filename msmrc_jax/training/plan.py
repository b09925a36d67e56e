"""Compiling the real training step for some devices, with no data and no weights."""

import collections
import math
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from msmrc_jax.dataset import packing
from msmrc_jax.dataset.packing import Batch, Shape
from msmrc_jax.devices import sharding
from msmrc_jax.devices.chips import chip_named
from msmrc_jax.example import Example
from msmrc_jax.tasks.task import Task
from msmrc_jax.training import preemption, throughput
from msmrc_jax.training.state import check_mesh, parameter_shapes, set_up_training
from msmrc_jax.training.step import make_step

_GIB = 2**30
_MARCO_PASSAGES = 10
_STEPS = 1000  # Only a constant in the schedule.
# JAX takes this share of a GPU's memory, unless XLA_PYTHON_CLIENT_MEM_FRACTION says otherwise.
_GPU_MEMORY_SHARE = 0.75
_GPU_LEFT_OUT = (
    "NCCL's buffers, the scratch space of cuDNN's attention and of the other kernels that a real"
    " GPU would choose, and cuDNN's softmax statistics."
)


def plan(task: Task, mesh: Mesh, heads: Sequence[str], rows: int | None) -> dict[str, Any]:
    """Memory for each device and FLOPs for a step, when every row is as long as it can be.

    `heads` are those that the backbone brings, and `rows` is the windows or passages of a question.
    """
    config = task.config
    rows = rows or usual_rows(task)
    traced = trace_step(task, mesh, heads, rows)
    (state, *_), _ = traced.args_info
    device = mesh.devices.flat[0]
    capacity = _capacity(device, is_planned=task.planned_device is not None)
    result = {
        "device": device.device_kind,
        "devices": mesh.size,
        "mesh": dict(mesh.shape),
        "dtype": task.model.numerics.dtype,
        "fused_attention": task.why_unfused() is None,
        "parameters": sum(math.prod(array.shape) for array in jax.tree.leaves(state["params"])),
        "batch_size": config.train.batch_size,
        "rows_per_question": rows,
        "row_length": config.model.max_length,
        "model_flops_per_step": model_flops(task, full_batch(task, rows)) * config.train.batch_size,
        "capacity_gib": capacity / _GIB,
    }
    if task.planned_device is not None and device.platform == "gpu":
        result["left_out"] = _GPU_LEFT_OUT
    return result | _memory(traced, capacity)


def trace_step(
    task: Task, mesh: Mesh, heads: Sequence[str] = (), rows: int = 1
) -> jax.stages.Traced:
    """The training step, traced on shapes alone, ready to be lowered."""
    check_mesh(task, mesh)
    pretrained_parts = ("backbone", *heads) if task.config.model.pretrained else ()
    pretrained = {name: s for name, s in parameter_shapes(task).items() if name in pretrained_parts}
    setup = set_up_training(task, mesh, _STEPS, pretrained)
    sharded_params = setup.abstract_state["params"]
    teacher = task.model.teacher_params({name: sharded_params[name] for name in pretrained})
    batch = _abstract_batch(task, mesh, rows)
    step = jax.ShapeDtypeStruct((), np.int32, sharding=sharding.replicated(mesh))
    votes = jax.ShapeDtypeStruct((mesh.size,), bool, sharding=preemption.vote_sharding(mesh))
    return make_step(setup).trace(setup.abstract_state, teacher, batch, step, votes)


def full_batch(task: Task, depth: int, length: int = 0, answer_length: int = 0) -> Batch:
    """One labelled group of `depth` rows with no padding, made by repeating a made-up row.

    The lengths are in tokens, and by default the longest.
    """
    example = Example("a", ["a"], ["a"], selected=[True])
    features = task.featurizer.features(example, [0])
    (short_row,) = task.featurizer.label(features, collections.Counter())
    length = length or task.spec.max_length
    target_length = 0
    if task.spec.generative:
        target_length = packing.round_up((answer_length or task.spec.max_answer_length) + 1, 8)

    row = dict(short_row)
    for name, value in short_row.items():
        if value.ndim:
            row[name] = np.resize(value, target_length if name.startswith("target_") else length)
    places = packing.pack([packing.Unit((length,) * depth)], length, target_length=0)
    return packing.collate(places, lambda _: row, Shape(1, depth, length, target_length), row)


def model_flops(task: Task, batch: Batch) -> float:
    return float(throughput.work_done(task, jax.device_put(batch))["model_flops"])


def _abstract_batch(task: Task, mesh: Mesh, rows: int) -> dict[str, jax.ShapeDtypeStruct]:
    train = task.config.train
    # A generator's rows of one question form one group; a span reader's are each their own.
    depth = rows if task.spec.generative else 1
    groups = train.batch_size * rows // depth
    parts = sharding.batch_shards(mesh) * train.microbatches
    groups = parts * packing.round_up_to_bits(math.ceil(groups / parts))
    placed = sharding.batch_sharding(mesh)
    return {
        name: jax.ShapeDtypeStruct((groups * len(one), *one.shape[1:]), one.dtype, sharding=placed)
        for name, one in full_batch(task, depth).items()
    }


def _memory(traced: jax.stages.Traced, capacity: float) -> dict[str, Any]:
    try:
        memory = traced.lower().compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return {"fits": False, "compiler_message": str(error).partition("\n")[0]}
    assert memory is not None
    state = memory.argument_size_in_bytes + memory.generated_code_size_in_bytes
    # The new state is written over the old one.
    new_outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
    temporary = memory.temp_size_in_bytes + new_outputs
    return {
        "state_gib": state / _GIB,
        "temporary_gib": temporary / _GIB,
        "total_gib": (state + temporary) / _GIB,
        "fits": state + temporary <= capacity,
    }


def usual_rows(task: Task) -> int:
    if sampling := task.featurizer.sampling():
        return min(1 + sampling.negatives, _MARCO_PASSAGES)
    return _MARCO_PASSAGES if task.config.model.fusion else 1


def _capacity(device: Any, is_planned: bool) -> float:
    """The bytes that one device offers. CPU devices share the machine's memory."""
    if device.platform == "cpu":
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / jax.local_device_count()
    chip = chip_named(device.device_kind)
    if chip and device.platform == "tpu":
        return chip.memory_gib * _GIB
    if chip and is_planned:
        share = float(os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", _GPU_MEMORY_SHARE))
        return chip.memory_gib * _GIB * share
    return device.memory_stats()["bytes_limit"]
