"""A run's `checkpoints/` folder: which steps it holds, and their scores. It needs no Orbax.

`STEP/` is one checkpoint. `scores.json` holds each step's dev score; it is a file apart, so that a
save never waits for an evaluation.
"""

import json
import math
import uuid
from collections.abc import Mapping
from pathlib import Path

from msmrc_jax import atomic, storage
from msmrc_jax.errors import InputError

_SCORES = "scores.json"


class CheckpointFolder:
    """Only the first process may call the methods that change the folder."""

    def __init__(self, workdir: Path) -> None:
        self.path = storage.resolved(workdir) / "checkpoints"

    def step_path(self, step: int) -> Path:
        return self.path / str(step)

    def saved_steps(self) -> list[int]:
        """The steps whose save was completed, in order."""
        return sorted(int(path.name) for path in storage.children(self.path) if _is_finished(path))

    def steps_from_best(self) -> list[int]:
        """The saved steps by falling score. Of equal or unscored steps, the latest comes first."""
        scores = self.read_scores()
        return sorted(
            self.saved_steps(), key=lambda step: (scores.get(step, -math.inf), step), reverse=True
        )

    def read_scores(self) -> dict[int, float]:
        path = self.path / _SCORES
        try:
            stored = json.loads(path.read_bytes())
            return {int(step): float(score) for step, score in stored.items()}
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is damaged ({error}); restore it, or delete it to forget which"
                " checkpoint was best"
            ) from error

    def write_scores(self, scores: Mapping[int, float]) -> None:
        atomic.write_json(self.path / _SCORES, scores)

    def remove_unfinished(self) -> None:
        """Removes what interrupted saves have left."""
        for path in storage.children(self.path):
            if path.name[0].isdigit() and path.is_dir() and not _is_finished(path):
                storage.remove_folder(path)

    def set_aside(self, step: int) -> str:
        """Renames a damaged checkpoint, which someone may yet recover, and returns its new name."""
        name = f"damaged-{step}-{uuid.uuid4().hex[:4]}"
        self.step_path(step).rename(self.path / name)
        return name


def _is_finished(path: Path) -> bool:
    """Locally, Orbax renames a checkpoint when it is whole; an object store gets a marker."""
    if not path.name.isdecimal():
        return False
    return not storage.is_remote(path) or (path / "commit_success.txt").exists()
