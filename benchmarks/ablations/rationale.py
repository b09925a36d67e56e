"""A sweep: REAG as in `reag_table_small`, and then with each of our additions on top of the last.

Its first runs are that sweep's own, so in the same folder they are trained once.
"""

from ml_collections import ConfigDict

from msmrc_jax import load_config

WORD_LOSS = {"loss.rationale": "word"}
POINTER = WORD_LOSS | {"loss.rationale_boundary_weight": 1.0}
SYSTEMS = {"reag": {}, "word_loss": WORD_LOSS, "pointer": POINTER}


def get_config() -> ConfigDict:
    return load_config("reag_table_small")


def get_sweep() -> list[dict]:
    return [
        changes | {"name": name, "seed": seed}
        for seed in range(3)
        for name, changes in SYSTEMS.items()
    ]


def get_table() -> dict:
    return {"name": "reag_3", "selected_passage": True}
