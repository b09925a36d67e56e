"""The state that training updates: its shapes, its place on the mesh, and its first value."""

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import optax
from jax.sharding import Mesh
from jaxtyping import Array

from msmrc_jax.devices import sharding
from msmrc_jax.errors import InputError
from msmrc_jax.models import fused_attention
from msmrc_jax.tasks.base import Params, Task
from msmrc_jax.training.optimizer import make_optimizer

# "params" and "optimizer". The step is not part of it: a checkpoint's name gives that.
State = dict[str, Any]


class TrainingSetup(NamedTuple):
    """All about a run that needs no data and no device. `target` is the state without values."""

    task: Task
    mesh: Mesh
    steps: int
    optimizer: optax.GradientTransformation
    abstract_state: State

    @property
    def shardings(self) -> State:
        return jax.tree.map(lambda array: array.sharding, self.abstract_state)


def check_mesh(task: Task, mesh: Mesh) -> None:
    """Refuses, before any data is read, a run that these devices can't carry as configured."""
    train, shards = task.config.train, sharding.batch_shards(mesh)
    if train.batch_size < shards * train.microbatches:
        raise InputError(
            f"train.batch_size ({train.batch_size}) does not fit {shards} device(s) that share a"
            f" batch and train.microbatches={train.microbatches}: some would get no question. Raise"
            f" it to {shards * train.microbatches} or more"
        )
    sharding.check_parameters(parameter_shapes(task), task.architecture, mesh)
    platform = mesh.devices.flat[0].platform
    if task.numerics.fused_attention and (
        reason := fused_attention.obstacle(task.architecture, task.numerics, platform)
    ):
        raise InputError(f"model.fused_attention can't be used: {reason}; turn it off")


@functools.lru_cache(maxsize=1)
def parameter_shapes(task: Task) -> Params:
    return jax.eval_shape(task.init, jax.random.key(0))


def set_up_training(
    task: Task, mesh: Mesh, steps: int, pretrained: Params, idle: Collection[str] = ()
) -> TrainingSetup:
    """`idle` heads are left out, unless they are pretrained."""
    shapes = {
        name: pretrained.get(name, tree)
        for name, tree in parameter_shapes(task).items()
        if name in pretrained or name not in idle
    }
    optimizer = make_optimizer(task, steps, shapes.keys() - pretrained.keys())
    state = jax.eval_shape(lambda p: {"params": p, "optimizer": optimizer.init(p)}, shapes)
    target = jax.tree.map(
        lambda array, placed: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=placed),
        state,
        sharding.state_shardings(state, mesh),
    )
    return TrainingSetup(task, mesh, steps, optimizer, target)


def initial_state(setup: TrainingSetup, pretrained: Params) -> State:
    """Creates the state already sharded: no device ever holds all of it."""
    task, placed = setup.task, setup.shardings
    new = {name: tree for name, tree in placed["params"].items() if name not in pretrained}

    def random_parts(seed: Array) -> Params:
        return {name: tree for name, tree in task.init(jax.random.key(seed)).items() if name in new}

    params = jax.jit(random_parts, out_shardings=new)(task.config.seed)
    given = {name: tree for name, tree in pretrained.items() if name in placed["params"]}
    params |= sharding.shard_params(given, setup.mesh)
    moments = jax.jit(setup.optimizer.init, out_shardings=placed["optimizer"])(params)
    return {"params": params, "optimizer": moments}
