"""Spells a cell's value as a spreadsheet shows it, by its number format (ECMA-376, 18.8.31)."""

import datetime
import decimal
import fractions
import re
from typing import Any

# What openpyxl calls three built-in formats. The dates would follow the viewer's own settings.
_BUILT_IN = {
    "mm-dd-yy": "yyyy-mm-dd",
    "m/d/yy h:mm": "yyyy-mm-dd hh:mm",
    r'_("$"* #,##0.00_)_("$"* \(#,##0.00\)_("$"* "-"??_)_(@_)': "$#,##0.00;$(#,##0.00);$-",
}
_LITERAL = r'"[^"]*"|[\\_*].|\[[^\]]*\]'
_SECTION = re.compile(rf"(?:^|;)((?:{_LITERAL}|[^;])*)")
_TOKEN = re.compile(rf"{_LITERAL}|general|am/pm|(?<=s)\.0+|e[+-]|y+|m+|d+|h+|s+|.", re.IGNORECASE)
_CONDITION = re.compile(r"\[([<=>]+)(-?\d+\.?\d*)\]")
_DIGITS = ("0", "#", "?")


def shown(value: Any, number_format: str) -> str:
    """Returns the text of a number, a date or a time. Names and separators are English."""
    sections = _SECTION.findall(_BUILT_IN.get(number_format, number_format))
    if not isinstance(value, int | float):
        return _date(value, _TOKEN.findall(sections[0])).strip()
    # Unless they state their conditions, sections are for positive numbers, negative ones and 0.
    usual_signs = [">" if len(sections) > 2 else ">=", "<", "<=>"]
    for index, section in enumerate(sections[:3]):
        stated = _CONDITION.search(section)
        signs, bound = (stated[1], float(stated[2])) if stated else (usual_signs[index], 0)
        if ("<" if value < bound else ">" if value > bound else "=") in signs:
            break
    sign = "-" if value < 0 and (index != 1 or _CONDITION.search(number_format)) else ""
    return sign + _number(abs(value), _TOKEN.findall(section)).strip()


def _literal(token: str) -> str:
    """Returns what a token prints as it stands. Padding and colours print nothing."""
    if token.startswith("[$"):  # A currency with its locale, as in [$€-407].
        return token[2:-1].partition("-")[0]
    return "" if token[0] in "_*[" else token.strip('"').removeprefix("\\")


def _number(value: float, tokens: list[str]) -> str:
    pattern = "".join(token for token in tokens if token[0] not in '"\\_*[').upper()
    number = decimal.Decimal(str(value) if isinstance(value, int) else f"{value:.15g}")
    number *= 100 ** pattern.count("%")
    slots = [index for index, token in enumerate(tokens) if token in _DIGITS]
    if not slots:  # Text, or the format "General".
        values = dict.fromkeys(["general", "@"], f"{number:f}")
        return "".join(values.get(token.lower(), _literal(token)) for token in tokens)
    if fraction := re.search(r"\?/(\?+|\d+)", pattern):
        return _fraction(value, fraction[1], is_mixed=" " in pattern.strip())
    decimals = "".join(re.findall(r"\.([0#?]*)", pattern)[:1])
    if "E+" in pattern or "E-" in pattern:
        return f"{float(number):.{len(decimals)}E}"

    number /= 1000 ** len("".join(re.findall(r"[0#?](,+)(?![,0#?])", pattern)))
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        whole, _, part = f"{number:.{len(decimals)}f}".partition(".")
    whole_slots = slots[: len(slots) - len(decimals)]
    whole = whole.lstrip("0").zfill(sum(tokens[slot] == "0" for slot in whole_slots))
    if whole and re.search(r"[0#?],+[0#?]", pattern):
        whole = f"{int(whole):,}"
    part = part.rstrip("0").ljust(decimals.count("0"), "0")
    pieces = ["" if token in (",", *_DIGITS) else _literal(token) for token in tokens]
    # Digits fill their slots from the right, as in 000-0000, and the first slot takes the rest.
    for slot in reversed(whole_slots[1:]):
        pieces[slot] = whole[-1:]
        whole = whole[:-1]
    pieces[whole_slots[0] if whole_slots else tokens.index(".")] = whole + "." * (not whole_slots)
    pieces[slots[-1]] += part
    return "".join(pieces)


def _fraction(value: float, denominator: str, is_mixed: bool) -> str:
    """`denominator` is a number, or a "?" for each digit that it may have."""
    nearest = fractions.Fraction(value).limit_denominator(10 ** len(denominator) - 1)
    below = int(denominator) if denominator.isdigit() else nearest.denominator
    whole, above = divmod(round(value * below), below) if is_mixed else (0, round(value * below))
    return f"{whole or ''} {above}/{below}" if above else str(whole)


def _date(value: datetime.date | datetime.time | datetime.timedelta, tokens: list[str]) -> str:
    day_zero = datetime.datetime(1899, 12, 30)
    if isinstance(value, datetime.timedelta):
        value = day_zero + value
    elif isinstance(value, datetime.time):
        value = datetime.datetime.combine(day_zero, value)
    moment = datetime.datetime.fromisoformat(value.isoformat())
    seconds = round((moment - day_zero).total_seconds())
    codes = [token.lower() for token in tokens]
    spellings = {"yy": "%y", "yyyy": "%Y", "mm": "%m", "mmm": "%b", "mmmm": "%B", "am/pm": "%p"}
    spellings |= {"dd": "%d", "ddd": "%a", "dddd": "%A", "ss": "%S"}
    spellings["hh"] = "%I" if "am/pm" in codes else "%H"
    units = "".join(code.lstrip("[")[0] if re.match(r"\[?[ymdhs]", code) else " " for code in codes)
    pieces = []
    for index, code in enumerate(codes):
        spelling = spellings.get(code * 2 if len(code) == 1 else code)
        is_time = units[:index].rstrip().endswith("h") or units[index + 1 :].lstrip()[:1] == "s"
        if code in ("m", "mm") and is_time:
            spelling = "%M"
        if spelling:
            pieces.append(moment.strftime(spelling).removeprefix("0" if len(code) == 1 else ""))
        elif re.fullmatch(r"\[(h+|m+|s+)\]", code):  # Elapsed time.
            elapsed = seconds // {"h": 3600, "m": 60, "s": 1}[code[1]]
            pieces.append(str(elapsed).zfill(len(code) - 2))
        elif code.startswith(".0"):
            pieces.append(f"{moment:.%f}"[: len(code)])
        else:
            pieces.append(_literal(tokens[index]))
    return "".join(pieces)
