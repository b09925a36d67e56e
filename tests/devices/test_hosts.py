"""Process 0 of two, with a stand-in for the collective. tests/training has real processes."""

import errno

import jax
import pytest

from msmrc_jax.devices import hosts
from msmrc_jax.errors import InfrastructureError, InputError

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


@pytest.mark.parametrize("error", [jax.errors.JaxRuntimeError("UNAVAILABLE: gone"), KeyError()])
def test_no_collective_follows_a_lost_peer_or_a_bug(monkeypatch, error):
    assert end_block(monkeypatch, error, None) == ([], error)


def test_a_coordinator_that_does_not_answer_is_no_mistake(monkeypatch):
    def initialize(**_):
        raise RuntimeError("Failed to recognize coordinator in 300 seconds")

    monkeypatch.setenv("MSMRC_DISTRIBUTED", "auto")
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    with pytest.raises(InfrastructureError, match="could not be joined"):
        hosts.connect()
