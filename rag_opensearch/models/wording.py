"""What a generator is asked for each task. Most of it is wording that Flan-T5 was tuned on."""

from collections.abc import Sequence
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
