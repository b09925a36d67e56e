"""Seeing what a checkpoint does. The names here are public; the modules below are internal."""

from msmrc_jax.analysis.comparison import compare, disagreements
from msmrc_jax.analysis.rating import score_ratings, write_rating_sheet
from msmrc_jax.analysis.runs import checkpoints, plot_training, training_log
from msmrc_jax.analysis.study import Study
from msmrc_jax.analysis.table import Table

__all__ = [
    "Study",
    "Table",
    "checkpoints",
    "compare",
    "disagreements",
    "plot_training",
    "score_ratings",
    "training_log",
    "write_rating_sheet",
]
