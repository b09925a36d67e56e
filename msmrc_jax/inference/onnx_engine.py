"""Runs a span reader or ranker in ONNX Runtime, on the CPU.

Each sequence runs alone, on one of a pool of threads. So nothing is padded, nothing is compiled,
and int8's scales, which come from the input, never depend on what else is in a batch.
"""

import concurrent.futures
import functools
import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from msmrc_jax.artifacts import onnx_graph
from msmrc_jax.dataset.packing import Row
from msmrc_jax.inference.engine import Engine
from msmrc_jax.tasks.features import begin_slice, slice_hook
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.task import Task
from msmrc_jax.workers import available_cores

_SEQUENCES_PER_CORE_IN_SLICE = 4


def onnx_engine(task: Task, params: Params) -> Engine:
    """Threads may share the engine."""
    onnx_graph.check_supported(task)
    int8 = task.decoding.engine == "onnx_int8"
    session = params and open_session(onnx_graph.build(task, params, int8))
    threads = concurrent.futures.ThreadPoolExecutor(available_cores(), "onnx")

    def compute(questions: Sequence[list[Row]]) -> list[list[Row]]:
        waiting = itertools.chain(*questions)
        size = _SEQUENCES_PER_CORE_IN_SLICE * available_cores() if slice_hook.get() else None
        outputs: list[Row] = []
        while sequences := list(itertools.islice(waiting, size)):
            begin_slice()
            outputs += threads.map(functools.partial(_run, session), sequences)
        in_order = iter(outputs)
        return [list(itertools.islice(in_order, len(sequences))) for sequences in questions]

    return Engine(compute)


def open_session(graph: Any) -> Any:
    """A session that computes on the thread that calls it."""
    # ONNX Runtime reports to Microsoft unless this is set before it loads.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # It would keep a plan for each length.
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        graph.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _run(session: Any, sequence: Row) -> Row:
    arrays = (sequence["tokens"], sequence["types"], np.ones_like(sequence["tokens"]))
    inputs = {
        name: array[None].astype(np.int64)
        for name, array in zip(onnx_graph.INPUTS, arrays, strict=True)
    }
    heads = [output.name for output in session.get_outputs()]
    return {head: logits[0] for head, logits in zip(heads, session.run(heads, inputs), strict=True)}
