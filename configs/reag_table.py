"""A sweep: the REAG paper's Table 3 at full size, with three seeds."""

from typing import Any

from ml_collections import ConfigDict

from msmrc_jax import load_config

_SYSTEMS: list[dict[str, Any]] = [
    {"name": "reag"},
    {"name": "no_rationale", "loss.beta_start": 0.0, "loss.beta_end": 0.0},
    {"name": "constant_beta", "loss.beta_end": 1.0},
    {"name": "no_pretraining", "model.pretrained": False},
]


def get_config() -> ConfigDict:
    return load_config("reag_t5_base")


def get_sweep() -> list[dict[str, Any]]:
    return [system | {"seed": seed} for seed in range(3) for system in _SYSTEMS]


def get_table() -> dict[str, Any]:
    return {"name": "reag_3", "test": "msmarco/v2.1/well_formed:dev"}
