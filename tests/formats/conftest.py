import json

import pytest

from msmrc_jax.dataset.reading import read_examples


@pytest.fixture
def read_file(tmp_path):
    """Saves bytes, text or a JSON value as a file called "data", and returns its Examples."""

    def read(content, **options):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        (tmp_path / "data").write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_examples(tmp_path / "data", **options))

    return read
