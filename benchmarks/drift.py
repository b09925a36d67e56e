"""How often a generator takes a near miss for the answer, with and without each decoding switch.

    python benchmarks/drift.py MODEL

`near_misses.jsonl` has 200 model-written and model-labelled questions on 50 invented passages. Each
passage also holds a number or a name, the near miss, that looks like the answer.
"""

import argparse
import json
import re
from pathlib import Path

from msmrc_jax import Example
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.devices.cpu import keep_freed_memory
from msmrc_jax.inference.reader import open_pipeline
from msmrc_jax.text.lexical import unsupported

QUESTIONS = Path(__file__).with_name("near_misses.jsonl")
PLAIN = {"choice": "likeliest", "prefer_supported": False}
TRIALS = {
    "The likeliest beam": PLAIN,
    "The likeliest supported beam": PLAIN | {"prefer_supported": True},
    "The model's own choice of beam": {"rationale_candidate": False},
    "The model's own settings": {},
}
_TERM = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d]+")
_NOT_FACTS = {"the", "about", "every", "dr"}


def verdict(text: str, answer: str, near_miss: str) -> str:
    """Says which of the two a text has: "right", "near miss", "both" or "neither"."""
    terms = set(_TERM.findall(text.casefold()))
    facts = [term for term in _TERM.findall(answer) if term[0].isdigit() or term[0].isupper()]
    has_answer = {fact.casefold() for fact in facts} - _NOT_FACTS <= terms
    if near_miss.casefold() in terms:
        return "both" if has_answer else "near miss"
    return "right" if has_answer else "neither"


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("model")
    args = flags.parse_args()
    keep_freed_memory()
    records = [json.loads(line) for line in QUESTIONS.read_text().splitlines()]
    examples = [Example(record["question"], [record["passage"]]) for record in records]
    model = open_model(args.model)
    # This makes the search end all of its beams, so one pass serves every trial.
    pipeline = open_pipeline(model, {"prefer_supported": True})
    scores = pipeline.scores(pipeline.place(model.params), examples)
    own = {name: model.metadata.settings({}).decode[name] for name in PLAIN}

    print("| Decoding | Right | Near miss | Both | Neither | Unsupported |")
    for name, settings in TRIALS.items():
        answers = pipeline.answers(scores, abstain=False, **(own | settings))
        verdicts = []
        unsupported_count = 0
        for answer, record in zip(answers, records, strict=True):
            text = answer.text or ""
            verdicts.append(verdict(text, record["answers"][0], record["near_miss"]))
            unsupported_count += bool(unsupported(text, [record["question"], record["passage"]]))
        counts = [verdicts.count(kind) for kind in ("right", "near miss", "both", "neither")]
        print("|", " | ".join(map(str, [name, *counts, unsupported_count])), "|")


if __name__ == "__main__":
    main()
