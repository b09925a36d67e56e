import logging

import jax
import pytest

from msmrc_jax.devices import numerics
from msmrc_jax.devices.chips import chip_named


@pytest.mark.parametrize("has_gpu", [False, True])
def test_the_devices_are_named_with_a_warning_for_an_idle_gpu(
    tmp_path, caplog, monkeypatch, has_gpu
):
    monkeypatch.setattr(
        numerics, "NVIDIA_DEVICE_FILE", tmp_path if has_gpu else tmp_path / "absent"
    )
    monkeypatch.setattr(logging.getLogger("msmrc_jax"), "propagate", True)
    with caplog.at_level(logging.INFO, "msmrc_jax"):
        numerics.log_devices("Training", jax.devices(), "in float32")
    assert caplog.messages[0] == "Training on the CPU, in float32."
    assert len(caplog.messages) == 1 + has_gpu
    assert ("has an NVIDIA GPU, but JAX runs on the CPU" in caplog.text) == has_gpu


@pytest.mark.parametrize(
    ("kind", "peak"),
    [
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H100 NVL", 835),
        ("NVIDIA H200", 989),
        ("NVIDIA B200", 2250),
        ("NVIDIA L4", 121),
        ("NVIDIA L40S", 362),
        ("NVIDIA A100-SXM4-40GB", 312),
        ("TPU v5 lite", 197),
        ("TPU v5", 459),
        ("TPU7x", 1153),
        ("NVIDIA L40", None),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", None),
    ],
)
def test_a_chip_is_not_taken_for_one_with_a_like_name(kind, peak):
    chip = chip_named(kind)
    assert (chip and chip.peak_tflops) == peak
