import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("JAX_PLATFORMS", "cpu")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real data and awkward cases in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def cases(shared):
    """The awkward inputs, by id."""
    import json

    lines = (shared / "cases" / "cases.jsonl").read_text().splitlines()
    return {case["id"]: case for case in map(json.loads, lines)}
