# The public names. lazy_loader reads this file, and accepts only relative imports.
from .answer import Added, Answer, QuestionSpan, Span
from .config.loading import load_config
from .dataset.reading import read_examples
from .documents.index import Documents
from .errors import InfrastructureError, InputError
from .evaluation.scoring import score
from .example import Example
from .experiment import train
from .inference.reader import Reader
from .plugins import load_plugin
from .tasks.compose import Composer
from .tasks.features import Features, Featurizer
from .tasks.losses import ForwardPass, Loss, register_loss
from .tasks.model import Model
from .tasks.registry import register_task, task_parts
from .tasks.scores import PassageScores, Scores
from .tasks.spans.composers import register_composer
from .tasks.spans.composers.base import SpanChoice, SpanComposer
from .tasks.spans.model import Head
from .tasks.task import TaskParts

__version__: str
__all__ = [
    "Added",
    "Answer",
    "Composer",
    "Documents",
    "Example",
    "Features",
    "Featurizer",
    "ForwardPass",
    "Head",
    "InfrastructureError",
    "InputError",
    "Loss",
    "Model",
    "PassageScores",
    "QuestionSpan",
    "Reader",
    "Scores",
    "Span",
    "SpanChoice",
    "SpanComposer",
    "TaskParts",
    "load_config",
    "load_plugin",
    "read_examples",
    "register_composer",
    "register_loss",
    "register_task",
    "score",
    "task_parts",
    "train",
]
