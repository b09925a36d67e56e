"""The periodic evaluation by which training chooses its best checkpoint."""

from collections.abc import Sequence

from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.example import Example
from msmrc_jax.inference.pipeline import Pipeline
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.scores import Scores


class Selection:
    """Measures ROUGE-L and BLEU-1 on the answerable examples.

    `best_scores` holds the model's scores at the best step so far, which tuning can reuse.
    """

    def __init__(self, pipeline: Pipeline, examples: Sequence[Example]) -> None:
        self.examples = [example for example in examples if example.answers]
        self.best_scores: dict[int, list[Scores]] = {}
        self._pipeline = pipeline
        self._best_rouge_l = 0.0

    def __call__(self, params: Params, step: int) -> dict[str, float]:
        scores, answers = self._pipeline.scores_and_answers(params, self.examples, abstain=False)
        texts = [answer.text for answer in answers]
        summary = measure(texts, [example.answers or () for example in self.examples]).summary()
        if summary["rouge_l"] >= self._best_rouge_l:
            self._best_rouge_l = summary["rouge_l"]
            self.best_scores = {step: scores}
        return {name: summary[name] for name in ("rouge_l", "bleu_1")}
