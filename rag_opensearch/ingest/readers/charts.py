"""The figures that an Office chart draws."""

import re
from datetime import date, timedelta
from typing import Final

from pptx.oxml.ns import qn
from pptx.oxml.xmlchemy import BaseOxmlElement as Element

from rag_opensearch.ingest.readers.blocks import Block, Paragraph

_DAY_ZERO: Final = date(1899, 12, 30)
_DAY_ZERO_1904: Final = date(1904, 1, 1)
# Quoted and escaped text, colours and currencies say nothing of the number's kind.
_LITERAL: Final = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]')


def blocks(chart: Element) -> list[Block]:
    """Its titles, then a line for each category."""
    from_1904 = any(e.get("val", "1") in ("1", "true") for e in chart.iter(qn("c:date1904")))
    day_zero = _DAY_ZERO_1904 if from_1904 else _DAY_ZERO
    rows: dict[tuple[int, str], list[str]] = {}
    for series in chart.iter(qn("c:ser")):
        name = " ".join(each.text or "" for each in series.iterfind("{*}tx//{*}v"))
        categories = _categories(series, day_zero)
        for values in series.iterchildren(qn("c:val"), qn("c:yVal")):
            for index, figure in _points(values, day_zero).items():
                row = rows.setdefault((index, categories.get(index, "")), [])
                row.append(f"{name}: {figure}" if name else figure)
    titles = (
        " ".join("".join(t.text or "" for t in p.iter(qn("a:t"))) for p in title.iter(qn("a:p")))
        for title in chart.iter(qn("c:title"))
    )
    lines = ("; ".join(filter(None, [category, *row])) for (_, category), row in rows.items())
    return [Paragraph(text) for text in (*titles, *lines) if text.strip()]


def _categories(series: Element, day_zero: date) -> dict[int, str]:
    axis = next(series.iterchildren(qn("c:cat"), qn("c:xVal")), None)
    if axis is None:
        return {}
    names, *groups = (_points(each, day_zero) for each in [*axis.iter(qn("c:lvl"))] or [axis])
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
        for point in holder.iter(qn("c:pt"))
        if (text := point.findtext(qn("c:v")))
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
