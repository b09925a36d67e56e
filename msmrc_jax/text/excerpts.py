"""Where an excerpt may start and end: at a whole word or value, and outside a pair of brackets."""

import functools
import re

import regex

from msmrc_jax.text.words import Range

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_LETTER = rf"[\p{{L}}\p{{N}}\p{{M}}_--{_UNSPACED}]"
# What no excerpt ends inside: a word with the marks that give it its value, or else a glyph.
_UNIT = regex.compile(
    r"""
    (?P<value>
        (?: (?: [<>!~]= | [<≤≥≠≈±] | (?<! ^ | [-=>\n] | </?[a-z][^<>]{0,40} ) > )  # >= 10.1
            [ ]? (?= [-−+$€£v.]{0,2} \d ) )?
        (?: (?<= ^ | [\s(\[{“‘«=<>≤≥≠≈±,;:|`（：，、] | (?<!\d) UNSPACED | (?<!\w) ["'*] )
            (?: [-−–+~<>\p{Sc}]{1,3} [.]? (?=\d)                                   # -.31 $5
              | --? | (?:~|[.]{1,2})? (?:[/\\][.]{0,2}+){1,9}                      # -j ../a
              | [*]?[.] | [+!$@#] | :: | :(?=\p{Ll}) ) )?                          # .NET $HOME
        LETTER+
        (?: (?: (?:[/\\][.]{0,2})++ | :/+ | :: | :\\ | [@^] | [.] (?!\p{Lu}\p{Ll})  # a/b.c km/h
              | (?<=\d) [,'’] (?=\d) | (?<=(?<![.\d])\d+) : (?=\d)                 # 1,5 12:30
              | (?<=(?<![\d.,])\d{1,3}) [ \xa0\u2009\u202f] (?=\d{3}(?!\d))        # 1 160 000
              | (?<= \b\p{Ll}+ | -\w+ | \d[.]\d+[.]\d+ ) -                         # non-toxic
              | (?<=\p{L}) - (?=\d) | - (?=\d+-\d) | (?<=\d[eE]) [+−]              # UTF-8 1e+5
              | (?<=n) ['’] (?=t\b) )                                              # can't
            LETTER+ )*
        (?: (?<=[\p{LC}\d]) (?: [+]+ | [#/] | (?<!\p{Ll}{4}) [-−] )                # C++ BBB-
            (?! [-\p{LC}\p{N}\p{Sc}(“] ) )?
      | \[ [-−\d.]+ ,[ ]? [-−\d.∞]+ \) | \( [-−\d.∞]+ ,[ ]? [-−\d.]+ \]            # [0, 1)
    )
    (?P<unit> (?<=\d) (?: \s? (?:[%‰]|°[CF]?) | [\p{Sc}′″] | [十百千万萬亿億]+
                        | [ ] (?:thousand|[mb]illion|trillion) \b ) )?
    | (?P<unspaced> UNSPACED [UNSPACED\p{M}]* )
    | -> | [<>=!]+ | \X
    """.replace("UNSPACED", _UNSPACED).replace("LETTER", _LETTER),
    regex.V1 | regex.VERBOSE,
)
# Most of a text is runs of plain words, which are far quicker to take whole.
_PLAIN_WORDS_OR_UNIT = regex.compile(
    r"(?P<plain> (?:[ ][A-Za-z]++ (?=[ ]))+ ) |" + _UNIT.pattern, _UNIT.flags
)
_SYMBOL = regex.compile(r"[\p{S}#%*@/\\--[`|]]", regex.V1)
_MAX_UNIT = 300  # In characters.
# ICU leaves Korean's particles and copula on their noun, and at times Japanese's.
_PARTICLES = regex.compile(
    r"(?:[은는이가을를의에와과도만로나랑께]|에서|에게|한테|으로|부터|까지|보다|처럼|마다|라고|라는"
    r"|[이였]다|이었다|이며|이고|입니다|였습니다|이었습니다|예요|이에요|[はがをにでとのもへや]){1,3}$"
)
_ARTICLES = ("a", "an", "the")
FUNCTION_WORDS = frozenset(
    "a an the and or but of to in on at by for from with as into than that which"  # noqa: SIM905
    " is are was were be been has have had it its this these their".split()
)

