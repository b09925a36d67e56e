"""Real processes, killed at random moments and in the middle of saves."""

import logging
import random
import signal
import time

import jax
import numpy as np
import pytest

from msmrc_jax import train
from tests.processes import METHODS, config_flag, logged, saved_state, started, wait_until


def is_saving(folder):
    return any(folder.glob("checkpoints/[0-9]*tmp*"))


def freeze_during_a_save(process, folder):
    """Stops the process at a moment when a save is known to be unfinished."""
    while True:
        wait_until(lambda: is_saving(folder), process)
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.05)
        if is_saving(folder):
            return
        process.send_signal(signal.SIGCONT)


def start_and_kill(arguments, folder, number, rng):
    """Of every five kills, two fall in a save, and one while the process starts or restores."""
    goal = len(logged(folder, "train")) + rng.randint(15, 22)
    with started(folder.parent / "log", *arguments) as process:
        if number % 5 == 4:
            time.sleep(rng.uniform(0, 6))
        else:
            wait_until(lambda: len(logged(folder, "train")) >= goal, process)
            time.sleep(rng.uniform(0, 0.05))
        if number % 5 in (0, 2):
            freeze_during_a_save(process, folder)
        process.kill()
        assert process.wait() == -signal.SIGKILL


def bits(run, step):
    return [np.asarray(array).tobytes() for array in jax.tree.leaves(saved_state(run, step))]


@pytest.mark.parametrize(("task", "family"), METHODS)
@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.full)])
def test_a_killed_run_ends_with_the_bits_of_an_unbroken_one(
    toy, tmp_path, caplog, task, family, kills
):
    settings = {"train__evaluate_every": 0, "train__tune": False, "train__log_every": 1}
    if kills == 2:  # The shared run is long enough, and its step is compiled already.
        unbroken = getattr(toy, task)
    else:
        settings |= {"train__steps": 40 * kills, "train__learning_rate": 1e-3}
        settings |= {"model__attention_dropout": 0.1}
        unbroken = train(toy.config(task, family, **settings), tmp_path / "unbroken")
    config = toy.config(task, family, train__checkpoint_every=7, **settings)
    assert config.model.dropout
    folder = tmp_path / "killed"
    arguments = ["train", config_flag(config, tmp_path), f"--workdir={folder}"]

    rng = random.Random(kills)
    unfinished_saves = 0
    for number in range(kills):
        start_and_kill(arguments, folder, number, rng)
        unfinished_saves += is_saving(folder)
    with caplog.at_level(logging.INFO, "msmrc_jax"):
        train(config, folder)
    assert "Resuming from step" in caplog.text and unfinished_saves >= 0.4 * kills

    steps = config.train.steps
    ours = bits(folder, steps)
    assert len(ours) > 100 and ours == bits(unbroken, steps)
    assert [line["step"] for line in logged(folder, "train")] == list(range(1, steps + 1))
    losses = np.float32([line["loss"] for line in logged(folder, "train")])
    previous_step = 0
    for line in logged(unbroken, "train"):  # Each holds the mean since the one before.
        assert line["loss"] == losses[previous_step : line["step"]].mean()
        previous_step = line["step"]
