"""Questions written for nq dev's answers: how varied they are, and whether they lead back."""

from collections.abc import Sequence

from benchmarks.support.harness import ASKER, DATA, Run, percent, table
from rag_opensearch import Decoding
from rag_opensearch.evaluation import MODES, Question
from rag_opensearch.evaluation.metrics import is_right, share
from rag_opensearch.text import words

ARGUMENTS = DATA | {"--questions": 60}
SIZES = (1, 2, 3)


def distinct(texts: Sequence[str]) -> list[str]:
    """For each size, the distinct n-grams of all the texts as a share of all their n-grams."""
    ratios = []
    for size in SIZES:
        split = map(words, texts)
        grams = [tuple(w[at : at + size]) for w in split for at in range(len(w) - size + 1)]
        ratios.append(f"{100 * len(set(grams)) / len(grams):.1f}")
    return ratios


def main(run: Run) -> None:
    rag, asked = run.indexed(), run.questions(run.options.questions)

    def write(mode: str, question: Question) -> str | None:
        return rag.question_for(question.answers[0], ASKER, mode=mode).text

    def reply(text: str) -> str | None:
        return rag.ask(text, ASKER, decoding=Decoding(abstain=False, length="short")).text

    written = {
        mode: {q: run.saved((mode, n), write, mode, q) for n, q in enumerate(asked)}
        for mode in MODES
    }
    # The ratio falls as texts are added, so all rows have the same answers.
    shared = [q for q in asked if all(each[q] for each in written.values())]
    replies = {
        text: run.saved(text, reply, text)
        for text in {each[q] for each in written.values() for q in shared}
    }
    rows = [["nq's own questions", "", *distinct([q.text for q in shared]), ""]]
    for mode, texts in written.items():
        given = share([text is not None for text in texts.values()])
        back = share([is_right(replies[texts[q]], q.answers) for q in shared])
        rows.append([mode, percent(given), *distinct([texts[q] for q in shared]), percent(back)])
    print(f"{len(asked)} answers, of which {len(shared)} got a question in both modes")
    table(["Mode", "Written", *(f"Distinct {n}-grams" for n in SIZES), "Leads back"], rows)