_CLOSER_OF = dict(zip("([{“‘«‹（「『【", ")]}”’»›）」』】", strict=True))
_CLOSER_OF |= {'"': '"', "'": "'", "``": "''", "„": "“"}
_BRACKETS = sorted({*_CLOSER_OF, *_CLOSER_OF.values()}, key=len, reverse=True)
_BRACKET = re.compile("|".join(map(re.escape, _BRACKETS)))
# With no partner, these are apostrophes or signs for feet.
_APOSTROPHES = ("'", "’", "‘")
# An excerpt grows by at most this many characters to take in a mark's partner.
_MAX_GROWTH = 40


def whole(text: str, start: int, end: int) -> Range:
    """Widens a non-empty excerpt to whole words and values, such as "j" to "-j"."""
    start = _unit_at(text, start)[0]
    unit_end = _unit_at(text, end - 1)[1]
    particles = _PARTICLES.search(text, end, unit_end)
    return start, particles.start() if particles else unit_end


def wording(text: str) -> tuple[str, ...]:
    """What two answers must share to be the same: all but case, punctuation and articles.

    A sign or a symbol is no punctuation, and an option's case counts.
    """
    terms: list[str] = []
    for match in _PLAIN_WORDS_OR_UNIT.finditer(text):
        if plain := match["plain"]:
            terms += plain.casefold().split()
        elif value := match["value"]:
            value = re.sub("[−–]", "-", value if value[0] == "-" else value.casefold())
            terms += ("".join(part.split()) for part in (value, match["unit"]) if part)
        elif match["unspaced"]:
            terms += _segmented(match[0])
        else:
            terms += _SYMBOL.findall(match[0])
    # An article is never last, as in "vitamin A".
    return (*(term for term in terms[:-1] if term not in _ARTICLES), *terms[-1:])


def only_function_words(text: str) -> bool:
    """Whether a text says nothing. In capitals it does: "A" is a grade, and "IT" a department."""
    return not text.isupper() and FUNCTION_WORDS.issuperset(wording(text))


def _unit_at(text: str, position: int) -> Range:
    """The word or value that holds a character."""
    # A value may hold spaces, so the search starts a few words back.
    scan_start = max(text.rfind(" ", 0, max(position - 20, 0)), position - _MAX_UNIT, 0)
    units = _UNIT.finditer(text, scan_start, position + _MAX_UNIT)
    unit = next(unit for unit in units if unit.end() > position)
    start = unit.start()
    for word in _segmented(unit[0]) if unit["unspaced"] else [unit[0]]:
        if start + len(word) > position:
            break
        start += len(word)
    return start, start + len(word)


def _segmented(run: str) -> list[str]:
    """The words of a run of Chinese, Japanese, Thai or the like, by ICU's dictionaries."""
    from icu4py.breakers import WordBreaker

    return list(WordBreaker(run, "und"))


class Brackets:
    """The paired marks of one text."""

    def __init__(self, text: str) -> None:
        self._text = text

    def balanced(self, start: int, end: int) -> Range:
        """Drops half a pair at the edge of an excerpt, and takes in a partner that is near.

        Any other mark stays, as in "1) soaking".
        """
        marks = self._unmatched(start, end)
        while marks and marks[0][0] == start:
            start = marks.pop(0)[1]
        while marks and marks[-1][1] == end:
            end = marks.pop()[0]
        for partner in filter(None, (self._partners.get(mark) for mark in marks)):
            if start - _MAX_GROWTH <= partner[0] and partner[1] <= end + _MAX_GROWTH:
                start = min(start, partner[0])
                end = max(end, partner[1])
        return start, end

    def _unmatched(self, start: int, end: int) -> list[Range]:
        """The marks in `start:end` that have no partner there."""
        unmatched = []
        for match in _BRACKET.finditer(self._text, start, end):
            partner = self._partners.get(match.span())
            is_inches = match[0] in '"”' and self._text[match.start() - 1 : match.start()].isdigit()
            if partner is None and (match[0] in _APOSTROPHES or is_inches):
                continue
            if partner is None or partner[0] < start or partner[1] > end:
                unmatched.append(match.span())
        return unmatched

    @functools.cached_property  # Most excerpts have no mark, and never need this.
    def _partners(self) -> dict[Range, Range]:
        """Maps the place of each mark that has a partner to that partner's place."""
        partners = {}
        waiting: dict[str, list[Range]] = {closer: [] for closer in _CLOSER_OF.values()}
        for match in _BRACKET.finditer(self._text):
            mark = match[0]
            before = self._text[match.start() - 1 : match.start()].strip()
            after = self._text[match.end() : match.end() + 1].strip()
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
