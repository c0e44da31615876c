"""F1 on sets that Flan-T5 was not trained on, beside one prompt and the top passage alone."""

from benchmarks.support.harness import DATA, Run, percent, table
from rag_opensearch import Decoding

ARGUMENTS = DATA | {"--covidqa": 60, "--tatqa": 60, "--clapnq": 60}
LENGTHS = {"covidqa": "short", "tatqa": "short", "clapnq": "sentences"}
METHODS = ("sequence", "one-prompt", "top-passage")


def main(run: Run) -> None:
    rows = []
    for name, length in LENGTHS.items():
        if not (count := getattr(run.options, name)):
            continue
        every = run.questions(dataset=name)
        asked = [question for question in every if question.answers][:count]
        # Uncalibrated, so that every method has the same prompt.
        decoding = Decoding(abstain=False, calibrated=False, length=length)
        report = run.evaluate(name, run.indexed(name), asked, METHODS, decoding=decoding)
        gains = {each.second: each.f1 for each in report.differences if each.first == "sequence"}
        scores = [f"{100 * report.methods[method].f1.value:.1f}" for method in METHODS]
        rows.append([name, len(asked), *scores, *(percent(gains[each]) for each in METHODS[1:])])
    table(["Set", "Questions", *METHODS, *(f"Over {each}" for each in METHODS[1:])], rows)
