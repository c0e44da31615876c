"""What every benchmark runs on: arguments, saved results, data, fair timing and tables."""

import argparse
import hashlib
import io
import os
import pickle
import platform
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import rag_opensearch
from benchmarks.support.pages import markdown_pages
from rag_opensearch import Acl, Decoding, Document, Principal, Rag, local, read_documents
from rag_opensearch.evaluation import Estimate, Question, Report, evaluate, read_questions
from rag_opensearch.evaluation.metrics import exact_match, paired_difference, share
from rag_opensearch.evaluation.report import summarise
from rag_opensearch.models.folders import exported
from rag_opensearch.models.onnx.encoders import OnnxEncoder
from rag_opensearch.models.onnx.runtime import Runtime, usable_cores
from rag_opensearch.settings import PROFILES

ROOT = Path(__file__).parents[2]
CODE = ("rag_opensearch", "benchmarks", "mappings", "plugin/src", "tests/support")
"""The folders whose files decide a result."""
ASKER = Principal("reader", ["staff"])
STAFF_ONLY = Acl(allow=["group:staff"])
SHORT = Decoding(length="short")
"""For what is scored against a phrase."""
QUESTIONS_A_SAVE = QUERIES_A_TURN = 10

URL = {"--url": {"help": "the cluster; default: the local node"}}
DATA = {"data": {"type": Path, "help": "the folder of data sets"}} | URL
SHOW = {"--show": {"action": "store_true", "help": "print each answer, also from saved results"}}
_SAVING = {
    "--results": {
        "type": Path,
        "default": ROOT / "benchmark-results",
        "help": "the folder in which results are saved, and from which a run resumes",
    },
    "--fresh": {"action": "store_true", "help": "discard this run's saved results"},
}

T = TypeVar("T")
Methods = Mapping[str, Callable[[Any], Any]]


def parse(
    name: str, about: str, arguments: Mapping[str, Any], words: Sequence[str]
) -> argparse.Namespace:
    """`arguments` maps each name to its default, or to the keywords of `add_argument`."""
    parser = argparse.ArgumentParser(f"python -m benchmarks {name}", description=about)
    for argument, how in {**arguments, **_SAVING}.items():
        if not isinstance(how, dict):
            how = {"type": type(how), "default": how, "help": "default: %(default)r"}
        parser.add_argument(argument, **how)
    return parser.parse_args(words)


class Results:
    """Measurements by key, each saved in `folder` as it ends. With no folder, none is saved."""

    def __init__(self, folder: Path | None = None, fresh: bool = False) -> None:
        self._folder, self._keys = folder, set()
        self.resumed = 0
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            for file in folder.glob("*.pickle"):
                if fresh:
                    file.unlink()
                else:
                    self.resumed += 1

    def saved(self, key: object, measure: Callable[..., T], *arguments: Any) -> T:
        """`measure(*arguments)`, or what an earlier run saved under the `repr` of `key`."""
        if self._folder is None:
            return measure(*arguments)
        if (name := _digest(key)) in self._keys:
            raise ValueError(f"Two measurements have the key {key!r}.")
        self._keys.add(name)
        file = self._folder / f"{name}.pickle"
        if file.exists():
            return pickle.loads(file.read_bytes())
        result = measure(*arguments)
        # Renamed into place, so that a kill leaves no half of a result.
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_bytes(pickle.dumps(result))
        draft.replace(file)
        return result

    def each(self, key: object, measure: Callable[[Any], T], cases: Iterable[Any]) -> list[T]:
        """Measure and save one case at a time."""
        return [self.saved((key, number), measure, case) for number, case in enumerate(cases)]

    def interleaved(
        self, key: object, methods: Methods, cases: Sequence[Any], warm_up: Any = None
    ) -> tuple[dict[str, list[Any]], dict[str, list[float]]]:
        """Each method's results and seconds. All take each case in turn, in a shuffled order.

        A case is saved whole, so the times that are paired always come from one run.
        """
        cold = list(methods.values())
        random = np.random.default_rng(0)
        orders = [random.permutation(list(methods)).tolist() for _ in cases]

        def measure(number: int) -> dict[str, tuple[Any, float]]:
            while cold:
                cold.pop(0)(cases[0] if warm_up is None else warm_up)
            timed = {}
            for name in orders[number]:
                # Lets the last method's idle threads stop spinning.
                time.sleep(0.05)
                began = time.perf_counter()
                timed[name] = methods[name](cases[number]), time.perf_counter() - began
            log(f"{number + 1} of {len(cases)}")
            return timed

        rows = self.each(key, measure, range(len(cases)))
        results, seconds = ({n: [row[n][part] for row in rows] for n in methods} for part in (0, 1))
        return results, seconds


UNSAVED = Results()
"""For timings inside a measurement that is saved whole."""


