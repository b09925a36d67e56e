"""A pool of worker processes for text work, which import no JAX and end with their parent."""

import contextlib
import importlib.abc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

State = TypeVar("State")
Result = TypeVar("Result")

# A worker must not claim an accelerator, nor start threads that the other workers' cores need.
_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "TOKENIZERS_PARALLELISM": "false",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_SECONDS_BETWEEN_PARENT_CHECKS = 0.5

# In a worker process, the state that its pool gave it.
_state: Any = None


class WorkerPool(contextlib.AbstractContextManager["WorkerPool[State]"], Generic[State]):
    """Runs `function(state, *arguments)` in other processes.

    `state`, such as a featurizer, is pickled and sent once to each worker, which keeps it. The
    processes start on the first `submit`. Unlike those of `multiprocessing`, they do not run the
    caller's script again, so it needs no `if __name__ == "__main__"`.
    """

    def __init__(self, state: State, workers: int) -> None:
        import loky  # Every command imports this module, and few start workers.

        self._executor = loky.ProcessPoolExecutor(
            workers,
            initializer=_start_worker,
            initargs=(os.getpid(), state),
            env=_ENVIRONMENT,
        )

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """An exception in the worker is raised again by the future's `result()`."""
        return self._executor.submit(_call_with_state, function, *arguments)

    def close(self) -> None:
        """Ends the workers at once, and drops any unfinished work."""
        self._executor.shutdown(kill_workers=True)

    def __exit__(self, *exception: object) -> None:
        self.close()


def available_cores() -> int:
    """The cores that this process may use, given its CPU affinity and its container's quota."""
    import loky

    return loky.cpu_count()


def hide_torch_from_spacy() -> None:
    """Saves seconds: spaCy's thinc imports PyTorch wherever it is installed, and we don't need it.

    This changes the whole process, so it is for workers and commands, and not for a library call.
    """
    sys.meta_path.insert(0, _NoTorchForThinc())


class _NoTorchForThinc(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        compat = sys.modules.get("thinc.compat")
        is_thinc_importing = compat is not None and not hasattr(compat, "has_torch")
        if name == "torch" and is_thinc_importing:
            raise ImportError("PyTorch is hidden from thinc")


def _start_worker(parent_id: int, state: Any) -> None:
    global _state
    _state = state
    hide_torch_from_spacy()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_with_parent, args=(parent_id,), daemon=True).start()


def _exit_with_parent(parent_id: int) -> None:
    """A parent that is killed can't stop its workers, so each watches for that."""
    while os.getppid() == parent_id:
        time.sleep(_SECONDS_BETWEEN_PARENT_CHECKS)
    os._exit(1)


def _call_with_state(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(_state, *arguments)
