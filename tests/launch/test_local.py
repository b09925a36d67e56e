import re
import signal

import pytest

from tests.launch.world import AWKWARD, eventually

TWO = ["local.py", "--processes", "2"]


def test_processes_share_a_coordinator_and_get_the_arguments_untouched(world):
    assert world.run(*TWO, "--cpu-devices", "4", "--", *AWKWARD) == 0
    started = sorted(world.calls("started"), key=lambda call: call["index"])
    address = started[0]["env"]["MSMRC_DISTRIBUTED"]
    assert re.fullmatch(r"127\.0\.0\.1:[1-9]\d+", address)
    assert len(started) == 2
    for index, call in enumerate(started):
        assert call["words"] == AWKWARD
        assert call["env"] == {
            "MSMRC_DISTRIBUTED": address,
            "MSMRC_PROCESS_COUNT": "2",
            "MSMRC_PROCESS_INDEX": str(index),
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": "4",
        }
        assert f"process {index}: pid {call['pids'][0]}\n" in world.err
        assert f"process {index}: exit status 0\n" in world.err


@pytest.mark.full
def test_each_process_gets_its_own_gpu(world):
    world.run(*TWO, "--gpus", "--", "train")
    assert {call["env"]["JAX_LOCAL_DEVICE_IDS"] for call in world.calls("started")} == {"0", "1"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signals_are_passed_on_and_saves_are_awaited(world, number):
    world.plan({"p0": ["train"], "p1": ["train"]})
    launcher = world.start(*TWO, "--", "train")
    world.wait_until_started(2)
    launcher.send_signal(number)
    assert launcher.wait(10) == 143
    assert [call["signal"] for call in world.calls("saved")] == [number, number]


def test_a_fault_is_restarted_and_a_mistake_is_not(world):
    world.plan({"p0": [75, 75], "p1": ["killed", 2]})
    assert world.run(*TWO, "--", "train") == 2
    assert len(world.calls("started")) == 4


@pytest.mark.parametrize(
    ("command", "peer", "runs"), [("train", 75, 2), ("train", 1, 1), ("answer", 75, 1)]
)
@pytest.mark.full
def test_restarts_are_bounded_and_repeat_no_crash_or_printed_answer(world, command, peer, runs):
    world.plan({"p0": [75] * 3, "p1": [peer] * 3})
    assert world.run(*TWO, "--max-restarts=1", "--", command) in (75, peer)
    assert len(world.calls("started")) == 2 * runs


@pytest.mark.full
def test_the_first_failure_is_reported_and_a_hung_peer_is_killed(world):
    world.plan({"p0": ["hang"], "p1": [2]})
    assert world.run(*TWO, "--grace", "1", "--", "train") == 2
    assert "process 0: exit status 137\n" in world.err


@pytest.mark.full
def test_a_peer_may_finish_within_the_grace(world):
    world.plan({"p0": ["train"], "p1": ["killed"]})
    launcher = world.start(*TWO, "--", "train")
    eventually(lambda: "process 1: exit status 137" in world.err)
    (world.folder / "finish").touch()
    assert launcher.wait(10) == 137
    assert "process 0: exit status 0\n" in world.err


def test_killing_the_launcher_leaves_no_orphans(world):
    world.plan({"p0": ["hang"], "p1": ["hang"]})
    launcher = world.start(*TWO, "--", "train")
    world.wait_until_started(2)
    assert len(world.survivors()) == 2
    launcher.kill()
    eventually(lambda: not world.survivors())


@pytest.mark.full
def test_a_process_leaves_no_children(world):
    world.plan({"p0": ["leave a child"]})
    assert world.run(*TWO, "--", "train") == 0
    eventually(lambda: not world.survivors())
