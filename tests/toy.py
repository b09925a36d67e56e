"""A problem that a tiny model learns in seconds: the answer is the numbers in the passages."""

import functools
import json
import random

from msmrc_jax import Example, load_config, train
from msmrc_jax.artifacts.stored import open_weights
from msmrc_jax.tasks.registry import build_task
from tests.tiny import make_checkpoint

FILLER = ["the", "well", "city", "river", "water", "people", "of", "and", "in", "on", "at"]
SETTINGS = {
    "model.max_length": 64,
    "model.max_question_length": 12,
    "model.window_overlap": 8,
    "model.max_answer_length": 8,
    "decode.yes_no": True,
    "train.batch_size": 16,
    "train.steps": 120,
    "train.learning_rate": 6e-3,
    "train.evaluate_every": 60,
    "train.checkpoint_every": 30,
}


def records(count, seed):
    """One passage of three holds two numbers. Every eighth question is a yes/no one."""
    rng = random.Random(seed)
    for index in range(count):
        texts = [rng.choices(FILLER, k=rng.randint(5, 9)) for _ in range(3)]
        numbers, where = [str(rng.randint(1, 9)) for _ in range(2)], rng.randrange(3)
        first = rng.randint(0, 2)
        texts[where].insert(first, numbers[0])
        texts[where].insert(first + rng.randint(2, 4), numbers[1])
        question, answer = "how deep", " ".join(numbers)
        if index % 8 == 7:
            question, answer = "is it deep", "Yes"
        yield {
            "id": f"{seed}-{index}",
            "question": " ".join([question, *rng.choices(FILLER, k=rng.randint(0, 4))]),
            "passages": [
                {"text": " ".join(text), "id": f"p{i}", "selected": i == where}
                for i, text in enumerate(texts)
            ],
            "answers": [answer],
        }


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def example_of(case):
    return Example(case["question"], case["passages"], case.get("answers"))


class Toy:
    """Data, checkpoints and trained runs, each made once, when first asked for."""

    def __init__(self, folder):
        self.folder = folder
        self.train = write(folder / "train.jsonl", records(800, 0))
        self.test = write(folder / "test.jsonl", records(40, 1))

    @functools.cache  # noqa: B019
    def checkpoint(self, family, head=None):
        return make_checkpoint(self.folder / f"{family}-{head}", family, head=head)

    def config(self, task="multispan", family="bert", head=None, **overrides):
        """Overrides are spelt with two underscores: `train__steps=3`."""
        own = {"task": task, "model.backbone": self.checkpoint(family, head)}
        own["decode.joining"] = "plain"  # The numbers read as neither a list nor a phrase.
        own |= {key.replace("__", "."): value for key, value in overrides.items()}
        return load_config(None, {**SETTINGS, "data.train": self.train, **own})

    def task(self, *arguments, **overrides):
        config = self.config(*arguments, **{"decode__joining": "clean"} | overrides)
        model = open_weights(config.model.backbone)
        return build_task(config, model.spec.architecture, model.tokenizer)

    @functools.cached_property
    def multispan(self):
        return train(self.config(), self.folder / "multispan")

    @functools.cached_property
    def reag(self):
        return train(self.config("reag", "t5"), self.folder / "reag")
