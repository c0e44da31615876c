"""What `train` gains on dev with flan-t5-small: in full, by distillation, fused, and ablated."""

import resource
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.support.harness import ASKER, DATA, SHORT, Run, log, percent, rate, table
from rag_opensearch import Decoding, Rag
from rag_opensearch.evaluation import Question
from rag_opensearch.evaluation.calibrating import without
from rag_opensearch.evaluation.metrics import (
    calibration_error,
    exact_match,
    f1,
    is_right,
    mean,
    paired_difference,
)
from rag_opensearch.training import Training, train
from rag_opensearch.training.report import Scorer, Scores, changes

ARGUMENTS = DATA | {
    "--set": "covidqa",
    "--part": {
        "choices": [
            "both",
            "encoder",
            "declining",
            "distil",
            "claims",
            "sequence",
            "token",
            "fusion",
        ],
        "default": "both",
    },
    "--work": "trained",
    "--generator": "",
    "--epochs": 1,
    "--examples": 0,
    "--dev": 0,
    "--bf16": 1,
}
USUAL = Training(epochs=1, k=3)
ABLATIONS = {
    "BM25": replace(USUAL, retrieval="bm25"),
    "Frozen": replace(USUAL, retrieval="dense", learn="generator"),
    "Learned": replace(USUAL, retrieval="dense"),
}
KS = (1, 2, 5, 10)
ALWAYS_SHORT = Decoding(abstain=False, length="short")


def opened(run: Run, **models: object) -> Rag:
    return Rag(f"benchmark-{run.options.set}", url=run.url, profile="fast", notify=log, **models)


def rows(run: Run, split: str, count: int) -> list[Question]:
    return run.questions(count or None, run.options.set, split)


def folder_for(run: Run, name: str) -> Path:
    """Parts share a trained model, but only if the same code and options made it."""
    options = run.options
    made_by = f"{run.revision}-epochs{options.epochs}-examples{options.examples}-bf16{options.bf16}"
    return Path(options.work, made_by, f"{options.set}-{name}")


def trained(run: Run, name: str, count: int, how: Training, **models: object) -> Path:
    out, fresh = folder_for(run, name), run.options.fresh
    if fresh and out.exists():
        shutil.rmtree(out)
    if not out.exists():
        began, how = time.monotonic(), replace(how, bf16=bool(run.options.bf16))
        examples = rows(run, "train", count)
        report = train(opened(run, **models), examples, ASKER, out, how, restart=fresh)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{out.name}: {report.examples} examples, {(time.monotonic() - began) / 60:.1f} min, "
            f"{peak:.1f} GB, encoder weight {report.encoder_weight}, {report.checks}",
            flush=True,
        )
    return out


def on_dev(run: Run, key: object, measure: Callable[[Question], object]) -> list:
    return run.each(key, measure, rows(run, "dev", run.options.dev))


def scored(run: Run, folder: Path | None) -> list[Scores]:
    """As served by default: hybrid and reranked."""
    score = partial(Scorer(ASKER, False).score, opened(run, models=folder))
    return on_dev(run, folder.name if folder else run.options.set, score)


def compare(run: Run, folder: Path) -> None:
    gains(folder.name, scored(run, None), scored(run, folder))


def gains(title: str, before: Sequence[Scores], after: Sequence[Scores]) -> None:
    table(
        [f"{title}, {len(before)} questions", "Before", "After", "Gain"],
        [
            [name, f"{100 * each.before:.1f}", f"{100 * each.after:.1f}", percent(each.gain)]
            for name, each in changes(before, after).items()
        ],
    )


def declining(run: Run, folder: Path) -> None:
    """With abstention on. Each question is also asked with its gold passage hidden."""
    lines = []
    for name, models in ("Before", None), ("After", folder):
        ask = partial(opened(run, models=models).ask, who=ASKER, decoding=SHORT)
        seen = on_dev(run, name, lambda q, ask=ask: (ask(q.text), q.answers))
        hidden = on_dev(
            run,
            (name, "hidden"),
            lambda q, ask=ask: (ask(q.text, filter=without(q.gold)), q.answers),
        )
        shares = (
            [answer.abstained for answer, _ in seen],
            [is_right(answer.text, right) for answer, right in seen],
            [not (answer.abstained or is_right(answer.text, right)) for answer, right in hidden],
        )
        given = [(a.confidence, is_right(a.text, right)) for a, right in seen + hidden if a.text]
        error = calibration_error(*zip(*given, strict=True))
        lines.append([name, *(rate(each) for each in shares), f"{error:.3f}"])
    title = f"{folder.name}, {len(seen)} questions"
    table([title, "Declined", "Right", "Hidden, answered wrongly", "Calibration error"], lines)


