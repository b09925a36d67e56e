"""The table of model families. A family is one file here, and one line of this table."""

from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.families import (
    bart,
    bert,
    deberta,
    distilbert,
    electra,
    modernbert,
    roberta,
    t5,
)
from msmrc_jax.models.families.family import Family, HubConfig

FAMILIES: dict[str, Family] = {
    "bert": bert.FAMILY,
    "distilbert": distilbert.FAMILY,
    "roberta": roberta.FAMILY,
    "electra": electra.FAMILY,
    "deberta": deberta.FAMILY,
    "modernbert": modernbert.FAMILY,
    "t5": t5.FAMILY,
    "bart": bart.FAMILY,
}


def family_of(architecture: Architecture) -> Family:
    if architecture.family not in FAMILIES:
        raise InputError(
            f"The model family {architecture.family!r} is unknown to this msmrc_jax; upgrade it."
        )
    return FAMILIES[architecture.family]


def architecture_from_config(config: HubConfig) -> Architecture:
    """Reads the contents of a Hugging Face config.json."""
    model_type = str(config.get("model_type"))
    for family in FAMILIES.values():
        if model_type in family.model_types:
            return family.read_config(config)
    raise InputError(
        f"The model type {model_type!r} is not supported. "
        f"Use a checkpoint of one of these: {', '.join(FAMILIES)}."
    )
