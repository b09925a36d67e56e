"""Cuts the top layers off a backbone, as `model.layers` asks."""

import dataclasses

from msmrc_jax.artifacts.stored import StoredModel
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.tasks.model import Params


def kept_architecture(whole: Architecture, layers: int) -> Architecture:
    if layers and whole.generative:
        raise InputError("model.layers cuts only encoders, and this backbone has a decoder")
    if layers > whole.layers:
        raise InputError(f"model.layers is {layers}, but the backbone has only {whole.layers}")
    return dataclasses.replace(whole, layers=layers or whole.layers)


def kept_params(backbone: StoredModel, kept: Architecture) -> Params:
    """The heads go with the top layer, since they have learnt to read its output."""
    dropped = {f"layer_{index}" for index in range(kept.layers, backbone.spec.architecture.layers)}
    if not dropped:
        return backbone.params
    parts = backbone.params["backbone"]
    return {"backbone": {name: part for name, part in parts.items() if name not in dropped}}
