import jax
import pytest


@pytest.fixture(autouse=True, scope="session")
def gpu():
    """A run of these tests that passes must have used a GPU, so they fail and do not skip."""
    if jax.default_backend() != "gpu":
        pytest.fail(
            "JAX has no GPU; install the cuda extra, and unset JAX_PLATFORMS", pytrace=False
        )
