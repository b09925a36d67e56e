"""One training step."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.devices import sharding
from msmrc_jax.devices.platforms import platform_of
from msmrc_jax.tasks.model import Coefficients, DeviceBatch, Loss, Model, Params
from msmrc_jax.training import throughput
from msmrc_jax.training.optimizer import learning_rate
from msmrc_jax.training.state import State, TrainingSetup

Metrics = dict[str, Float[Array, ""]]


def make_step(setup: TrainingSetup) -> jax.stages.Wrapped:
    """Returns the jitted `(state, teacher, batch, step, stop_votes) -> (state, metrics, stop)`."""
    task = setup.task
    model = task.model
    schedule = learning_rate(task.config, setup.steps)
    shards = sharding.batch_shards(setup.mesh)

    @sharding.logical_axes(setup.mesh)
    def train_step(
        state: State,
        teacher: Params | None,
        batch: DeviceBatch,
        step: Int[Array, ""],
        stop_votes: Bool[Array, " devices"],
    ) -> tuple[State, Metrics, Bool[Array, ""]]:
        # The key depends only on the step, so a resumed run draws the same dropout masks.
        key = jax.random.fold_in(jax.random.key(task.config.seed), step)
        coefficients = model.coefficients(step / max(setup.steps - 1, 1))
        params = state["params"]
        grads, losses = gradients(
            model, params, setup.learns, teacher, batch, key, coefficients, shards
        )
        updates, optimizer_state = setup.optimizer.update(grads, state["optimizer"], params)
        new_state = {"params": optax.apply_updates(params, updates), "optimizer": optimizer_state}
        metrics = {
            **losses,
            **{shown: jnp.asarray(coefficients[name]) for name, shown in model.scheduled.items()},
            "learning_rate": jnp.asarray(schedule(step)),
            "gradient_norm": optax.tree.norm(grads),
            **throughput.work_done(task, batch),
        }
        return new_state, metrics, stop_votes.any()

    replicated = sharding.replicated(setup.mesh)
    platform = platform_of(task.planned_device)
    return jax.jit(
        train_step,
        donate_argnums=0,
        out_shardings=(setup.shardings, replicated, replicated),
        compiler_options=platform.step_options(task.config.train.deterministic),
    )


def gradients(
    model: Model,
    params: Params,
    learns: Params,
    teacher: Params | None,
    batch: DeviceBatch,
    key: Array,
    coefficients: Coefficients,
    shards: int,
) -> tuple[Params, Metrics]:
    """The gradient and the mean losses of the whole batch, however it is cut into microbatches.

    `learns` says which parameters need a gradient, and `shards` devices share the batch.
    """

    teacher = teacher and _sharing_frozen(teacher, params, learns)

    def losses(params: Params, part: DeviceBatch, key: Array) -> dict[str, Loss]:
        if teacher is not None:
            part = model.add_distillation_targets(teacher, part)
        return model.loss(params, part, key)

    def objective(
        params: Params, part: DeviceBatch, key: Array, whole_batch: dict[str, Loss] | None
    ) -> tuple[Array, Metrics]:
        params = jax.tree.map(
            lambda array, learns: array if learns else jax.lax.stop_gradient(array), params, learns
        )
        sums = losses(params, part, key)
        # A microbatch divides by the whole batch's weights, so that the parts add up to its mean.
        weights = whole_batch or sums
        means = {name: sums[name].total / jnp.maximum(weights[name].weight, 1e-9) for name in sums}
        total = jnp.asarray(sum(coefficients[name] * mean for name, mean in means.items()))
        return total, {"loss": total, **{f"{name}_loss": mean for name, mean in means.items()}}

    differentiate = jax.grad(objective, has_aux=True)
    count = model.config.train.microbatches
    if count == 1:
        return differentiate(params, batch, key, None)

    # Only the weights of these are used. They follow from the labels, so no forward pass remains.
    whole_batch = losses(params, batch, key)

    def accumulate(
        totals: tuple[Params, Metrics], inputs: tuple[DeviceBatch, Array]
    ) -> tuple[tuple[Params, Metrics], None]:
        part, key = inputs
        return jax.tree.map(jnp.add, totals, differentiate(params, part, key, whole_batch)), None

    parts = {name: _microbatches(array, shards, count) for name, array in batch.items()}
    metric_names = ["loss", *(f"{name}_loss" for name in whole_batch)]
    zeros = (jax.tree.map(jnp.zeros_like, params), dict.fromkeys(metric_names, jnp.zeros(())))
    totals, _ = jax.lax.scan(accumulate, zeros, (parts, jax.random.split(key, count)))
    return totals


def _sharing_frozen(teacher: Params, params: Params, learns: Params) -> Params:
    """With the model's own frozen arrays, so that without dropout those layers are run once."""

    def either(start: Array, now: Array, learns: bool) -> Array:
        return start if learns else now

    return {
        part: jax.tree.map(either, teacher[part], params[part], learns[part]) for part in teacher
    }


def _microbatches(array: Array, shards: int, count: int) -> Array:
    """Cuts each device's own rows into `count` parts, so that no row changes device."""
    row_shape = array.shape[1:]
    by_device = array.reshape(shards, count, -1, *row_shape)
    return by_device.swapaxes(0, 1).reshape(count, -1, *row_shape)
