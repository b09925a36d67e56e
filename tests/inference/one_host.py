"""One of the two processes of test_hosts.py. It prints what it tokenised, and what it was given."""

import dataclasses
import json

import jax

from msmrc_jax import InputError, Reader
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.devices import hosts, platforms, sharding
from tests.inference.models import MULTISPAN, REAG, questions

QUESTIONS = 37
# A model, its settings, and the sizes of the mesh's data, fsdp and tensor axes.
CASES = {
    "data": (MULTISPAN, {}, (4, 1, 1)),
    "tensor across hosts": (MULTISPAN, {"ranker": str(MULTISPAN)}, (1, 1, 4)),
    "generator": (REAG, {"beams": 1, "fusion": True}, (1, 2, 2)),
}


def run(model, settings, sizes):
    mesh = sharding.make_mesh(dict(zip(sharding.AXES, sizes, strict=True)))
    reader = Reader(open_model(model), settings, mesh)
    featurizer = reader._pipeline.task.featurizer
    features = featurizer.features
    tokenised = []

    def recorded(example, order):
        if example.id == "refused":
            raise InputError("this one can't be read")
        tokenised.append(example.id)
        return features(example, order)

    featurizer.features = recorded
    examples = questions(QUESTIONS)
    answers = reader.answer_batch(examples)
    report = {
        "answers": [dataclasses.asdict(answer) for answer in answers],
        "tokenised": [number for number in tokenised if number is not None],
    }
    try:
        reader.answer_batch([dataclasses.replace(examples[0], id="refused")])
    except InputError as error:
        report["error"] = str(error)
    return report


if __name__ == "__main__":
    hosts.connect()
    # Several chunks, of which the last holds one question. Most shards then have nothing to do.
    small = platforms.Chunking(questions=9, characters=10**6)
    platforms._PLATFORMS["cpu"] = dataclasses.replace(
        platforms.CPU,
        prediction_chunking=small,
        search_chunking=small,
        prediction_batch_rows=(4,),
        search_pool_sizes=(4,),
    )
    reports = {name: run(*case) for name, case in CASES.items()}
    print(json.dumps(reports))
    jax.distributed.shutdown()
