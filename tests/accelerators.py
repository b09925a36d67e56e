"""Stand-ins by which a CPU runs, or lowers, the code that is meant for an accelerator.

JAX is imported late: this is loaded before conftest.py has set its switches.
"""

from typing import NamedTuple

import pytest


class CudnnCall(NamedTuple):
    """The shapes that the kernel was given."""

    queries: tuple
    keys: tuple
    bias: tuple | None


@pytest.fixture
def portable_cudnn(monkeypatch):
    """Puts JAX's portable attention in cuDNN's place, and gives the list of calls."""
    import jax

    portable = jax.nn.dot_product_attention
    calls = []

    def stand_in(queries, keys, values, bias, *, scale, implementation):
        assert implementation == "cudnn"
        calls.append(CudnnCall(queries.shape, keys.shape, None if bias is None else bias.shape))
        # In float32, as cuDNN accumulates: a CPU lacks the portable code's bfloat16 products.
        arrays = [a if a is None else a.astype("float32") for a in (queries, keys, values, bias)]
        return portable(*arrays, scale=scale).astype(queries.dtype)

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    return calls


@pytest.fixture
def pretend_platform(monkeypatch):
    """A function that gives the CPU another platform's tuning."""
    from msmrc_jax.devices import kernel_check, platforms

    def pretend(platform):
        monkeypatch.setitem(platforms._PLATFORMS, "cpu", platform)

    kernel_check.kernel_fault.cache_clear()
    yield pretend
    kernel_check.kernel_fault.cache_clear()
