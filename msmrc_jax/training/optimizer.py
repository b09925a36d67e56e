"""AdamW, its schedule, and which parameters learn."""

import functools
import re
from collections.abc import Collection

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from msmrc_jax.tasks.base import Params, Task


def learning_rate(config: ConfigDict, steps: int) -> optax.Schedule:
    """Linear warm-up, then linear decay. No step has a rate of 0."""
    warmup = int(steps * config.train.warmup_share)
    return lambda step: (
        config.train.learning_rate
        * jnp.minimum((step + 1) / (warmup + 1), (steps - step) / (steps - warmup))
    )


def frozen_layers(task: Task) -> int:
    share = task.config.train.frozen_share if task.config.model.pretrained else 0
    return int(share * task.architecture.layers)


def trainable(task: Task, params: Params) -> Params:
    """For each array, whether it learns. Nothing below a frozen layer does: that is the saving."""
    layers = [f"layer_{index}" for index in range(frozen_layers(task))]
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
