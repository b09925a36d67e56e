"""Naming the devices, with a script in the place of nvidia-smi."""

import logging

import pytest

from msmrc_jax.devices import report
from msmrc_jax.devices.chips import chip_named

H100 = "NVIDIA H100 80GB HBM3, 580.65.06, 9.0"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def set_up(gpu, cuda_versions=()):
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("JAX_PLATFORMS", raising=False)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        plugins = [f"jax-cuda{version}-plugin" for version in cuda_versions]
        monkeypatch.setattr(report, "_is_installed", plugins.__contains__)
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{gpu}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return set_up


@pytest.mark.parametrize(
    ("gpu", "installed", "reason"),
    [
        (H100, [], 'installed without CUDA; pip install ".[cuda]"'),
        ("NVIDIA L4, 550.54.15, 8.9", [], 'installed without CUDA; pip install ".[cuda12]"'),
        ("NVIDIA L4, 550.54.15, 8.9", [13], 'too old for CUDA 13; pip install ".[cuda12]"'),
        ("Tesla V100-SXM2-16GB, 580.65.06, 7.0", [13], 'for CUDA 13; pip install ".[cuda12]"'),
        ("Tesla T4, 470.82.01, 7.5", [12], "too old for CUDA 12; upgrade the driver"),
        (H100, [13], "its CUDA plugin did not start (Unknown backend"),
    ],
)
def test_an_unused_gpu_is_explained(machine, gpu, installed, reason):
    machine(gpu, installed)
    assert reason in report.why_gpu_is_unused()


@pytest.mark.parametrize(
    ("name", "value"), [("JAX_PLATFORMS", "cpu"), ("CUDA_VISIBLE_DEVICES", "")]
)
def test_a_hidden_gpu_is_blamed_on_the_variable(machine, monkeypatch, name, value):
    machine(H100, [13])
    monkeypatch.setenv(name, value)
    assert report.why_gpu_is_unused().startswith(name)


@pytest.mark.parametrize(("gpu", "warns"), [("", False), (H100, True)])
def test_the_devices_are_named(machine, caplog, monkeypatch, gpu, warns):
    machine(gpu)
    monkeypatch.setattr(logging.getLogger("msmrc_jax"), "propagate", True)
    with caplog.at_level(logging.INFO, "msmrc_jax"):
        report.log_devices()
    assert caplog.messages[0] == "Devices: 1 × cpu."
    assert ("has an NVIDIA GPU, but JAX runs on the CPU" in caplog.text) == warns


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
