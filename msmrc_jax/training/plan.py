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
from msmrc_jax.devices.chips import chip_of
from msmrc_jax.example import Example
from msmrc_jax.tasks.task import Task
from msmrc_jax.training import preemption, throughput
from msmrc_jax.training.state import check_mesh, parameter_shapes, set_up_training
from msmrc_jax.training.step import make_step

_GIB = 2**30
_FUSED_PASSAGES = 10  # As MS MARCO has.
_STEPS = 1000  # Only a constant in the schedule.


def plan(task: Task, mesh: Mesh, heads: Sequence[str], rows: int | None) -> dict[str, Any]:
    """Memory for each chip and FLOPs for a step, when every row is as long as it can be.

    `heads` are those that the backbone brings, and `rows` is the windows or passages of a question.
    """
    rows = rows or _usual_rows(task)
    traced = trace_step(task, mesh, heads, rows)
    state = traced.args_info[0][0]
    device, config = mesh.devices.flat[0], task.config
    one_question = throughput.work_done(task, jax.device_put(full_batch(task, rows)))
    capacity = _capacity(device)
    result = {
        "device": device.device_kind,
        "devices": mesh.size,
        "mesh": dict(mesh.shape),
        "parameters": sum(math.prod(array.shape) for array in jax.tree.leaves(state["params"])),
        "batch_size": config.train.batch_size,
        "rows_per_question": rows,
        "row_length": config.model.max_length,
        "model_flops_per_step": float(one_question["model_flops"]) * config.train.batch_size,
        "capacity_gib": capacity / _GIB,
    }
    try:
        memory = traced.lower().compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return result | {"fits": False, "compiler_message": str(error).partition("\n")[0]}
    lasting = memory.argument_size_in_bytes + memory.generated_code_size_in_bytes
    passing = memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return result | {
        "state_gib": lasting / _GIB,
        "temporary_gib": passing / _GIB,
        "total_gib": (lasting + passing) / _GIB,
        "fits": lasting + passing <= capacity,
    }


def trace_step(task: Task, mesh: Mesh, heads: Sequence[str] = (), rows: int = 1) -> Any:
    """The training step, traced on shapes alone, ready to be lowered."""
    check_mesh(task, mesh)
    config, shapes = task.config, parameter_shapes(task)
    brought = ("backbone", *heads) if config.model.pretrained else ()
    setup = set_up_training(task, mesh, _STEPS, {n: shapes[n] for n in brought if n in shapes})
    anchor = task.model.teacher_params(
        {n: p for n, p in setup.abstract_state["params"].items() if n in brought}
    )
    # A generator's rows of one question form one group; a span reader's are each their own.
    groups, depth = (1, rows) if task.generative else (rows, 1)
    parts = sharding.batch_shards(mesh) * config.train.microbatches
    groups = parts * packing.coarse(math.ceil(groups * config.train.batch_size / parts))
    batch = {
        name: jax.ShapeDtypeStruct(
            (groups * len(array), *array.shape[1:]),
            array.dtype,
            sharding=sharding.batch_sharding(mesh),
        )
        for name, array in full_batch(task, depth).items()
    }
    step = jax.ShapeDtypeStruct((), np.int32, sharding=sharding.replicated(mesh))
    votes = jax.ShapeDtypeStruct((mesh.size,), bool, sharding=preemption.vote_sharding(mesh))
    return make_step(setup).trace(setup.abstract_state, anchor, batch, step, votes)


def full_batch(task: Task, depth: int) -> Batch:
    """One labelled group with no padding, made by repeating the values of a made-up row."""
    example = Example("a", ["a"], ["a"], selected=[True])
    (short,) = task.featurizer.label(task.featurizer.features(example, [0]), collections.Counter())
    model = task.config.model
    target_length = packing.round_up(model.max_answer_length + 1, 8) if task.generative else 0
    row = {
        name: np.resize(value, target_length if name.startswith("target_") else model.max_length)
        if value.ndim
        else value
        for name, value in short.items()
    }
    places = packing.pack_apart([packing.Unit((model.max_length,) * depth)], model.max_length)
    shape = Shape(1, depth, model.max_length, target_length)
    return packing.collate(places, lambda _: row, shape, row)


def _usual_rows(task: Task) -> int:
    if sampling := task.featurizer.sampling():
        return 1 + sampling.negatives
    return _FUSED_PASSAGES if task.config.model.fusion else 1


def _capacity(device: Any) -> float:
    """The bytes that one device offers. CPU devices share the machine's memory."""
    if device.platform == "cpu":
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / jax.local_device_count()
    if device.platform == "tpu" and (chip := chip_of(device)):
        return chip.memory_gib * _GIB
    return device.memory_stats()["bytes_limit"]
