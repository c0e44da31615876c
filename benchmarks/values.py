"""How often the rule on exact values loses a question's gold passage. It runs no model."""

from benchmarks.support.harness import DATA, Run, table
from rag_opensearch.retrieval.exact import narrowed, wanted
from rag_opensearch.text import contains
from rag_opensearch.types import Hit, Retrieved

ARGUMENTS = DATA
SETS = ("nq", "squad2", "tatqa", "covidqa", "or-sharc")


def main(run: Run) -> None:
    rows = []
    for name in SETS:
        passages = {
            each.id: Hit(each.id, "", each.title, each.text, 0, len(each.text), 0.0, {})
            for each in run.documents(name)
        }
        asked = [each for each in run.questions(dataset=name) if each.gold]
        held = [each for each in asked if wanted(each.text)]
        declined = cut = 0
        for question in held:
            gold = [passages[each] for each in question.gold]
            found = narrowed(Retrieved(question.text, gold, [0.0] * len(gold), True))
            if found is None:
                declined += 1
                continue
            before, after = (
                any(contains(hit.text, answer) for hit in hits for answer in question.answers)
                for hits in (gold, found.hits)
            )
            cut += before and not after
        rows.append([name, len(asked), len(held), declined, cut])
    table(["Set", "Answerable", "With a value", "Declined", "Answer cut off"], rows)
