"""The peer in training: the same models and losses in transformers, on padded batches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn import functional

from benchmarks.speed.harness import Round, Work

Row = Mapping[str, np.ndarray]
Tensors = dict[str, torch.Tensor]


class Model(torch.nn.Module):
    """`backbone` is a name, or a config.json's contents for random weights."""

    def __init__(self, backbone: str | dict[str, Any], heads: Mapping[str, Any]) -> None:
        super().__init__()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.generative = "rationale" in heads
        kind = transformers.AutoModelForSeq2SeqLM if self.generative else transformers.AutoModel
        options = {} if self.generative else {"add_pooling_layer": False}
        if isinstance(backbone, str):
            self.backbone = kind.from_pretrained(backbone, dtype=torch.float32, **options)
        else:
            config = transformers.AutoConfig.for_model(**backbone)
            self.backbone = kind.from_config(config, **options)
        self.heads = torch.nn.ModuleDict({name: _head(params) for name, params in heads.items()})

    def forward(self, batch: Tensors) -> torch.Tensor:
        return self._reag(batch) if self.generative else self._multispan(batch)

    def _multispan(self, batch: Tensors) -> torch.Tensor:
        hidden = self.backbone(batch["tokens"], batch["mask"], batch["types"])[0]
        errors = (self.heads["words"](hidden)[..., 0].sigmoid() - batch["word_labels"]) ** 2
        word = (errors * batch["word_mask"]).sum() / batch["span_weight"].sum()
        allowed = batch["in_passage"].bool()
        allowed[:, 0] = True
        logits = self.heads["pointer"](hidden).float().masked_fill(~allowed[..., None], -1e9)
        targets = torch.stack([batch["start"], batch["end"]], 1)
        errors = functional.cross_entropy(logits, targets, reduction="none").mean(1)
        return 0.25 * word + _mean(errors, batch["boundary_weight"])

    def _reag(self, batch: Tensors) -> torch.Tensor:
        out = self.backbone(batch["tokens"], batch["mask"], batch["target_inputs"], use_cache=False)
        errors = functional.cross_entropy(
            out.logits.flatten(0, 1), batch["target_tokens"].flatten(), reduction="none"
        )
        scores = self.heads["rationale"](out.encoder_last_hidden_state)[..., 0]
        marks = functional.binary_cross_entropy_with_logits(
            scores, batch["rationale"].float(), reduction="none"
        )
        generation = _mean(errors, batch["target_weights"].flatten())
        return generation + _mean(marks, batch["rationale_weights"])


def trainer(
    backbone: str | dict[str, Any],
    heads: Mapping[str, Any],
    rounds: Sequence[Sequence[Sequence[Row]]],
    probe: Sequence[Row] = (),
    dtype: str = "float32",
) -> Work:
    """Trains on each round's batches. Round 0 also gives the loss on `probe`, without dropout."""
    device = "cuda" if dtype == "bfloat16" and torch.cuda.is_available() else "cpu"
    model = Model(backbone, heads).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    with torch.no_grad():
        probed = float(model.eval()(_padded(probe, device))) if probe else None

    def work(number: int) -> Round:
        model.train()
        for rows in rounds[number]:
            with torch.autocast(device, torch.bfloat16, enabled=dtype == "bfloat16"):
                loss = model(_padded(rows, device))
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        loss.item()  # Waits for the device.
        return Round(sum(tokens(row) for rows in rounds[number] for row in rows), probed)

    return work


def has_device(platform: str) -> bool:
    """Whether PyTorch would train on what JAX calls `platform`."""
    return platform == ("gpu" if torch.cuda.is_available() else "cpu")


def tokens(row: Row) -> int:
    return len(row["tokens"]) + len(row.get("target_tokens", ()))


def _head(params: Mapping[str, Any]) -> torch.nn.Module:
    layers: list[torch.nn.Module] = []
    for name in sorted(params):
        kernel, bias = (torch.tensor(params[name][part]) for part in ("kernel", "bias"))
        dense = torch.nn.Linear(*kernel.shape)
        dense.load_state_dict({"weight": kernel.T, "bias": bias})
        layers += [dense, torch.nn.ReLU()]
    return torch.nn.Sequential(*layers[:-1])


def _padded(rows: Sequence[Row], device: str) -> Tensors:
    rows = [{**row, "mask": np.ones(len(row["tokens"]))} for row in rows]
    batch = {}
    for name, like in rows[0].items():
        dtype = torch.float32 if like.dtype.kind == "f" else torch.int64
        arrays = [torch.tensor(row[name], dtype=dtype) for row in rows]
        pad = torch.nn.utils.rnn.pad_sequence
        batch[name] = (pad(arrays, batch_first=True) if like.ndim else torch.stack(arrays)).to(
            device
        )
    return batch


def _mean(errors: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (errors * weights).sum() / weights.sum().clamp(min=1e-9)
