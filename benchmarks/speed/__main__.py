"""Runs us and each peer in turn on the same questions, weights, precision and cores."""

import argparse
import importlib
import os

from benchmarks.speed.options import Options

# Each part's module and function. They are imported late: JAX reads its settings when it loads.
CPU_PARTS = {
    "multispan": ("training", "multispan"),
    "reag": ("training", "reag"),
    "spans": ("answering", "spans"),
    "shortlist": ("answering", "shortlist"),
    "generation": ("answering", "generation"),
    "sentences": ("sentences", "one_at_a_time"),
    "sentence-batches": ("sentences", "in_batches"),
    "sentence-beams": ("sentences", "with_beams"),
    "ask": ("asking", "compare"),
    "serving": ("serving", "compare"),
    "host": ("host", "compare"),
}
# These run on an accelerator if there is one, with random weights and made-up text.
SYNTHETIC_PARTS = {
    "synthetic-bert": ("accelerator", "train_bert"),
    "synthetic-t5": ("accelerator", "train_t5"),
    "synthetic-answering": ("accelerator", "answer"),
}
# These can run against another checkout of the package, in place of the peers.
BASELINE_PARTS = ("spans", "generation", "host")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    choices = (
        f"any of {', '.join(CPU_PARTS)}, which run on the CPU and are the default;"
        f" or synthetic, which stands for {', '.join(SYNTHETIC_PARTS)}"
    )
    parser.add_argument("parts", nargs="*", help=choices)
    Options.add_flags(parser)
    flags = vars(parser.parse_args())
    names = flags.pop("parts") or list(CPU_PARTS)
    if names == ["synthetic"]:
        names = list(SYNTHETIC_PARTS)
    if flags["baseline"]:
        if not set(names) <= set(BASELINE_PARTS):
            parser.error(f"with --baseline, name any of {', '.join(BASELINE_PARTS)}")
        if not os.path.isdir(os.path.join(flags["baseline"], "msmrc_jax")):
            parser.error(f"--baseline: {flags['baseline']} has no msmrc_jax folder")

    if set(names) <= set(CPU_PARTS):
        os.environ["JAX_PLATFORMS"] = "cpu"
    elif set(names) <= set(SYNTHETIC_PARTS):
        # The sides share the device's memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    else:
        parser.error(f"name {choices}")
    # Compiling is reported, so it must happen.
    os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")
    os.environ.setdefault("NO_GCE_CHECK", "true")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

    for name in names:
        module, function = (CPU_PARTS | SYNTHETIC_PARTS)[name]
        part = getattr(importlib.import_module(f"benchmarks.speed.{module}"), function)
        part(Options(**flags))


if __name__ == "__main__":
    main()
