"""A cell's value as text, by its Excel number format (ECMA-376, part 1, 18.8.31).

`shown` is what people read. `plain` is what ids, permissions and filters match: it keeps a format's
scale, words and leading zeros, but is never rounded, grouped or given a currency's sign.
"""

import calendar
import math
import operator
import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Final

from xlrd.formatting import std_format_strings

# The East Asian ones are dates or times that differ by language, which a file does not name.
BUILT_IN: Final[dict[int, str]] = std_format_strings | dict.fromkeys(
    (*range(27, 37), *range(50, 59)), "[<1]h:mm;yyyy-mm-dd"
)
DAY_ZERO: Final = datetime(1899, 12, 30)

# Excel keeps this many digits. Any after them are noise.
_DIGITS: Final = 15
_ROUNDING: Final = Context(prec=400, rounding=ROUND_HALF_UP)
_TOKEN: Final = re.compile(
    r'"[^"]*"|\[[^\]]*\]|[\\_*].|General|E[-+]|AM/PM|A/P|y+|m+|d+|h+|s+(?:\.0+)?|e+|g+|.', re.I
)
_CONDITION: Final = re.compile(r"\[(<>|[<>]=?|=) *(-?\d+(?:\.\d+)?)\]")
_COMPARISONS: Final = {
    "<": operator.lt, "<=": operator.le, "=": operator.eq,
    ">": operator.gt, ">=": operator.ge, "<>": operator.ne,
}  # fmt: skip
_COLOUR: Final = re.compile(r"\[(?!white)[a-z]{3,} ?\d*\]", re.IGNORECASE)
_DASHES: Final = r"\-\u2010-\u2015"
_SECONDS: Final = {"h": 3600, "m": 60, "s": 1}
_NUMERIC_DATE: Final = re.compile(
    r"(?<![\d:])(?<!\w[-/.])\d+(?:(?:[-/. ]{1,2}\d+){2}|[-/.]\d+)\.?(?![\d:])"
)


@dataclass(frozen=True)
class _Section:
    """A format's part for positive numbers, negative ones, zero or text, or for a condition."""

    tokens: tuple[str, ...]

    @cached_property
    def shape(self) -> str:
        """A character for each token: @ for the value as it is, and ~ for most of several."""
        known = {"general": "@", "e+": "^", "e-": "^"}
        return "".join(known.get(t.lower(), "~" if t[1:] else t) for t in self.tokens)

    @cached_property
    def literals(self) -> list[str]:
        return [*map(_literal, self.tokens)]

    @cached_property
    def digits(self) -> list[int]:
        return [at for at, mark in enumerate(self.shape) if mark in "0#?@"]

    @cached_property
    def is_date(self) -> bool:
        return not self.digits and any(re.match(r"\[?[ymdhs](?!a)", t, re.I) for t in self.tokens)

    @cached_property
    def condition(self) -> re.Match[str] | None:
        return next(filter(None, map(_CONDITION.fullmatch, self.tokens)), None)

    @cached_property
    def power(self) -> int:
        """Of ten, by which the number is multiplied. A comma that no digit follows divides it."""
        commas = re.findall(r"(?<=[0#?.]),++(?![0#?])", self.shape.replace("~", ""))
        return 2 * self.shape.count("%") - 3 * sum(map(len, commas))

    @cached_property
    def units(self) -> tuple[str, str]:
        """The words and signs before and after the number, but no brackets or currency's sign."""
        start, stop = (self.digits[0], self.digits[-1] + 1) if self.digits else (None, None)
        return _unit(self.tokens[:start]), _unit(self.tokens[stop:])


def plain(value: object, code: str = "") -> str:
    match value:
        case bool():
            return str(value).upper()
        case int() | float():
            return _plain_number(value, code) if code else _general(value)
        case datetime():
            rounded = value + timedelta(milliseconds=500)
            return f"{rounded.date()} {_clock(rounded)}".removesuffix(" 00:00")
        case time():
            return _clock(datetime.combine(date.min, value) + timedelta(milliseconds=500))
        case timedelta():
            return "-" * (value < timedelta()) + _dated(abs(value), _sections("[h]:mm:ss")[0])
    return str(value)


def shown(value: object, code: str, day_zero: datetime = DAY_ZERO) -> str:
    """`day_zero` is where the workbook's dates count from."""
    sections = _sections(code)
    if isinstance(value, str | bool):
        if len(sections) < 4 and "@" not in sections[-1].tokens:
            return plain(value)
        if "@" not in sections[-1].shape:
            return ""
        parts = zip(sections[-1].shape, sections[-1].literals, strict=True)
        return "".join(plain(value) if mark == "@" else text for mark, text in parts).strip(" \t")
    if isinstance(value, int | float):
        section = _section_for(value, code)
        if not section.is_date and math.isfinite(value):
            # A section of their own gives negative numbers their sign, or none.
            signed = value < 0 and section is sections[0] and not section.condition
            text = _number(abs(value), section)
            return "-" * bool(signed and re.search("[1-9]", text)) + text
        if not 0 <= value < (datetime.max - day_zero).days:
            return plain(value)
        value = day_zero + timedelta(value) if value >= 1 else timedelta(value)
    else:
        section = _section_for(1 - isinstance(value, time), code)
    # A formula that copies an empty date gives 0, which is no day.
    if isinstance(value, time | timedelta) and any(t[0] in "ydYD" for t in section.tokens):
        return plain(value)
    if isinstance(value, date | time | timedelta) and section.is_date:
        is_negative = isinstance(value, timedelta) and value < timedelta()
        return "-" * is_negative + _dated(_since_zero(value), section)
    return plain(value) if section.digits else "".join(section.literals).strip()


