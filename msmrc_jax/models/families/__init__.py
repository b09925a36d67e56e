"""The table of model families. A family is one file here, and one entry in this table."""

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

_MODULES = (bert, distilbert, roberta, electra, deberta, modernbert, t5, bart)
FAMILIES: dict[str, Family] = {module.FAMILY.name: module.FAMILY for module in _MODULES}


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
