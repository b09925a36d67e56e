import runpy
import sys

import pytest

from tests.launch.world import CHECKOUT, World


@pytest.fixture
def world(tmp_path):
    if sys.platform != "linux":
        pytest.skip("the stand-in workers need Linux's /proc, flock and setsid")
    world = World(tmp_path)
    yield world
    world.close()


@pytest.fixture
def exit_status(monkeypatch, tmp_path):
    """Runs a launcher in this process, which is quicker, with no program on PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.syspath_prepend(CHECKOUT / "launch")

    def run(launcher, *words):
        monkeypatch.setattr(sys, "argv", [launcher, *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            runpy.run_path(str(CHECKOUT / "launch" / launcher), run_name="__main__")
        return stopped.value.code

    return run
