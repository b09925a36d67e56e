import random
import signal
import time

import jax
import numpy as np
import pytest

from msmrc_jax import train
from tests.processes import METHODS, config_flag, logged, run, saved_state, started, wait_until


@pytest.mark.parametrize(("task", "family"), METHODS)
@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.full)])
def test_a_killed_run_ends_with_the_bits_of_an_unbroken_one(toy, tmp_path, task, family, kills):
    steps, rng, folder = 40 * kills, random.Random(kills), tmp_path / "killed"
    settings = {"train__steps": steps, "train__evaluate_every": 0, "train__tune": False}
    settings |= {"train__log_every": 1, "train__learning_rate": 1e-3}
    unbroken = train(toy.config(task, family, **settings), tmp_path / "unbroken")
    config = toy.config(task, family, train__checkpoint_every=7, **settings)
    assert config.model.dropout and config.model.attention_dropout
    arguments = ["train", config_flag(config, tmp_path), f"--workdir={folder}"]
    cut_saves = 0
    for kill in range(kills):
        goal = len(logged(folder, "train")) + rng.randint(15, 22)
        with started(tmp_path / "log", *arguments) as process:
            if kill % 5 == 4:  # While it starts, or restores.
                time.sleep(rng.uniform(0, 6))
            else:
                wait_until(lambda goal=goal: len(logged(folder, "train")) >= goal, process)
                time.sleep(rng.uniform(0, 0.05))
            # Frozen, so that the save is known to be unfinished when the kill comes.
            while kill % 5 in (0, 2):
                wait_until(lambda: any(folder.glob("checkpoints/[0-9]*tmp*")), process)
                process.send_signal(signal.SIGSTOP)
                time.sleep(0.05)
                if any(folder.glob("checkpoints/[0-9]*tmp*")):
                    break
                process.send_signal(signal.SIGCONT)
            process.kill()
            assert process.wait() == -signal.SIGKILL
        cut_saves += any(folder.glob("checkpoints/[0-9]*tmp*"))
    assert "Resuming from step" in run(*arguments).stderr and cut_saves >= 0.4 * kills
    ours, theirs = (jax.tree.leaves(saved_state(r, steps)) for r in (folder, unbroken))
    assert len(ours) > 100
    np.testing.assert_equal(*([np.asarray(a).tobytes() for a in x] for x in (ours, theirs)))
    assert [x["loss"] for x in logged(folder, "train")] == [
        x["loss"] for x in logged(unbroken, "train")
    ]
