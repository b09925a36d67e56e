"""A sweep: `reag_table_small` with our additions to the rationale, and without each in turn."""

from ml_collections import ConfigDict

from msmrc_jax import load_config

OURS = {
    "loss.rationale": "word",
    "loss.rationale_boundary_weight": 1.0,
    "model.rationale_feedback": True,
}
SYSTEMS = {
    "ours": {},
    "no_feedback": {"model.rationale_feedback": False},
    "no_word_loss": {"loss.rationale": "token_mean"},
    "no_pointer": {"loss.rationale_boundary_weight": 0.0},
}


def get_config() -> ConfigDict:
    decoding = {"rationale": "expected_overlap", "pointer_weight": 0.2, "length_weight": 0.4}
    return load_config("reag_table_small", {f"decode.{k}": value for k, value in decoding.items()})


def get_sweep() -> list[dict]:
    return [
        OURS | changes | {"name": name, "seed": seed}
        for seed in range(3)
        for name, changes in SYSTEMS.items()
    ]


def get_table() -> dict:
    return {"name": "reag_3", "selected_passage": True}
