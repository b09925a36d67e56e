"""Runs contenders in turn, each in a process of its own, and prints how they compare."""

import concurrent.futures
import contextlib
import dataclasses
import multiprocessing
import re
import resource
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Round(NamedTuple):
    """How much a round got done, what came out, and the seconds of each single question."""

    amount: float
    output: Any = None
    latencies: tuple[float, ...] = ()


# Takes the round's number. Round 0 compiles and warms up, and is reported apart.
Work = Callable[[int], Round]


@dataclasses.dataclass
class Record:
    rounds: list[Round] = dataclasses.field(default_factory=list)
    seconds: list[float] = dataclasses.field(default_factory=list)
    peak_gb: float = 0.0

    @property
    def rates(self) -> np.ndarray:
        return np.divide([done.amount for done in self.rounds], self.seconds)[1:]

    @property
    def warm_up_seconds(self) -> float:
        """What round 0 took beyond its work at the later speed: for us, compiling."""
        return max(self.seconds[0] - self.rounds[0].amount / float(np.median(self.rates)), 0)


_process: dict[str, Work] = {}


def race(contenders: Mapping[str, Callable[[], Work]], rounds: int) -> dict[str, Record]:
    """Each value loads a contender. Only one works at a time, and the order turns each round."""
    records, context = {name: Record() for name in contenders}, multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = {
            name: stack.enter_context(concurrent.futures.ProcessPoolExecutor(1, context))
            for name in contenders
        }
        for loading in [pools[name].submit(_load, load) for name, load in contenders.items()]:
            loading.result()
        for number in range(rounds + 1):
            for name in list(pools)[:: -1 if number % 2 else 1]:
                done, seconds, records[name].peak_gb = pools[name].submit(_run, number).result()
                records[name].rounds.append(done)
                records[name].seconds.append(seconds)
    return records


def print_rates(title: str, unit: str, records: Mapping[str, Record]) -> None:
    """The first record is ours. Ratios are taken within each round."""
    ours = next(iter(records.values()))
    print(f"\n{title}\n\n| | {unit} a second | Ours over it | Warm-up, s | Peak, GB |")
    print("|---" * 5 + "|")
    for name, record in records.items():
        ratio = "" if record is ours else spread(ours.rates / record.rates)
        rest = f"{record.warm_up_seconds:.0f} | {record.peak_gb:.1f}"
        print(f"| {name} | {spread(record.rates)} | {ratio} | {rest} |", flush=True)


def spread(values: ArrayLike) -> str:
    middle, low, high = np.percentile(np.asarray(values), [50, 0, 100])
    digits = ",.0f" if middle >= 100 else ".1f" if middle >= 10 else ".2f"
    return f"{middle:{digits}} ({low:{digits}} to {high:{digits}})"


def require(agrees: bool, finding: str) -> None:
    """A speed means nothing unless both sides did the same work."""
    print(f"\n{finding}", flush=True)
    if not agrees:
        raise SystemExit("The outputs disagree.")


def _load(load: Callable[[], Work]) -> None:
    _process["work"] = load()


def _run(number: int) -> tuple[Round, float, float]:
    start = time.perf_counter()
    done = _process["work"](number)
    return done, time.perf_counter() - start, _peak_gb()


def _peak_gb() -> float:
    # Linux's ru_maxrss would count the parent's peak too.
    if (status := Path("/proc/self/status")).exists():
        return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
