"""How far generators drift from their passages, and whether they cite what people would.

    python benchmarks/drift.py MODEL... [--yes-no boolq/dev.jsonl] [--evidence qed/dev.jsonl]

`near_misses.jsonl` has 200 model-written and model-labelled questions on 50 invented passages. Each
passage also holds a number or a name, the near miss, that looks like the answer.

Runs of a sweep that differ only in their seed share a row, with their mean and standard deviation.
"""

import argparse
import collections
import json
import re
import statistics
from pathlib import Path

from msmrc_jax import Answer, Example, Reader
from msmrc_jax.text.lexical import unsupported

QUESTIONS = Path(__file__).with_name("near_misses.jsonl")
YES_NO_QUESTIONS = 200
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


def cites_evidence(answer: Answer, evidence: list[list[int]]) -> bool:
    """Whether the answer has a citation, and all of it lies in a sentence that people marked."""
    return bool(answer.spans) and all(
        any(
            span.passage == at and start <= span.start < span.end <= end
            for at, start, end in evidence
        )
        for span in answer.spans
    )


def figures(model: str, yes_no: str | None, evidence: str | None) -> dict[str, float]:
    reader = Reader.load(model)
    unsupported_answers = 0

    def answered(path: str | Path, limit: int | None = None) -> list[tuple[Answer, dict]]:
        nonlocal unsupported_answers
        records = [json.loads(line) for line in Path(path).read_text().splitlines()[:limit]]
        examples = [Example(r["question"], r.get("passages") or r["passage"]) for r in records]
        answers = reader.answer_batch(examples, abstain=False)
        for answer, example in zip(answers, examples, strict=True):
            sources = [example.question, *example.passages]
            unsupported_answers += bool(unsupported(answer.text or "", sources))
        return list(zip(answers, records, strict=True))

    verdicts = [
        verdict(answer.text or "", record["answers"][0], record["near_miss"])
        for answer, record in answered(QUESTIONS)
    ]
    found = {kind: verdicts.count(kind) for kind in ("right", "near miss", "both", "neither")}
    if yes_no:
        sides = [
            (_TERM.findall((answer.text or "").casefold())[:1], record["answers"][0].casefold())
            for answer, record in answered(yes_no, YES_NO_QUESTIONS)
        ]
        taken = [said == [gold] for said, gold in sides if said in (["yes"], ["no"])]
        found |= {"yes or no": len(taken), "flipped": taken.count(False)}
    if evidence:
        cited = [
            cites_evidence(answer, record["evidence"]) for answer, record in answered(evidence)
        ]
        found["% in evidence"] = 100 * statistics.mean(cited)
    return found | {"unsupported": unsupported_answers}


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("models", nargs="+")
    flags.add_argument("--yes-no", help=f"yes/no questions; the first {YES_NO_QUESTIONS} are asked")
    flags.add_argument("--evidence", help="questions with the `evidence` that people marked")
    args = flags.parse_args()
    groups = collections.defaultdict(list)
    for model in args.models:
        groups[Path(model).name.partition(",seed=")[0]].append(model)

    for number, (name, models) in enumerate(groups.items()):
        seeds = [figures(model, args.yes_no, args.evidence) for model in models]
        if not number:
            print("| model |", " | ".join(seeds[0]), "|")
        cells = []
        for values in zip(*(seed.values() for seed in seeds), strict=True):
            spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
            cells.append(f"{round(statistics.mean(values), 1)}{spread}")
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