def clarified(text: str, value: object, plainly: str) -> str:
    """Shown text, mended where it misleads away from its sheet. Empty if it is only a mask."""
    if isinstance(value, str):
        return text
    if text and value == 0 and re.fullmatch(rf"\W*[{_DASHES}]\W*", text):
        return plainly
    if not re.search(rf"[^{_DASHES}*•●#.\s]", text):
        return ""
    if isinstance(value, date):
        # "Mar-25" would be taken for the 25th.
        if value.day != value.year % 100 and re.fullmatch(rf"\D{{4,}}{value:%y}", text):
            return f"{text[:-2]}{value.year}"
        return _NUMERIC_DATE.sub(lambda figures: _unambiguous(figures[0], value), text)
    # Only a colour may tell that it is negative.
    is_unsigned = re.search("[1-9]", text) and not re.search(r"^\D*[-\u2212(]|-\D?$|\dCR| Cr", text)
    return f"-{text}" if isinstance(value, int | float) and value < 0 and is_unsigned else text


def has_colour(value: object, code: str) -> bool:
    """True if the format gives this value a colour, as `[Red]0` does."""
    section = _section_for(value, code) if isinstance(value, int | float) else _sections(code)[-1]
    return any(map(_COLOUR.fullmatch, section.tokens)) and (
        not isinstance(value, str) or "@" in code
    )


@lru_cache(1024)
def _sections(code: str) -> list[_Section]:
    parts: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            parts.append([])
        else:
            parts[-1].append(token)
    # A colour alone shows the number as it is.
    if len(parts) == 1 and all(map(_COLOUR.fullmatch, parts[0])):
        parts[0].append("General")
    return [_Section(tuple(tokens)) for tokens in parts]


def _section_for(value: float, code: str) -> _Section:
    sections = _sections(code)[:3]
    if len(sections) > 1 and "@" in sections[-1].tokens:
        sections.pop()
    if not any(section.condition for section in sections):
        index = 1 if value < 0 else 2 if value == 0 else 0
        return sections[index if index < len(sections) else 0]
    for section in sections:
        if not (rule := section.condition) or _COMPARISONS[rule[1]](value, float(rule[2])):
            return section
    return _sections("")[0]


def _literal(token: str) -> str:
    if currency := re.match(r"\[\$([^-\]]*)", token):
        return currency[1]
    blanks = {"[": "", "_": "", "*": "\t"}
    return blanks.get(token[0], token[1:] if token[0] == "\\" else token.strip('"'))


def _unit(tokens: tuple[str, ...]) -> str:
    text = "".join(t.removeprefix("\\").strip('"') for t in tokens if t[0] not in "[_*,.")
    return text.strip("()").lstrip("-+") if re.search(r"[^\W\d_]|[%‰°]", text) else ""


def _general(value: float) -> str:
    text = f"{value + 0:.{_DIGITS}G}"
    return f"{Decimal(text):f}" if 1e-9 <= abs(value) < 1 else text


def _plain_number(value: float, code: str) -> str:
    section = _section_for(value, code)
    # A zero that is shown as a dash is still in the unit of the others.
    if not (section.digits or section.units[0] or _CONDITION.search(code)):
        section = _sections(code)[0]
    before, after = section.units
    if not section.digits:
        return (not section.is_date and before.strip()) or _general(value)
    body = section.shape[section.digits[0] : section.digits[-1] + 1]
    scaled = _general(float(Decimal(value).scaleb(section.power)))
    return f"{before}{scaled.zfill(0 if body.strip('0') else len(body))}{after}".strip()


def _number(value: float, section: _Section) -> str:
    shape, out = section.shape, section.literals.copy()
    size = Decimal(f"{value:.{_DIGITS}G}").scaleb(section.power)
    if "@" in shape:
        out[shape.index("@")] = _general(float(size))
    elif parts := re.search(r"([0#?,]+[^0#?]+)?[0#?]+/([1-9]\d*|[0#?]+)", shape):
        out[parts.start() : parts.end()] = [_fraction(size, parts[2], bool(parts[1]))]
    elif parts := re.search(r"([0#?]+)\.?([0#?]*)\^([0#?]+)", shape):
        rounded = Context(len(parts[2]) + 1, ROUND_HALF_UP).plus(size)
        power = rounded.adjusted() // (step := len(parts[1])) * step if size else 0
        out[parts.start(3) - 1 : parts.end()] = [f"E{power:+0{len(parts[3]) + 1}}"]
        _place_digits(size.scaleb(-power), shape[: parts.end(2)], out)
    elif section.digits:
        _place_digits(size, shape, out)
    # A tab is what fills the cell's width. It parts a word from the number, but no sign.
    return " ".join(re.sub(r"(?<![^\W\d])\t", "", "".join(out)).split())


