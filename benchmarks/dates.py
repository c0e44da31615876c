"""Which of two dated passages answers, and what dates that mean nothing change and cost."""

import json
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.support.harness import ASKER, DATA, Run, ratio, table
from rag_opensearch import Document, Rag
from rag_opensearch.evaluation.metrics import f1
from rag_opensearch.types import Retrieved

ARGUMENTS = DATA | {"--set": "squad2", "--questions": 100}
CASES = Path(__file__).with_name("dates_cases.jsonl")
DAYS = {"older": "2022-05-10", "newer": "2025-02-01"}


def outcome(rag: Rag, case: dict[str, Any], dated: bool) -> str:
    results = [
        [Document(name, case[name][1], case[name][0], updated=day if dated else None)]
        for name, day in DAYS.items()
    ]
    answer = rag.answer(rag.rank(case["question"], results))
    if len(cited := {quote.doc_id for quote in answer.citations}) != 1:
        return "both" if cited else "declined"
    return "right" if cited == {case["right"]} else "wrong"


def with_random_dates(found: Retrieved) -> Retrieved:
    days = (f"{2015 + zlib.crc32(hit.doc_id.encode()) % 10}-06-01" for hit in found.hits)
    hits = [replace(hit, updated=day) for hit, day in zip(found.hits, days, strict=True)]
    return replace(found, hits=hits)


def main(run: Run) -> None:
    cases = [json.loads(line) for line in CASES.read_text(encoding="utf-8").splitlines()]
    rag, rows, kinds = run.indexed(run.options.set), [], ("right", "wrong", "both", "declined")
    for right in DAYS:
        for dated in False, True:
            own = [case for case in cases if case["right"] == right]
            found = run.each((right, dated), lambda case, d=dated: outcome(rag, case, d), own)
            rows.append([right, dated, len(own), *map(found.count, kinds)])
    table(["Right passage", "Dated", "Cases", "Right", "Wrong", "Both", "Declined"], rows)

    asked = run.questions(run.options.questions, run.options.set)
    methods = {
        "undated": lambda found: rag.answer(found).text,
        "dated": lambda found: rag.answer(with_random_dates(found)).text,
    }
    texts, seconds = run.interleaved(
        "random", methods, [rag.retrieve(q.text, ASKER) for q in asked]
    )
    changed = sum(a != b for a, b in zip(*texts.values(), strict=True))
    scores = [
        f"{100 * sum(f1(t, q.answers) for t, q in zip(each, asked, strict=True)) / len(asked):.1f}"
        for each in texts.values()
    ]
    table(
        ["Questions", "Answers changed", "F1 undated", "F1 dated", "Time, dated over undated"],
        [[len(asked), changed, *scores, ratio(seconds["dated"], seconds["undated"])]],
    )
