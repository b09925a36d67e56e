"""The train state: its shapes, its place on the mesh, and its first value."""

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import optax
from jax.sharding import Mesh
from jaxtyping import Array

from msmrc_jax.devices import numerics, sharding
from msmrc_jax.errors import InputError
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.task import Task
from msmrc_jax.training.optimizer import make_optimizer, trainable

# "params" and "optimizer". The step is not part of it: a checkpoint's name gives that.
State = dict[str, Any]


class TrainingSetup(NamedTuple):
    """All about a run that needs no data and no device."""

    task: Task
    mesh: Mesh
    steps: int
    learns: Params  # For each parameter, whether it is trained.
    optimizer: optax.GradientTransformation
    abstract_state: State  # The shape, dtype and sharding of each array.

    @property
    def shardings(self) -> State:
        return jax.tree.map(lambda array: array.sharding, self.abstract_state)


def check_mesh(task: Task, mesh: Mesh) -> None:
    """Refuses, before any data is read, a run that these devices can't carry as configured."""
    train = task.config.train
    shards = sharding.batch_shards(mesh)
    if train.batch_size < shards * train.microbatches:
        raise InputError(
            f"train.batch_size ({train.batch_size}) does not fit {shards} device(s) that share a"
            f" batch and train.microbatches={train.microbatches}: some would get no question. Raise"
            f" it to {shards * train.microbatches} or more"
        )
    sharding.check_parameters(parameter_shapes(task), task.architecture, mesh)
    if task.config.model.fused_attention:
        reason = task.why_unfused()
        if reason and reason != numerics.FAILED_CHECK:
            raise InputError(f"model.fused_attention can't be used: {reason}; turn it off")


@functools.lru_cache(maxsize=1)
def parameter_shapes(task: Task) -> Params:
    return jax.eval_shape(task.model.init, jax.random.key(0))


def set_up_training(
    task: Task,
    mesh: Mesh,
    steps: int,
    pretrained: Params,
    unused_heads: Collection[str] = (),
    freeze_final_norm: bool = False,
) -> TrainingSetup:
    """Works out the state's shapes and the optimiser.

    `unused_heads` are left out unless `pretrained` has them. For `freeze_final_norm`, see
    `trainable`.
    """
    params = {
        name: pretrained.get(name, shapes)
        for name, shapes in parameter_shapes(task).items()
        if name in pretrained or name not in unused_heads
    }
    learns = trainable(task, params, freeze_final_norm)
    optimizer = make_optimizer(task.config, steps, learns, params.keys() - pretrained.keys())
    state = jax.eval_shape(lambda p: {"params": p, "optimizer": optimizer.init(p)}, params)
    abstract_state = jax.tree.map(
        lambda array, placed: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=placed),
        state,
        sharding.state_shardings(state, mesh),
    )
    return TrainingSetup(task, mesh, steps, learns, optimizer, abstract_state)


def initial_state(setup: TrainingSetup, pretrained: Params) -> State:
    """Creates the state already sharded: no device ever holds all of it."""
    shardings = setup.shardings
    new = {name: tree for name, tree in shardings["params"].items() if name not in pretrained}

    def random_parts(seed: Array) -> Params:
        params = setup.task.model.init(jax.random.key(seed))
        return {name: params[name] for name in new}

    params = jax.jit(random_parts, out_shardings=new)(setup.task.config.seed)
    given = {name: tree for name, tree in pretrained.items() if name in shardings["params"]}
    params |= sharding.shard_params(given, setup.mesh)
    optimizer_state = jax.jit(setup.optimizer.init, out_shardings=shardings["optimizer"])(params)
    return {"params": params, "optimizer": optimizer_state}
