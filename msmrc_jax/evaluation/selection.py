"""The periodic evaluation by which training chooses its best checkpoint."""

from collections.abc import Sequence

from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.example import Example
from msmrc_jax.inference.pipeline import Pipeline
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.scores import Scores


class Selection:
    """ROUGE-L on the answerable examples. Keeps the best step's scores, which tuning needs too."""

    def __init__(self, pipeline: Pipeline, examples: Sequence[Example]) -> None:
        self.examples = [example for example in examples if example.answers]
        self.best_scores: dict[int, list[Scores]] = {}
        self._pipeline, self._best = pipeline, 0.0

    def __call__(self, params: Params, step: int) -> dict[str, float]:
        batch = self._pipeline.all_scores(params, self.examples)
        texts = [answer.text for answer in self._pipeline.answers(batch, abstain=False)]
        summary = measure(texts, [example.answers or () for example in self.examples]).summary()
        if summary["rouge_l"] >= self._best:
            self._best, self.best_scores = summary["rouge_l"], {step: batch}
        return {name: summary[name] for name in ("rouge_l", "bleu_1")}