class Run(Results):
    """One run of a benchmark. It resumes only with the same code, options, settings and machine."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.options = options
        self.revision = revision(ROOT, Path(rag_opensearch.__file__).parents[1])
        machine = (
            f"{platform.machine()}, {usable_cores()} cores, ONNX Runtime {version('onnxruntime')}"
        )
        chosen = {
            option: value.resolve() if isinstance(value, Path) else value
            for option, value in vars(options).items()
            if f"--{option}" not in _SAVING | SHOW
        }
        settings = sorted(each for each in os.environ.items() if "RAG_OPENSEARCH_" in each[0])
        # Only as a digest: a URL or a setting may hold a password.
        key = _digest([sorted(chosen.items()), settings, machine, platform.node()])
        folder = options.results / name / f"{self.revision}-{key}"
        super().__init__(folder, options.fresh)
        self.heading = f"{machine}; code {self.revision}"
        if self.resumed:
            self.heading += f"\n{self.resumed} results are from {folder}. --fresh discards them."

    @cached_property
    def url(self) -> str:
        return self.options.url or local.start(log).url

    def file(self, dataset: str, name: str = "passages") -> Path:
        return self.options.data / dataset / f"{name}.jsonl.gz"

    def documents(self, dataset: str, acl: Acl = STAFF_ONLY) -> Iterator[Document]:
        if dataset == "handbook":
            return iter(markdown_pages(self.file(dataset), acl))
        return read_documents([self.file(dataset)], acl)

    def questions(
        self, count: int | None = None, dataset: str = "nq", split: str = "dev"
    ) -> list[Question]:
        return read_questions(self.file(dataset, split), count)

    def indexed(self, dataset: str = "nq", **settings: Any) -> Rag:
        """The data set's passages, in an index that is kept for the next benchmark."""
        name = f"{dataset}-pages" if dataset == "handbook" else dataset
        # The other profiles share an encoder, and so an index.
        name += "-multilingual" if settings.get("profile") == "multilingual" else ""
        rag = Rag(f"benchmark-{name}", url=self.url, notify=log, **settings)
        rag.ingest(self.documents(dataset))
        return rag

    @contextmanager
    def scratch(self, name: str, **settings: Any) -> Iterator[Rag]:
        """An empty index, removed afterwards."""
        with Rag(f"benchmark-{name}", url=self.url, notify=log, **settings) as rag:
            rag.drop()
            try:
                yield rag
            finally:
                rag.drop()

    def evaluate(
        self, key: object, rag: Rag, asked: Sequence[Question], methods: Sequence[str], **how: Any
    ) -> Report:
        """The package's `evaluate`, saved every few questions."""
        parts = (asked[at : at + QUESTIONS_A_SAVE] for at in range(0, len(asked), QUESTIONS_A_SAVE))
        reports = self.each(key, lambda part: evaluate(rag, part, ASKER, methods, **how), parts)
        return summarise([each for report in reports for each in report.outcomes], reports[0].k)

    def compare(
        self,
        methods: Methods,
        cases: Sequence[Any],
        asked: Sequence[Question],
        pairs: Iterable[tuple[str, str]],
    ) -> None:
        """Print each method's time and EM, and for each pair the first's time over the second's."""
        texts, seconds = self.interleaved(list(methods), methods, cases)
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


def saved_whole(measure: Callable[..., None]) -> Callable[..., None]:
    """Save what `measure(run, ...)` prints, for steps that need each other's index or process."""

    def printed(*arguments: Any) -> str:
        with redirect_stdout(io.StringIO()) as text:
            measure(*arguments)
        return text.getvalue()

    return lambda run, *more: print(run.saved(measure.__name__, printed, run, *more), end="")


def in_turns(
    methods: Methods, queries: Any, warm_up: Any
) -> tuple[dict[str, list[Any]], dict[str, list[float]]]:
    """Interleave quick searches a few at a time. Returns results by query, and seconds by turn."""
    turns, seconds = UNSAVED.interleaved(
        "turns",
        {name: lambda turn, one=one: list(map(one, turn)) for name, one in methods.items()},
        np.array_split(queries, max(len(queries) // QUERIES_A_TURN, 1)),
        warm_up,
    )
    return {name: [found for turn in turns[name] for found in turn] for name in turns}, seconds


def default_encoder() -> OnnxEncoder:
    return OnnxEncoder(exported("encoder", PROFILES["default"].encoder, log), Runtime())


def revision(*checkouts: Path) -> str:
    """A digest of the code. Unlike a commit's id, it follows edits and ignores the docs."""
    return _digest(
        [
            (file.relative_to(root).as_posix(), hashlib.sha256(file.read_bytes()).digest())
            for root in dict.fromkeys(each.resolve() for each in checkouts)
            for folder in CODE
            for file in sorted((root / folder).rglob("*"))
            if file.is_file() and file.suffix not in (".pyc", ".pickle")
        ]
    )


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def peak_megabytes(usage: Any) -> int:
    """The peak resident memory in what `getrusage` or `wait4` returns."""
    # Linux counts in KiB, macOS in bytes.
    return round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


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


def rate(outcomes: Sequence[bool]) -> str:
    """The share that is true, in per cent with its interval."""
    return percent(share(outcomes)) if outcomes else ""


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