def _place_digits(size: Decimal, shape: str, out: list[str]) -> None:
    """Write the digits over their placeholders in `out`."""
    places = [at for at, mark in enumerate(shape) if mark in "0#?"]
    point = shape.find(".", max(places[0] - 1, 0), places[-1] + 2) % (len(shape) + 1)
    left, right = [at for at in places if at < point], [at for at in places if at > point]
    rounded = _ROUNDING.quantize(size, Decimal(10) ** -len(right))
    whole, _, decimals = f"{rounded:f}".partition(".")
    decimals = decimals.rstrip("0").ljust(shape[point:].count("0"), "0")
    # Excel would write ".5", which is too easily read as 5.
    whole = whole.lstrip("0").zfill(max(shape[:point].count("0"), bool(decimals)))
    if re.search("[0#?],+[0#?]", shape):
        whole, left = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole), left[:1]
    for at in range(places[0], len(shape)):
        out[at] = "" if shape[at] in "0#?," else out[at]
    for at in reversed(left):
        whole, out[at] = ("", whole) if at == left[0] else (whole[:-1], whole[-1:])
    if point < len(shape):
        out[point] = whole + "." * bool(decimals)
    for at, digit in zip(right, decimals, strict=False):
        out[at] = digit


def _fraction(size: Decimal, below: str, is_mixed: bool) -> str:
    is_fixed = below[0] not in "0#?"
    nearest = Fraction(size).limit_denominator(10 ** len(below) - 1)
    denominator = int(below) if is_fixed else nearest.denominator
    numerator = int(_ROUNDING.to_integral_value(size * denominator))
    whole, rest = divmod(numerator, denominator) if is_mixed else (0, numerator)
    return f"{whole or ''} {rest}/{denominator}".strip() if rest else str(whole)


def _clock(value: datetime) -> str:
    return value.time().isoformat("seconds" if value.second else "minutes")


def _since_zero(value: date | time | timedelta) -> timedelta:
    if isinstance(value, timedelta):
        return abs(value)
    if isinstance(value, time):
        return datetime.combine(DAY_ZERO, value) - DAY_ZERO
    return (value if isinstance(value, datetime) else datetime.combine(value, time())) - DAY_ZERO


def _dated(since: timedelta, section: _Section) -> str:
    codes = [token.lower() for token in section.tokens]
    decimals = max((code.count("0") for code in codes if code[0] == "s"), default=0)
    since += timedelta(seconds=0.5 / 10**decimals)
    at, is_12 = DAY_ZERO + since, "am/pm" in codes or "a/p" in codes
    month, day = calendar.month_name[at.month], calendar.day_name[at.weekday()]
    fields = [n for n, code in enumerate(codes) if re.fullmatch(r"\[?[ymdhs]+[].0]*", code)]
    kinds = " " + "".join(codes[n].lstrip("[")[0] for n in fields) + " "
    out = section.literals.copy()
    for before, kind, after, n in zip(kinds, kinds[1:], kinds[2:], fields, strict=False):
        width = len(codes[n].strip("[].0"))
        if codes[n][0] == "[":
            out[n] = f"{int(since.total_seconds()) // _SECONDS[kind]:0{width}}"
        elif kind == "y":
            out[n] = f"{at.year}"[-2 if width < 3 else 0 :]
        elif kind in "md" and width > 2:
            out[n] = (month if kind == "m" else day)[: 3 if width == 3 else None]
        else:
            number = {
                "d": at.day,
                "h": (at.hour - 1) % 12 + 1 if is_12 else at.hour,
                "m": at.minute if before == "h" or after == "s" else at.month,
                "s": at.second,
            }[kind]
            part = f".{at.microsecond:06}"[: decimals + 1] if "." in codes[n] else ""
            out[n] = f"{number:0{width}}{part}"
    # g and e are an era and its year.
    others = {"am/pm": "AP"[at.hour > 11] + "M", "a/p": "AP"[at.hour > 11], "e": f"{at.year}"}
    others |= {"ee": others["e"], "g": "", "gg": "", "ggg": ""}
    # German Excel saves "4. März" with a slash for its dot.
    return re.sub(r"(?<=\d)/ ", ". ", " ".join("".join(map(others.get, codes, out)).split()))


def _unambiguous(figures: str, day: date) -> str:
    """03/04/25 in ISO's order, with no part that it lacks."""
    parts, year = sorted(int(n) % 100 for n in re.findall(r"\d+", figures)), day.year % 100
    readings = [
        text
        for text, held in [
            (f"{day:%Y-%m-%d}", [year, day.month, day.day]),
            (f"{day:%Y-%m}", [year, day.month]),
            (f"{day.day} {day:%b}", [day.month, day.day]),
        ]
        if parts == sorted(held)
    ]
    return readings[0] if len(readings) == 1 else figures
