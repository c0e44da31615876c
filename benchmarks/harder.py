"""Whether fusion, a second hop and rewriting a follow-up win against doing without, on nq dev."""

import re
from collections.abc import Sequence
from functools import partial

from benchmarks.support.harness import ASKER, DATA, Run, rate, table
from rag_opensearch import Decoding, Rag, Turn
from rag_opensearch.evaluation import Question, calibrating
from rag_opensearch.evaluation.metrics import exact_match

ARGUMENTS = DATA | {"--fusion": 40, "--hops": 70, "--conversations": 40}
ALWAYS = Decoding(abstain=False)
SAME_PROMPT = Decoding(abstain=False, calibrated=False)


def fusion(run: Run, rag: Rag, asked: Sequence[Question]) -> None:
    methods = {
        mode: lambda found, mode=mode: rag.answer(found, mode=mode, decoding=SAME_PROMPT).text
        for mode in ("fusion", "sequence")
    }
    found = [rag.retrieve(question.text, ASKER) for question in asked]
    run.compare(methods, found, asked, [("fusion", "sequence")])


def second_hop(run: Run, rag: Rag, asked: Sequence[Question]) -> None:
    """It changes only what was declined, so each answer that it adds is a gain or a harm."""
    rows = []
    for gold in ("visible", "hidden"):
        declined, added = 0, []
        for number, question in enumerate(asked):
            narrowing = calibrating.without(question.gold) if gold == "hidden" else None
            ask = partial(rag.ask, question.text, ASKER, filter=narrowing, second_hop=True)
            answer = run.saved((gold, number), ask)
            declined += answer.abstained or answer.hops == 2
            added += [exact_match(answer.text, question.answers)] * (answer.hops == 2)
        rows.append([gold, len(asked), declined, sum(added), len(added) - sum(added)])
    table(["Gold passage", "Questions", "Declined at first", "Then right", "Then wrong"], rows)


def follow_ups(run: Run, rag: Rag, named: Sequence[tuple[Question, str]]) -> None:
    """A rule makes the conversations: the subject is asked about first, and is then "it"."""
    ask = partial(rag.ask, who=ASKER, decoding=ALWAYS)

    def measure(number: int) -> tuple[dict[str, bool], bool]:
        question, subject = named[number]
        opening, other = (Turn(f"What is {each}?") for each in (subject, named[number - 1][1]))
        follow_up = _mention(subject).sub("it", question.text, count=1)
        answers = {
            "The whole question": ask(question.text),
            "The follow-up alone": ask(follow_up),
            "Both questions joined": ask(f"{opening.question} {follow_up}"),
            "The follow-up, rewritten": ask(follow_up, history=[opening]),
        }
        right = {name: exact_match(each.text, question.answers) for name, each in answers.items()}
        return right, rag.retrieve(question.text, ASKER, history=[other]).rewritten

    right, changed = zip(*run.each("follow-ups", measure, range(len(named))), strict=True)
    rows = [[name, rate([each[name] for each in right])] for name in right[0]]
    table(["Asked", f"EM of {len(named)}"], rows)
    print(f"\nWhole questions rewritten after a turn on another subject: {rate(changed)}")


def _mention(subject: str) -> re.Pattern[str]:
    return re.compile(rf"\b(the )?{re.escape(subject)}\b", re.IGNORECASE)


def main(run: Run) -> None:
    options = run.options
    rag, asked = run.indexed(), run.questions()
    if options.fusion:
        fusion(run, rag, asked[: options.fusion])
    if options.hops:
        second_hop(run, rag, asked[: options.hops])
    if options.conversations:
        titles = {each.id: each.title.partition(" (")[0] for each in run.documents("nq")}
        pairs = [(question, titles[question.gold[0]]) for question in asked]
        named = [(q, title) for q, title in pairs if _mention(title).search(q.text)]
        follow_ups(run, rag, named[: options.conversations])
