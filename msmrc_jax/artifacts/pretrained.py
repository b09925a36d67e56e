"""Reads and writes Hugging Face checkpoint folders. Only safetensors: nothing is unpickled."""

import dataclasses
import json
import mmap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from msmrc_jax.artifacts.damage import reporting_damage
from msmrc_jax.artifacts.hub import CONFIG, NO_PICKLES, WEIGHTS, read_json, weight_files
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.families import architecture_from_config, family_of
from msmrc_jax.models.families.weights import Weight
from msmrc_jax.tasks.model import Params

# safetensors keeps only one of several tied tensors, and writers differ on which.
_SHARED_COPIES = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight")


class _Tensors:
    """A folder's tensors under their modern, unprefixed names, each read when asked for."""

    def __init__(self, folder: Path, architecture: Architecture) -> None:
        self._folder = folder
        self._architecture = architecture
        prefix = family_of(architecture).base_prefix
        # For each name: the open file that holds the tensor, and its name there.
        self._places: dict[str, tuple[Any, str]] = {}
        # A generator's float32 matrices, as views of their file. They may take gigabytes.
        self._mapped: dict[str, np.ndarray] = {}
        for path in weight_files(folder):
            if path.name == WEIGHTS and not path.is_file():
                raise InputError(f"{folder} has no {WEIGHTS}. {NO_PICKLES}.")
            with reporting_damage(path):
                file = safetensors.safe_open(path, framework="numpy")
            self._mapped |= _mapped_tensors(path) if architecture.generative else {}
            for stored in file.keys():  # noqa: SIM118 (not a dict)
                name = stored.removeprefix(prefix)
                name = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
                self._places[name] = file, stored
        for copy in _SHARED_COPIES:
            if copy in self._places:
                self._places.setdefault("shared.weight", self._places[copy])

    def shape(self, name: str) -> tuple[int, ...] | None:
        if name not in self._places:
            return None
        file, stored = self._places[name]
        return tuple(file.get_slice(stored).get_shape())

    def has(self, weight: Weight) -> bool:
        shape = self.shape(weight.name)
        return shape == weight.shape or (shape is None and weight.optional)

    def read(self, name: str) -> np.ndarray:
        # NumPy knows bfloat16 once JAX has been imported, which flax has done.
        file, stored = self._places[name]
        return file.get_tensor(stored).astype(np.float32, copy=False)

    def params(self, weights: Iterable[Weight]) -> Params:
        """The tree of our parameters that `weights` describes."""
        flat = {}
        for weight in weights:
            shape = self.shape(weight.name)
            if not self.has(weight):
                found = "is missing" if shape is None else f"has shape {shape}"
                raise InputError(
                    f"The tensor {weight.name} in {self._folder} {found}, but config.json implies "
                    f"shape {weight.shape}. Use the weights and config of one whole checkpoint."
                )
            mapped = self._mapped.get(self._places[weight.name][1]) if shape else None
            if mapped is not None and weight.transposed and weight.vocabulary_axis is None:
                flat[weight.path] = mapped.T
                continue
            tensor = np.zeros(weight.shape, np.float32) if shape is None else self.read(weight.name)
            flat[weight.path] = _import(tensor, weight, self._architecture)
        return unflatten_dict(flat, sep="/")


def release_pages(array: np.ndarray) -> None:
    """If `array` is a view of a file, frees the memory that reading it took. It stays valid."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    if isinstance(array.base, mmap.mmap):
        array.base.madvise(mmap.MADV_DONTNEED)


def _mapped_tensors(path: Path) -> dict[str, np.ndarray]:
    """The float32 tensors of a file that safetensors has checked. It can only give copies."""
    data = np.memmap(path, mode="r").view(np.ndarray)
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    return {
        name: data[start:][slice(*entry["data_offsets"])].view("<f4").reshape(entry["shape"])
        for name, entry in json.loads(data[8:start].tobytes()).items()
        if name != "__metadata__" and entry["dtype"] == "F32"
    }


def read_architecture(folder: Path) -> Architecture:
    architecture = architecture_from_config(read_json(folder / CONFIG))
    if not architecture.generative:
        return architecture
    # Configs can't be trusted on this: flan-t5-small's may claim a tied head that it lacks.
    tensors = _Tensors(folder, architecture)
    if tensors.shape("lm_head.weight") is None:
        return architecture
    tied = np.array_equal(tensors.read("lm_head.weight"), tensors.read("shared.weight"))
    return dataclasses.replace(architecture, tied=tied)


def load_backbone(folder: Path, architecture: Architecture) -> Params:
    """The parameters of the family's module, as float32 NumPy arrays."""
    weights = family_of(architecture).backbone_weights(architecture)
    return _Tensors(folder, architecture).params(weights)


