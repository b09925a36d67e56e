"""Quoting for a bash command that other programs handle before bash does."""

import os
import string
from collections.abc import Iterable

_PLAIN_BYTES = frozenset((string.ascii_letters + string.digits + "_-=.,:/@+").encode())


def bash_line(words: Iterable[str]) -> str:
    """One line of printable ASCII that bash reads back as exactly these words.

    Ordinary quotes are not enough. Kubernetes rewrites `$(NAME)` and `$$`; gcloud splits at
    spaces; sbatch refuses CR LF.
    """
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    encoded = os.fsencode(word)
    if encoded and _PLAIN_BYTES.issuperset(encoded):
        return word
    escaped = "".join(chr(byte) if byte in _PLAIN_BYTES else f"\\x{byte:02x}" for byte in encoded)
    return f"$'{escaped}'"
