"""The peer in training: the same models and losses in transformers, on padded batches."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn import functional

from benchmarks.speed.harness import Round, Work

Row = Mapping[str, np.ndarray]
Tensors = dict[str, torch.Tensor]

_WORD_LOSS_WEIGHT = 0.25

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class Model(torch.nn.Module):
    """A backbone with our heads, given as their parameters. Calling it gives a batch's loss."""

    def __init__(self, backbone: str, heads: Mapping[str, Any], attention_dropout: bool) -> None:
        super().__init__()
        self.generative = "rationale" in heads
        if self.generative:
            load = transformers.AutoModelForSeq2SeqLM.from_pretrained
            self.backbone = load(backbone, dtype=torch.float32)
        else:
            load = transformers.AutoModel.from_pretrained
            self.backbone = load(backbone, dtype=torch.float32, add_pooling_layer=False)
        self.heads = torch.nn.ModuleDict({name: _head(params) for name, params in heads.items()})
        if not attention_dropout:
            _remove_attention_dropout(self.backbone)

    def forward(self, batch: Tensors) -> torch.Tensor:
        return self._reag_loss(batch) if self.generative else self._multispan_loss(batch)

    def _multispan_loss(self, batch: Tensors) -> torch.Tensor:
        hidden = self.backbone(batch["tokens"], batch.get("mask"), batch["types"])[0]
        word_scores = self.heads["words"](hidden)[..., 0].sigmoid()
        word_errors = (word_scores - batch["word_labels"]) ** 2
        word_loss = (word_errors * batch["word_mask"]).sum() / batch["span_weight"].sum()

        allowed = batch["in_passage"].bool()
        allowed[:, 0] = True
        logits = self.heads["pointer"](hidden).float().masked_fill(~allowed[..., None], -1e9)
        targets = torch.stack([batch["start"], batch["end"]], 1)
        boundary_errors = functional.cross_entropy(logits, targets, reduction="none").mean(1)
        return _WORD_LOSS_WEIGHT * word_loss + _mean(boundary_errors, batch["boundary_weight"])

    def _reag_loss(self, batch: Tensors) -> torch.Tensor:
        inputs = (batch["tokens"], batch.get("mask"), batch["target_inputs"])
        outputs = self.backbone(*inputs, use_cache=False)
        token_errors = functional.cross_entropy(
            outputs.logits.flatten(0, 1), batch["target_tokens"].flatten(), reduction="none"
        )
        rationale_logits = self.heads["rationale"](outputs.encoder_last_hidden_state)[..., 0]
        rationale_errors = functional.binary_cross_entropy_with_logits(
            rationale_logits, batch["rationale"].float(), reduction="none"
        )
        generation_loss = _mean(token_errors, batch["target_weights"].flatten())
        return generation_loss + _mean(rationale_errors, batch["rationale_weights"])


def cpu_trainer(
    backbone: str,
    heads: Mapping[str, Any],
    rounds: Sequence[Sequence[Sequence[Row]]],
    probe: Sequence[Row],
) -> Work:
    """Trains on each round's batches. Its output is the first loss on `probe`."""
    model = Model(backbone, heads, attention_dropout=True)
    with torch.no_grad():
        probe_loss = float(model.eval()(_padded(probe)))
    train = _training_loop(model, "cpu", bfloat16=False)
    batches = [list(map(_padded, own)) for own in rounds]

    def work(number: int) -> Round:
        train(batches[number])
        return Round(_token_count(rounds[number]), probe_loss)

    return work


def accelerator_trainer(
    backbone: str,
    heads: Mapping[str, Any],
    batches: Sequence[Sequence[Row]],
    device: str,
    compile_backend: str | None = None,
) -> Work:
    """Trains in bfloat16, with no attention dropout, on the same batches in every round.

    They are padded and on the device before the clock starts, so its input pipeline is free.
    """
    model = Model(backbone, heads, attention_dropout=False).to(device)
    if compile_backend:
        model.compile(backend=compile_backend)
    train = _training_loop(model, device, bfloat16=True)
    on_device = [{name: t.to(device) for name, t in _padded(rows).items()} for rows in batches]
    longest = max(on_device, key=lambda batch: batch["tokens"].numel())
    if compile_backend:
        train([longest])
        torch.cuda.empty_cache()

    def work(number: int) -> Round:
        # The sides share the device, so memory is given back after a round. Taking it is not timed.
        train([longest])
        start = time.perf_counter()
        train(on_device)
        seconds = time.perf_counter() - start
        torch.cuda.empty_cache()
        return Round(_token_count(batches), seconds=seconds)

    return work


def _training_loop(model: Model, device: str, bfloat16: bool) -> Callable[[list[Tensors]], None]:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def train(batches: list[Tensors]) -> None:
        model.train()
        for batch in batches:
            with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
                loss = model(batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        loss.item()  # Waits for the device.

    return train


def _remove_attention_dropout(backbone: torch.nn.Module) -> None:
    """T5 has one setting for all its dropout, so each attention module is changed in place."""
    for module in backbone.modules():
        if type(module).__name__ == "T5Attention":
            module.dropout = 0.0
        elif type(module).__name__ == "BertSelfAttention":
            module.dropout.p = 0.0


def _token_count(batches: Sequence[Sequence[Row]]) -> int:
    rows = [row for batch in batches for row in batch]
    return sum(len(row["tokens"]) + len(row.get("target_tokens", ())) for row in rows)


def _head(params: Mapping[str, Any]) -> torch.nn.Module:
    """Dense layers with our parameters, and a ReLU between them."""
    layers: list[torch.nn.Module] = []
    for name in sorted(params):
        kernel = torch.tensor(params[name]["kernel"])
        dense = torch.nn.Linear(*kernel.shape)
        dense.load_state_dict({"weight": kernel.T, "bias": torch.tensor(params[name]["bias"])})
        layers += [dense, torch.nn.ReLU()]
    return torch.nn.Sequential(*layers[:-1])


def _padded(rows: Sequence[Row]) -> Tensors:
    """Pads to the longest row. Equal rows get no mask, which allows the fastest kernel."""
    if len({len(row["tokens"]) for row in rows}) > 1:
        rows = [{**row, "mask": np.ones(len(row["tokens"]), np.int32)} for row in rows]
    batch = {}
    for name, first in rows[0].items():
        dtype = torch.float32 if first.dtype.kind == "f" else torch.int64
        tensors = [torch.tensor(row[name], dtype=dtype) for row in rows]
        if first.ndim:
            batch[name] = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True)
        else:
            batch[name] = torch.stack(tensors)
    return batch


def _mean(errors: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (errors * weights).sum() / weights.sum().clamp(min=1e-9)
