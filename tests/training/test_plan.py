"""`msmrc plan`. The TPU and GPU compilers are used where `make test-compilers` installed them."""

import json
import math
import os
import re
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

from msmrc_jax import InputError, load_config
from msmrc_jax.artifacts import stored
from msmrc_jax.dataset import sources
from msmrc_jax.dataset.named_splits import is_at_hand
from msmrc_jax.devices import chips, platforms, sharding
from msmrc_jax.experiment import prepared_store
from msmrc_jax.tasks.registry import build_task
from msmrc_jax.text.tokenizer import Tokenizer
from msmrc_jax.training import plan
from msmrc_jax.training.duration import duration
from msmrc_jax.training.logs import read_log
from tests.processes import METHODS, config_flag, run

T5 = {"model_type": "t5", "d_kv": 64}
# Sizes only, so that nothing is downloaded. BERT's are its defaults.
BACKBONES = {
    "bert-base": {"model_type": "bert"},
    "modernbert-base": {"model_type": "modernbert"},
    "one-layer": {"model_type": "bert", "num_hidden_layers": 1},
    "t5-base": T5 | {"d_model": 768, "num_layers": 12, "num_heads": 12, "d_ff": 3072},
    "t5-xl": T5
    | {"d_model": 2048, "num_layers": 24, "num_heads": 32, "d_ff": 5120}
    | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "bart-base": {"model_type": "bart", "d_model": 768}
    | {f"{side}_layers": 6 for side in ("encoder", "decoder")}
    | {f"{side}_attention_heads": 12 for side in ("encoder", "decoder")}
    | {f"{side}_ffn_dim": 3072 for side in ("encoder", "decoder")},
}
CUDNN = "jax._src.cudnn.fused_attention_stablehlo"
KERNELS = {"cuda": "__cudnn$fmha", "tpu": "tpu_custom_call"}
# One config for each distinct training step at base size.
SHIPPED = {
    "multispan_base": "bert-base",
    "multispan_general_base": "bert-base",
    "multispan_well_formed": "bert-base",
    "multispan_modernbert": "modernbert-base",
    "reag_base": "t5-base",
    "multispan_ngram2": "bert-base",
    "reag_t5_base": "t5-base",
    "multispan_full": "bert-base",
    "reag_bart_base": "bart-base",
    "onespan_base": "bert-base",
    "seq2seq_base": "bert-base",
}


def sizes_folder(tmp_path, backbone):
    (tmp_path / "config.json").write_text(json.dumps(BACKBONES[backbone]))
    return str(tmp_path)


def planned(tmp_path, config, backbone, topology, *overrides):
    extra = "tpu" if topology.startswith("v") else "cuda"
    environment = Path(os.environ.get("MSMRC_TEST_COMPILERS", tmp_path), extra)
    if not (environment / f".{extra}").exists():
        pytest.skip(f"needs the {extra} extra, which `make test-compilers` tries to install")
    flags = [f"--config={config}", f"--config.model.backbone={sizes_folder(tmp_path, backbone)}"]
    flags += [f"--config.{override}" for override in overrides]
    line = [environment / "bin" / "msmrc", "plan", *flags, f"--topology={topology}", "--json"]
    # Compiling like layers once saves a third of the time.
    fast = {"LIBTPU_INIT_ARGS": "--xla_tpu_enable_deduplicated_calls=true"}
    out = subprocess.check_output(line, env=os.environ | fast, text=True)
    print(config, backbone, topology, *overrides, out)
    return json.loads(out)


def test_sharding_and_microbatches_lower_the_plan_for_local_devices(toy, tmp_path):
    config = toy.config(data__train="", model__max_length=256, train__batch_size=32)

    def local(*flags, devices):
        line = ["plan", config_flag(config, tmp_path), "--json", *flags]
        return json.loads(run(*line, JAX_NUM_CPU_DEVICES=devices).stdout)

    whole = local(devices="1")
    split = local("--config.mesh.fsdp=2", "--config.train.microbatches=4", devices="2")
    assert whole["fits"] and (whole["rows_per_question"], split["devices"]) == (4, 2)
    assert whole["model_flops_per_step"] == split["model_flops_per_step"] > 0
    assert whole["state_gib"] > 12 * whole["parameters"] / 2**30
    assert split["state_gib"] < 0.6 * whole["state_gib"]
    assert split["temporary_gib"] < 0.2 * whole["temporary_gib"]


def test_the_steps_and_work_are_those_of_training(toy):
    task = toy.task(train__steps=0, train__epochs=2.5, train__peak_tflops=1e-6)
    store = prepared_store(task, sources.fingerprints(task.config))
    found = duration(task, sharding.make_mesh(task.config.mesh), store)
    assert found["steps"] == math.ceil(2.5 * math.ceil(store.size / 16))
    log = [line for line in read_log(toy.multispan) if line["split"] == "train"]
    flops = np.mean([line["model_tflops"] * 16 / line["questions_per_second"] for line in log])
    hours = found["steps"] * flops / (0.3 * 1e-6 * jax.device_count()) / 3600
    assert found["hours"] == pytest.approx(hours, rel=0.05)
    assert "the data's own lengths; 30% of the peak" in found["assumes"]


