"""Runs contenders in turn, each in a process of its own, and prints how they compare."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import gc
import logging
import multiprocessing
import re
import resource
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

T = TypeVar("T")

OURS = "msmrc_jax"
BASELINE = "msmrc_jax, baseline"


class Round(NamedTuple):
    """What a contender did in one round."""

    amount: float  # In the unit of the comparison, such as questions.
    output: Any = None
    seconds: float = 0.0  # If 0, the whole call is timed.


# Takes the round's number. Round 0 compiles and warms up, and is reported apart.
Work = Callable[[int], Round]
# Runs in the contender's process, so it must be picklable.
Loader = Callable[[], Work]


@dataclasses.dataclass
class Record:
    """One contender's rounds in one race."""

    tuned_allocator: bool
    load_seconds: float
    rounds: list[Round] = dataclasses.field(default_factory=list)
    peak_gb: float = 0.0

    @property
    def rates(self) -> np.ndarray:
        return np.array([done.amount / done.seconds for done in self.rounds[1:]])

    @property
    def median_rate(self) -> float:
        return float(np.median(self.rates))

    @property
    def warm_up_seconds(self) -> float:
        """What round 0 took beyond its work at the later speed: for us, compiling."""
        first = self.rounds[0]
        return max(first.seconds - first.amount / self.median_rate, 0)


class Contender:
    """A process that starts to load at once, and then works whenever it is its turn.

    With `tuned_allocator`, glibc keeps freed memory, as it does for our commands on a CPU. With a
    `checkout`, the process imports the package from that folder.
    """

    def __init__(self, load: Loader, tuned_allocator: bool, checkout: str = "") -> None:
        self.tuned_allocator = tuned_allocator
        self._process = _new_process(functools.partial(_start, tuned_allocator, checkout))
        self._loading = self._process.submit(_load, load)
        self._is_open = True

    def wait_until_loaded(self) -> float:
        """Returns the seconds that loading took, not counting imports."""
        return self._loading.result()

    def run(self, number: int) -> tuple[Round, float]:
        """Returns the round, and the process's peak memory so far in GB."""
        return self._process.submit(_run, number).result()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._process.submit(_unload)
            self._process.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def race(loaders: Mapping[str, Loader], rounds: int, baseline: str = "") -> dict[str, Record]:
    """Loads the contenders, times them, and ends them. `baseline` is the checkout of `BASELINE`."""
    with contextlib.ExitStack() as stack:
        contenders = {
            name: stack.enter_context(Contender(load, True, baseline if name == BASELINE else ""))
            for name, load in loaders.items()
        }
        return take_turns(contenders, rounds)


def take_turns(contenders: Mapping[str, Contender], rounds: int) -> dict[str, Record]:
    """Only one contender works at a time, and their order is reversed after each round."""
    records = {
        name: Record(contender.tuned_allocator, contender.wait_until_loaded())
        for name, contender in contenders.items()
    }
    order = list(contenders)
    for number in range(rounds + 1):
        for name in order:
            done, records[name].peak_gb = contenders[name].run(number)
            records[name].rounds.append(done)
        order.reverse()
    return records


def in_own_process(function: Callable[..., T], *arguments: Any) -> T:
    """For work that needs a device, which this process must not hold on to."""
    with _new_process() as process:
        return process.submit(function, *arguments).result()


def print_rates(title: str, unit: str, records: Mapping[str, Record]) -> None:
    """The first record is ours. Ratios are taken within each round."""
    ours = next(iter(records.values()))
    allocator = "glibc keeps freed memory" if ours.tuned_allocator else "the default"
    print(f"\n{title}. Allocator, on every side: {allocator}.\n")
    print_row("", f"{unit} a second", "Ours over it", "Warm-up, s", "Host's peak, GB", header=True)
    for name, record in records.items():
        ratio = "" if record is ours else spread(ours.rates / record.rates)
        warm_up = f"{record.warm_up_seconds:.0f}"
        print_row(name, spread(record.rates), ratio, warm_up, f"{record.peak_gb:.1f}")


def print_row(*cells: str, header: bool = False) -> None:
    """One row of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)
    if header:
        print("|---" * len(cells) + "|")


def spread(values: ArrayLike) -> str:
    """The median, with the range."""
    median, low, high = np.percentile(np.asarray(values), [50, 0, 100])
    digits = ",.0f" if median >= 100 else ".1f" if median >= 10 else ".2f"
    return f"{median:{digits}} ({low:{digits}} to {high:{digits}})"


def require_agreement(agrees: bool, finding: str) -> None:
    """A speed means nothing unless both sides did the same work."""
    print(f"\n{finding}", flush=True)
    if not agrees:
        raise SystemExit("The outputs disagree.")


def _new_process(
    initializer: Callable[[], None] | None = None,
) -> concurrent.futures.ProcessPoolExecutor:
    context = multiprocessing.get_context("spawn")
    return concurrent.futures.ProcessPoolExecutor(1, context, initializer)


# The rest runs in a contender's process.

_work: Work | None = None


def _start(tuned_allocator: bool, checkout: str) -> None:
    if checkout:
        assert "msmrc_jax" not in sys.modules
        sys.path.insert(0, checkout)
    from msmrc_jax.devices.cpu import keep_freed_memory
    from msmrc_jax.workers import hide_torch_from_spacy

    hide_torch_from_spacy()  # As our commands do. The peers still get PyTorch.
    if tuned_allocator:
        keep_freed_memory()


def _load(load: Loader) -> float:
    global _work
    # An untrained model is not calibrated, which is no news here. Other warnings matter.
    logging.getLogger("msmrc_jax.inference.reader").setLevel(logging.ERROR)
    start = time.perf_counter()
    _work = load()
    return time.perf_counter() - start


def _unload() -> None:
    """Deleting a reader ends its workers, which this process would otherwise wait for."""
    global _work
    _work = None
    gc.collect()


def _run(number: int) -> tuple[Round, float]:
    assert _work is not None
    start = time.perf_counter()
    done = _work(number)
    return done._replace(seconds=done.seconds or time.perf_counter() - start), _peak_gb()


def _peak_gb() -> float:
    # Linux's ru_maxrss would count the parent's peak too.
    status = Path("/proc/self/status")
    if status.exists() and (peak := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        return int(peak[1]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
