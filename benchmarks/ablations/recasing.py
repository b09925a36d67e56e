"""A sweep: a short run of `multispan_general`, with and without recasing.

Train it on long answers in lower case and short ones with capitals. Its test then asks for long
answers from text with capitals.
"""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    short_run = {"train.steps": 80, "data.dev": "none", "loss.null_anchor_weight": 0}
    return load_config("multispan_general", short_run | {"decode.style": "long"})


def get_sweep() -> list[dict]:
    return [{"data.recase_share": share, "seed": seed} for seed in range(3) for share in (0.5, 0)]


def get_table() -> dict:
    return {"selected_passage": True}
