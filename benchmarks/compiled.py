"""What XLA makes of a base-size training step for an H100. It needs the cuda extra, and no GPU.

Prints the step's temporary memory, and its traffic: the bytes of every kernel's operands and
results. cuDNN's attention can't be compiled without a driver, so a placeholder with the same
inputs and outputs stands in for it, and its own traffic is given apart.
"""

import argparse
import collections
import math
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import jax

BACKBONES = {
    "bert": {"model_type": "bert"},
    "t5": {"model_type": "t5", "d_model": 768, "num_heads": 12, "d_ff": 3072, "num_layers": 12},
}
_BYTES = {"pred": 1, "s8": 1, "u8": 1, "bf16": 2, "f32": 4, "s32": 4, "u32": 4, "s64": 8, "u64": 8}
# These name or alias a buffer, and launch no kernel.
_NO_KERNEL = {
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"),
    *("after-all", "add-dependency"),
}
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?(%\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)")


class Instruction(NamedTuple):
    name: str
    shape: str
    bytes: int  # Of its results.
    opcode: str
    operands: list[str]
    attributes: str


class Kernel(NamedTuple):
    bytes: int
    is_attention: bool
    description: str


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("backbone", choices=BACKBONES)
    flags.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="config overrides")
    flags.add_argument("--layers", type=int, default=12)
    flags.add_argument("--topology", default="h100-1")
    flags.add_argument("--largest", type=int, default=0, help="list this many kinds of kernel")
    flags.add_argument("--hlo", type=Path, help="write the compiled program here")
    args = flags.parse_args()

    from msmrc_jax.devices import topologies

    devices = topologies.planned_devices(args.topology)
    from msmrc_jax import load_config
    from msmrc_jax.devices import sharding
    from msmrc_jax.models.families import architecture_from_config
    from msmrc_jax.tasks.registry import build_task
    from msmrc_jax.text.tokenizer import Tokenizer
    from msmrc_jax.training.plan import trace_step

    depth = {"num_layers": args.layers, "num_hidden_layers": args.layers}
    architecture = architecture_from_config(BACKBONES[args.backbone] | depth)
    settings = {
        "task": "reag" if architecture.generative else "multispan",
        "model.dtype": "bfloat16",
        "model.attention_dropout": 0,
        "model.relevance_head": False,
        "model.yes_no_head": False,
        "train.batch_size": 64,
    }
    config = load_config(None, settings | dict(pair.split("=", 1) for pair in args.settings))
    task = build_task(config, architecture, Tokenizer.placeholder(), devices[0])
    start = time.process_time()
    compiled = trace_step(task, sharding.make_mesh(config.mesh, devices)).lower().compile()
    report(compiled, time.process_time() - start, args.largest, args.hlo)


def report(compiled: "jax.stages.Compiled", seconds: float, largest: int, hlo: Path | None) -> None:
    text = compiled.as_text()
    if hlo:
        hlo.write_text(text)
    found = list(kernels(text))
    attention = sum(kernel.bytes for kernel in found if kernel.is_attention)
    print(f"Temporaries: {compiled.memory_analysis().temp_size_in_bytes / 1e9:.1f} GB")
    print(f"Traffic: {(sum(kernel.bytes for kernel in found) - attention) / 1e9:.1f} GB")
    print(f"Traffic of the attention placeholder: {attention / 1e9:.1f} GB")
    print(f"Kernels: {len(found)}, traced and compiled in {seconds:.0f} CPU seconds")
    totals: collections.Counter[str] = collections.Counter()
    for kernel in found:
        totals[kernel.description] += kernel.bytes
    for description, size in totals.most_common(largest):
        print(f"{size / 1e9:6.2f} GB  {description}")


def kernels(hlo: str) -> Iterator[Kernel]:
    """The kernels of a compiled program's entry computation, which must have no loop."""
    computations = {
        name: list(_instructions(body))
        for name, body in re.findall(
            r"^(ENTRY|%\S+) [^\n]*{\n(.*?)^}", hlo, re.DOTALL | re.MULTILINE
        )
    }
    sizes = {instruction.name: instruction.bytes for instruction in computations["ENTRY"]}
    for instruction in computations["ENTRY"]:
        if instruction.opcode == "while":
            raise SystemExit("The program has a loop, whose traffic this script can't count.")
        if instruction.opcode in _NO_KERNEL:
            continue
        if instruction.opcode == "fusion":
            (called,) = re.findall(r"calls=(%[\w.-]+)", instruction.attributes)
            read = _bytes_read(computations[called])
        else:
            read = sum(sizes[operand] for operand in set(instruction.operands))
        source = "".join(re.findall(r'op_name="(.*?)"', instruction.attributes))
        description = f"{instruction.name} {instruction.shape} {source}"
        description = re.sub(r"(layer_|\.)\d+|{.*?}|jit\(train_step\)", "", description)
        yield Kernel(instruction.bytes + read, "attention_kernel" in source, description)


def _bytes_read(fusion: list[Instruction]) -> int:
    """A fused kernel reads each parameter once, or only the parts that it slices from it."""

    def read_of(value: Instruction) -> int:
        total = 0
        for user in (user for user in fusion if value.name in user.operands):
            if user.opcode in ("slice", "gather") and user.operands[0] == value.name:
                total += user.bytes
            else:
                total += read_of(user) if user.opcode == "bitcast" else value.bytes
        return min(total, value.bytes) or value.bytes

    return sum(read_of(value) for value in fusion if value.opcode == "parameter")


def _instructions(computation: str) -> Iterator[Instruction]:
    for match in filter(None, map(_INSTRUCTION.match, computation.splitlines())):
        name, shape, opcode, operands, attributes = match.groups()
        arrays = re.findall(r"(\w+)\[([\d,]*)\]", shape)
        if opcode == "custom-call":  # Its last result is scratch space.
            arrays = [(dtype, sizes) for dtype, sizes in arrays if dtype not in ("s8", "u8")]
        size = sum(
            _BYTES[dtype] * math.prod(int(size) for size in sizes.split(",") if size)
            for dtype, sizes in arrays
        )
        yield Instruction(name, shape, size, opcode, re.findall(r"%[\w.-]+", operands), attributes)


if __name__ == "__main__":
    main()
