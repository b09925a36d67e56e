"""AdamW, its schedule, and which parameters learn."""

import math
import re
from collections.abc import Collection

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from msmrc_jax.models.families import family_of
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.task import Task


def total_steps(train: ConfigDict, steps_per_epoch: int) -> int:
    return int(train.steps) or math.ceil(train.epochs * steps_per_epoch)


def learning_rate(config: ConfigDict, steps: int) -> optax.Schedule:
    """Linear warm-up, then linear decay. No step has a rate of 0."""
    warmup = int(steps * config.train.warmup_share)

    def schedule(step: jax.typing.ArrayLike) -> jax.Array:
        rising = (step + 1) / (warmup + 1)
        falling = (steps - step) / (steps - warmup)
        return config.train.learning_rate * jnp.minimum(rising, falling)

    return schedule


def frozen_layers(task: Task) -> int:
    """How many of the encoder's lowest layers do not learn."""
    share = task.config.train.frozen_share if task.config.model.pretrained else 0
    return int(share * task.architecture.layers)


def trainable(task: Task, params: Params, freeze_final_norm: bool = False) -> Params:
    """A tree like `params` that says whether each array learns.

    Everything below a frozen layer is frozen too, so the backward pass can stop there.

    `freeze_final_norm` also freezes the norm that follows a pre-norm encoder's last layer.
    """
    encoder_parts = [f"layer_{index}" for index in range(frozen_layers(task))]
    patterns = []
    if encoder_parts:
        # A pre-norm encoder's `norm` follows its last layer; a post-norm one's precedes its first.
        if freeze_final_norm or not family_of(task.architecture).style.pre_norm:
            encoder_parts.append("norm")
        patterns = [
            rf"backbone/(encoder/)?({'|'.join(encoder_parts)})/.*",
            r"backbone/.*embedding",
            r"backbone/\w*embedding_(norm|projection)/.*",
            r"backbone/lm_head/.*",
        ]
    learns = {
        path: not any(re.fullmatch(pattern, path) for pattern in patterns)
        for path in flatten_dict(params, sep="/")
    }
    return unflatten_dict(learns, sep="/")


def make_optimizer(
    config: ConfigDict, steps: int, learns: Params, new_parts: Collection[str]
) -> optax.GradientTransformation:
    """`learns` comes from `trainable`, and `new_parts` are those that start from random values."""

    def is_matrix(params: Params) -> Params:
        return jax.tree.map(lambda array: array.ndim > 1, params)

    def is_new_head(params: Params) -> dict[str, bool]:
        return {name: name in new_parts and name != "backbone" for name in params}

    update = optax.chain(
        optax.clip_by_global_norm(config.train.clip_norm),
        optax.adamw(
            learning_rate(config, steps), weight_decay=config.train.weight_decay, mask=is_matrix
        ),
        optax.masked(optax.scale(config.train.new_head_rate_factor), is_new_head),
    )
    return optax.masked(update, learns)
