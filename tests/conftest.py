import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Set before JAX is imported, and inherited by the commands that tests start.
CACHE = tempfile.mkdtemp(prefix="msmrc-tests-")
os.environ["MSMRC_CACHE_DIR"] = CACHE
os.environ["NO_GCE_CHECK"] = "true"
os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "false"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["LANGSMITH_TRACING"] = "false"
os.environ["LANGCHAIN_TRACING_V2"] = "false"
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{CACHE}/compiled")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.accelerators"]

SHARED = Path(__file__).resolve().parents[2] / "shared"
OFFLINE_BROWSER = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def pytest_configure(config):
    # Tiny models take far longer to compile than to run.
    if "not full" in config.option.markexpr:
        switch = os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        # The conftest.py of a folder named on the command line may have imported JAX already.
        if jax := sys.modules.get("jax"):
            jax.config.update("jax_disable_most_optimizations", switch == "1")


def pytest_collection_modifyitems(items):
    # The slowest files go first, or one worker would be left alone with them at the end.
    items.sort(key=lambda item: item.path.parent.name != "training")


def pytest_unconfigure():
    shutil.rmtree(CACHE, ignore_errors=True)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real data and awkward cases in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def cases(shared):
    """The awkward inputs, by id."""
    lines = (shared / "cases" / "cases.jsonl").read_text().splitlines()
    return {case["id"]: case for case in map(json.loads, lines)}


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    from tests.toy import Toy

    return Toy(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=OFFLINE_BROWSER)


@pytest.fixture(scope="session")
def parser_folder(tmp_path_factory):
    from tests.tiny_parser import train_tiny_parser

    return str(train_tiny_parser(tmp_path_factory.mktemp("parser")))
