"""Runs a span reader, a ranker or a generator in ONNX Runtime, on the CPU.

An encoder reads each sequence alone, on one of a pool of threads. So nothing is padded, nothing is
compiled, and int8's scales, which come from the input, never depend on what else is in a batch.
"""

import concurrent.futures
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from msmrc_jax.artifacts import onnx_generator, onnx_graph
from msmrc_jax.artifacts.onnx_layers import Graph
from msmrc_jax.dataset.packing import Row
from msmrc_jax.inference import onnx_search
from msmrc_jax.inference.engine import Engine
from msmrc_jax.tasks.features import begin_slice, slice_hook
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.scores import sigmoid
from msmrc_jax.tasks.task import Task
from msmrc_jax.workers import available_cores

T = TypeVar("T")
Questions = Sequence[list[Row]]

_SEQUENCES_PER_CORE_IN_SLICE = 4
# The most questions that one thread searches at once, and the most tokens in their inputs.
_SEARCH_QUESTIONS = 16
_SEARCH_TOKENS = 4096


def onnx_engine(task: Task, params: Params) -> Engine:
    """Threads may share the engine."""
    if not task.suits_onnx_generator:
        onnx_graph.check_supported(task)
    if not params:  # Training's reader gets them later.
        return Engine(list)
    if task.suits_onnx_generator:
        return Engine(_Generator(task, jax.device_get(params)))
    session = open_session(onnx_graph.build(task, params, task.engine == "onnx_int8"))
    return Engine(functools.partial(_Threads().map_sequences, functools.partial(_read, session)))


class _Threads:
    """One for each core. For a server, they work in slices."""

    def __init__(self) -> None:
        self._pool = concurrent.futures.ThreadPoolExecutor(available_cores(), "onnx")

    def map(self, work: Callable[[T], Any], items: Iterable[T], per_core: int) -> list[Any]:
        """The result for each item. A slice has `per_core` items for each core."""
        waiting = iter(items)
        size = per_core * available_cores() if slice_hook.get() else None
        results: list[Any] = []
        while some := list(itertools.islice(waiting, size)):
            begin_slice()
            results += self._pool.map(work, some)
        return results

    def map_sequences(self, work: Callable[[Row], Row], questions: Questions) -> list[list[Row]]:
        outputs = iter(self.map(work, itertools.chain(*questions), _SEQUENCES_PER_CORE_IN_SLICE))
        return [list(itertools.islice(outputs, len(sequences))) for sequences in questions]


class _Generator:
    """Encodes every row, and then searches in batches of questions of similar length."""

    def __init__(self, task: Task, params: Params) -> None:
        searcher = task.model.searcher()
        assert searcher
        int8 = task.engine == "onnx_int8"
        graphs = (onnx_generator.decoder, onnx_generator.memory_projection, onnx_generator.encoder)
        # A question that comes alone has every core.
        step, projection, self._encoder = (
            open_session(build(searcher, params, int8), available_cores()) for build in graphs
        )
        self._embeddings = params["backbone"]["tokens"]["embedding"]
        self._feedback = params.get("feedback")
        decoder = onnx_search.Decoder(projection, step, self._embeddings)
        self._generate = functools.partial(onnx_search.generate, searcher, decoder)
        self._threads = _Threads()

    def __call__(self, questions: Questions) -> list[list[Row]]:
        outputs = self._threads.map_sequences(self._encode, questions)
        encoded = {
            number: onnx_search.Encoded(
                np.concatenate([row["tokens"] for row in questions[number]]),
                np.concatenate([row.pop("memory") for row in rows]),
            )
            for number, rows in enumerate(outputs)
            if rows
        }
        numbers = sorted(encoded, key=lambda number: -len(encoded[number].tokens))
        batches = _batches([encoded[number] for number in numbers])
        found = itertools.chain(*self._threads.map(self._generate, batches, per_core=1))
        for number, generated in zip(numbers, found, strict=True):
            outputs[number][0] |= generated
        return outputs

    def _encode(self, sequence: Row) -> Row:
        """What `ReagModel.predict` gives."""
        embeddings = self._embeddings[sequence["tokens"]]
        inputs = {"embeddings": embeddings, "positions": np.arange(len(embeddings))}
        outputs = _run_one(self._encoder, inputs)
        if self._feedback:
            scores = sigmoid(outputs["rationale"]) * sequence["in_passage"][:, None]
            outputs["memory"] += scores * self._feedback["vector"]
        return outputs


def _batches(waiting: list[onnx_search.Encoded]) -> Iterable[list[onnx_search.Encoded]]:
    """Cuts questions, which come longest first, so that no core goes without."""
    most = min(-(-len(waiting) // available_cores()), _SEARCH_QUESTIONS)
    while waiting:
        size = min(most, max(_SEARCH_TOKENS // len(waiting[0].tokens), 1))
        yield waiting[:size]
        waiting = waiting[size:]


def open_session(graph: Graph, threads: int = 1) -> Any:
    """A session that computes on the thread that calls it, and on `threads - 1` others."""
    # ONNX Runtime reports to Microsoft unless this is set before it loads.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that wait by spinning would take the cores from other questions.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = False  # It would keep a plan for each length.
    options.log_severity_level = 3
    weights = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, graph.weights.values()))
    options.add_external_initializers(list(graph.weights), weights)
    model = graph.model(with_weights=False).SerializeToString()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _read(session: Any, sequence: Row) -> Row:
    tokens = sequence["tokens"].astype(np.int64)
    arrays = (tokens, sequence["types"].astype(np.int64), np.ones_like(tokens))
    return _run_one(session, dict(zip(onnx_graph.INPUTS, arrays, strict=True)))


def _run_one(session: Any, inputs: Row) -> Row:
    """Runs a batch of one, and returns the outputs by name."""
    names = [output.name for output in session.get_outputs()]
    outputs = session.run(names, {name: array[None] for name, array in inputs.items()})
    return {name: array[0] for name, array in zip(names, outputs, strict=True)}