def claims(run: Run) -> None:
    """The sets of claims have no train split, so the last dev rows are learnt from.

    Only this part takes `--generator`.
    """
    every, out = (
        rows(run, "dev", 0),
        folder_for(run, f"claims-{Path(run.options.generator).name or 'default'}"),
    )
    learnt = every[-run.options.examples :]
    seen = {passage for claim in learnt for passage in claim.gold}
    asked = [claim for claim in every if seen.isdisjoint(claim.gold)][: run.options.dev or None]
    start = opened(run, generator=run.options.generator or None)
    how = replace(USUAL, bf16=bool(run.options.bf16))
    report = run.saved(
        "training", partial(train, start, learnt, ASKER, out, how, restart=run.options.fresh)
    )
    before, after = (
        run.each(when, partial(Scorer(ASKER, True).score, rag), asked)
        for when, rag in (("before", start), ("after", opened(run, models=report.out)))
    )
    gains(f"{report.examples} examples, said to be worse: {report.worse}", before, after)


def f1s(run: Run, folder: Path, how: Training, k: int) -> list[float]:
    ask = partial(
        opened(run, models=folder).ask,
        who=ASKER,
        decoding=ALWAYS_SHORT,
        mode=how.mode,
        retrieval=how.retrieval,
        k=k,
    )
    return on_dev(run, f"{folder.name}-k{k}", lambda q: f1(ask(q.text).text, q.answers))


def ablation(run: Run, mode: str) -> None:
    """As in the paper: one kind of search, for training and for answers, and no reranker."""
    scores = {}
    for name, how in ABLATIONS.items():
        how = replace(how, mode=mode)
        folder = trained(run, f"{name}-{mode}", run.options.examples, how, reranker="none")
        for k in KS if name == "Learned" else (5,):
            scores[name, k] = f1s(run, folder, how, k)
    learned = scores["Learned", 5]
    table(
        [f"{mode}, {len(learned)} questions", "k", "F1", "Less the learned one's at k = 5"],
        [
            [name, k, percent(mean(own)), percent(paired_difference(own, learned))]
            for (name, k), own in scores.items()
        ],
    )


def fusion(run: Run) -> None:
    """Fusion-in-Decoder against RAG-Sequence. The search is frozen, so all read the same hits."""
    start, readers = opened(run), {}
    for mode in "sequence", "fusion":
        how = replace(USUAL, mode=mode, learn="generator", epochs=run.options.epochs)
        folder = trained(run, f"generator-{mode}", run.options.examples, how)
        readers[f"{mode}, untrained"] = partial(start.answer, mode=mode)
        readers[f"{mode}, trained"] = opened(run, models=folder).answer

    def answers(question: Question) -> dict[str, tuple[float, float]]:
        found = start.retrieve(question.text, ASKER, k=USUAL.k)
        said = {name: read(found, decoding=ALWAYS_SHORT).text for name, read in readers.items()}
        right = question.answers
        return {n: (f1(text, right), float(exact_match(text, right))) for n, text in said.items()}

    scores = on_dev(run, "answers", answers)
    by_reader = {name: [each[name][0] for each in scores] for name in readers}
    table(
        [f"{len(scores)} questions", "F1", "EM", "F1 less untrained", "F1 less trained sequence"],
        [
            [
                name,
                percent(mean(own)),
                rate([bool(each[name][1]) for each in scores]),
                percent(paired_difference(own, by_reader[f"{name.partition(',')[0]}, untrained"])),
                percent(paired_difference(own, by_reader["sequence, trained"])),
            ]
            for name, own in by_reader.items()
        ],
    )


def main(run: Run) -> None:
    options = run.options
    run.indexed(options.set, profile="fast").close()
    both = partial(trained, run, "both", options.examples, replace(USUAL, epochs=options.epochs))
    match options.part:
        case "both":
            compare(run, both())
        case "encoder":
            # That run's encoder with the untrained generator, to show what it alone adds.
            alone = folder_for(run, "encoder")
            compare(run, opened(run, encoder=both() / "encoder").export(alone))
        case "declining":
            declining(run, both())
        case "distil":
            compare(run, trained(run, "distil", 64, Training(objective="distil")))
        case "claims":
            claims(run)
        case "fusion":
            fusion(run)
        case "sequence" | "token":
            ablation(run, options.part)
