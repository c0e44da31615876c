"""What a generator is asked for each task. Most of it is wording that Flan-T5 was tuned on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Literal

Task = Literal["answer", "sentences", "doubt", "claim", "question", "rewrite"]
Passages = Sequence[tuple[str, str]]
"""Titles and texts. For `rewrite`, the conversation's questions and answers."""

WAY_OUT: Final = "unanswerable"
_REWRITINGS: Final = """\
Rewrite the follow-up as a standalone question.

Question: Who painted the Night Watch?
Answer: Rembrandt
Follow-up: When did he die?
Standalone: When did Rembrandt die?

Question: What is the capital of Peru?
Answer: Lima
Follow-up: And Chile?
Standalone: What is the capital of Chile?

Question: When did the Kiel Canal open?
Answer: 1895
Follow-up: How long is it?
Standalone: How long is the Kiel Canal?

"""


def instruction(task: Task, question: str, passages: Passages) -> str:
    """`question` is the claim for `claim`, and the answer for `question`."""
    context = "\n\n".join(f"{title}: {text}" if title else text for title, text in passages)
    match task:
        case "answer" if not passages:
            return f"Answer the question.\n\nQuestion: {asked(question)}\nAnswer:"
        case "answer":
            return (
                "Answer the question from the context.\n\n"
                f"Context: {context}\n\nQuestion: {asked(question)}\nAnswer:"
            )
        case "sentences":
            return (
                "Answer the question from the context, in full sentences.\n\n"
                f"Context: {context}\n\nQuestion: {asked(question)}\nLong answer:"
            )
        case "doubt":
            article = "\n\n".join(f"{title}:\n\n{text}" for title, text in passages)
            return (
                f"{article}\n\nPlease answer a question about this article. If the question "
                f'is unanswerable, say "{WAY_OUT}". {asked(question)}'
            )
        case "claim":
            return (
                f"{context}\n\nBased on the paragraph above can we conclude that "
                f'"{question.strip()}"?\n\nOPTIONS:\n- Yes\n- It\'s impossible to say\n- No'
            )
        case "question":
            article = "\n\n".join(f"{title}\n{text}" for title, text in passages)
            return f'{article}\n\nWrite a question about this text whose answer is "{question}".'
        case "rewrite":
            turns = "".join(f"Question: {asked(q)}\nAnswer: {reply}\n" for q, reply in passages)
            return f"{_REWRITINGS}{turns}Follow-up: {asked(question)}\nStandalone:"


def asked(question: str) -> str:
    question = question.strip()
    return f"{question}?" if question[-1:].isalnum() else question


# ~ What a chat model is told for each task. Unsteered, it answers at length in its own words.


@dataclass(frozen=True)
class Steer:
    """What comes before the request. It holds nothing of any user's."""

    system: str
    examples: tuple[tuple[str, str], ...]
    """Requests and their replies."""
    cue: str
    """The words that start every reply. They end with a colon."""
    quoted: bool
    """Inside quote marks a small model copies a few words, and does not explain them."""

    @property
    def started(self) -> str:
        """What a model that can go on with a reply is given of it."""
        return f'{self.cue} "' if self.quoted else self.cue

    def reply(self, text: str) -> str:
        return f'{self.started}{text}"' if self.quoted else f"{self.started} {text}"


def request(task: Task, question: str, passages: Passages) -> str:
    """The user's message. The arguments are those of `wording.instruction`."""
    if task == "rewrite":
        turns = "".join(f"Q: {asked(said)}\nA: {reply}\n" for said, reply in passages)
        return f"{turns}Last question: {asked(question)}"
    context = "".join(
        f"Text: {title}: {text}\n\n" if title else f"Text: {text}\n\n" for title, text in passages
    )
    match task:
        case "claim":
            return f'{context}Can we conclude that "{question.strip()}"?'
        case "question":
            return f'{context}Write a question whose answer is "{question.strip()}".'
        case _:
            return f"{context}Question: {asked(question)}"


_BRIDGE: Final = [
    (
        "Forth Bridge",
        "The bridge was designed by John Fowler and Benjamin Baker. It opened on 4 March 1890, "
        "and carries trains across the Firth of Forth in Scotland.",
    )
]
_KETTLE: Final = [("", "Ana Ruiz looks after the kitchen, where the kettle holds two litres.")]
_WHEN: Final = "when did the forth bridge open"
_WHO: Final = "Who looks after the kitchen?"


def _steer(task: Task, system: str, cue: str, *examples: tuple[str, Passages, str]) -> Steer:
    shown = tuple((request(task, question, texts), reply) for question, texts, reply in examples)
    return Steer(system, shown, cue, quoted=task in ("answer", "doubt", "claim"))


STEERS: Final[dict[Task, Steer]] = {
    "answer": _steer(
        "answer",
        "Answer the question with a few words copied from the text.",
        "Short answer:",
        (_WHEN, _BRIDGE, "4 March 1890"),
        (_WHO, _KETTLE, "Ana Ruiz"),
    ),
    "sentences": _steer(
        "sentences",
        "Answer the question in full sentences. Say only what the text says, in its words.",
        "Answer:",
        (_WHEN, _BRIDGE, "The bridge opened on 4 March 1890."),
    ),
    "doubt": _steer(
        "doubt",
        "Answer the question with a few words copied from the text. "
        f'If the text does not have the answer, say "{WAY_OUT}".',
        "Short answer:",
        (_WHEN, _BRIDGE, "4 March 1890"),
        ("Who bought the kettle?", _KETTLE, WAY_OUT),
    ),
    "claim": _steer(
        "claim",
        'Judge by the text alone. Reply "Yes", "No" or "It\'s impossible to say".',
        "Answer:",
        ("The kettle holds five litres.", _KETTLE, "No"),
        ("The Forth Bridge is in Scotland.", _BRIDGE, "Yes"),
        ("The kettle is red.", _KETTLE, "It's impossible to say"),
    ),
    "question": _steer(
        "question",
        "Write one question about the text. It must not contain its answer.",
        "Question:",
        ("4 March 1890", _BRIDGE, "When did the Forth Bridge open?"),
        ("Ana Ruiz", _KETTLE, _WHO),
    ),
    "rewrite": _steer(
        "rewrite",
        "Rewrite the last question so that it can be understood without the conversation.",
        "Rewritten question:",
        (
            "When did it open?",
            [("Who designed the Forth Bridge?", "John Fowler")],
            "When did the Forth Bridge open?",
        ),
    ),
}
