"""An export's files: a backbone that transformers loads, our heads, a tokenizer and metadata."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from msmrc_jax.artifacts import checksums, pretrained
from msmrc_jax.artifacts.hub import CONFIG, HEADS
from msmrc_jax.artifacts.metadata import ModelMetadata
from msmrc_jax.artifacts.pretrained import Params
from msmrc_jax.errors import InputError
from msmrc_jax.text.tokenizer import Tokenizer


def write_files(
    folder: Path, metadata: ModelMetadata, tokenizer: Tokenizer, params: Params
) -> None:
    """Writes a whole export into a new local folder."""
    # Only where the pointer gives the answer would transformers answer as this model does.
    pointer = params.get("pointer") if metadata.config.task == "onespan" else None
    pretrained.save_backbone(folder, metadata.architecture, params["backbone"], pointer)
    heads = {name: tree for name, tree in params.items() if name != "backbone"}
    tensors = {
        name: np.ascontiguousarray(array) for name, array in flatten_dict(heads, sep="/").items()
    }
    safetensors.numpy.save_file(tensors, folder / HEADS)
    for weights in folder.glob("*.safetensors"):
        # safetensors makes its files private, whatever the user's umask.
        shutil.copymode(folder / CONFIG, weights)
    tokenizer.save(folder)
    metadata = dataclasses.replace(
        metadata, data={}, finished=True, checksums=checksums.of_folder(folder)
    )
    metadata.save(folder)


def read_params(folder: Path, metadata: ModelMetadata) -> Params:
    """Checks the files of a local export, and returns its parameters as NumPy arrays."""
    checksums.verify(folder, metadata.checksums)
    try:
        heads = unflatten_dict(safetensors.numpy.load_file(folder / HEADS), sep="/")
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder / HEADS} can't be read ({error}); export again") from error
    return {"backbone": pretrained.load_backbone(folder, metadata.architecture), **heads}
