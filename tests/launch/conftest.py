import sys

import pytest

from tests.launch.world import World


@pytest.fixture
def world(tmp_path):
    if sys.platform != "linux":
        pytest.skip("the stand-in workers need Linux's /proc, flock and setsid")
    world = World(tmp_path)
    yield world
    world.close()
