"""What the command does to its own process: statuses, signals, caches and credentials."""

import errno
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from jax.errors import JaxRuntimeError

from msmrc_jax.cli import data, process
from msmrc_jax.errors import InfrastructureError, InputError
from tests.processes import started, wait_until

VERSION_1 = Path(__file__).parents[1] / "releases" / "version_1"


def python(program, *arguments, **environment):
    """Starts a program. A variable given as None is unset."""
    given = {name: str(value) for name, value in (os.environ | environment).items() if value}
    line = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.Popen(line, env=given, stdout=subprocess.PIPE, text=True)


def result_of(child):
    with child:
        printed = child.communicate(timeout=300)[0]
    assert child.returncode == 0
    return json.loads(printed.splitlines()[-1])


def fail_with(error, msmrc, monkeypatch):
    def run(_):
        raise error

    monkeypatch.setattr(data, "check", run)
    return msmrc("check", "data.csv")


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (InfrastructureError("process 1 was lost"), 75),
        (TimeoutError("a barrier timed out"), 75),
        (ConnectionResetError(errno.ECONNRESET, "reset by peer"), 75),
        (JaxRuntimeError("UNAVAILABLE: task 1 stopped sending heartbeats\nmore"), 75),
        (JaxRuntimeError("INTERNAL: CUDA_ERROR_ECC_UNCORRECTABLE"), 75),
        (JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory\nbuffers..."), 2),
        (ValueError("RESOURCE_EXHAUSTED: Out of memory [tf-allocator-allocation-error='']"), 2),
        (ValueError("INTERNAL: CUDA_ERROR_ECC_UNCORRECTABLE"), 75),
        (InputError("INTERNAL: is the name of this file"), 2),
        (InputError("no such column"), 2),
        (PermissionError(errno.EACCES, "Permission denied"), 2),
        (OSError(errno.ENOSPC, "No space left on device"), 2),
        (KeyboardInterrupt(), 130),
    ],
)
def test_only_a_fault_of_the_machinery_asks_for_a_restart(error, status, msmrc, monkeypatch):
    found, _, messages = fail_with(error, msmrc, monkeypatch)
    assert (found, messages.count("\n")) == (status, 1)


@pytest.mark.parametrize(
    "error", [KeyError("x"), ValueError("x"), JaxRuntimeError("INVALID_ARGUMENT: bad shape")]
)
def test_a_bug_keeps_its_traceback(error, msmrc, monkeypatch):
    with pytest.raises(type(error)):
        fail_with(error, msmrc, monkeypatch)


@pytest.mark.parametrize(
    ("interruption", "status"),
    [(KeyboardInterrupt(), 130), (process.Terminated(signal.SIGTERM), 143)],
)
def test_a_signal_keeps_its_status_if_cleaning_up_fails(interruption, status, msmrc, monkeypatch):
    error = AttributeError("no lock yet")
    error.__context__ = KeyError("x")
    error.__context__.__context__ = interruption
    found, _, messages = fail_with(error, msmrc, monkeypatch)
    assert (found, messages.count("\n")) == (status, 1)


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, pytest.param(signal.SIGHUP, marks=pytest.mark.full)]
)
def test_a_signal_leaves_the_old_file_and_no_temporary_one(number, tmp_path):
    (tmp_path / "out").mkdir()
    answers = tmp_path / "out" / "answers.jsonl"
    answers.write_text("earlier")
    line = "answer", VERSION_1 / "multispan_run", "--input", VERSION_1 / "train.jsonl"
    with started(tmp_path / "log", *line, "--output", answers) as child:
        wait_until(lambda: list(answers.parent.glob(".*.tmp")), child)
        child.send_signal(number)
        assert child.wait() == 128 + number
    assert list(answers.parent.iterdir()) == [answers] and answers.read_text() == "earlier"


def test_an_output_that_is_standard_output_loses_nothing(msmrc, tmp_path, monkeypatch):
    files = VERSION_1 / "multispan_answers.jsonl", VERSION_1 / "questions.jsonl"
    with (tmp_path / "both").open("w") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        assert msmrc("score", *files, "--json", "--per-example", file.name)[0] == 0
    *rows, figures = map(json.loads, (tmp_path / "both").read_text().splitlines())
    assert len(rows) == figures["count"] == 8


WATCH_ALLOCATOR = """
import importlib.util, json, sys
from msmrc_jax.cli import process

changes = []
process.keep_freed_memory = lambda: changes.append(True)
importlib.util.find_spec = lambda name: name in sys.argv[1:]
process.configure()
print(json.dumps(bool(changes)))
"""


