"""How often a generator takes a near miss for the answer, with and without `prefer_supported`.

    python benchmarks/drift.py MODEL

`near_misses.jsonl` has 200 model-written and model-labelled questions on 50 invented passages. Each
passage also holds a number or a name, the near miss, that looks like the answer.
"""

import argparse
import json
import re
from pathlib import Path

from msmrc_jax import Example, Reader

QUESTIONS = Path(__file__).with_name("near_misses.jsonl")
TRIALS = {"The likeliest beam": False, "The likeliest supported beam": True}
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
    records = [json.loads(line) for line in QUESTIONS.read_text().splitlines()]
    examples = [Example(record["question"], [record["passage"]]) for record in records]

    print("| Decoding | Right | Near miss | Both | Neither |")
    for name, prefer_supported in TRIALS.items():
        reader = Reader.load(args.model, prefer_supported=prefer_supported)
        answers = reader.answer_batch(examples, abstain=False)
        verdicts = [
            verdict(answer.text or "", record["answers"][0], record["near_miss"])
            for answer, record in zip(answers, records, strict=True)
        ]
        counts = [verdicts.count(kind) for kind in ("right", "near miss", "both", "neither")]
        print("|", " | ".join(map(str, [name, *counts])), "|")


if __name__ == "__main__":
    main()
