"""Which dtype and back end a platform gets, and what happens when a kernel is faulty."""

import dataclasses
import logging
import types

import jax
import numpy as np
import pytest

from msmrc_jax import InputError, load_config
from msmrc_jax.devices import platforms, sharding
from msmrc_jax.devices.numerics import choose_numerics
from msmrc_jax.models import attention
from msmrc_jax.models.families import architecture_from_config
from msmrc_jax.tasks.registry import build_task
from msmrc_jax.tasks.task import Task
from msmrc_jax.text.tokenizer import Tokenizer
from msmrc_jax.training.state import check_mesh

BERT = architecture_from_config({"model_type": "bert"})
T5 = architecture_from_config({"model_type": "t5"})
REFERENCE = {"model.attention_backend": "reference"}


def task_for(settings, architecture=BERT):
    config = load_config(
        None, {"task": "reag" if architecture.generative else "multispan"} | settings
    )
    return build_task(config, architecture, Tokenizer.placeholder())


def described(settings, architecture=BERT):
    return task_for(settings, architecture).describe()


@pytest.fixture
def on_gpu(pretend_platform, portable_cudnn):
    pretend_platform(platforms.GPU)
    return portable_cudnn


def test_a_cpu_computes_in_float32_with_its_own_back_end():
    assert described({}) == "in float32"
    assert task_for({}).model.numerics.unfused_attention == "cpu"
    assert task_for(REFERENCE).model.numerics.unfused_attention == "reference"


def test_a_gpu_is_fused_wherever_it_can_be_and_the_log_says_why_not(on_gpu):
    fused = "in bfloat16, with fused attention"
    assert described({}) == described({}, T5) == fused
    # It was checked for BERT, for T5's encoder and for cross-attention, and is not again.
    checks = list(on_gpu)
    assert [call.bias is not None for call in checks] == [False, True, False]
    trained = task_for({"model.attention_dropout": 0.1})
    assert "unfused attention, since the kernels have no repeatable dropout" in trained.describe()
    answering = Task(trained.parts, trained.spec, trained.decoding, trained.tokenizer)
    assert answering.describe() == fused
    assert "needs bfloat16" in described({"model.dtype": "float32"})
    assert "asks for the reference" in described(REFERENCE)
    assert "up to 128 wide" in described({}, dataclasses.replace(T5, head_width=256))
    assert on_gpu == checks


def no_driver(*inputs):
    raise RuntimeError("cuDNN is not detected.\nA long account follows.")


def ignoring_the_mask(queries, keys, values, mask, bias):
    return attention.attend(queries, keys, values, jax.tree.map(jax.numpy.zeros_like, mask), bias)


def losing_the_bias_gradient(queries, keys, values, mask, bias):
    return attention.attend(queries, keys, values, mask, jax.lax.stop_gradient(bias))


def nan_on_padding(queries, keys, values, mask, bias):
    is_real = mask.query_segments[..., None, None] > 0
    return jax.numpy.where(is_real, attention.attend(queries, keys, values, mask, bias), np.nan)


def nan_gradient_for_a_query_without_keys(queries, keys, values, mask, bias):
    """As cuDNN's on Hopper, if the keys were not padded."""
    is_hit = ~mask.allowed().any(-1)[..., None, None] & (keys.shape[1] % 128 == 64)
    poisoned = jax.custom_vjp(lambda x: x)
    poisoned.defvjp(lambda x: (x, is_hit), lambda hit, d: (jax.numpy.where(hit, np.nan, d),))
    return attention.attend(poisoned(queries), keys, values, mask, bias)


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (no_driver, "RuntimeError: cuDNN is not detected."),
        (ignoring_the_mask, "its output differs"),
        (losing_the_bias_gradient, "its bias gradient differs"),
        (nan_on_padding, "its output differs"),
        (nan_gradient_for_a_query_without_keys, "its query gradient differs"),
    ],
)
def test_a_faulty_kernel_is_reported_and_not_used(
    pretend_platform, monkeypatch, caplog, toy, kernel, cause
):
    pretend_platform(platforms.GPU)
    monkeypatch.setitem(attention.FUSED, "gpu", kernel)
    monkeypatch.setattr(logging.getLogger("msmrc_jax"), "propagate", True)
    task = toy.task("reag", "t5", model__fused_attention=True)
    check_mesh(task, sharding.make_mesh(task.config.mesh))
    assert task.model.numerics.fused_attention is None
    assert f"goes on unfused, since the kernel failed its check: {cause}" in caplog.text


def test_the_kernel_is_checked_with_the_steps_own_options(portable_cudnn, pretend_platform):
    refused = (("xla_refuses_this_option", True),)
    pretend_platform(dataclasses.replace(platforms.GPU, deterministic_options=refused))
    assert "with fused attention" in described({})
    assert "the kernel failed its check" in described({"train.deterministic": True})


def test_xla_knows_the_options_for_a_repeatable_step():
    options = platforms.GPU.step_options(deterministic=True)
    assert options["xla_gpu_enable_scatter_determinism_expander"]
    assert jax.jit(lambda x: x + 1, compiler_options=options)(1) == 2


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [("7.0", "float32"), ("7.5", "float32"), ("8.0", "bfloat16"), ("10.0", "bfloat16")],
)
def test_auto_is_bfloat16_only_on_a_gpu_that_has_it(capability, dtype):
    device = types.SimpleNamespace(platform="gpu", compute_capability=capability)
    assert choose_numerics(task_for({}).spec, planned_device=device).dtype == dtype


def test_a_fault_on_another_host_unfuses_this_one_too(on_gpu, monkeypatch):
    monkeypatch.setattr("msmrc_jax.devices.hosts.gather", lambda own: [own, "it has no cuDNN"])
    assert "the kernel failed its check" in described({})


@pytest.mark.parametrize(
    ("platform", "settings", "reason"),
    [
        (platforms.CPU, {}, "only GPUs and TPUs"),
        (platforms.GPU, {"model__dtype": "float32"}, "needs bfloat16"),
        (platforms.GPU, {"model__attention_dropout": 0.1}, "no repeatable dropout"),
    ],
)
def test_fused_attention_is_refused_with_a_reason_where_it_is_required(
    toy, portable_cudnn, pretend_platform, platform, settings, reason
):
    pretend_platform(platform)
    task = toy.task(model__fused_attention=True, **settings)
    with pytest.raises(InputError, match=rf"model\.fused_attention can't be used: .*{reason}"):
        check_mesh(task, sharding.make_mesh(task.config.mesh))
