"""What the benchmarks share: arguments, data, fair timing and tables."""

import argparse
import platform
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from rag_opensearch import Acl, Principal, Rag, local, read_documents
from rag_opensearch.evaluation import Estimate, Question, read_questions
from rag_opensearch.evaluation.metrics import exact_match, paired_difference
from rag_opensearch.models.onnx.runtime import usable_cores

READER = Principal("reader", ["staff"])
STAFF_ONLY = Acl(allow=["group:staff"])


def arguments(about: str | None, *folders: str, **settings: int | str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    for name in folders:
        parser.add_argument(name, type=Path)
    parser.add_argument("--url", help="the cluster; default: the local node")
    for name, default in settings.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    options.url = options.url or local.start(log).url
    print(f"{platform.machine()}, {usable_cores()} cores, ONNX Runtime {version('onnxruntime')}")
    return options


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def indexed(options: argparse.Namespace, dataset: str = "nq", **settings: Any) -> Rag:
    """The data set's passages, in an index that is kept for the next benchmark."""
    # The other profiles share an encoder, and so an index.
    name = f"{dataset}-multilingual" if settings.get("profile") == "multilingual" else dataset
    rag = Rag(f"benchmark-{name}", url=options.url, notify=log, **settings)
    rag.ingest(read_documents([options.data / dataset / "passages.jsonl.gz"], STAFF_ONLY))
    return rag


@contextmanager
def scratch(options: argparse.Namespace, name: str) -> Iterator[Rag]:
    """An empty index, removed afterwards."""
    with Rag(f"benchmark-{name}", url=options.url, notify=log) as rag:
        rag.drop()
        try:
            yield rag
        finally:
            rag.drop()


def questions(options: argparse.Namespace, split: str = "dev") -> Sequence[Question]:
    return read_questions(options.data / "nq" / f"{split}.jsonl.gz", options.questions)


def interleaved(
    methods: Mapping[str, Callable[[Any], Any]], cases: Sequence[Any], warm_up: Any = None
) -> tuple[dict[str, list[Any]], dict[str, list[float]]]:
    """Each method's results and seconds. All take each case in turn, in a shuffled order."""
    for method in methods.values():
        method(cases[0] if warm_up is None else warm_up)
    results: dict[str, list[Any]] = {name: [] for name in methods}
    seconds: dict[str, list[float]] = {name: [] for name in methods}
    random = np.random.default_rng(0)
    for number, case in enumerate(cases, 1):
        for name in random.permutation(list(methods)):
            # Lets the last method's idle threads stop spinning.
            time.sleep(0.05)
            began = time.perf_counter()
            results[name].append(methods[name](case))
            seconds[name].append(time.perf_counter() - began)
        log(f"{number} of {len(cases)}")
    return results, seconds


def compare(
    methods: Mapping[str, Callable[[Any], str | None]],
    cases: Sequence[Any],
    asked: Sequence[Question],
    pairs: Iterable[tuple[str, str]],
) -> None:
    """Print each method's time and EM, and for each pair the first's time over the second's."""
    texts, seconds = interleaved(methods, cases)
    right = {
        name: [exact_match(text, q.answers) for text, q in zip(texts[name], asked, strict=True)]
        for name in methods
    }
    table(
        ["Method", "Mean seconds", "EM"],
        [[n, f"{np.mean(seconds[n]):.3f}", f"{100 * np.mean(right[n]):.1f}"] for n in methods],
    )
    table(
        ["First", "Second", "Time, first over second", "EM, second less first", "Same answers"],
        [
            [
                first,
                second,
                ratio(seconds[first], seconds[second]),
                percent(paired_difference(right[second], right[first])),
                sum(a == b for a, b in zip(texts[first], texts[second], strict=True)),
            ]
            for first, second in pairs
        ],
    )


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    """The ratio of total times, with a 95% interval from resampling the cases in pairs."""
    picks = np.random.default_rng(0).integers(len(above), size=(2000, len(above)))
    resampled = np.take(above, picks).sum(axis=1) / np.take(below, picks).sum(axis=1)
    low, high = np.quantile(resampled, [0.025, 0.975])
    return f"{sum(above) / sum(below):.2f} ({low:.2f} to {high:.2f})"


def percent(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    return f"{100 * estimate.value:.1f} ({100 * estimate.low:.1f} to {100 * estimate.high:.1f})"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
