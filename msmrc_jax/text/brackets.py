"""Pairs a passage's brackets and quotes, so that an excerpt never holds half of a pair."""

import re

_CLOSER_OF = dict(zip("([{“‘«‹（「『【", ")]}”’»›）」』】", strict=True))
_CLOSER_OF |= {'"': '"', "'": "'", "``": "''", "„": "“"}
_MARKS = sorted({*_CLOSER_OF, *_CLOSER_OF.values()}, key=len, reverse=True)
_MARK = re.compile("|".join(map(re.escape, _MARKS)))
# With no partner, these are apostrophes or signs for feet.
_APOSTROPHES = ("'", "’", "‘")
# An excerpt grows by at most this many characters to take in a mark's partner.
_MAX_GROWTH = 16

Range = tuple[int, int]


class Brackets:
    """The paired marks of one text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._partners: dict[Range, Range] | None = None

    def balanced(self, start: int, end: int) -> list[Range]:
        """Returns the excerpt `start:end` with no half of a pair, in one range or several.

        A mark at its edge is dropped, and a partner that is near is taken in. Otherwise the excerpt
        is cut in two at the mark.
        """
        marks = self._unmatched(start, end)
        if not marks:
            return [(start, end)]
        while marks and marks[0][0] == start:
            start = marks.pop(0)[1]
        while marks and marks[-1][1] == end:
            end = marks.pop()[0]
        for partner in filter(None, map(self._partner, marks)):
            if start - _MAX_GROWTH <= partner[0] and partner[1] <= end + _MAX_GROWTH:
                start = min(start, partner[0])
                end = max(end, partner[1])
        cuts = [start, *(edge for mark in self._unmatched(start, end) for edge in mark), end]
        return list(zip(cuts[::2], cuts[1::2], strict=True))

    def _unmatched(self, start: int, end: int) -> list[Range]:
        """The marks in `start:end` that have no partner there."""
        unmatched = []
        for match in _MARK.finditer(self._text, start, end):
            partner = self._partner(match.span())
            is_inches = match[0] in '"”' and self._text[match.start() - 1 : match.start()].isdigit()
            if partner is None and (match[0] in _APOSTROPHES or is_inches):
                continue
            if partner is None or partner[0] < start or partner[1] > end:
                unmatched.append(match.span())
        return unmatched

    def _partner(self, mark: Range) -> Range | None:
        if self._partners is None:  # Most excerpts have no mark, and never need this.
            self._partners = _pair_marks(self._text)
        return self._partners.get(mark)


def _pair_marks(text: str) -> dict[Range, Range]:
    """Maps the place of each mark that has a partner to that partner's place."""
    partners = {}
    waiting: dict[str, list[Range]] = {closer: [] for closer in _CLOSER_OF.values()}
    for match in _MARK.finditer(text):
        mark = match[0]
        before = text[match.start() - 1 : match.start()].strip()
        after = text[match.end() : match.end() + 1].strip()
        can_open = mark in _CLOSER_OF
        can_close = bool(waiting.get(mark))
        if mark in _APOSTROPHES:
            can_open &= bool(after) and not before.isalnum()
            can_close &= bool(before) and not after.isalnum()
        elif mark == '"':
            can_open &= not before.isalnum()
            can_close &= bool(before) or not after.isalnum()
        if can_close:
            opener = waiting[mark].pop()
            partners[opener] = match.span()
            partners[match.span()] = opener
        elif can_open:
            waiting[_CLOSER_OF[mark]].append(match.span())
    return partners
