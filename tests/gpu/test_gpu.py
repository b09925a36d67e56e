"""What only a GPU can show. `make test-gpu` runs these, and they download nothing."""

import signal

import jax
import numpy as np
import pytest

from msmrc_jax import Reader, read_examples, score, train
from msmrc_jax.devices.kernel_check import kernel_fault
from msmrc_jax.models.attention.inputs import Dropout
from tests.models.attention_cases import CASES, assert_agrees_with_reference, make_inputs
from tests.processes import METHODS, config_flag, logged, run, saved_state, started, wait_until

pytestmark = pytest.mark.gpu
FUSED = {"model__dtype": "auto", "model__attention_dropout": 0}


@pytest.mark.parametrize(("with_bias", "query_stride"), [(False, 1), (True, 1), (False, 4)])
@pytest.mark.parametrize("case", CASES)
def test_cudnn_agrees_with_the_reference(case, with_bias, query_stride):
    sizes = {"length": 128, "heads": 4, "head_width": 64, "query_stride": query_stride}
    inputs = make_inputs(CASES[case], with_bias, "bfloat16", **sizes)
    assert_agrees_with_reference(*inputs, 0.02, fused="gpu")


@pytest.mark.parametrize("head_width", [32, 64])
@pytest.mark.parametrize("with_bias", [False, True])
def test_cudnn_passes_the_check_that_a_run_makes(head_width, with_bias):
    assert kernel_fault("gpu", "bfloat16", head_width, with_bias) is None
    assert kernel_fault("gpu", "bfloat16", head_width, with_bias, cross=True) is None


@pytest.mark.parametrize("back_end", ["reference", "cpu"])
def test_the_unfused_back_ends_agree_in_bfloat16_with_dropout(back_end):
    rows = [row for rows in CASES.values() for row in rows]
    inputs = make_inputs(rows, True, "bfloat16", length=128, heads=4, head_width=64)
    dropout = Dropout(jax.random.key(0), 0.1)
    assert_agrees_with_reference(*inputs, 0.02, dropout, unfused=back_end)


@pytest.mark.parametrize(("task", "family"), METHODS)
def test_a_tiny_model_learns_and_answers_fused(toy, tmp_path, task, family):
    assert toy.task(task, family, **FUSED).model.numerics.fused_attention == "gpu"
    folder = train(toy.config(task, family, train__tune=False, **FUSED), tmp_path / "run")
    first, *_, last = logged(folder, "train")
    assert last["loss"] < 0.7 * first["loss"]

    examples = list(read_examples(toy.test))
    fused, exact = (
        Reader.load(folder, dtype=dtype).answer_batch(examples, abstain=False)
        for dtype in ("bfloat16", "float32")
    )
    assert np.mean([a.text == b.text for a, b in zip(fused, exact, strict=True)]) > 0.7
    cited = [e.selected[a.spans[0].passage] for e, a in zip(examples, fused, strict=True)]
    assert np.mean(cited) > 0.7
    if task == "multispan":
        assert score(fused, examples)["rouge_l"] > 80


def test_a_killed_run_resumes_to_the_same_bits(toy, tmp_path):
    """T5, since its bias's gradient is the kernel's least repeatable output."""
    steps = 300
    quiet = {"data__dev": "none", "train__tune": False, "train__deterministic": True}
    config = toy.config("reag", "t5", train__steps=steps, **quiet, **FUSED)
    flag = config_flag(config, tmp_path)
    whole = tmp_path / "whole"
    broken = tmp_path / "broken"
    run("train", flag, f"--workdir={whole}")
    with started(tmp_path / "log", "train", flag, f"--workdir={broken}") as process:
        wait_until((broken / "checkpoints" / "30").exists, process)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert not (broken / "checkpoints" / str(steps)).exists()
    assert "Resuming from step" in run("train", flag, f"--workdir={broken}").stderr
    states = [saved_state(folder, steps) for folder in (whole, broken)]
    jax.tree.map(np.testing.assert_array_equal, *states)
