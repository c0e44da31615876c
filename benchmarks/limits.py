"""Each model's time in a whole default `ask`, against the least that this machine could take.

An operator's limit is its arithmetic at the measured peak, or its reading of weights, keys and
values at the measured bandwidth, whichever takes longer. Only products and attention count.
"""

import json
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper

from benchmarks.support.harness import ASKER, DATA, Run, table
from rag_opensearch.models.build.graph import Graph, appended
from rag_opensearch.models.onnx.runtime import usable_cores
from rag_opensearch.models.onnx.session import Cores, Session

ARGUMENTS = DATA | {"--questions": 60, "--set": "nq", "--split": "dev"}
STAGES = {
    "passage": "Encode the question",
    "score": "Rerank",
    "encoder": "Read the prompts",
    "memory": "Project their keys and values",
    "decoder": "Decode",
    "labels": "Check",
}
WARM_UP = 5


def best_rate(work: Callable[[], object], amount: float, repeats: int) -> float:
    """With every core doing `work`, of this `amount`, again and again."""
    cores, seconds = usable_cores(), []
    with ThreadPoolExecutor(cores) as pool:
        for _ in range(7):
            began = time.perf_counter()
            list(pool.map(lambda _: [work() for _ in range(repeats)], range(cores)))
            seconds.append(time.perf_counter() - began)
    return cores * repeats * amount / min(seconds)


def peaks() -> dict[str, float]:
    """Operations a second in ONNX Runtime's bare products, and bytes a second from memory."""
    found, (rows, inputs, outputs) = {}, (384, 768, 768)
    for name, kind, given, held in (
        ("int8", "MatMulInteger", np.uint8, np.int8),
        ("fp32", "MatMul", np.float32, np.float32),
    ):
        x, graph = np.ones((rows, inputs), given), Graph()
        graph.input("x", helper.np_dtype_to_tensor_dtype(x.dtype), rows, inputs)
        with TemporaryDirectory() as folder:
            with Path(folder, "weights").open("wb") as file:
                matrix = graph.tensor(appended(file, np.ones((inputs, outputs), held)))
            first = graph.op("Gather", graph.op(kind, "x", matrix), graph.constant(0))
            graph.op("Cast", first, to=TensorProto.FLOAT, out=graph.output("y", outputs))
            graph.save(path := Path(folder, "peak.onnx"))
            session = Session(path, "cpu", Cores(usable_cores()), "never")
            work = 2 * rows * inputs * outputs
            found[name] = best_rate(lambda s=session, x=x: s.run({"x": x}), work, 100)
    # Far more than the caches hold, and other bytes for each core.
    blocks = [np.ones(1 << 28, np.uint8) for _ in range(2 * usable_cores())]

    def read() -> None:
        (block := blocks.pop(0)).max()
        blocks.append(block)

    return found | {"bytes": best_rate(read, 1 << 28, 4)}


def demands(event: dict) -> Counter[str]:
    """The arithmetic and the reading that one operator of a profile needs."""
    kind = event["args"].get("op_name")
    if kind not in ("MatMulIntegerToFloat", "MatMul", "FusedMatMul", "MultiHeadAttention"):
        return Counter()
    given, (result, *_) = (
        [shape for each in event["args"][f"{side}_type_shape"] for shape in each.values()]
        for side in ("input", "output")
    )
    if kind == "MultiHeadAttention":
        keys = math.prod(given[1])
        return Counter(fp32=4 * given[0][1] * keys, bytes=8 * keys)
    operations, weights = 2 * math.prod(result) * given[0][-1], result[-1] * given[0][-1]
    if kind == "MatMulIntegerToFloat":
        return Counter(int8=operations, bytes=weights)
    return Counter(fp32=operations, bytes=4 * weights)


def stage_of(session: Session) -> str:
    return STAGES[session.path.name.partition(".")[0]]


def counted(run: Run, questions: list[str], peak: dict[str, float]) -> dict[str, Counter[str]]:
    """What each stage computes and reads, and its limit in seconds."""
    opened, plain, totals = [], Session._open, defaultdict(Counter)
    with TemporaryDirectory() as folder:

        def profiled(self: Session, options: ort.SessionOptions) -> ort.InferenceSession:
            options.enable_profiling = True
            options.profile_file_prefix = f"{folder}/{len(opened)}"
            opened.append((stage_of(self), session := plain(self, options)))
            return session

        with run.indexed(run.options.set):  # Ingested before anything is profiled.
            pass
        with patch.object(Session, "_open", profiled), run.indexed(run.options.set) as rag:
            for question in questions:
                rag.ask(question, ASKER)
        for stage, session in opened:
            for event in json.loads(Path(session.end_profiling()).read_bytes()):
                if needs := demands(event):
                    limit = max(amount / peak[unit] for unit, amount in needs.items())
                    totals[stage].update(needs, limit=limit)
    return dict(totals)


def timed(run: Run, questions: list[str]) -> tuple[Counter[str], Counter[str], float]:
    """The seconds in which each stage runs on any core, its passes, and the whole time."""
    spans, plain = defaultdict(list), Session._run

    def noted(self: Session, *given: object) -> object:
        began, result = time.perf_counter(), plain(self, *given)
        spans[stage_of(self)].append((began, time.perf_counter()))
        return result

    with run.indexed(run.options.set) as rag:
        for question in questions[:WARM_UP]:
            rag.ask(question, ASKER)
        with patch.object(Session, "_run", noted):
            began = time.perf_counter()
            for question in questions:
                rag.ask(question, ASKER)
            whole = time.perf_counter() - began
    seconds = Counter()
    for stage, passes in spans.items():
        reached = 0.0
        for start, end in sorted(passes):
            seconds[stage] += max(end - max(start, reached), 0)
            reached = max(reached, end)
    return seconds, Counter({stage: len(passes) for stage, passes in spans.items()}), whole


def main(run: Run) -> None:
    options = run.options
    questions = [each.text for each in run.questions(options.questions, options.set, options.split)]
    peak = run.saved("peaks", peaks)
    seconds, passes, whole = run.saved("timed", timed, run, questions)
    needs, count = run.saved("counted", counted, run, questions, peak), len(questions)
    print(f"{options.set} {options.split}, {count} questions. All figures are for one question.")
    print("Peak, in 10^9 a second:", {unit: round(rate / 1e9) for unit, rate in peak.items()})

    def row(name: str, needed: Counter[str], taken: float, runs: int) -> list[str]:
        amounts = [f"{needed[unit] / count / 1e9:.1f}" for unit in ("int8", "fp32")]
        times = [f"{1000 * each / count:.1f}" for each in (needed["limit"], taken)]
        read, share = f"{needed['bytes'] / count / 1e6:.0f}", f"{needed['limit'] / taken:.0%}"
        return [name, f"{runs / count:.1f}", *amounts, read, *times, share]

    rows = [row(e, needs[e], seconds[e], passes[e]) for e in STAGES.values() if e in seconds]
    rows.append(row("The cluster and Python", Counter(), whole - seconds.total(), 0))
    rows.append(row("Whole", sum(needs.values(), Counter()), whole, passes.total()))
    header = ["Stage", "Passes", "int8 GOP", "fp32 GFLOP", "MB read", "Limit, ms", "Taken, ms"]
    table([*header, "Limit over taken"], rows)
