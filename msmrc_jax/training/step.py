"""The optimiser, the state that it updates, and one training step."""

import functools
import re
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from msmrc_jax.runtime import sharding
from msmrc_jax.tasks.base import DeviceBatch, Params, Task

# "params" and "optimizer". The step is not part of it: a checkpoint's name gives that.
State = dict[str, Any]
Metrics = dict[str, Float[Array, ""]]
Step = Callable[[State, Params | None, DeviceBatch, int], tuple[State, Metrics]]


def learning_rate(config: ConfigDict, steps: int) -> optax.Schedule:
    """Linear warm-up, then linear decay. No step has a rate of 0."""
    warmup = int(steps * config.train.warmup_share)
    return lambda step: (
        config.train.learning_rate
        * jnp.minimum((step + 1) / (warmup + 1), (steps - step) / (steps - warmup))
    )


def trainable(task: Task, params: Params) -> Params:
    """For each array, whether it learns. Nothing below a frozen layer does: that is the saving."""
    share = task.config.train.frozen_share if task.config.model.pretrained else 0
    layers = [f"layer_{index}" for index in range(int(share * task.architecture.layers))]
    frozen = rf"backbone/(.*embedding$|lm_head/|(encoder/)?(norm|{'|'.join(layers)})/)"
    paths = flatten_dict(params, sep="/")
    return unflatten_dict({path: not (layers and re.match(frozen, path)) for path in paths}, "/")


def make_optimizer(task: Task, steps: int, new: Collection[str]) -> optax.GradientTransformation:
    """`new` names the parts that start from random values."""
    config = task.config
    update = optax.chain(
        optax.clip_by_global_norm(config.train.clip_norm),
        optax.adamw(
            learning_rate(config, steps),
            weight_decay=config.train.weight_decay,
            mask=lambda params: jax.tree.map(lambda array: array.ndim > 1, params),
        ),
        optax.masked(
            optax.scale(config.train.new_head_rate_factor),
            lambda params: {name: name in new and name != "backbone" for name in params},
        ),
    )
    return optax.masked(update, functools.partial(trainable, task))


def abstract_state(params: Params, optimizer: optax.GradientTransformation, mesh: Mesh) -> State:
    """The shapes and shardings of the state, from the parameters' shapes."""
    shapes = jax.eval_shape(lambda p: {"params": p, "optimizer": optimizer.init(p)}, params)
    return jax.tree.map(
        lambda array, placed: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=placed),
        shapes,
        sharding.state_shardings(shapes, mesh),
    )


def initial_state(
    task: Task, pretrained: Params, optimizer: optax.GradientTransformation, target: State
) -> State:
    """Creates the state already sharded: no device ever holds all of it."""
    placed = jax.tree.map(lambda array: array.sharding, target)
    new = {name: tree for name, tree in placed["params"].items() if name not in pretrained}

    def random_parts(key: Array) -> Params:
        return {name: tree for name, tree in task.init(key).items() if name in new}

    params = jax.jit(random_parts, out_shardings=new)(jax.random.key(task.config.seed))
    for name, tree in pretrained.items():
        params[name] = jax.tree.map(sharding.distribute, tree, placed["params"][name])
    moments = jax.jit(optimizer.init, out_shardings=placed["optimizer"])(params)
    return {"params": params, "optimizer": moments}


def make_step(
    task: Task, optimizer: optax.GradientTransformation, steps: int, target: State
) -> Step:
    rate = learning_rate(task.config, steps)

    def train_step(
        state: State, anchor: Params | None, batch: DeviceBatch, step: Int[Array, ""]
    ) -> tuple[State, Metrics]:
        # The same key on every host, so that the mesh does not change the dropout masks.
        key = jax.random.fold_in(jax.random.key(task.config.seed), step)
        coefficients = task.coefficients(step / max(steps - 1, 1))
        if anchor is not None:
            batch = task.teach(anchor, batch)

        def objective(params: Params) -> tuple[Array, Metrics]:
            params = jax.tree.map(
                lambda array, learns: array if learns else jax.lax.stop_gradient(array),
                params,
                trainable(task, params),
            )
            terms = task.loss(params, batch, key)
            means = {name: t.total / jnp.maximum(t.weight, 1e-9) for name, t in terms.items()}
            return jnp.asarray(sum(coefficients[name] * means[name] for name in means)), means

        (loss, means), gradients = jax.value_and_grad(objective, has_aux=True)(state["params"])
        updates, moments = optimizer.update(gradients, state["optimizer"], state["params"])
        metrics = {
            "loss": loss,
            **{f"{name}_loss": mean for name, mean in means.items()},
            **{shown: jnp.asarray(coefficients[name]) for name, shown in task.scheduled.items()},
            "learning_rate": jnp.asarray(rate(step)),
            "gradient_norm": optax.tree.norm(gradients),
            "real_token_share": jnp.mean(batch["segments"] > 0),
        }
        params = optax.apply_updates(state["params"], updates)
        return {"params": params, "optimizer": moments}, metrics

    placed = jax.tree.map(lambda array: array.sharding, target)
    return jax.jit(train_step, donate_argnums=0, out_shardings=(placed, None))
