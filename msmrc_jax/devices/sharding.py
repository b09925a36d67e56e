"""The device mesh, and how parameters, activations and batches are laid over it."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from msmrc_jax.dataset.packing import Batch
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture

AXES = ("data", "fsdp", "tensor")
# The mesh axes of each logical axis, for every model. "features" are heads, or an MLP's units.
RULES: dict[str, Any] = {
    "batch": ("data", "fsdp"),
    "width": "fsdp",
    "features": "tensor",
    "vocabulary": "tensor",
}
# A parameter's logical axes, by the end of its path. What matches nothing is replicated.
_PARAMETERS = {
    r"(query|key|value|up|gate)/kernel$": ("width", "features"),
    r"(attention/out|down)/kernel$": ("features", "width"),
    r"lm_head/kernel$": ("width", "vocabulary"),
    r"tokens/embedding$": ("vocabulary", "width"),
    r"positions/embedding$": (None, "width"),
}


def make_mesh(sizes: Mapping[str, int], devices: Sequence[Any] | None = None) -> Mesh:
    """`sizes` is the config's `mesh`. By default the devices are those of all processes."""
    devices = devices or jax.devices()
    asked = [sizes[axis] for axis in AXES]
    # An axis of size -1 takes the devices that the others leave.
    remaining = len(devices) // math.prod(size for size in asked if size > 0)
    shape = tuple(size if size > 0 else remaining for size in asked)
    if math.prod(shape) != len(devices):
        raise InputError(
            f"mesh.data, mesh.fsdp and mesh.tensor are {asked}, which does not fit {len(devices)}"
            " device(s); make their product the number of devices, or set one of them to -1"
        )
    grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    return Mesh(grid, AXES, axis_types=(AxisType.Auto,) * len(AXES))


def batch_shards(mesh: Mesh) -> int:
    """Into how many parts the mesh splits a batch."""
    return math.prod(mesh.shape[axis] for axis in RULES["batch"])


@contextlib.contextmanager
def logical_axes(mesh: Mesh) -> Iterator[None]:
    """While tracing, gives meaning to the logical axes that the layers name."""
    rules = tuple(RULES.items())
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh), nn.logical_axis_rules(rules):
        yield


def check_parameters(params: Mapping[str, Any], architecture: Architecture, mesh: Mesh) -> None:
    """Refuses a mesh that would silently leave a large parameter whole on every device."""
    if architecture.heads % mesh.shape["tensor"]:
        raise InputError(
            f"mesh.tensor is {mesh.shape['tensor']}, which does not divide the model's"
            f" {architecture.heads} attention heads; use a number that does"
        )
    for name, array in flatten_dict(params, sep="/").items():
        axes = _mesh_axes(name)
        for axis, size in zip(axes, array.shape, strict=False):
            if axis and size % mesh.shape[axis]:
                raise InputError(
                    f"{name} of shape {array.shape} would stay unsharded, since mesh.{axis}"
                    f" ({mesh.shape[axis]}) does not divide {size}; use a number that does"
                )
        is_large = array.ndim > 1 and array.size > architecture.width**2
        if is_large and not axes and mesh.size > mesh.shape["data"]:
            raise InputError(
                f"{name} of shape {array.shape} would stay unsharded, since no sharding rule"
                " matches it; add one, or set mesh.fsdp and mesh.tensor to 1"
            )


def state_shardings(tree: Any, mesh: Mesh) -> Any:
    """A sharding for each array in parameters, or in an optimiser's state."""

    def sharding(path: Any, _: Any) -> NamedSharding:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        return NamedSharding(mesh, PartitionSpec(*_mesh_axes(name)))

    return jax.tree.map_with_path(sharding, tree)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(RULES["batch"]))


def own_groups(mesh: Mesh, groups: int) -> range:
    """The groups of a global batch that lie on this host's devices."""
    indices = batch_sharding(mesh).addressable_devices_indices_map((groups,))
    bounds = [index[0].indices(groups)[:2] for index in indices.values() if index]
    return range(min(start for start, _ in bounds), max(stop for _, stop in bounds))


def shard_batch(batch: Batch, mesh: Mesh) -> dict[str, jax.Array]:
    """Puts a global batch on the mesh. Only the rows of `own_groups` need be filled in."""
    return {name: distribute(array, batch_sharding(mesh)) for name, array in batch.items()}


def shard_params(params: Any, mesh: Mesh) -> Any:
    return jax.tree.map(distribute, params, state_shardings(params, mesh))


def whole_params(params: Any, mesh: Mesh) -> Any:
    """Sharded parameters, whole on one of this host's devices. All hosts call this together."""
    copies = jax.device_put(params, replicated(mesh))
    return jax.tree.map(lambda array: array.addressable_data(0), copies)


def distribute(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    """Gives each of this host's devices its part of the array, and reads no other part."""
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def _mesh_axes(name: str) -> tuple[str | None, ...]:
    """The mesh axis that splits each dimension of the parameter with this path."""
    for pattern, logical_names in _PARAMETERS.items():
        if re.search(pattern, name):
            return tuple(None if axis is None else RULES[axis] for axis in logical_names)
    return ()
