"""Runs us and each peer in turn on the same questions, weights, precision and cores."""

import argparse
import functools
import os
import tempfile
from pathlib import Path

PARTS = ("multispan", "reag", "spans", "generation", "latency", "composing", "host", "startup")


def main() -> None:
    flags = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    flags.add_argument(
        "parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all); or synthetic"
    )
    flags.add_argument("--data", default="sample:train", help="labelled rows with one passage")
    flags.add_argument("--ranked", default="sample:train", help="rows with several passages")
    flags.add_argument("--encoder", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    flags.add_argument("--generator", default="google/flan-t5-small", help="a T5, or its export")
    flags.add_argument("--rounds", type=int, default=5)
    flags.add_argument("--steps", type=int, help="training steps in a round (3; synthetic: 20)")
    flags.add_argument("--questions", type=int, default=48, help="in a round of batches")
    flags.add_argument("--single-questions", type=int, default=100, help="over all rounds")
    flags.add_argument("--layers", type=int, default=12, help="of the synthetic models")
    flags.add_argument("--batch-size", type=int, default=64, help="of the synthetic batches")
    flags.add_argument("--length", type=int, default=512, help="of the synthetic rows")
    args = flags.parse_args()
    if args.parts != ["synthetic"] and not set(args.parts) <= set(PARTS):
        flags.error(f"name any of {', '.join(PARTS)}; or synthetic alone")
    # Compiling is reported, so it must happen.
    os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")
    os.environ.setdefault("NO_GCE_CHECK", "true")
    if args.parts == ["synthetic"]:
        from benchmarks.speed import synthetic

        args.steps = args.steps or 20
        synthetic.compare(args)
        return
    os.environ["JAX_PLATFORMS"], args.steps = "cpu", args.steps or 3
    from benchmarks.speed import answering, composing, host, jax_answering, training

    with tempfile.TemporaryDirectory() as scratch:

        @functools.cache
        def span_reader() -> str:
            jax_answering.export_span_reader(args.encoder, Path(scratch, "reader"))
            return str(Path(scratch, "reader"))

        args.span_reader = span_reader
        parts = {
            "multispan": functools.partial(training.compare, "multispan_small"),
            "reag": functools.partial(training.compare, "reag_small"),
            "spans": answering.spans,
            "generation": answering.generation,
            "latency": answering.latency,
            "composing": composing.compare,
            "host": host.feeding,
            "startup": host.startup,
        }
        for name in args.parts or PARTS:
            parts[name](args)


if __name__ == "__main__":
    main()
