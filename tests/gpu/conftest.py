import jax
import pytest

from msmrc_jax.devices.report import why_gpu_is_unused


@pytest.fixture(autouse=True, scope="session")
def gpu():
    """A run of these tests that passes must have used a GPU, so they fail and do not skip."""
    if jax.default_backend() != "gpu":
        pytest.fail(f"JAX has no GPU: {why_gpu_is_unused() or 'none was found'}", pytrace=False)
