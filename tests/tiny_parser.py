"""A real Stanza tagger and parser, small enough to train in a test."""

from pathlib import Path

# Model-written. The parser learns these by heart, so tests can expect their constituents.
TREES = """\
(ROOT (S (NP (NNS Gardeners)) (VP (VBD planted) (NP (JJ tall) (NNS oaks)) \
(PP (IN near) (NP (NNS walls)))) (. .)))
(ROOT (S (NP (DT The) (NN ferry)) (VP (VBZ leaves) (PP (IN at) (NP (NN noon)))) (. .)))
(ROOT (S (NP (NNS Dogs)) (VP (VBP are) (ADJP (JJ welcome))) (. .)))
(ROOT (S (NP (DT The) (JJ old) (NN mill)) (VP (VBZ sells) (NP (JJ fresh) (NN bread))) (. .)))
"""


def train_tiny_parser(folder):
    from benchmarks.train_parser import train_parser

    trees = Path(folder, "trees.mrg")
    trees.parent.mkdir(parents=True, exist_ok=True)
    trees.write_text(TREES)
    train_parser(trees, trees, Path(folder), width=128, tagger_steps=40, epochs=3)
    return folder
