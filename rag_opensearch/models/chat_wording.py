"""What a chat model is told for each task. Unsteered, it answers at length in its own words."""

from dataclasses import dataclass
from typing import Final

from rag_opensearch.models.wording import WAY_OUT, Passages, Task, asked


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