def load_heads(folder: Path, architecture: Architecture) -> dict[str, Params]:
    """`TokenHead` parameters for "pointer" and "relevance", where the checkpoint has them."""
    tensors = _Tensors(folder, architecture)
    heads = family_of(architecture).head_weights(architecture)
    if "Classification" in str(read_json(folder / CONFIG).get("architectures")):
        # In ModernBERT, a classifier with two labels has a pointer's names and shapes.
        heads.pop("pointer", None)
    return {
        head: tensors.params(weights)
        for head, weights in heads.items()
        if all(map(tensors.has, weights))
    }


def save_backbone(
    folder: Path, architecture: Architecture, params: Params, pointer: Params | None = None
) -> None:
    """Writes config.json and model.safetensors, which transformers loads too.

    If `pointer` has the shapes of transformers' question-answering head, they are that model's.
    """
    family = family_of(architecture)
    config = {"architectures": [family.transformers_class], **family.write_config(architecture)}
    pointer_weights = family.head_weights(architecture).get("pointer", [])
    pointer_paths = {weight.path for weight in pointer_weights}
    tensors = {}
    prefix = family.base_prefix if family.exports_with_prefix else ""
    if pointer and flatten_dict(pointer, sep="/").keys() == pointer_paths:
        tensors = _exported(pointer, pointer_weights, architecture, prefix="")
        prefix = family.base_prefix
        reader_class = family.transformers_class.removesuffix("Model") + "ForQuestionAnswering"
        config |= {"architectures": [reader_class], **family.head_options}
    tensors |= _exported(params, family.backbone_weights(architecture), architecture, prefix)
    if architecture.tied and config.get("tie_word_embeddings") is False:
        # An unscaled T5 has to call itself untied, so it needs a head of its own.
        tensors["lm_head.weight"] = tensors["shared.weight"].copy()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    safetensors.numpy.save_file(tensors, folder / WEIGHTS, metadata={"format": "pt"})


def _import(tensor: np.ndarray, weight: Weight, architecture: Architecture) -> np.ndarray:
    """Turns a checkpoint's tensor into our parameter."""
    if weight.rows is not None:
        tensor = tensor[weight.rows]
    if weight.vocabulary_axis is not None:
        padding = [(0, 0), (0, 0)]
        extra_rows = architecture.padded_vocab_size - architecture.vocab_size
        padding[weight.vocabulary_axis] = (0, extra_rows)
        tensor = np.pad(tensor, padding)
    if weight.path.endswith("/bias"):
        return tensor.ravel()
    return np.ascontiguousarray(tensor.T) if weight.transposed else tensor


def _exported(
    params: Params, weights: Iterable[Weight], architecture: Architecture, prefix: str
) -> dict[str, np.ndarray]:
    """The inverse of `_import`, for every weight. `prefix` goes before a backbone's names."""
    flat = flatten_dict(params, sep="/")
    tensors: dict[str, np.ndarray] = {}
    for weight in weights:
        tensor = np.asarray(flat[weight.path], np.float32)
        tensor = tensor.T if weight.transposed else tensor
        if weight.vocabulary_axis is not None:
            tensor = tensor[: architecture.vocab_size]
        name = weight.name if weight.path.startswith("lm_head/") else prefix + weight.name
        if weight.rows is None:
            tensors[name] = np.ascontiguousarray(tensor).reshape(weight.shape)
        else:
            tensors.setdefault(name, np.zeros(weight.shape, np.float32))[weight.rows] = tensor
    return tensors
