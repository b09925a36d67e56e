"""Base-size models in bfloat16 on an accelerator, with each figure beside its target.

Weights are random and text is made up, so nothing is downloaded. Compiling takes most of the time,
so the contenders of a part all load at once. Nothing is timed until the last has finished.
"""

import contextlib
import importlib.util
import tempfile
import time
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.speed import harness, jax_answering, jax_training, made_up, random_models, rounds
from benchmarks.speed.harness import OURS, Contender, Record
from benchmarks.speed.options import Options
from benchmarks.speed.random_models import Devices, TrainingJob
from benchmarks.speed.rounds import Question

_STEPS_IN_ROUND = 10
_QUESTIONS_IN_ROUND = 4096
_PASSAGES = 10
_BEAMS = 5
# A peer reads this share of a round's questions, as does our generator, to save time.
_SLOW_SHARE = 1 / 8

_DETERMINISTIC = f"{OURS}, train.deterministic"
_EAGER = "transformers"
_COMPILED = "transformers, torch.compile"
_PADDED = "transformers, dynamic padding"
_NO_TARGET = "none"


class Targets(NamedTuple):
    """For one H100 or H200, at the default sizes."""

    share_of_peak: str
    over_eager: str
    over_compiled: str


def train_bert(options: Options) -> None:
    _train("bert", "BERT", Targets("40%", "1.3", "1.0"), options)


def train_t5(options: Options) -> None:
    _train("t5", "T5", Targets("33%", "1.5", _NO_TARGET), options)


def answer(options: Options) -> None:
    """From text to answers: a span reader that ranks ten passages, and a generator."""
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        devices, bert, t5 = harness.in_own_process(random_models.export_readers, scratch, options)
        all_questions = _made_up_rounds(options)
        few_questions = [own[: max(int(len(own) * _SLOW_SHARE), 1)] for own in all_questions]

        def launch(load: rounds.AnswererLoader, questions: list[list[Question]]) -> Contender:
            work = partial(rounds.in_batches, load, questions, warm_up_early=True)
            return stack.enter_context(Contender(work, devices.platform == "cpu"))

        settings = {"dtype": "bfloat16", "workers": options.workers}
        # Random weights never end an answer, so each runs to this limit.
        search = (t5, _BEAMS, made_up.MEAN_ANSWER_TOKENS)
        readers = {
            OURS: launch(partial(jax_answering.span_reader, bert, **settings), all_questions)
        }
        writers = {
            OURS: launch(partial(jax_answering.generator, *search, **settings), few_questions)
        }
        if device := _torch_device(devices):
            from benchmarks.speed import torch_answering

            rank_then_read = partial(torch_answering.rank_then_read, bert, device, "bfloat16")
            readers[_EAGER] = launch(rank_then_read, few_questions)
            generate = partial(torch_answering.generate, *search, device, "bfloat16")
            writers[_EAGER] = launch(generate, few_questions)
        for contender in [*readers.values(), *writers.values()]:
            contender.wait_until_loaded()

        print(f"\n## Answering, {_describe(devices, options)}")
        reading = harness.take_turns(readers, options.rounds)
        harness.print_rates("BERT ranks and reads ten passages", "Questions", reading)
        writing = harness.take_turns(writers, options.rounds)
        title = f"T5 writes {made_up.MEAN_ANSWER_TOKENS} tokens with {_BEAMS} beams from 512"
        harness.print_rates(title, "Questions", writing)

    figures = [
        ("Ten passages, questions a second", harness.spread(reading[OURS].rates), "1,000"),
        ("The same, over transformers", _ratio(reading, _EAGER), _NO_TARGET),
        ("Generation, questions a second", harness.spread(writing[OURS].rates), _NO_TARGET),
        ("The same, over transformers", _ratio(writing, _EAGER), _NO_TARGET),
    ]
    _print_beside_targets(figures, start)