def test_a_split_that_is_not_at_hand_is_planned_from_its_published_size(toy):
    config = toy.config(data__train="squad/v1.1:train:weight=2", train__steps=0, train__epochs=1)
    assert not is_at_hand("squad/v1.1:train") and is_at_hand("sample:train")
    task = build_task(config, toy.task().architecture, Tokenizer.placeholder())
    found = duration(task, sharding.make_mesh(config.mesh), None)
    assert found["steps"] == math.ceil(2 * 87_599 / 16) and found["hours"] > 0
    assert "175,198 questions, all trained on, each with 4 x 64 tokens" in found["assumes"]


@pytest.mark.parametrize("name", ["v5e-7", "h100-12", "h100-0", "gtx-8"])
def test_an_unknown_topology_is_refused(name):
    with pytest.raises(InputError, match=rf"no topology '{name}'; use one of v4-8, 16.*h100-8"):
        chips.planned_devices(name)


@pytest.fixture
def lowered(pretend_platform, monkeypatch):
    """A function from a task's maker to its step's text, as lowered for "cuda" or "tpu"."""
    # With no hardware, no kernel can be checked, and JAX finds no cuDNN to ask for its version.
    monkeypatch.setattr("msmrc_jax.devices.numerics.kernel_fault", lambda *_, **__: None)
    monkeypatch.setattr(f"{CUDNN}.check_cudnn_version", lambda: 91200)
    monkeypatch.setattr(f"{CUDNN}.check_compute_capability", lambda _: True)

    def lower(task, platform):
        pretend_platform(platforms.GPU if platform == "cuda" else platforms.TPU)
        traced = plan.trace_step(task, sharding.make_mesh(task.config.mesh))
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        # The state stays float32, and is updated in place.
        signature = next(line for line in text.splitlines() if "@main" in line)
        # Newer JAX passes constants as arguments too.
        signature = re.sub(r"tensor<\w+> \{jax\.const", "", signature)
        assert "bf16" in text and "bf16" not in signature and "tf.aliasing_output" in signature
        return text

    return lower


@pytest.mark.smoke
@pytest.mark.parametrize("platform", KERNELS)
@pytest.mark.parametrize(("name", "family"), METHODS)
def test_a_fused_step_lowers_for_an_accelerator(toy, lowered, name, family, platform):
    settings = {"model__dtype": "auto", "model__attention_dropout": 0, "model__max_length": 256}
    text = lowered(toy.task(name, family, model__remat=family == "t5", **settings), platform)
    assert KERNELS[platform] in text
    if family == "bert":
        assert "x4x256x256x" not in text  # Nothing has the shape of the attention weights.


@pytest.mark.full
@pytest.mark.parametrize("platform", KERNELS)
@pytest.mark.parametrize("name", SHIPPED)
def test_the_shipped_configs_lower_for_an_accelerator(tmp_path, lowered, name, platform):
    config = load_config(name, {"model.backbone": sizes_folder(tmp_path, SHIPPED[name])})
    architecture, _ = stored.describe_model(config.model.backbone)
    text = lowered(build_task(config, architecture, Tokenizer.placeholder()), platform)
    assert (KERNELS[platform] in text) == (config.model.attention_dropout == 0)


@pytest.mark.full
@pytest.mark.parametrize("topology", ["h100-8", "l4", "a100-16", "b200-2"])
def test_a_gpu_is_planned_for_without_one(tmp_path, topology):
    result = planned(tmp_path, "multispan_base", "one-layer", topology)
    assert result["fits"] and result["fused_attention"] and "cuDNN" in result["left_out"]
    assert result["devices"] == int(topology.partition("-")[2] or 1)


@pytest.mark.full
def test_the_long_window_config_fits_one_gpu(tmp_path):
    assert planned(tmp_path, "multispan_modernbert", "modernbert-base", "h100")["fits"]


@pytest.mark.full
@pytest.mark.parametrize("name", SHIPPED)
def test_the_shipped_configs_fit_tpus(tmp_path, name):
    assert planned(tmp_path, name, SHIPPED[name], "v4-32")["fits"]


@pytest.mark.full
@pytest.mark.parametrize("topology", ["v5e-8", "v5e-256"])
@pytest.mark.parametrize("name", ["multispan_ngram2", "reag_t5_base"])
def test_the_papers_main_configs_fit_small_chips(tmp_path, name, topology):
    larger = ["train.batch_size=1024"] * (topology == "v5e-256")
    assert planned(tmp_path, name, SHIPPED[name], topology, *larger)["fits"]


@pytest.mark.full
def test_an_xl_t5_fits_with_fsdp(tmp_path):
    overrides = ["mesh.fsdp=16", "model.remat=true", "model.dtype=bfloat16"]
    result = planned(tmp_path, "reag_t5_base", "t5-xl", "v4-32", *overrides)
    assert result["fits"] and result["parameters"] > 2.8e9 and result["state_gib"] < 3


@pytest.mark.full
def test_the_tpu_kernel_compiles_and_too_large_a_batch_does_not_fit(tmp_path):
    line = tmp_path, "multispan_ngram2", "one-layer", "v5e-8", "model.attention_dropout=0"
    assert planned(*line, "model.fused_attention=true", "mesh.tensor=2", "mesh.fsdp=2")["fits"]
    assert not planned(*line, "train.batch_size=32768")["fits"]
