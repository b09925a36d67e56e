"""A folder in which launchers meet only stand-ins."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
AWKWARD = [
    "two  spaces ",
    'it\'s "quoted" \\x41 \\',
    "$(touch injected) `touch injected` $HOME $(HOME) $$ ${x} {0} %s !1 *",
    "; touch injected & # : ",
    "line\nbreak\r\nSCRIPT\n",
    "5 µg 日本語 \u2028",
    os.fsdecode(b"not utf-8 \xff"),
    "",
    "--",
    "--dry-run",
]
TRAIN = ["train", "--config=tiny", "--workdir=gs://bucket/run"]

# The installer that curl "downloads" makes a uv, which "installs" msmrc from an unpacked checkout.
CURL = """echo 'mkdir -p "$UV_UNMANAGED_INSTALL"; cp "$WORLD/bin/uv" "$UV_UNMANAGED_INSTALL"'"""
UV = """[ "$1" = pip ] || exit 0
echo "$@" >>"$WORLD/installed"
[ -f setup.py ] && [ -f configs/quickstart.py ] && [ ! -e "$WORLD/no-wheels" ] || exit 1
mkdir -p ../venv/bin && cp "$WORLD/bin/msmrc" "$WORLD/bin/python" ../venv/bin"""
PYTHON = 'echo "$@" >>"$WORLD/installed"'


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def default_signals():
    # A test runner that was started in the background ignores SIGINT, and would pass that on.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class World:
    def __init__(self, folder):
        self.folder = folder
        self.launchers = []
        self.env = {
            "WORLD": str(folder),
            "HOME": str(folder),
            "PATH": f"{folder}/bin:/usr/bin:/bin",
            "PYTHONUTF8": "1",
        }
        # Imported, and not run as a script, so that Python compiles it only once.
        load = f"import sys; sys.path.insert(0, {str(HERE)!r}); import stand_in; "
        code = load + "stand_in.main(sys.argv[1], sys.argv[2:])"
        stand_in = shlex.join([sys.executable, "-IS", "-Xutf8", "-c", code])
        programs = ["msmrc", "gcloud", "gcluster", "docker", "sbatch", "srun", "scontrol"]
        scripts = {name: f'exec {stand_in} {name} "$@"' for name in programs}
        (folder / "bin").mkdir()
        for name, body in (scripts | {"curl": CURL, "uv": UV, "python": PYTHON}).items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
            (folder / "bin" / name).chmod(0o755)
        # `python -m` finds this, in the working directory, before the real package.
        (folder / "msmrc_jax.py").write_text(load + "stand_in.main('msmrc', sys.argv[1:])")
        (folder / "calls.jsonl").touch()
        self.plan({})

    def plan(self, plan):
        (self.folder / "plan.json").write_text(json.dumps(plan))

    def calls(self, kind=None):
        lines = (self.folder / "calls.jsonl").read_text().split("\n")[:-1]
        return [call for call in map(json.loads, lines) if kind in (None, call["kind"])]

    def start(self, launcher, *words):
        # Without site-packages, which a launcher must not need.
        command = [sys.executable, "-S", CHECKOUT / "launch" / launcher, *words]
        with (self.folder / "out").open("w") as out, (self.folder / "err").open("w") as err:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                preexec_fn=default_signals,
            )
        self.launchers.append(process)
        return process

    def run(self, launcher, *words):
        return self.start(launcher, *words).wait(timeout=30)

    def call(self, *command):
        """Runs a stand-in directly."""
        subprocess.run(command, cwd=self.folder, env=self.env, check=True, timeout=30)

    def replay(self):
        """Runs what --dry-run printed."""
        self.call("bash", "-e", "out")

    def wait_until_started(self, count):
        eventually(lambda: len(self.calls("started")) >= count)

    def survivors(self):
        return [pid for call in self.calls("started") for pid in call["pids"] if alive(pid)]

    @property
    def out(self):
        return (self.folder / "out").read_text(errors="replace")

    @property
    def err(self):
        return (self.folder / "err").read_text(errors="replace")

    def close(self):
        (self.folder / "finish").touch()
        for launcher in self.launchers:
            launcher.kill()
            launcher.wait()
