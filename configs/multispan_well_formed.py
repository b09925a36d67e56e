"""Whole-sentence answers from ordered spans of the question and the passage, for one GPU."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("multispan_base")
    config.task = "ordered"
    config.model.yes_no_head = False
    config.data.train = "msmarco/v2.1/well_formed:train"
    config.data.references = "well_formed"
    return config
