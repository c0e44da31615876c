"""A chat model's checked answers on handbook, against the same model with one plain prompt.

--groups compares sizes of group, with and without log-probabilities, leaving out facts.
"""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from textwrap import indent
from typing import Any
from unittest.mock import patch

from benchmarks.support.harness import ASKER, DATA, SHOW, Run, percent, rate, ratio, table
from benchmarks.support.replies import SERVER, Saved, saved_replies
from rag_opensearch import Decoding, Rag
from rag_opensearch.evaluation import Question
from rag_opensearch.evaluation.metrics import paired_difference
from rag_opensearch.evaluation.needs import is_useful
from rag_opensearch.generation import attempt
from rag_opensearch.generation.forms import kind_of
from rag_opensearch.generation.support import supported
from rag_opensearch.text import without_markup

ARGUMENTS = (
    DATA
    | {"--answerable": 36, "--unanswerable": 16, "--split": "dev"}
    | {"--groups": {"type": int, "nargs": "+", "default": []}}
    | SERVER
    | SHOW
)
PLAIN = "One plain prompt"
PASSAGES = 3
INSTRUCTION = (
    "Answer the question briefly from the context. If it has no answer, say you don't know."
)
REFUSAL = re.compile(
    r"do(es)?(n't| not) (know|have (enough )?information|mention|provide|specify|say|contain)"
    r"|no (specific )?(information|mention|answer)|not (mentioned|specified|provided)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Given:
    text: str | None
    is_written: bool = False
    searches: int = 0
    checking: float = 0.0
    writing: float = 0.0


def plain(rag: Rag, saved: Saved, question: Question) -> Given:
    hits = rag.retrieve(question.text, ASKER).hits[:PASSAGES]
    context = "\n\n".join(f"{hit.context}\n{without_markup(hit.text)}" for hit in hits)
    said = saved.reply(f"{INSTRUCTION}\n\nContext:\n{context}\n\nQuestion: {question.text}", 256)
    return Given(None if REFUSAL.search(said) else said)


def ours(rag: Rag, saved: Saved, decoding: Decoding, question: Question) -> Given:
    checks, searches, before = [], [], saved.seconds

    def timed(*arguments: Any) -> Iterator[Any]:
        began = time.perf_counter()
        quotes = yield from supported(*arguments)
        checks.append((bool(quotes), time.perf_counter() - began))
        return quotes

    with patch.object(attempt, "supported", timed):
        found = rag.retrieve(question.text, ASKER)
        answer = rag.answer(found, decoding=decoding, on_search=searches.append)
    kept, seconds = (sum(each[part] for each in checks) for part in (0, 1))
    return Given(answer.text, bool(kept), len(searches), seconds, saved.seconds - before)


def main(run: Run) -> None:
    options = run.options
    every = run.questions(None, "handbook", options.split)
    every = [each for each in every if not options.groups or kind_of(each.text) != "fact"]
    asked = [each for each in every if each.answers][: options.answerable]
    asked += [each for each in every if not each.answers][: options.unanswerable]
    with saved_replies(run) as saved:
        rag = run.indexed("handbook", endpoint=saved.endpoint())
        rag.load()
        methods = {"Ours": partial(ours, rag, saved, Decoding()), PLAIN: partial(plain, rag, saved)}
        if options.groups:
            voting = run.indexed("handbook", endpoint=saved.endpoint(logprobs=False))
            methods = {
                f"Groups of {size}{name}": partial(ours, one, saved, Decoding(group_size=size))
                for size in options.groups
                for name, one in (("", rag), (", no log-probabilities", voting))
            }
        rows = run.each("answers", lambda q: {n: one(q) for n, one in methods.items()}, asked)

    for question, row in zip(asked, rows, strict=True) if options.show else ():
        print(f"\n{question.kind}: {question.text}\n  Needs: {question.needs}")
        for name, given in row.items():
            is_right = question.answers and is_useful(given.text, question.needs, question.kind)
            mark = "useful" if is_right else "not"
            print(f"  {name}, {mark}:\n{indent(given.text or 'Declined', '    ')}")

    useful, lines = {}, []
    for name in methods:
        own = [(question, row[name]) for question, row in zip(asked, rows, strict=True)]
        answerable = [(q, given) for q, given in own if q.answers]
        useful[name] = [is_useful(given.text, q.needs, q.kind) for q, given in answerable]
        answered = [given.text is not None for q, given in own if not q.answers]
        timed = [(given.checking, given.writing) for _, given in own if given.writing]
        lines.append(
            [
                name,
                rate(useful[name]),
                sum(given.text is None for _, given in answerable),
                f"{sum(answered)} of {len(answered)}",
                sum(given.is_written for _, given in own),
                sum(given.searches for _, given in own),
                f"{sum(seconds for _, seconds in timed):.0f}",
                ratio(*zip(*timed, strict=True)) if timed else "",
            ]
        )
    header = ["Declined", "Unanswerable answered", "In its own words", "Fresh searches"]
    size = len(next(iter(useful.values())))
    table(["Method", f"Useful, of {size}", *header, "Writing, s", "Checking over writing"], lines)
    if PLAIN in useful:
        print(f"\nUseful, ours less plain: {percent(paired_difference(*useful.values()))}")
