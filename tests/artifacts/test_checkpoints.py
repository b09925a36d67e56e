import contextlib
import gc
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

from msmrc_jax import InputError
from msmrc_jax.artifacts.checkpoints import (
    Checkpoints,
    read_params,
    saved_steps,
    silence_repeated_errors,
)
from msmrc_jax.errors import InfrastructureError

pytestmark = pytest.mark.smoke


def state(step):
    noise = np.random.default_rng(step).random((2, 50_000), np.float32)
    return {"params": {"w": jnp.asarray(noise[0])}, "optimizer": {"m": jnp.asarray(noise[1])}}


def save(folder, scores, **keeping):
    checkpoints = Checkpoints(folder, **keeping)
    for step, score in scores.items():
        checkpoints.save(step, state(step))
        if score is not None:
            checkpoints.record_score(step, score)
    checkpoints.close()


def restore(folder):
    checkpoints = Checkpoints(folder, keep=9)
    target = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=a.sharding), state(0)
    )
    step, restored = checkpoints.restore_latest(target)
    checkpoints.close()
    np.testing.assert_equal(*jax.device_get([restored, state(step)]))
    return step


@pytest.fixture
def unraisable(monkeypatch):
    """The errors that Python would print as ignored, past our filter."""
    gc.collect()  # What earlier tests left is not this one's.
    errors = []
    monkeypatch.setattr(sys, "unraisablehook", errors.append)
    silence_repeated_errors.cache_clear()
    yield errors
    silence_repeated_errors.cache_clear()


def test_the_latest_the_best_and_every_nth_are_kept(tmp_path):
    save(
        tmp_path, dict(enumerate([5.0, 9.0, None, 7.0, None, None, None], 1)), keep=2, keep_every=3
    )
    params, step = read_params(tmp_path, None)
    assert step == 2 and np.array_equal(params["w"], state(2)["params"]["w"])
    with pytest.raises(InputError, match=r"no checkpoint at step 4; it has \[2, 3, 6, 7\]"):
        read_params(tmp_path, 4)


def test_of_equal_scores_the_step_that_opens_is_the_one_kept(tmp_path):
    save(tmp_path, {1: 5.0, 2: 5.0, 3: 1.0, 4: 1.0}, keep=1)
    assert saved_steps(tmp_path) == [2, 4] and read_params(tmp_path, None)[1] == 2


def test_the_step_that_was_read_is_reported_after_a_fall_back(tmp_path):
    save(tmp_path, {1: 5.0, 2: 9.0, 3: 1.0}, keep=3)
    shutil.rmtree(tmp_path / "checkpoints/2/params")
    assert read_params(tmp_path, None)[1] == 1
    with pytest.raises(InputError, match="2 is damaged"):
        read_params(tmp_path, 2)


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def empty(path):
    path.write_bytes(b"")


@pytest.mark.parametrize(
    "damage",
    [
        flip,
        pytest.param(empty, marks=pytest.mark.full),
        pytest.param(Path.unlink, marks=pytest.mark.full),
    ],
)
def test_damage_to_any_file_is_harmless_or_falls_back(tmp_path, damage, caplog, unraisable):
    save(tmp_path / "run", {1: 1.0, 2: 2.0}, keep=2)
    files = [path for path in (tmp_path / "run/checkpoints/2").rglob("*") if path.is_file()]
    for number, file in enumerate(files):
        run = shutil.copytree(tmp_path / "run", tmp_path / str(number))
        damage(run / file.relative_to(tmp_path / "run"))
        params, step = read_params(run, None)
        assert np.array_equal(params["w"], state(step)["params"]["w"])
        caplog.clear()
        step = restore(run)
        assert step == 1 or file.stat().st_size < 100_000
        assert ("Going back to step 1" in caplog.text) == (step == 1)
        assert any(run.glob("checkpoints/damaged-2-*")) == (saved_steps(run) == [1]) == (step == 1)
    gc.collect()
    assert not unraisable


def test_a_run_with_no_whole_checkpoint_does_not_start_again(tmp_path):
    save(tmp_path, {1: None}, keep=2)
    shutil.rmtree(tmp_path / "checkpoints/1/params")
    with pytest.raises(InputError, match="no earlier checkpoint is whole"):
        restore(tmp_path)
    assert saved_steps(tmp_path) == [1]


@pytest.mark.parametrize("room", [0, 3000, 100_000])
def test_a_failed_save_gets_one_message_and_costs_no_earlier_checkpoint(
    tmp_path, tmp_path_factory, caplog, unraisable, full_disk, room
):
    save(tmp_path, {1: None}, keep=1)
    # Each array that is on its way when the first fails would print a traceback of its own.
    many_arrays = {name: [tree] * 20 for name, tree in state(2).items()}
    with contextlib.closing(Checkpoints(tmp_path_factory.mktemp("other"), keep=1)) as other:
        other.save(2, many_arrays)  # Compiles while JAX's cache can be written.
    checkpoints = Checkpoints(tmp_path, keep=1)
    with pytest.raises(InputError, match=r"step 2 could not be saved.*too large"), full_disk(room):
        checkpoints.save(2, many_arrays)
        checkpoints.close()
    gc.collect(1)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["1"]
    assert restore(tmp_path) == 1
    assert not caplog.text and not unraisable


def failing_with(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize("method", ["save", "wait_until_finished"])
def test_a_host_lost_during_a_save_is_no_mistake(tmp_path, monkeypatch, method):
    monkeypatch.setattr(ocp.AsyncCheckpointer, method, failing_with(TimeoutError("barrier")))
    with pytest.raises(InfrastructureError, match=r"step 1 could not be saved.*barrier"):
        save(tmp_path, {1: None}, keep=1)


def test_a_passing_fault_while_reading_is_not_taken_for_damage(tmp_path, monkeypatch):
    save(tmp_path, {1: None, 2: None}, keep=2)
    outage = ValueError("UNAVAILABLE: Error reading gs://bucket/run")
    monkeypatch.setattr(ocp.JsonCheckpointHandler, "restore", failing_with(outage))
    with pytest.raises(InfrastructureError, match="2 could not be read"):
        restore(tmp_path)
    with pytest.raises(InfrastructureError, match="2 could not be read"):
        read_params(tmp_path, None)
    assert saved_steps(tmp_path) == [1, 2]


def test_a_full_device_is_not_taken_for_damage_or_a_full_disk(tmp_path, monkeypatch):
    save(tmp_path, {1: None, 2: None}, keep=2)
    fail = failing_with(ValueError("RESOURCE_EXHAUSTED: Error allocating device buffer"))
    monkeypatch.setattr(ocp.StandardCheckpointHandler, "restore", fail)
    monkeypatch.setattr(ocp.AsyncCheckpointer, "save", fail)
    for work in (lambda: restore(tmp_path), lambda: save(tmp_path, {3: None}, keep=2)):
        with pytest.raises(ValueError, match=r"^RESOURCE_EXHAUSTED"):
            work()
    assert saved_steps(tmp_path) == [1, 2]
