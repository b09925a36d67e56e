"""Runs a span reader or ranker in ONNX Runtime, on the CPU, in the place of `BatchRunner`.

Each sequence runs alone, on one of a pool of threads. So nothing is padded, nothing is compiled,
and int8's scales, which come from the input, never depend on what else is in a batch.
"""

import concurrent.futures
import os
import threading
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from msmrc_jax.artifacts import onnx_graph
from msmrc_jax.dataset.packing import Batch, Row
from msmrc_jax.inference.encoding import Slices
from msmrc_jax.inference.text_work import Outputs
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.task import Task
from msmrc_jax.workers import available_cores


class _Running(NamedTuple):
    """One sequence of a packed batch, and its logits to come."""

    row: int
    slot: int
    tokens: slice
    logits: Future[Row]


# For each of this host's shards and each of its slices, by row length.
Started = dict[int, list[dict[int, list[_Running]]]]


class OnnxRunner:
    """Threads may share it."""

    def __init__(self, task: Task) -> None:
        onnx_graph.check_supported(task)
        self._task = task
        self._threads = concurrent.futures.ThreadPoolExecutor(available_cores(), "onnx")
        self._lock = threading.Lock()
        self._params: Params | None = None
        self._session: Any = None

    def start(self, params: Params, slices: Slices) -> Started:
        """Gives every sequence to the threads, and returns without waiting for them."""
        session = self._session_for(params)
        return {
            shard: [
                {length: self._start_batch(session, batch) for length, batch in packed.rows.items()}
                for packed in own_slices
            ]
            for shard, own_slices in slices.items()
        }

    def fetch(self, started: Started, slices: Slices) -> dict[int, list[dict[int, Outputs]]]:
        """Waits for the logits, and lays them out as the packed rows are."""
        return {
            shard: [
                {
                    length: self._packed(running[length], batch)
                    for length, batch in packed.rows.items()
                }
                for running, packed in zip(started[shard], own_slices, strict=True)
            ]
            for shard, own_slices in slices.items()
        }

    def _session_for(self, params: Params) -> Any:
        """Training answers with new parameters at each evaluation."""
        with self._lock:
            if params is not self._params:
                int8 = self._task.config.decode.engine == "onnx_int8"
                self._session = open_session(onnx_graph.build(self._task, params, int8))
                self._params = params
            return self._session

    def _start_batch(self, session: Any, batch: Batch) -> list[_Running]:
        running = []
        for row, segments in enumerate(batch["segments"]):
            for slot, length in enumerate(np.bincount(segments)[1:].tolist()):
                start = int(batch["first_tokens"][row, slot])
                tokens = slice(start, start + length)
                inputs = (batch["tokens"][row, tokens], batch["types"][row, tokens])
                running.append(
                    _Running(row, slot, tokens, self._threads.submit(_run, session, *inputs))
                )
        return running

    def _packed(self, running: list[_Running], batch: Batch) -> Outputs:
        outputs: Outputs = {"token": {}, "slot": {}}
        shapes = {"token": batch["tokens"].shape, "slot": batch["first_tokens"].shape}
        for sequence in running:
            for head, logits in sequence.logits.result().items():
                kind = "slot" if logits.ndim == 1 else "token"
                if head not in outputs[kind]:
                    outputs[kind][head] = np.zeros((*shapes[kind], logits.shape[-1]), np.float32)
                place = sequence.slot if kind == "slot" else sequence.tokens
                outputs[kind][head][sequence.row, place] = logits
        return outputs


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


def _run(session: Any, tokens: np.ndarray, types: np.ndarray) -> Row:
    arrays = (tokens, types, np.ones_like(tokens))
    inputs = {
        name: array[None].astype(np.int64)
        for name, array in zip(onnx_graph.INPUTS, arrays, strict=True)
    }
    heads = [output.name for output in session.get_outputs()]
    return {head: logits[0] for head, logits in zip(heads, session.run(heads, inputs), strict=True)}
