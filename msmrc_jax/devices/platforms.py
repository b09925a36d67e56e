"""The tuning of each platform: every choice that differs between a CPU, a GPU and a TPU.

The CPU's values are measured. The accelerators' follow from their tile sizes and memory.
"""

import dataclasses
import re
from importlib.util import find_spec
from typing import Any

import jax

_CPU_LENGTHS = (64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144)


@dataclasses.dataclass(frozen=True)
class Chunking:
    """How many questions are batched together, for one device. Either limit ends a chunk."""

    questions: int
    characters: int
    # Whether the next chunk is tokenised, and the last one composed, while the model reads one.
    overlapped: bool = True


@dataclasses.dataclass(frozen=True)
class Platform:
    """The defaults are a CPU's, which is fastest on small batches and pays in full for padding.

    Batch sizes are for one device, and a program is compiled for each that is used.
    """

    auto_dtype: str = "float32"  # What `model.dtype=auto` computes in.
    unfused_attention: str = "cpu"  # Back ends, by their name in `models.attention`.
    fused_attention: str | None = None
    joint_projection: bool = False  # Whether queries, keys and values come from one product.
    recompute_activation: bool = False  # Trades one more write for a fifth of a step's memory.
    approximate_gelu: bool = False  # Whether bfloat16 takes GELU's tanh form, which cuBLAS fuses.
    compiler_options: tuple[tuple[str, bool], ...] = ()  # For the training step.
    deterministic_options: tuple[tuple[str, bool], ...] = ()  # For the same bits each time.
    row_length_multiple: int = 16  # Of the rows that training packs.
    few_shapes: bool = False  # Whether training pads more, so as to compile fewer shapes.
    prediction_lengths: tuple[int, ...] = _CPU_LENGTHS  # That prediction's rows are padded to.
    prediction_packed_length: int = 192  # Short sequences share rows of this length.
    prediction_batch_rows: tuple[int, ...] = (1, 2, 4, 8)
    prediction_batch_tokens: int = 8 * 512  # Long rows come in smaller batches, to stay within it.
    # A batch is padded to the next size if it fills this share of it, and is split otherwise.
    prediction_min_fill: float = 1.0
    prediction_chunking: Chunking = Chunking(questions=64, characters=100_000)
    # Worker processes start by themselves after this much text. None: only when asked for.
    prediction_characters_before_workers: int | None = None
    generates_in_onnx: bool = True  # What `decode.engine=auto` does, if ONNX Runtime is installed.
    # A generator's chunks. The encoder's output for one stays on the device during its search.
    search_chunking: Chunking = Chunking(questions=256, characters=2_000_000, overlapped=False)
    search_pool_sizes: tuple[int, ...] = (1, 4, 16)  # Questions that a generator searches at once.
    search_draft_rows: int = 16  # Drafts fill a step up to so many tokens, which cost little more.
    search_refill_share: float = 0.0  # How much of the pool must be idle before more are admitted.
    search_shrinks_to_one: bool = True  # Whether a pool's last question is worth another program.
    search_transposes_kernels: bool = True  # Whether steps are arranged as `cpu_search` does.

    def step_options(self, deterministic: bool) -> dict[str, bool]:
        """What the training step is compiled with."""
        return dict(self.compiler_options + (self.deterministic_options if deterministic else ()))


CPU = Platform()
# An accelerator needs tens of thousands of tokens in a batch, and compiles each shape slowly.
GPU = Platform(
    auto_dtype="bfloat16",
    unfused_attention="reference",
    fused_attention="gpu",
    joint_projection=True,
    recompute_activation=True,
    approximate_gelu=True,
    # cuBLAS adds biases and residuals itself, and spares the first step Triton's autotuning.
    compiler_options=(("xla_gpu_enable_triton_gemm", False),),
    deterministic_options=(
        # Scatter-adds, such as an embedding's gradient, otherwise add in any order.
        ("xla_gpu_exclude_nondeterministic_ops", True),
        # They then become a sort and a scan, and not a loop with a turn for each token.
        ("xla_gpu_enable_scatter_determinism_expander", True),
    ),
    row_length_multiple=64,
    few_shapes=True,
    prediction_lengths=(128, 256, 512, 1024, 2048, 4096),
    prediction_packed_length=256,
    prediction_batch_rows=(1, 8, 32, 128),
    prediction_batch_tokens=128 * 512,
    prediction_min_fill=0.25,
    # A worker takes a whole chunk, which fills about two of the largest batches.
    prediction_chunking=Chunking(questions=512, characters=500_000),
    # One core tokenises this in about the time that workers take to start.
    prediction_characters_before_workers=4_000_000,
    generates_in_onnx=False,
    search_chunking=Chunking(questions=512, characters=2_000_000),
    search_pool_sizes=(1, 16, 64),
    search_draft_rows=256,
    search_refill_share=0.25,
    search_shrinks_to_one=False,
    search_transposes_kernels=False,
)
# Before Ampere, as on a T4 or a V100, bfloat16 is only emulated, and cuDNN has no flash attention.
_OLD_GPU = dataclasses.replace(GPU, auto_dtype="float32")
# What is left of the GPU's tuning without CUDA's libraries.
_OTHER_ACCELERATOR = dataclasses.replace(
    GPU, fused_attention=None, approximate_gelu=False, compiler_options=(), deterministic_options=()
)
TPU = dataclasses.replace(_OTHER_ACCELERATOR, fused_attention="tpu", row_length_multiple=128)

_PLATFORMS = {"cpu": CPU, "gpu": GPU, "tpu": TPU}


def platform_of(device: Any = None) -> Platform:
    """The tuning for a JAX device, by default the one that this process computes on."""
    device = device or jax.local_devices()[0]
    if re.fullmatch(r"[1-7]\.\d", str(getattr(device, "compute_capability", ""))):
        return _OLD_GPU
    return _PLATFORMS.get(device.platform, _OTHER_ACCELERATOR)


def prefers_onnx() -> bool:
    """Whether ONNX Runtime is installed, and runs a generator faster than JAX does here."""
    return platform_of().generates_in_onnx and all(map(find_spec, ("onnx", "onnxruntime")))
