"""What `train` gains on dev with flan-t5-small: in full, by distillation, and in the ablation."""

import json
import resource
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import harness
from harness import READER, log, percent, table

from rag_opensearch import Decoding, Rag
from rag_opensearch.evaluation import Question, read_questions
from rag_opensearch.evaluation.calibrating import without
from rag_opensearch.evaluation.metrics import (
    calibration_error,
    f1,
    is_right,
    mean,
    paired_difference,
    share,
)
from rag_opensearch.training import Training, train
from rag_opensearch.training.report import Scorer, Scores, changes

USUAL = Training(epochs=1, k=3)
ABLATIONS = {
    "BM25": replace(USUAL, retrieval="bm25"),
    "Frozen": replace(USUAL, retrieval="dense", learn="generator"),
    "Learned": replace(USUAL, retrieval="dense"),
}
KS = (1, 2, 5, 10)


def opened(options: Namespace, **models: object) -> Rag:
    return Rag(f"benchmark-{options.set}", url=options.url, profile="fast", notify=log, **models)


def rows(options: Namespace, split: str, count: int) -> list[Question]:
    return read_questions(options.data / options.set / f"{split}.jsonl.gz", count or None)


def trained(options: Namespace, name: str, count: int, how: Training, **models: object) -> Path:
    """A folder that is there already is used again."""
    out = Path(options.work, f"{options.set}-{name}")
    if not out.exists():
        began, how = time.monotonic(), replace(how, bf16=bool(options.bf16))
        report = train(opened(options, **models), rows(options, "train", count), READER, out, how)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{out.name}: {report.examples} examples, {(time.monotonic() - began) / 60:.1f} min, "
            f"{peak:.1f} GB, encoder weight {report.encoder_weight}, {report.checks}",
            flush=True,
        )
    return out


def kept(options: Namespace, name: str, measure: Callable[[Question], object]) -> list:
    """Each dev question's measure, saved beside the folders so that a stopped run goes on."""
    memo = Path(options.work, f"{name}-{options.dev}.json")
    if not memo.exists():
        memo.write_text(json.dumps([*map(measure, rows(options, "dev", options.dev))]))
    return json.loads(memo.read_text())


def scored(options: Namespace, folder: Path | None) -> list[Scores]:
    """As served by default: hybrid and reranked."""
    score = partial(Scorer(READER, False).score, opened(options, models=folder))
    return kept(options, folder.name if folder else options.set, score)


def compare(options: Namespace, folder: Path) -> None:
    gains(folder.name, scored(options, None), scored(options, folder))


def gains(title: str, before: Sequence[Scores], after: Sequence[Scores]) -> None:
    table(
        [f"{title}, {len(before)} questions", "Before", "After", "Gain"],
        [
            [name, f"{100 * each.before:.1f}", f"{100 * each.after:.1f}", percent(each.gain)]
            for name, each in changes(before, after).items()
        ],
    )


def declining(options: Namespace, folder: Path) -> None:
    """With abstention on. Each question is also asked with its gold passage hidden."""
    asked, lines = rows(options, "dev", options.dev), []
    for name, models in ("Before", None), ("After", folder):
        ask = partial(opened(options, models=models).ask, who=READER)
        seen = [(ask(q.text), q.answers) for q in asked]
        hidden = [(ask(q.text, filter=without(q.gold)), q.answers) for q in asked]
        shares = (
            [answer.abstained for answer, _ in seen],
            [is_right(answer.text, right) for answer, right in seen],
            [not (answer.abstained or is_right(answer.text, right)) for answer, right in hidden],
        )
        given = [(a.confidence, is_right(a.text, right)) for a, right in seen + hidden if a.text]
        error = calibration_error(*zip(*given, strict=True))
        lines.append([name, *(percent(share(each)) for each in shares), f"{error:.3f}"])
    title = f"{folder.name}, {len(asked)} questions"
    table([title, "Declined", "Right", "Hidden, answered wrongly", "Calibration error"], lines)


def claims(options: Namespace) -> None:
    """The sets of claims have no train split, so the last dev rows are learnt from.

    Only this part takes `--generator`.
    """
    every, out = rows(options, "dev", 0), Path(options.work, f"{options.set}-claims")
    learnt = every[-options.examples :]
    seen = {passage for claim in learnt for passage in claim.gold}
    asked = [claim for claim in every if seen.isdisjoint(claim.gold)][: options.dev or None]
    start = opened(options, generator=options.generator or None)
    report = train(start, learnt, READER, out, replace(USUAL, bf16=bool(options.bf16)))
    before, after = (
        [*map(partial(Scorer(READER, True).score, rag), asked)]
        for rag in (start, opened(options, models=report.out))
    )
    gains(f"{report.examples} examples, said to be worse: {report.worse}", before, after)


def f1s(options: Namespace, folder: Path, how: Training, k: int) -> list[float]:
    ask = partial(
        opened(options, models=folder).ask,
        who=READER,
        decoding=Decoding(abstain=False),
        mode=how.mode,
        retrieval=how.retrieval,
        k=k,
    )
    return kept(options, f"{folder.name}-k{k}", lambda q: f1(ask(q.text).text, q.answers))


def ablation(options: Namespace, mode: str) -> None:
    """As in the paper: one kind of search, for training and for answers, and no reranker."""
    scores = {}
    for name, how in ABLATIONS.items():
        how = replace(how, mode=mode)
        folder = trained(options, f"{name}-{mode}", options.examples, how, reranker="none")
        for k in KS if name == "Learned" else (5,):
            scores[name, k] = f1s(options, folder, how, k)
    learned = scores["Learned", 5]
    table(
        [f"{mode}, {len(learned)} questions", "k", "F1", "Less the learned one's at k = 5"],
        [
            [name, k, percent(mean(own)), percent(paired_difference(own, learned))]
            for (name, k), own in scores.items()
        ],
    )


def main() -> None:
    options = harness.arguments(
        __doc__,
        set="covidqa",
        part="both",
        work="trained",
        generator="",
        epochs=1,
        examples=0,
        dev=0,
        bf16=1,
    )
    Path(options.work).mkdir(exist_ok=True)
    harness.indexed(options, options.set, profile="fast").close()
    both = partial(
        trained, options, "both", options.examples, replace(USUAL, epochs=options.epochs)
    )
    match options.part:
        case "both":
            compare(options, both())
        case "encoder":
            # That run's encoder with the untrained generator, to show what it alone adds.
            alone = Path(options.work, f"{options.set}-encoder")
            compare(options, opened(options, encoder=both() / "encoder").export(alone))
        case "declining":
            declining(options, both())
        case "distil":
            compare(options, trained(options, "distil", 64, Training(objective="distil")))
        case "claims":
            claims(options)
        case "sequence" | "token":
            ablation(options, options.part)
        case _:
            raise SystemExit(
                "--part is one of both, encoder, declining, distil, claims, sequence and token."
            )


if __name__ == "__main__":
    main()