@pytest.mark.parametrize(
    ("platforms", "installed", "is_cpu"),
    [
        ("", [], True),
        ("", ["jax_plugins"], False),
        ("", ["libtpu"], False),
        ("cpu", ["jax_plugins"], True),
        ("cuda,cpu", [], False),
    ],
)
def test_the_allocator_is_changed_only_for_a_cpu(platforms, installed, is_cpu):
    child = python(WATCH_ALLOCATOR, *installed, JAX_PLATFORMS=platforms)
    assert result_of(child) == is_cpu


DAMAGE_AN_ENTRY = """
import json, pathlib, sys
from msmrc_jax.cli import process
process.configure()
import jax

hits = []
jax.monitoring.register_event_listener(lambda name, **_: hits.append(name.endswith("cache_hits")))

def is_a_hit():
    hits.clear()
    jax.clear_caches()
    assert int(jax.jit(lambda x: x + 1)(1)) == 2
    return any(hits)

found = [is_a_hit()]
for kept in (0, 40):
    (entry,) = pathlib.Path(sys.argv[1]).iterdir()
    entry.write_bytes(entry.read_bytes()[:kept])
    found += [is_a_hit(), is_a_hit()]
print(json.dumps(found))
"""


def test_a_damaged_compiled_program_is_replaced(tmp_path):
    cache = {
        "JAX_COMPILATION_CACHE_DIR": tmp_path,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert result_of(python(DAMAGE_AN_ENTRY, tmp_path, **cache)) == [
        False,
        False,
        True,
        False,
        True,
    ]


JOIN_AND_COMPILE = """
import os, sys
from msmrc_jax.cli import process
process.configure()
process.join_hosts()
import jax
jax.jit(lambda x: x + 1)(1)
print(os.environ["MSMRC_PROCESS_INDEX"])
"""


@pytest.mark.parametrize("is_shared", [False, pytest.param(True, marks=pytest.mark.full)])
def test_hosts_share_the_compilation_cache_or_have_none(is_shared, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    children = [
        python(
            JOIN_AND_COMPILE,
            MSMRC_DISTRIBUTED=address,
            MSMRC_PROCESS_COUNT="2",
            MSMRC_PROCESS_INDEX=index,
            JAX_COMPILATION_CACHE_DIR=tmp_path / ("shared" if is_shared else index),
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        )
        for index in "01"
    ]
    assert [child.communicate(timeout=300)[0] for child in children] == ["0\n", ""]
    entries = [path.name for path in tmp_path.glob("*/*")]
    assert bool(entries) == is_shared and all(name.endswith("-cache") for name in entries)


# Every connection and name look-up is refused, and the search for credentials is a stand-in that
# ends the command. So nothing is contacted, although NO_GCE_CHECK is unset.
WATCH_CREDENTIALS = """
import json, os, sys

events = []

class Stop(BaseException):
    pass

def refuse_sockets(event, details):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        events.append(event)
        raise Stop

sys.addaudithook(refuse_sockets)
import google.auth

def stand_in(*_, **__):
    events.append(f"credentials, with NO_GCE_CHECK={os.environ.get('NO_GCE_CHECK')}")
    raise Stop

google.auth.default = stand_in
from msmrc_jax.cli.main import main

found = []
for line in json.loads(sys.argv[1]):
    try:
        status = main(line)
    except Stop:
        status = None
    found.append([status, events.copy()])
    events.clear()
print(json.dumps(found))
"""


@pytest.mark.parametrize("steps", [0, pytest.param(2, marks=pytest.mark.full)])
def test_credentials_are_looked_up_for_a_bucket_and_for_nothing_else(steps, tmp_path):
    lines = [["export", f"{VERSION_1}/multispan_run", f"{tmp_path}/export"]]
    if steps:
        overrides = {
            "model.backbone": f"{tmp_path}/export",
            "data.train": VERSION_1 / "train.jsonl",
        }
        overrides |= {"model.max_length": 64, "model.max_question_length": 12}
        overrides |= {"model.window_overlap": 8, "train.steps": steps}
        flags = [f"--config.{key}={value}" for key, value in overrides.items()]
        lines.append(["train", "--config=multispan_small", f"--workdir={tmp_path}/run", *flags])
    lines.append(["export", "gs://stand-in/run", f"{tmp_path}/other"])
    child = python(WATCH_CREDENTIALS, json.dumps(lines), NO_GCE_CHECK=None, DO_NOT_TRACK="1")
    *local, remote = result_of(child)
    assert local == [[0, []]] * len(local)
    assert remote == [None, ["credentials, with NO_GCE_CHECK=None"]]
