"""One training step."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.devices import sharding
from msmrc_jax.tasks.base import DeviceBatch, Params, Task, Term
from msmrc_jax.training import throughput
from msmrc_jax.training.optimizer import learning_rate, trainable
from msmrc_jax.training.state import State, TrainingSetup

Metrics = dict[str, Float[Array, ""]]


def make_step(setup: TrainingSetup) -> Any:
    """The jitted `(state, anchor, batch, step, stop_votes) -> (state, metrics, stop)`."""
    task, steps = setup.task, setup.steps
    rate = learning_rate(task.config, steps)

    @sharding.logical_axes(setup.mesh)
    def train_step(
        state: State,
        anchor: Params | None,
        batch: DeviceBatch,
        step: Int[Array, ""],
        stop_votes: Bool[Array, " devices"],
    ) -> tuple[State, Metrics, Bool[Array, ""]]:
        # The same key on every host, so that the mesh does not change the dropout masks.
        key = jax.random.fold_in(jax.random.key(task.config.seed), step)
        coefficients = task.coefficients(step / max(steps - 1, 1))
        shards = sharding.batch_shards(setup.mesh)
        grads, losses = gradients(task, state["params"], anchor, batch, key, coefficients, shards)
        updates, moments = setup.optimizer.update(grads, state["optimizer"], state["params"])
        metrics = {
            **losses,
            **{shown: jnp.asarray(coefficients[name]) for name, shown in task.scheduled.items()},
            "learning_rate": jnp.asarray(rate(step)),
            "gradient_norm": optax.tree.norm(grads),
            **throughput.work_done(task, batch),
        }
        params = optax.apply_updates(state["params"], updates)
        return {"params": params, "optimizer": moments}, metrics, stop_votes.any()

    everywhere = sharding.replicated(setup.mesh)
    placed = setup.shardings, everywhere, everywhere
    return jax.jit(train_step, donate_argnums=0, out_shardings=placed)


def gradients(
    task: Task,
    params: Params,
    anchor: Params | None,
    batch: DeviceBatch,
    key: Array,
    coefficients: Mapping[str, Float[Array, ""] | float],
    shards: int,
) -> tuple[Params, Metrics]:
    """The gradient and the mean losses of the whole batch, however it is cut into microbatches."""

    def terms(params: Params, part: DeviceBatch, key: Array) -> dict[str, Term]:
        return task.loss(params, part if anchor is None else task.teach(anchor, part), key)

    def objective(
        params: Params, part: DeviceBatch, key: Array, whole: dict[str, Term] | None
    ) -> tuple[Array, Metrics]:
        params = jax.tree.map(
            lambda array, learns: array if learns else jax.lax.stop_gradient(array),
            params,
            trainable(task, params),
        )
        own = terms(params, part, key)
        means = {n: own[n].total / jnp.maximum((whole or own)[n].weight, 1e-9) for n in own}
        loss = jnp.asarray(sum(coefficients[name] * means[name] for name in means))
        return loss, {"loss": loss, **{f"{name}_loss": mean for name, mean in means.items()}}

    differentiate, count = jax.grad(objective, has_aux=True), task.config.train.microbatches
    if count == 1:
        return differentiate(params, batch, key, None)
    # Only the weights of these are read, and they follow from the labels: no model pass remains.
    whole = terms(params, batch, key)

    def add(total: Any, inputs: tuple[DeviceBatch, Array]) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, differentiate(params, *inputs, whole)), None

    parts = {name: _microbatches(array, shards, count) for name, array in batch.items()}
    names = ["loss", *(f"{name}_loss" for name in whole)]
    zeros = jax.tree.map(jnp.zeros_like, params), dict.fromkeys(names, jnp.zeros(()))
    return jax.lax.scan(add, zeros, (parts, jax.random.split(key, count)))[0]


def _microbatches(array: Array, shards: int, count: int) -> Array:
    """Cuts each device's own rows into `count` parts, so that no row changes device."""
    rest = array.shape[1:]
    return array.reshape(shards, count, -1, *rest).swapaxes(0, 1).reshape(count, -1, *rest)
