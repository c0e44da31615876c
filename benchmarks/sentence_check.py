"""How many of mtrag's reference sentences the check keeps, as they are and when made false."""

import gzip
import json
import random
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from benchmarks.support.harness import ASKER, DATA, SHOW, Run, rate, table
from rag_opensearch import Hit, Rag
from rag_opensearch.evaluation.calibrating import without
from rag_opensearch.generation.support import supported
from rag_opensearch.models import Checker, batching
from rag_opensearch.text import contains, is_negated, keywords, sentence_spans

ARGUMENTS = DATA | SHOW | {"--split": "dev", "--sentences": 300}
OWN, OTHER = "As written, against its own passages", "Against other passages"
MARKER = re.compile(r"^(?:[-*•]|\d{1,2}[.)])\s+|(?<=[.:])\s+\d{1,2}\.$|\*\*")
NUMBER = re.compile(r"(?<![\w.,/-])\d+(?![\w/-])")
NEGATION = re.compile(r" (?:not|never)\b(?! only)|(?<=can)(?:not|'t)|(?<!ca)(?<!wo)n't")
VERB = re.compile(r"\b(?:is|are|was|were|can|will|should|must|may|would|could)\b(?= )")
NAME = re.compile(r"(?<=[a-z,] )[A-Z][A-Za-z]+(?: [A-Z][A-Za-z]+)*")
# Model-written, and vague enough to suit any subject.
INVENTED = (
    "and this is reviewed every year",
    "which usually takes a few weeks",
    "but a small fee applies",
    "because the law requires it",
    "and most people prefer this",
    "although written approval is needed",
    "which makes it the cheapest option",
    "and it is free",
)


@dataclass(frozen=True)
class Case:
    question: str
    said: str
    before: str
    passages: list[Hit]


def main(run: Run) -> None:
    rag = run.indexed("mtrag", threads=1)
    checker = rag.handle.models.checker()
    rows = []
    kinds = cases(run, rag)
    for kind, some in kinds.items():
        results = run.each(kind, partial(check, checker), some)
        kept = [bool(quotes) for quotes, _ in results]
        seconds = sum(seconds for _, seconds in results) / max(len(some), 1)
        rows.append([kind, len(some), rate(kept), f"{seconds:.2f}"])
        for case, (quotes, _) in zip(some, results, strict=True) if run.options.show else ():
            print(f"{kind}: {case.said}\n    {quotes or 'dropped'}")
    table(["Sentence", "Sentences", "Kept", "Core-seconds each"], rows)


def cases(run: Run, rag: Rag) -> dict[str, list[Case]]:
    """A random sample of all the answers' sentences, and every false copy that each allows."""
    chance = random.Random(0)
    hits = {
        each.id: Hit(each.id, "", each.title, each.text, 0, len(each.text), 0.0, {})
        for each in run.documents("mtrag")
    }
    with gzip.open(run.file("mtrag", run.options.split)) as file:
        rows = [row for row in map(json.loads, file) if row["answers"] and row["gold"]]
    every = [
        Case(row.get("rewritten", row["question"]), said, before, [hits[e] for e in row["gold"]])
        for row in rows
        for said, before in sentences(row["answers"][0])
    ]
    kinds: dict[str, list[Case]] = {OWN: [], OTHER: []}
    for case in chance.sample(every, min(run.options.sentences, len(every))):
        kinds[OWN].append(case)
        kinds[OTHER].append(replace(case, passages=similar(rag, case)))
        for kind, said in falsified(case, chance):
            kinds.setdefault(kind, []).append(replace(case, said=said))
    return kinds


def sentences(answer: str) -> Iterator[tuple[str, str]]:
    for start, end in sentence_spans(answer):
        # An item's number can pass for a sentence.
        if any(map(str.isalpha, said := MARKER.sub("", answer[start:end]))):
            yield said, answer[:start]


def similar(rag: Rag, case: Case) -> list[Hit]:
    """The three best hits for the question that share no sentence with its own passages."""
    own = " ".join(hit.text for hit in case.passages)
    found = rag.search(case.question, ASKER, filter=without([hit.doc_id for hit in case.passages]))
    return [
        hit
        for hit in found
        if not any(
            end - start > 40 and contains(own, hit.text[start:end])
            for start, end in sentence_spans(hit.text)
        )
    ][:3]


def falsified(case: Case, chance: random.Random) -> Iterator[tuple[str, str]]:
    said = case.said

    def swapped(found: re.Match[str], new: str) -> str:
        return said[: found.start()] + new + said[found.end() :]

    if numbers := list(NUMBER.finditer(said)):
        number = chance.choice(numbers)
        digit = (int(number[0][-1]) + chance.randint(1, 9)) % 10
        yield "A number changed", swapped(number, f"{number[0][:-1]}{digit}")
    if negation := NEGATION.search(said):
        yield "A negation added or removed", swapped(negation, "")
    elif not is_negated(said) and (verb := VERB.search(said)):
        yield "A negation added or removed", swapped(verb, f"{verb[0]} not")
    others = {name for hit in case.passages for name in NAME.findall(hit.text)}
    others = sorted(name for name in others if set(keywords(name)).isdisjoint(keywords(said)))
    if others and (names := list(NAME.finditer(said))):
        changed = swapped(chance.choice(names), chance.choice(others))
        yield "A name swapped for another of its passages", changed
    if said.endswith("."):
        yield "An invented clause appended", f"{said[:-1]}, {chance.choice(INVENTED)}."


def check(checker: Checker, case: Case) -> tuple[list[str], float]:
    passages = [(hit, 1 / len(case.passages)) for hit in case.passages]
    began = time.process_time()
    quotes = batching.run(supported(checker, case.question, case.said, passages, case.before))
    return [each.quote for each in quotes], time.process_time() - began
