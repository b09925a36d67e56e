import dataclasses

import jax
import pytest

from msmrc_jax import Reader
from msmrc_jax.devices import numerics, platforms
from msmrc_jax.models import attention
from tests.inference.models import MULTISPAN, REAG


@pytest.fixture(scope="session")
def reader():
    return Reader.load(MULTISPAN)


@pytest.fixture(scope="session")
def generator():
    return Reader.load(REAG, beams=1, fusion=True)


@pytest.fixture
def compiled():
    """The name of each program that JAX compiles, or reads from its cache on disk."""
    names = []

    def listen(event, seconds, fun_name="", **_):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def pretend_gpu(monkeypatch, pretend_platform):
    """Gives a function that puts the GPU's tuning, with any changes, in the place of the CPU's.

    The reference stands in for cuDNN. The function returns a list of the dtype of each use of it.
    """
    dtypes = []

    def kernel(queries, keys, values, mask, bias=None):
        dtypes.append(queries.dtype.name)
        return attention.UNFUSED["reference"](queries, keys, values, mask, bias, None)

    def pretend(**changes):
        pretend_platform(dataclasses.replace(platforms.GPU, **changes))
        monkeypatch.setitem(attention.FUSED, "gpu", kernel)
        monkeypatch.setattr(numerics, "kernel_fault", lambda *_, **__: None)
        return dtypes

    return pretend
