"""What a run records as it goes: `metrics.jsonl` and TensorBoard events."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

from msmrc_jax import atomic


class Logs:
    """Starts at `step`: what an interrupted run logged after its checkpoint is dropped."""

    def __init__(self, workdir: Path, step: int) -> None:
        path, kept = workdir / "metrics.jsonl", []
        for line in path.read_text().splitlines() if path.exists() else ():
            with contextlib.suppress(ValueError):  # A kill can cut the last line short.
                if json.loads(line)["step"] <= step:
                    kept.append(line + "\n")
        with atomic.staged(path) as temporary:
            temporary.write_text("".join(kept))
        self._file = path.open("a")
        self._board = SummaryWriter(str(workdir / "tensorboard"), purge_step=step + 1)

    def write(self, step: int, split: str, values: Mapping[str, float]) -> None:
        print(json.dumps({"step": step, "split": split, **values}), file=self._file, flush=True)
        for name, value in values.items():
            self._board.add_scalar(f"{split}/{name}", value, step)

    def close(self) -> None:
        self._file.close()
        self._board.close()
