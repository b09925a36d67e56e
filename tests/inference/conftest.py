import dataclasses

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
def pretend_gpu(monkeypatch):
    """Gives a function that puts the GPU's tuning, with any changes, in the place of the CPU's.

    The reference stands in for cuDNN. The function returns a list of the dtype of each use of it.
    """
    dtypes = []

    def kernel(queries, keys, values, mask, bias=None):
        dtypes.append(queries.dtype.name)
        return attention.UNFUSED["reference"](queries, keys, values, mask, bias, None)

    def pretend(**changes):
        tuning = dataclasses.replace(platforms.GPU, **changes)
        monkeypatch.setitem(platforms._PLATFORMS, "cpu", tuning)
        monkeypatch.setitem(attention.FUSED, "gpu", kernel)
        monkeypatch.setattr(numerics, "kernel_fault", lambda *_: None)
        return dtypes

    return pretend
