"""The package's names are imported on first use, so only using one shows that it is there."""

import msmrc_jax


def test_every_public_name_imports():
    assert [name for name in msmrc_jax.__all__ if not hasattr(msmrc_jax, name)] == []
