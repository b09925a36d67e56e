"""ONNX Runtime as a peer: transformers' models, exported, fused and quantised by its own tools."""

import concurrent.futures
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.transformers import optimizer

from benchmarks.speed import torch_answering
from benchmarks.speed.rounds import Answerer

_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def rank_then_read(name: str, precision: str) -> Answerer:
    """As with our engine, each sequence runs alone on one of a pool of threads."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    threads = concurrent.futures.ThreadPoolExecutor(os.cpu_count())

    def predictor(kind: Any, labels: int) -> torch_answering.Predictor:
        model = kind.from_pretrained(name, num_labels=labels, attn_implementation="eager")
        session = _session(model.eval(), precision)

        def run(encoded: Any, index: int) -> list[np.ndarray]:
            inputs = {key: np.array([encoded[key][index]]) for key in _INPUTS}
            return [logits[0] for logits in session.run(None, inputs)]

        def predict(encoded: Any) -> Sequence[list[np.ndarray]]:
            indices = range(len(encoded["input_ids"]))
            return list(threads.map(lambda index: run(encoded, index), indices))

        return predict

    ranker = predictor(transformers.AutoModelForSequenceClassification, labels=1)
    reader = predictor(transformers.AutoModelForQuestionAnswering, labels=2)
    return torch_answering.two_stages(tokenizer, ranker, reader)


def _session(model: Any, precision: str) -> onnxruntime.InferenceSession:
    sample = {key: torch.ones((2, 8), dtype=torch.int64) for key in _INPUTS}
    sample["attention_mask"][0, -1] = 0
    axes = {key: {0: "rows", 1: "length"} for key in _INPUTS}
    with tempfile.TemporaryDirectory() as scratch:
        path = str(Path(scratch, "model.onnx"))
        torch.onnx.export(
            model, (), path, kwargs=sample, input_names=_INPUTS, dynamic_axes=axes, dynamo=False
        )
        optimized = optimizer.optimize_model(
            path, num_heads=model.config.num_attention_heads, hidden_size=model.config.hidden_size
        )
        fused_layers = optimized.get_fused_operator_statistics()["Attention"]
        if fused_layers != model.config.num_hidden_layers:
            raise SystemExit("ONNX Runtime's attention was not fused, so the race would be unfair.")
        optimized.save_model_to_file(path)
        if precision == "int8":
            unknown_types = {"DefaultTensorType": 1}  # Fused operators' outputs are float32.
            quantization.quantize_dynamic(
                path, path, per_channel=True, reduce_range=True, extra_options=unknown_types
            )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
