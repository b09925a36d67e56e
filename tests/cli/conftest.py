import pytest

from msmrc_jax.cli import process
from msmrc_jax.cli.main import main


@pytest.fixture
def msmrc(capsys, monkeypatch):
    """Runs a command in this process, and gives its status, output and messages."""
    monkeypatch.setattr(process, "configure", lambda: None)

    def run(*arguments):
        capsys.readouterr()
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run
