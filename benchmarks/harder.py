"""Whether fusion, a second hop and rewriting a follow-up win against doing without, on nq dev."""

import re
from collections.abc import Sequence
from functools import partial

import harness
from harness import READER, percent, table

from rag_opensearch import Decoding, Rag, Turn, read_documents
from rag_opensearch.evaluation import Question, calibrating, read_questions
from rag_opensearch.evaluation.metrics import exact_match, share

ALWAYS = Decoding(abstain=False)
SAME_PROMPT = Decoding(abstain=False, calibrated=False)


def fusion(rag: Rag, asked: Sequence[Question]) -> None:
    methods = {
        mode: lambda found, mode=mode: rag.answer(found, mode=mode, decoding=SAME_PROMPT).text
        for mode in ("fusion", "sequence")
    }
    found = [rag.retrieve(question.text, READER) for question in asked]
    harness.compare(methods, found, asked, [("fusion", "sequence")])


def second_hop(rag: Rag, asked: Sequence[Question]) -> None:
    """It changes only what was declined, so each answer that it adds is a gain or a harm."""
    rows = []
    for gold in ("visible", "hidden"):
        declined, added = 0, []
        for question in asked:
            narrowing = calibrating.without(question.gold) if gold == "hidden" else None
            answer = rag.ask(question.text, READER, filter=narrowing, second_hop=True)
            declined += answer.abstained or answer.hops == 2
            added += [exact_match(answer.text, question.answers)] * (answer.hops == 2)
        rows.append([gold, len(asked), declined, sum(added), len(added) - sum(added)])
    table(["Gold passage", "Questions", "Declined at first", "Then right", "Then wrong"], rows)


def follow_ups(rag: Rag, named: Sequence[tuple[Question, str]]) -> None:
    """A rule makes the conversations: the subject is asked about first, and is then "it"."""
    ask = partial(rag.ask, who=READER, decoding=ALWAYS)
    right: dict[str, list[bool]] = {}
    changed = []
    for number, (question, subject) in enumerate(named):
        opening, other = (Turn(f"What is {each}?") for each in (subject, named[number - 1][1]))
        follow_up = _mention(subject).sub("it", question.text, count=1)
        answers = {
            "The whole question": ask(question.text),
            "The follow-up alone": ask(follow_up),
            "Both questions joined": ask(f"{opening.question} {follow_up}"),
            "The follow-up, rewritten": ask(follow_up, history=[opening]),
        }
        for name, answer in answers.items():
            right.setdefault(name, []).append(exact_match(answer.text, question.answers))
        changed.append(rag.retrieve(question.text, READER, history=[other]).rewritten)
    table(
        ["Asked", f"EM of {len(named)}"], [[name, percent(share(r))] for name, r in right.items()]
    )
    print(f"\nWhole questions rewritten after a turn on another subject: {percent(share(changed))}")


def _mention(subject: str) -> re.Pattern[str]:
    return re.compile(rf"\b(the )?{re.escape(subject)}\b", re.IGNORECASE)


def main() -> None:
    options = harness.arguments(__doc__, fusion=40, hops=70, conversations=40)
    rag, folder = harness.indexed(options), options.data / "nq"
    asked = read_questions(folder / "dev.jsonl.gz")
    if options.fusion:
        fusion(rag, asked[: options.fusion])
    if options.hops:
        second_hop(rag, asked[: options.hops])
    if options.conversations:
        passages = read_documents([folder / "passages.jsonl.gz"], harness.STAFF_ONLY)
        titles = {each.id: each.title.partition(" (")[0] for each in passages}
        pairs = [(question, titles[question.gold[0]]) for question in asked]
        named = [(q, title) for q, title in pairs if _mention(title).search(q.text)]
        follow_ups(rag, named[: options.conversations])


if __name__ == "__main__":
    main()
