"""F1 on sets that Flan-T5 was not trained on, beside one prompt and the top passage alone."""

import harness
from harness import READER, percent, table

from rag_opensearch import Decoding
from rag_opensearch.evaluation import evaluate, read_questions

LENGTHS = {"covidqa": "short", "tatqa": "short", "clapnq": "sentences"}
METHODS = ("sequence", "one-prompt", "top-passage")


def main() -> None:
    options = harness.arguments(__doc__, **dict.fromkeys(LENGTHS, 60))
    rows = []
    for name, length in LENGTHS.items():
        if not (count := getattr(options, name)):
            continue
        every = read_questions(options.data / name / "dev.jsonl.gz")
        asked = [question for question in every if question.answers][:count]
        # Uncalibrated, so that every method has the same prompt.
        decoding = Decoding(abstain=False, calibrated=False, length=length)
        report = evaluate(harness.indexed(options, name), asked, READER, METHODS, decoding=decoding)
        gains = {each.second: each.f1 for each in report.differences if each.first == "sequence"}
        scores = [f"{100 * report.methods[method].f1.value:.1f}" for method in METHODS]
        rows.append([name, len(asked), *scores, *(percent(gains[each]) for each in METHODS[1:])])
    table(["Set", "Questions", *METHODS, *(f"Over {each}" for each in METHODS[1:])], rows)


if __name__ == "__main__":
    main()
