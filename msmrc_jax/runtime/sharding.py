"""The device mesh, and how parameters and batches are laid over it."""

import math
import re
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from msmrc_jax.data.packing import Batch
from msmrc_jax.errors import InputError

AXES = ("data", "fsdp", "tensor")
_BATCH = PartitionSpec(("data", "fsdp"))
# By the end of a parameter's path, in any model. What matches nothing is replicated.
_RULES = {
    r"(query|key|value|up|gate|lm_head)/kernel$": ("fsdp", "tensor"),
    r"(attention/out|down)/kernel$": ("tensor", "fsdp"),
    r"embedding$": ("tensor", "fsdp"),
}


def make_mesh(config: ConfigDict) -> Mesh:
    sizes, count = [config.mesh[axis] for axis in AXES], jax.device_count()
    named = math.prod(size for size in sizes if size > 0)
    shape = tuple(size if size > 0 else count // named for size in sizes)
    if math.prod(shape) != count:
        raise InputError(
            f"mesh.data, mesh.fsdp and mesh.tensor are {sizes}, which does not fit {count}"
            " device(s); make their product the number of devices, or set one of them to -1"
        )
    return jax.make_mesh(shape, AXES, axis_types=(AxisType.Auto,) * len(AXES))


def batch_shards(mesh: Mesh) -> int:
    return mesh.shape["data"] * mesh.shape["fsdp"]


def state_shardings(tree: Any, mesh: Mesh) -> Any:
    """A sharding for each array in parameters, or in an optimiser's state."""

    def sharding(path: Any, array: jax.ShapeDtypeStruct) -> NamedSharding:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        axes = next((axes for rule, axes in _RULES.items() if re.search(rule, name)), ())
        fitting = [
            axis if size % mesh.shape[axis] == 0 else None
            for axis, size in zip(axes, array.shape, strict=False)
        ]
        return NamedSharding(mesh, PartitionSpec(*fitting))

    return jax.tree.map_with_path(sharding, tree)


def own_groups(mesh: Mesh, groups: int) -> range:
    """The groups of a global batch that lie on this host's devices."""
    indices = NamedSharding(mesh, _BATCH).addressable_devices_indices_map((groups,))
    bounds = [index[0].indices(groups)[:2] for index in indices.values() if index]
    return range(min(start for start, _ in bounds), max(stop for _, stop in bounds))


def shard_batch(batch: Batch, mesh: Mesh) -> dict[str, jax.Array]:
    sharding = NamedSharding(mesh, _BATCH)
    return {name: distribute(array, sharding) for name, array in batch.items()}


def distribute(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    """Gives each of this host's devices its part of the array, and reads no other part."""
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
