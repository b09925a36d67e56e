"""A sweep: a short run of `multispan_small`, with and without the anchor on its ranking."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    return load_config("multispan_small", {"train.steps": 150, "data.dev": "none"})


def get_sweep() -> list[dict]:
    return [
        {"loss.anchor_weight": weight, "seed": seed} for seed in range(3) for weight in (0.1, 0)
    ]