def _train(family: str, name: str, targets: Targets, options: Options) -> None:
    start = time.perf_counter()
    steps = options.steps or _STEPS_IN_ROUND
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        job = harness.in_own_process(random_models.training_job, family, scratch, options, steps)
        contenders = _launch_trainers(job, steps, options, stack)
        print(
            f"\n## Training {name}, {_describe(job.devices, options)}\n\nWe compute {job.numerics}."
        )
        print("Every side computes in bfloat16, with no attention dropout.")

        def compare(title: str, ours: str, *others: str) -> dict[str, Record]:
            """Afterwards the others end, since the device has no room for all at once."""
            present = {other: contenders[other] for other in others if other in contenders}
            records = harness.take_turns({OURS: contenders[ours], **present}, options.rounds)
            harness.print_rates(title, "Tokens", records)
            for contender in present.values():
                contender.close()
            return records

        shape = f"{options.batch_size} × {options.length}"
        repeatable = compare(f"{shape}, with repeatable steps", OURS, _DETERMINISTIC)
        full = compare(shape, OURS, _EAGER, _COMPILED)
        contenders[OURS].close()
        questions = job.marco_config.train.batch_size
        title = f"MS MARCO's lengths, {questions} questions of one passage, from the store"
        marco = compare(title, "marco", _PADDED)

    tflops = full[OURS].median_rate * job.flops_per_token / 1e12
    peak = job.devices.peak_tflops
    share = f"{tflops / peak:.0%}" if peak else "the peak is unknown"
    slowdown = np.median(repeatable[OURS].rates / repeatable[_DETERMINISTIC].rates) - 1
    figures = [
        (f"{shape}, share of the peak", f"{share} ({tflops:.3g} TFLOP/s)", targets.share_of_peak),
        ("The same, over transformers", _ratio(full, _EAGER), targets.over_eager),
        ("The same, over torch.compile", _ratio(full, _COMPILED), targets.over_compiled),
        ("MS MARCO's lengths, over dynamic padding", _ratio(marco, _PADDED), "2.0"),
        ("From loading to the first step's end", f"{full[OURS].load_seconds:.0f} s", "within 60 s"),
        ("The cost of train.deterministic", f"{slowdown:.1%}", "under 5%, to be the default"),
    ]
    _print_beside_targets(figures, start)


def _launch_trainers(
    job: TrainingJob, steps: int, options: Options, stack: contextlib.ExitStack
) -> dict[str, Contender]:
    """Returns once all have loaded and compiled."""
    contenders = {}

    def launch(name: str, load: harness.Loader) -> None:
        contenders[name] = stack.enter_context(Contender(load, job.devices.platform == "cpu"))

    fixed_batch = partial(jax_training.fixed_batch_trainer, batch=job.full_batch, steps=steps)
    launch(OURS, partial(fixed_batch, job.full_config, first_step=True))
    if device := _torch_device(job.devices):
        from benchmarks.speed import torch_training

        backbone = job.full_config.model.backbone
        peer = partial(torch_training.accelerator_trainer, backbone, job.heads, device=device)
        full_batches = [job.full_rows] * steps
        launch(_COMPILED, partial(peer, full_batches, compile_backend=options.compile_backend))
        launch(_EAGER, partial(peer, full_batches))
        launch(_PADDED, partial(peer, job.marco_batches))

    # XLA times kernels on the device while it compiles, so the main contender does that first.
    contenders[OURS].wait_until_loaded()
    deterministic = job.full_config.copy_and_resolve_references()
    deterministic.train.deterministic = True
    launch(_DETERMINISTIC, partial(fixed_batch, deterministic, first_step=False))
    from_store = partial(jax_training.pipeline_trainer, job.marco_config, steps, options.rounds)
    launch("marco", partial(from_store, compile_early=True))
    for contender in contenders.values():
        contender.wait_until_loaded()
    return contenders


def _made_up_rounds(options: Options) -> list[list[Question]]:
    """Other questions for each round."""
    language = made_up.Language()
    count = options.questions or _QUESTIONS_IN_ROUND
    questions = []
    for _ in range(options.rounds + 1):
        examples = [language.example(_PASSAGES) for _ in range(count)]
        questions.append([Question(example.question, example.passages) for example in examples])
    return questions


def _torch_device(devices: Devices) -> str | None:
    """PyTorch's name for our device, or None if it can't run on the same single one."""
    if devices.number > 1 or not importlib.util.find_spec("torch"):
        return None
    import torch

    if devices.platform == "gpu" and torch.backends.cuda.is_built():
        return "cuda"
    return "cpu" if devices.platform == "cpu" else None


def _describe(devices: Devices, options: Options) -> str:
    return f"{options.layers} layers of {options.width}, on {devices.number} × {devices.kind}"


def _ratio(records: dict[str, Record], peer: str) -> str:
    if peer not in records:
        return "not run: it needs PyTorch for this device, and only one device"
    return harness.spread(records[OURS].rates / records[peer].rates)


def _print_beside_targets(figures: list[tuple[str, str, str]], start: float) -> None:
    print()
    harness.print_row("", "Measured", "Target at base size on one H100", header=True)
    for figure in figures:
        harness.print_row(*figure)
    print(f"\nThis part took {time.perf_counter() - start:.0f} s.", flush=True)
