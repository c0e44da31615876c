"""The titles and figures of a chart in a Word or PowerPoint file."""

import re
from datetime import date, timedelta
from typing import Final

from lxml.etree import _Element as Element

_DAY_ZERO: Final = date(1899, 12, 30)
_DAY_ZERO_1904: Final = date(1904, 1, 1)
# Quoted and escaped text, colours and currencies say nothing of the number's kind.
_LITERAL: Final = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]')


def chart_lines(chart: Element) -> list[str]:
    """A chart's titles, then a line of figures for each category."""
    from_1904 = any(e.get("val", "1") in ("1", "true") for e in chart.iter("{*}date1904"))
    day_zero = _DAY_ZERO_1904 if from_1904 else _DAY_ZERO
    rows: dict[tuple[int, str], list[str]] = {}
    for series in chart.iter("{*}ser"):
        name = " ".join(each.text or "" for each in series.iterfind("{*}tx//{*}v"))
        categories = _categories(series, day_zero)
        for values in series.iterchildren("{*}val", "{*}yVal"):
            for index, figure in _points(values, day_zero).items():
                row = rows.setdefault((index, categories.get(index, "")), [])
                row.append(f"{name}: {figure}" if name else figure)
    titles = (
        " ".join("".join(t.text or "" for t in p.iter("{*}t")) for p in title.iter("{*}p"))
        for title in chart.iter("{*}title")
    )
    lines = ("; ".join(filter(None, [category, *row])) for (_, category), row in rows.items())
    return [text for text in (*titles, *lines) if text.strip()]


def _categories(series: Element, day_zero: date) -> dict[int, str]:
    axis = next(series.iterchildren("{*}cat", "{*}xVal"), None)
    if axis is None:
        return {}
    names, *groups = (_points(each, day_zero) for each in [*axis.iter("{*}lvl")] or [axis])
    # An outer level, such as years over quarters, names only the first point of each group.
    for group in groups:
        outer = ""
        for index in sorted(names):
            outer = group.get(index, outer)
            names[index] = f"{outer} {names[index]}"
    return names


def _points(holder: Element, day_zero: date) -> dict[int, str]:
    form = _LITERAL.sub("", holder.findtext(".//{*}formatCode") or "").lower()
    return {
        int(point.get("idx")): _shown(text, form, day_zero)
        for point in holder.iter("{*}pt")
        if (text := point.findtext("{*}v"))
    }


def _shown(text: str, form: str, day_zero: date) -> str:
    if not form:
        return text
    try:
        number = float(text)
        if re.search("yy|d|mmm", form) and form != "standard":
            return (day_zero + timedelta(number)).isoformat()
    except (ValueError, OverflowError):
        return text
    return f"{number * 100:.12g}%" if "%" in form else f"{number:.15g}"
