"""The multi-span paper's Table 3, BART baseline: the generator with no rationale."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("seq2seq_base")
    config.task = "reag"
    config.model.backbone = "facebook/bart-base"
    return config
