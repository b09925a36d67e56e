"""What a figure is called where people read it."""

_TITLES = {
    "rouge_l": "ROUGE-L",
    **{f"bleu_{n}": f"BLEU-{n}" for n in range(1, 5)},
    "f1": "F1",
    "span_f1": "Span F1",
    "character_f1": "Character F1",
    "answerability_f1": "Answerability F1",
    "answerability_auroc": "Answerability AUROC",
    "always_answer_f1": "Answerability F1 of always answering",
    "count": "Questions",
}


def title(name: str) -> str:
    """Returns the heading for a column or a metric, such as "ROUGE-L" for "rouge_l"."""
    if name in _TITLES:
        return _TITLES[name]
    words = name
    for metric in ("rouge_l", "bleu_1", "f1"):
        words = words.replace(metric, _TITLES[metric])
    return words[:1].upper() + words[1:].replace("_", " ")
