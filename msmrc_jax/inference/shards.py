"""How questions are divided between devices and hosts.

A batch is split along its first axis into equal shards, one for each device, or for each set of
devices that `mesh.tensor` joins. A question belongs to one shard from its tokens to its answer,
and a host works only on the shards that its own devices hold.
"""

import base64
import contextlib
import pickle
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import cloudpickle
import jax
import numpy as np
from jax.sharding import Mesh

from msmrc_jax.devices import hosts, sharding
from msmrc_jax.tasks.model import Params

T = TypeVar("T")

# An array, or dicts and tuples of arrays.
Tree = Any


class Shards:
    """The `count` shards of a mesh, of which this host holds those in `own`.

    With no mesh there is one, on the default device.
    """

    def __init__(self, mesh: Mesh | None = None) -> None:
        self.mesh = mesh if mesh and mesh.size > 1 else None
        self.count = 1
        self.own = [0]
        self.spans_hosts = False
        if self.mesh:
            self.count = sharding.batch_shards(self.mesh)
            layout = sharding.batch_sharding(self.mesh)
            held = layout.addressable_devices_indices_map((self.count,)).values()
            self.own = sorted({index[0].start or 0 for index in held if index})
            self.spans_hosts = not layout.is_fully_addressable

    def place(self, params: Params) -> Params:
        """Moves parameters from the host to the devices."""
        return sharding.shard_params(params, self.mesh) if self.mesh else jax.device_put(params)

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """Compiles a function whose results are all split into shards."""
        if not self.mesh:
            return jax.jit(function, **options)
        scoped = sharding.logical_axes(self.mesh)(function)
        return jax.jit(scoped, out_shardings=sharding.batch_sharding(self.mesh), **options)

    def put(self, parts: Mapping[int, Tree]) -> Tree:
        """Joins the host's arrays, given for each of its shards, into arrays on the devices."""
        if not self.mesh:
            return jax.device_put(parts[0])
        layout = sharding.batch_sharding(self.mesh)

        def join(*arrays: np.ndarray) -> jax.Array:
            by_shard = dict(zip(parts, arrays, strict=True))
            rows, *other_axes = arrays[0].shape
            return jax.make_array_from_callback(
                (self.count * rows, *other_axes),
                layout,
                lambda index: by_shard[_shard(index, rows)],
            )

        return jax.tree.map(join, *parts.values())

    def fetch(self, tree: Tree) -> dict[int, Tree]:
        """The reverse of `put`: copies each of the host's shards from its device."""
        if not self.mesh:
            return {0: jax.device_get(tree)}
        arrays, structure = jax.tree.flatten(tree)
        pieces = [
            {_shard(piece.index, len(piece.data)): piece.data for piece in array.addressable_shards}
            for array in arrays
        ]
        own_trees = {
            shard: jax.tree.unflatten(structure, [piece[shard] for piece in pieces])
            for shard in self.own
        }
        return jax.device_get(own_trees)

    def gather(self, values: Mapping[int, T]) -> list[T]:
        """Takes a value for each of the host's shards, and returns those of all shards in order.

        All hosts must call this together.
        """
        gathered = dict(values)
        if self.spans_hosts:
            message = base64.b64encode(cloudpickle.dumps(gathered)).decode()
            # A program is compiled for each length of message, so there are few lengths.
            message = message.ljust(1 << len(message).bit_length())
            for received in hosts.gather(message):
                gathered |= pickle.loads(base64.b64decode(received.rstrip()))
        return [gathered[shard] for shard in range(self.count)]

    def failing_together(self) -> contextlib.AbstractContextManager[None]:
        """An error in the block is raised on every host, so that none waits for the failed one."""
        return hosts.failing_together() if self.spans_hosts else contextlib.nullcontext()


def _shard(index: Any, rows_per_shard: int) -> int:
    """The shard that a device's index into an array stands for."""
    return (index[0].start or 0) // rows_per_shard
