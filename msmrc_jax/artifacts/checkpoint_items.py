"""The contents of one checkpoint: an Orbax item for each part of the train state, and checksums.

The parts are stored apart, so that a reader can load the parameters without the optimiser's state.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import Array, PyTree, UInt32

from msmrc_jax import errors
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InfrastructureError, InputError

# The parts of the train state, by name: "params" and "optimizer".
State = dict[str, PyTree]

_CHECKSUMS = "checksums"


def save_arguments(state: State) -> ocp.args.Composite:
    """What an Orbax checkpointer needs to save `state` with its checksums."""
    items = {name: ocp.args.StandardSave(tree) for name, tree in state.items()}
    return ocp.args.Composite(**items, **{_CHECKSUMS: ocp.args.JsonSave(_checksums(state))})


def restore(path: Path, abstract_state: State) -> State:
    """Reads a checkpoint onto the devices. All processes call this together.

    If any of them finds damage, all raise an InputError.
    """
    # Unlike a checkpointer, a handler has no barrier, at which the others would wait for ever.
    handler = ocp.StandardCheckpointHandler()
    with hosts.failing_together(), _reporting_damage(path):
        expected = _stored_checksums(path)
        state = {
            name: handler.restore(epath.Path(path / name), args=ocp.args.StandardRestore(tree))
            for name, tree in abstract_state.items()
        }
    _verify(path, _checksums(state), expected)
    return state


def read_params(path: Path) -> PyTree:
    """Reads a checkpoint's parameters as NumPy arrays. Raises an InputError if it is damaged."""
    handler = ocp.PyTreeCheckpointHandler()
    item = epath.Path(path / "params")
    with _reporting_damage(path):
        expected = _stored_checksums(path)
        as_numpy = jax.tree.map(
            lambda _: ocp.RestoreArgs(restore_type=np.ndarray), handler.metadata(item).tree
        )
        params = handler.restore(item, args=ocp.args.PyTreeRestore(restore_args=as_numpy))
        total = sum(int(_sum_of_words(array)) for array in jax.tree.leaves(params))
    _verify(path, {"params": total % 2**32}, expected)
    return params


def _sum_of_words(array: Array | np.ndarray) -> UInt32[Array | np.ndarray, ""]:
    """Adds up an array's bytes as 32-bit words, which gives the same sum on any mesh.

    TensorStore, which holds the arrays, has no checksum of its own for their bytes.
    """
    return array.view(np.uint32).sum(dtype=np.uint32)


@jax.jit
def _sums_of_words(state: State) -> State:
    return {name: sum(map(_sum_of_words, jax.tree.leaves(tree))) for name, tree in state.items()}


def _checksums(state: State) -> dict[str, int]:
    return {name: int(total) for name, total in _sums_of_words(state).items()}


def _stored_checksums(path: Path) -> dict[str, int]:
    return dict(ocp.JsonCheckpointHandler().restore(epath.Path(path / _CHECKSUMS)))


def _verify(path: Path, found: dict[str, int], expected: dict[str, int]) -> None:
    for name, checksum in found.items():
        if checksum != expected.get(name):
            raise InputError(f"{path} is damaged (the checksum of its {name} is wrong)")


@contextlib.contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    """A passing fault is no damage: going back to an earlier checkpoint would lose work."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError):
        raise
    except Exception as error:  # TensorStore reports damage with several unrelated classes.
        if errors.is_infrastructure_fault(error):
            raise InfrastructureError(
                f"{path} could not be read ({errors.summary(error)}); run the same command again"
            ) from error
        raise InputError(f"{path} is damaged ({errors.summary(error)})") from error
