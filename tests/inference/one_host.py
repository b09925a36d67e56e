"""One of the two processes of test_hosts.py. It writes what it tokenised, and what it was given."""

import dataclasses
import json
import sys
from pathlib import Path

import jax
import pytest

from msmrc_jax import InputError, Reader
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.devices import hosts, platforms
from msmrc_jax.inference.networks import Runtime
from tests.inference.models import MULTISPAN, REAG, questions

# A model, its settings, and the number of questions. Hosts exchange 512 answers at a time.
CASES = {
    "several rounds": (MULTISPAN, {}, 531),
    "ranker": (MULTISPAN, {"ranker": str(MULTISPAN)}, 37),
    "generator": (REAG, {"beams": 1, "fusion": True}, 37),
    "one question": (MULTISPAN, {}, 1),
}


def run(model, settings, count):
    reader = Reader(open_model(model, settings=settings), Runtime(uses_all_devices=True))
    features = reader.task.featurizer.features
    tokenised = []

    def recorded(example, order):
        if example.id == "refused":
            raise InputError("this one can't be read")
        tokenised.append(example.id)
        return features(example, order)

    def failing_source():
        yield from examples
        raise InputError("the rest is unreadable")

    reader.task.featurizer.features = recorded
    examples = questions(count)
    devices_used.clear()
    report = {"answers": [dataclasses.asdict(answer) for answer in reader.answer_batch(examples)]}
    report |= {"tokenised": tokenised.copy(), "devices": sorted(devices_used), "errors": []}
    assert reader.answer_batch([]) == []
    for source in ([*examples, dataclasses.replace(examples[0], id="refused")], failing_source()):
        with pytest.raises(InputError) as caught:
            reader.answer_batch(source)
        report["errors"].append(str(caught.value))
    return report


devices_used = set()


def noting_devices(device_get):
    def noted(tree):
        arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
        devices_used.update(device.id for array in arrays for device in array.devices())
        return device_get(tree)

    return noted


if __name__ == "__main__":
    hosts.connect()
    # Several chunks, of which the first host's last holds one question.
    small = platforms.Chunking(questions=9, characters=10**6)
    platforms._PLATFORMS["cpu"] = dataclasses.replace(
        platforms.CPU,
        prediction_chunking=small,
        search_chunking=small,
        prediction_batch_rows=(4,),
        search_pool_sizes=(4,),
    )
    jax.device_get = noting_devices(jax.device_get)
    reports = {name: run(*case) for name, case in CASES.items()}
    Path(sys.argv[1]).write_text(json.dumps(reports))
    jax.distributed.shutdown()
