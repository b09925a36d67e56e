"""Process 0 of two, with a stand-in for the collective. tests/training has real processes."""

import errno
import types
from unittest import mock

import jax
import pytest

from msmrc_jax.devices import hosts
from msmrc_jax.errors import InfrastructureError, InputError
from msmrc_jax.training import run_folder

MISTAKE = InputError("no such file")
FAULT = OSError(errno.ESTALE, "Stale file handle")


def end_block(monkeypatch, error, peers_report):
    """Returns what this process told its peer, and what it raised."""
    reports = []
    monkeypatch.setattr(hosts, "gather", lambda own: reports.append(own) or [own, peers_report])
    with pytest.raises(Exception) as raised, hosts.failing_together():
        if error:
            raise error
    return reports, raised.value


@pytest.mark.parametrize(
    ("own", "peers", "expected"),
    [
        (None, MISTAKE, InputError),
        (None, OSError(errno.ENOSPC, "No space left on device"), InputError),
        (None, FAULT, InfrastructureError),
        (None, TimeoutError("barrier"), InfrastructureError),
        (MISTAKE, FAULT, InfrastructureError),
    ],
)
def test_a_peers_error_keeps_its_kind(monkeypatch, own, peers, expected):
    [peers_report], raised_in_peer = end_block(monkeypatch, peers, None)
    assert raised_in_peer is peers
    _, raised = end_block(monkeypatch, own, peers_report)
    assert type(raised) is expected and str(raised) == f"process 1: {peers}"


@pytest.mark.parametrize(
    "error",
    [
        jax.errors.JaxRuntimeError("UNAVAILABLE: gone"),
        ValueError("UNKNOWN: Gloo all-reduce failed"),
        KeyError(),
    ],
)
def test_no_collective_follows_a_lost_peer_or_a_bug(monkeypatch, error):
    assert end_block(monkeypatch, error, None) == ([], error)


def test_a_coordinator_that_does_not_answer_is_no_mistake(monkeypatch):
    def initialize(**_):
        raise RuntimeError("Failed to recognize coordinator in 300 seconds")

    monkeypatch.setenv("MSMRC_DISTRIBUTED", "auto")
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    with pytest.raises(InfrastructureError, match="could not be joined"):
        hosts.connect()


def test_a_pod_that_was_not_joined_is_refused_at_once(monkeypatch):
    monkeypatch.delenv("MSMRC_DISTRIBUTED", raising=False)
    hosts.connect()
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    with pytest.raises(InputError, match="set MSMRC_DISTRIBUTED=auto"):
        hosts.connect()
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    hosts.connect()


@pytest.mark.parametrize(
    ("host", "resolved", "bound"),
    [
        ("node0", "127.0.1.1", None),
        ("node0", "10.0.0.5", "node0:1234"),
        ("localhost", "127.0.0.1", "localhost:1234"),
        ("127.0.0.1", "127.0.0.1", "127.0.0.1:1234"),
    ],
)
def test_the_coordinator_is_on_loopback_only_if_asked(monkeypatch, host, resolved, bound):
    monkeypatch.setenv("MSMRC_DISTRIBUTED", f"{host}:1234")
    monkeypatch.setenv("MSMRC_PROCESS_COUNT", "2")
    monkeypatch.setenv("MSMRC_PROCESS_INDEX", "0")
    monkeypatch.setattr("socket.gethostbyname", {host: resolved}.get)
    monkeypatch.setattr(jax.distributed, "initialize", mock.Mock())
    hosts.connect()
    assert jax.distributed.initialize.call_args.kwargs["coordinator_bind_address"] == bound


@pytest.mark.parametrize("hidden_seconds", [60, 3600])
def test_a_host_waits_for_nfs_to_show_the_runs_folder(tmp_path, monkeypatch, hidden_seconds):
    slept = []

    def sleep(seconds):
        slept.append(seconds)
        if sum(slept) >= hidden_seconds:
            (tmp_path / "run").mkdir()
            (tmp_path / "run" / "msmrc.json").touch()

    monkeypatch.setattr(run_folder, "time", types.SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(hosts, "is_first", lambda: False)
    if hidden_seconds == 60:
        run_folder.describe(tmp_path / "run", None, {})
    else:
        with pytest.raises(InputError, match="not shared by all hosts"):
            run_folder.describe(tmp_path / "run", None, {})
