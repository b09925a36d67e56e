"""How far generators drift from their passages, and whether they cite what people would.

    python benchmarks/drift.py MODEL... [--yes-no boolq/dev.jsonl] [--evidence qed/dev.jsonl]

`near_misses.jsonl` has 200 model-written and model-labelled questions on 50 invented passages. Each
passage also holds a number or a name, the near miss, that looks like the answer. Of another file,
the last 200 questions are asked.

Runs of a sweep that differ only in their seed share a row, with their mean and standard deviation.
"""

import argparse
import collections
import json
import re
import statistics
from pathlib import Path

from msmrc_jax import Answer, Example, Reader, load_config
from msmrc_jax.text import lexical

QUESTIONS = Path(__file__).with_name("near_misses.jsonl")
MAX_QUESTIONS = 200
_SHIPPED_DECODING = load_config("reag_base").decode
# The head's own span, as the paper has it, and the citation that `reag_base` makes of its scores.
CITING = {
    "% rationales in evidence": {"rationale": "logit_sum", "lexical_check": False},
    "% citations in evidence": {
        name: _SHIPPED_DECODING[name]
        for name in ("rationale", "pointer_weight", "length_weight", "lexical_check")
    },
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


def cites_evidence(answer: Answer, evidence: list[list[int]]) -> bool:
    """Whether the answer has a citation, and all of it lies in a sentence that people marked."""
    return bool(answer.spans) and all(
        any(
            span.passage == at and start <= span.start < span.end <= end
            for at, start, end in evidence
        )
        for span in answer.spans
    )


def read(path: str | Path) -> tuple[list[Example], list[dict]]:
    """The examples of a file's last questions, and their records."""
    lines = Path(path).read_text().splitlines()[-MAX_QUESTIONS:]
    records = [json.loads(line) for line in lines]
    examples = [Example(r["question"], r.get("passages") or r["passage"]) for r in records]
    return examples, records


def count_unsupported(answers: list[Answer], examples: list[Example]) -> int:
    return sum(
        bool(lexical.unsupported(answer.text or "", [example.question, *example.passages]))
        for answer, example in zip(answers, examples, strict=True)
    )


def near_miss_figures(reader: Reader) -> dict[str, float]:
    examples, records = read(QUESTIONS)
    answers = reader.answer_batch(examples, abstain=False)
    verdicts = [
        verdict(answer.text or "", record["answers"][0], record["near_miss"])
        for answer, record in zip(answers, records, strict=True)
    ]
    counts = {kind: verdicts.count(kind) for kind in ("right", "near miss", "both", "neither")}
    return counts | {"unsupported": count_unsupported(answers, examples)}


def yes_no_figures(reader: Reader, path: str) -> dict[str, float]:
    examples, records = read(path)
    answers = reader.answer_batch(examples, abstain=False)
    is_right = [
        side == record["answers"][0].casefold()
        for answer, record in zip(answers, records, strict=True)
        if (side := lexical.verdict(answer.text or ""))
    ]
    return {"yes or no": len(is_right), "flipped": is_right.count(False)}


def evidence_figures(reader: Reader, path: str) -> dict[str, float]:
    examples, records = read(path)
    batch = list(reader.score_stream(examples))
    figures: dict[str, float] = {}
    for name, settings in CITING.items():
        answers = reader.decide(batch, reader.policy_for(abstain=False, **settings))
        is_cited = [
            cites_evidence(answer, record["evidence"])
            for answer, record in zip(answers, records, strict=True)
        ]
        figures[name] = 100 * statistics.mean(is_cited)
    answers = reader.decide(batch, reader.policy_for(abstain=False))
    return figures | {"unsupported there": count_unsupported(answers, examples)}


def figures(model: str, args: argparse.Namespace) -> dict[str, float]:
    settings = {"beams": 1, "engine": "auto"} if args.greedy else {}
    reader = Reader.load(model, **settings)
    found = near_miss_figures(reader)
    if args.yes_no:
        found |= yes_no_figures(reader, args.yes_no)
    if args.evidence:
        found |= evidence_figures(reader, args.evidence)
    return found


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("models", nargs="+")
    flags.add_argument("--yes-no", help="yes/no questions")
    flags.add_argument("--evidence", help="questions with the `evidence` that people marked")
    flags.add_argument("--greedy", action="store_true", help="one beam, which is faster")
    args = flags.parse_args()
    groups = collections.defaultdict(list)
    for model in args.models:
        groups[Path(model).name.partition(",seed=")[0]].append(model)

    for number, (name, models) in enumerate(groups.items()):
        seeds = [figures(model, args) for model in models]
        if not number:
            print("| model |", " | ".join(seeds[0]), "|")
        cells = []
        for values in zip(*(seed.values() for seed in seeds), strict=True):
            spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
            cells.append(f"{round(statistics.mean(values), 1)}{spread}")
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
