"""The figures that the two papers print."""

from typing import NamedTuple


class PublishedTable(NamedTuple):
    """One table of a paper.

    `rows` gives each system's figures, in the order of `metrics`. `data` is the named split that
    they were measured on. The `quoted` rows are other groups' systems, which are not built here.
    """

    title: str
    metrics: tuple[str, ...]
    rows: dict[str, tuple[float, ...]]
    data: str
    quoted: tuple[str, ...] = ()
    note: str = ""


_WELL_FORMED_DEV = "msmarco/v2.1/well_formed:dev"
_SYSTEMS_BEFORE_REAG = {
    "BiDAF+Seq2Seq": (34.15, 29.68),
    "S-Net": (42.71, 36.19),
    "S-Net+Seq2Seq": (46.83, 39.74),
    "gQA": (45.46, 40.22),
    "KEAG": (51.68, 45.97),
    "Masque": (69.77, 65.56),
    "PALM": (69.87, 66.31),
}

TABLES = {
    "multispan_3": PublishedTable(
        title="Multi-span paper, Table 3: answerable questions with their selected passage",
        metrics=("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l"),
        rows={
            "Seq2Seq": (12.0, 11.0, 8.5, 6.0, 15.1),
            "BART": (38.3, 36.0, 34.5, 33.7, 49.1),
            "one-span": (46.4, 43.8, 42.3, 41.3, 51.2),
            "n-gram (2, 0.5)": (57.7, 53.3, 50.5, 48.4, 61.2),
            "n-gram (4, 0.5)": (53.4, 48.9, 46.2, 44.1, 59.1),
            "syntactic (1.0, 0.5)": (57.7, 53.8, 51.2, 49.2, 62.0),
        },
        data="msmarco/v2.1/answerable:test",
    ),
    "multispan_4": PublishedTable(
        title="Multi-span paper, Table 4: decoding speed",
        metrics=("passages_per_second",),
        rows={"n-gram": (13998.68,), "syntactic": (4.17,)},
        data="",
        note="A run does not record this.",
    ),
    "multispan_5": PublishedTable(
        title="Multi-span paper, Table 5: all passages",
        metrics=("bleu_1", "rouge_l"),
        rows={
            "BiDAF": (10.64, 23.96),
            "Masque": (42.37, 50.93),
            "syntactic (1.0, 0.5)": (44.53, 44.32),
        },
        data="msmarco/v2.1/all:dev",
        quoted=("BiDAF", "Masque"),
        note="The paper swaps BiDAF's two figures; these are in the leaderboard's order.",
    ),
    "reag_2": PublishedTable(
        title="REAG paper, Table 2: well-formed answers",
        metrics=("rouge_l", "bleu_1"),
        rows=_SYSTEMS_BEFORE_REAG | {"REAG": (70.98, 69.12)},
        data=_WELL_FORMED_DEV,
        quoted=tuple(_SYSTEMS_BEFORE_REAG),
        note="The paper's REAG is built on PALM, and ours on T5 or BART.",
    ),
    "reag_3": PublishedTable(
        title="REAG paper, Table 3: ablations",
        metrics=("rouge_l", "bleu_1"),
        rows={
            "REAG": (70.98, 69.12),
            "no rationale": (69.87, 66.31),
            "constant beta": (70.45, 68.28),
            "no pre-training": (69.54, 68.12),
        },
        data=_WELL_FORMED_DEV,
    ),
    "reag_4": PublishedTable(
        title="REAG paper, Table 4: people's ratings",
        metrics=("semantic_accuracy", "rouge_l", "bleu_1"),
        rows={"PALM": (81.67, 69.87, 66.31), "REAG": (84.33, 70.31, 68.59)},
        data="",
        quoted=("PALM",),
        note="A run does not record this; the REAG notebook writes and scores a rating sheet.",
    ),
    "reag_5": PublishedTable(
        title="REAG paper, Table 5: agreement with the extracted rationales",
        metrics=("rouge_l", "bleu_1"),
        rows={"generated answers": (47.25, 50.34), "gold answers": (38.14, 43.12)},
        data=_WELL_FORMED_DEV,
    ),
}
