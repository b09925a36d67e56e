import resource
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from msmrc_jax import InputError
from msmrc_jax.artifacts.checkpoints import Checkpoints, read_params, saved_steps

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


def test_the_latest_the_best_and_every_nth_are_kept(tmp_path):
    save(
        tmp_path, dict(enumerate([5.0, 9.0, None, 7.0, None, None, None], 1)), keep=2, keep_every=3
    )
    params, step = read_params(tmp_path, None)
    assert step == 2 and np.array_equal(params["w"], state(2)["params"]["w"])
    with pytest.raises(InputError, match=r"no checkpoint at step 4; it has \[2, 3, 6, 7\]"):
        read_params(tmp_path, 4)


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [flip, lambda path: path.write_bytes(b""), lambda p: p.unlink()])
def test_damage_to_any_file_is_harmless_or_falls_back(tmp_path, damage, caplog):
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


def test_a_run_with_no_whole_checkpoint_does_not_start_again(tmp_path):
    save(tmp_path, {1: None}, keep=2)
    shutil.rmtree(tmp_path / "checkpoints/1/params")
    with pytest.raises(InputError, match="no earlier checkpoint is whole"):
        restore(tmp_path)
    assert saved_steps(tmp_path) == [1]


def test_a_failed_save_is_reported_and_costs_no_earlier_checkpoint(tmp_path, caplog):
    save(tmp_path, {1: None}, keep=1)
    checkpoints, limits = Checkpoints(tmp_path, keep=1), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # As a full disk would.
    try:
        with pytest.raises(InputError, match=r"step 2 could not be saved.*too large"):
            checkpoints.save(2, state(2))
            checkpoints.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["1"]
    assert restore(tmp_path) == 1 and "Traceback" not in caplog.text
