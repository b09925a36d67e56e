"""Real `msmrc` processes, and what their runs hold."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import orbax.checkpoint as ocp
from etils import epath

from msmrc_jax.config.loading import flatten

METHODS = [("multispan", "bert"), ("reag", "t5")]
_LAUNCHER = Path(__file__).parents[1] / "launch" / "local.py"


def command(*arguments, processes=1):
    if processes == 1:
        return [sys.executable, "-m", "msmrc_jax", *map(str, arguments)]
    flags = [f"--processes={processes}", "--cpu-devices=1", "--grace=150"]
    return [sys.executable, str(_LAUNCHER), *flags, "--", *map(str, arguments)]


def config_flag(config, folder):
    (folder / "config.py").write_text(f"def get_config(): return {flatten(config)!r}")
    return f"--config={folder}/config.py"


def run(*arguments, processes=1, status=0, timeout=600, **environment):
    done = subprocess.run(
        command(*arguments, processes=processes),
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == status, done.stderr[-4000:]
    return done


@contextlib.contextmanager
def started(log, *arguments, processes=1, **environment):
    line = command(*arguments, processes=processes)
    with log.open("w") as file:
        process = subprocess.Popen(line, env=os.environ | environment, stdout=file, stderr=file)
    process.log = log
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_until(condition, process):
    deadline = time.monotonic() + 400
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, process.log.read_text()
        time.sleep(0.005)


def logged(run, split):
    path = run / "metrics.jsonl"
    whole = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line for line in map(json.loads, whole) if line["split"] == split]


def saved_state(run, step):
    """Parameters and optimiser state, read with Orbax alone."""
    folder = epath.Path(run / "checkpoints" / str(step))
    handler = ocp.PyTreeCheckpointHandler()
    return [handler.restore(folder / item) for item in ("params", "optimizer")]
