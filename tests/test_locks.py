"""Leases in a bucket. Each scenario runs in a process whose clients know only the stand-in."""

import os
import subprocess
import sys

import pytest

from tests.object_store import object_store

PREAMBLE = """
import argparse, concurrent.futures, os, threading, time
import pytest
from msmrc_jax import InputError, locks, storage
from msmrc_jax.cli import destinations

locks.RENEWAL_SECONDS = 0.1
run = storage.as_path("gs://bucket/run")

def hold():
    return locks.holding(run, run / ".lock", "in use")

def output(name):
    return destinations.opened(f"gs://bucket/{name}", argparse.Namespace(plugin=[]))
"""
TWO_OUTPUTS = """
with output("a") as first, output("b") as other:
    first.write("first")
    with pytest.raises(InputError, match="another command is writing gs://bucket/a"), output("a"):
        pass
assert storage.as_path("gs://bucket/a").read_text() == "first"
with output("a") as again:
    again.write("again")
"""
STARTING_TOGETHER = """
both_have_looked = threading.Barrier(2)
buckets = storage.buckets()
pipe_file = buckets.pipe_file

def held_back(name, content):
    if not name.endswith(".heartbeat"):
        both_have_looked.wait()
    pipe_file(name, content)

buckets.pipe_file = held_back
one_has_left = threading.Event()

def enters(_):
    try:
        with hold():
            assert one_has_left.wait(30), "both hold the folder"
    except InputError:
        one_has_left.set()

with concurrent.futures.ThreadPoolExecutor(2) as pool:
    list(pool.map(enters, range(2)))
"""
KILLED = """
with hold():
    os._exit(0)
"""
RESTARTED = """
locks.EXPIRY_SECONDS = 0.3
with hold():
    locks.confirm(run)
"""
TWO_RUNS = """
import jax.numpy as jnp
from msmrc_jax import load_config
from msmrc_jax.artifacts.checkpoints import Checkpoints, saved_steps
from msmrc_jax.training import run_folder

state = {"params": {"w": jnp.ones(2)}}
with run_folder.claimed(run, load_config(), {}):
    with pytest.raises(InputError, match="another process is training in gs://bucket/run"):
        run_folder.claimed(run, load_config(), {}).__enter__()
    checkpoints = Checkpoints(run, keep=1)
    checkpoints.save(1, state)
    checkpoints.wait()

    # As when this run was out of reach, and another removed its lease and went on.
    storage.buckets().rm("bucket/run/.lock.leases", recursive=True)
    (run / "checkpoints/5/commit_success.txt").write_text("theirs")
    time.sleep(3 * locks.RENEWAL_SECONDS)
    for write in (lambda: checkpoints.save(2, state), checkpoints.close):
        with pytest.raises(InputError, match="has taken over"):
            write()
assert saved_steps(run) == [1, 5]
"""


@pytest.fixture
def play():
    """Runs a scenario, and gives the names of the bucket's objects."""
    with object_store() as (objects, environment):

        def run(scenario):
            command = [sys.executable, "-c", PREAMBLE + scenario]
            subprocess.run(command, env=os.environ | environment, check=True, timeout=300)
            return set(objects)

        yield run


def test_an_output_in_a_bucket_has_one_writer(play):
    assert play(TWO_OUTPUTS) == {"a", "b"}


def test_two_that_start_together_never_both_hold_a_folder(play):
    assert not play(STARTING_TOGETHER)


def test_a_killed_holders_lease_expires(play):
    assert play(KILLED)
    assert not play(RESTARTED)


def test_a_second_run_is_refused_and_one_that_was_replaced_prunes_nothing(play):
    assert not [name for name in play(TWO_RUNS) if ".lock" in name]
