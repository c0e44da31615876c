"""A few texts on which a new graph is checked, and from which its int8 version is made."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final

import numpy as np
import onnxruntime as ort
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from rag_opensearch.errors import ModelError
from rag_opensearch.models.batching import call, run
from rag_opensearch.models.build import int8
from rag_opensearch.models.manifest import (
    ChatManifest,
    CheckerManifest,
    EncoderManifest,
    Manifest,
    RerankerManifest,
    Role,
    Seq2SeqManifest,
    graph_path,
)
from rag_opensearch.models.onnx.chat import ChatModel
from rag_opensearch.models.onnx.encoders import OnnxChecker, OnnxEncoder, OnnxReranker
from rag_opensearch.models.onnx.extractive import ExtractiveReader
from rag_opensearch.models.onnx.fp16 import Overflow
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.models.onnx.seq2seq import Seq2SeqModel, prompt_format
from rag_opensearch.models.onnx.session import Feeds, Session, Spread
from rag_opensearch.models.protocols import Prompt, TokenModel
from rag_opensearch.settings import Device, Precision
from rag_opensearch.types import Tokens

# (question, title, text). They differ in length, so that a length fixed by tracing is caught.
PROBES: Final = [
    ("When does the ferry leave?", "Harbour", "The ferry leaves at 7:45 on weekdays."),
    (
        "who approves a refund above 500 euros",
        "Refunds",
        "Support staff may refund up to 500 euros on their own. A larger refund needs the "
        "approval of the finance director, who answers within two working days.",
    ),
    (
        "What is the boiling point of ethanol?",
        "",
        "Ethanol is a colourless liquid that boils at 78 °C and freezes at -114 °C. It mixes with "
        "water in any proportion, and is made by fermenting sugar or by hydrating ethylene. "
        "Distillation alone cannot purify it beyond about 96 per cent.",
    ),
    (
        "How often must backups be restored as a test?",
        "Operations manual",
        "Databases are backed up every night at 02:00 UTC and kept for 35 days. Each backup is "
        "encrypted and copied to a second region. Once a quarter, the team on call restores the "
        "newest backup to an empty cluster and compares row counts with production. A failed "
        "restore is handled as an incident. Logs are not backed up; they expire after 14 days.",
    ),
    (
        "which river flows through Vienna",
        "Danube",
        "The Danube rises in the Black Forest and flows east for about 2,850 km to the Black Sea. "
        "It passes through four capitals: Vienna, Bratislava, Budapest and Belgrade.",
    ),
    (
        "Why was the launch postponed?",
        "Minutes, 3 March",
        "The committee met for an hour. The launch was postponed to May because the supplier "
        "could not deliver the batteries. Marketing will tell customers this week.",
    ),
    ("Where is the spare key?", "Office", "Ask at reception, where the spare key is kept."),
    (
        "how many players are on a volleyball team",
        "Volleyball",
        "Two teams of six players face each other across a net. A team may touch the ball three "
        "times before returning it, and a set goes to the first side to reach 25 points.",
    ),
]
QUESTIONS: Final = [question for question, _, _ in PROBES]
PASSAGES: Final = [(title, text) for _, title, text in PROBES]
ANSWERS: Final = [
    "7:45 on weekdays",
    "the finance director",
    "78 °C",
    "Once a quarter",
    "The Danube",
    "the supplier could not deliver the batteries",
    "unanswerable",
    "six",
]
# One for each probe passage: true, false and open ones.
CLAIMS: Final = [
    "There is a ferry before eight on Mondays.",
    "Support staff can refund any amount without asking.",
    "Ethanol is cheaper to make from sugar.",
    "Backups are tested four times a year.",
    "The Danube flows through Prague.",
    "Customers were angry about the delay.",
    "Reception has a key.",
    "A team may touch the ball four times.",
]
PROBE_TOKENS: Final = 8
"""How much of a generator's answer to each probe is compared."""
_TOLERANCE: Final = 1e-3
_SAMPLED: Final = 24
REFERENCES: Final = Path(__file__).with_name("references.json")
"""For each pinned model, a `sample` of what transformers gives for the probes."""

Outputs = NDArray[np.floating[Any]]


def finish(folder: Path, manifest: Manifest, reference: Outputs | None = None) -> None:
    """Check the fp32 graphs against transformers, add the int8 ones, and record their drift.

    `reference` has the first of `outputs`, or all. Without it, any stored sample is used.
    """
    manifest.write(folder)
    recording = _Recording("fp32")
    exact = outputs(folder, manifest, recording)
    if reference is not None:
        check_against_torch(exact[: len(reference)], reference)
    elif stored := json.loads(REFERENCES.read_bytes()).get(manifest.name):
        check_against_torch(sample(exact), stored)
    for graph in manifest.graphs:
        # A trained query encoder's partner keeps its own, and so its vectors.
        if not graph_path(folder, graph, "int8").exists():
            int8.write_int8(folder, graph, recording.ranges(graph))
    rounded = outputs(folder, manifest, Unchecked("int8"))
    replace(manifest, int8_drift=drift(manifest, rounded, exact)).write(folder)


def outputs(folder: Path, manifest: Manifest, runtime: Runtime) -> Outputs:
    """Vectors, a reranker's logits, or rows of log-probabilities."""
    if isinstance(manifest, EncoderManifest):
        encoder = OnnxEncoder(folder, runtime)
        return np.vstack([encoder.encode_questions(QUESTIONS), encoder.encode_passages(PASSAGES)])
    if isinstance(manifest, RerankerManifest):
        reranker = OnnxReranker(folder, runtime)
        return np.stack([reranker.score(question, PASSAGES) for question in QUESTIONS])
    if isinstance(manifest, CheckerManifest):
        checker, pairs = OnnxChecker(folder, runtime), zip(CLAIMS, PASSAGES, strict=True)
        return np.log(np.vstack([checker.check(claim, [passage]) for claim, passage in pairs]))
    if isinstance(manifest, Seq2SeqManifest):
        return predictions(Seq2SeqModel(folder, runtime), *exchanges(folder, manifest))
    if isinstance(manifest, ChatManifest):
        chat = ChatModel(folder, runtime)
        asked = [chat.prompt(question, [(title, text)]) for question, title, text in PROBES]
        return predictions(chat, asked, [chat.opening(each)[:PROBE_TOKENS] for each in ANSWERS])
    prompts = [Prompt(question, [(title, text)]) for question, title, text in PROBES]
    return span_rows(ExtractiveReader(folder, runtime).logits(prompts))


def drift(manifest: Manifest, found: Outputs, exact: Outputs) -> float:
    """What `runtime.MAX_DRIFT` limits."""
    apart = distances(manifest.role, found, exact)
    return float(apart.max() if manifest.role in ("encoder", "reranker") else apart.mean())


def distances(role: Role, found: Outputs, exact: Outputs) -> Outputs:
    """One for each vector, logit or row of log-probabilities."""
    if role == "encoder":
        moved: Outputs = ((found - exact) ** 2).sum(axis=1) / (2 * (exact**2).sum(axis=1))
        return moved
    return np.abs(found - exact) if role == "reranker" else total_variation(found, exact)


def manifest_of(folder: Path, kind: str) -> Manifest:
    return next(each for each in Manifest.__subclasses__() if each.kind == kind).read(folder)


def measured_drift(folder: str, kind: str, precision: Precision, device: Device) -> float:
    path = Path(folder)
    manifest = manifest_of(path, kind)
    try:
        found = outputs(path, manifest, Unchecked(precision, device))
    except Overflow:
        return np.inf
    return drift(manifest, found, outputs(path, manifest, Runtime("fp32")))


def sample(values: Outputs) -> list[float]:
    places = np.random.RandomState(0).choice(values.size, _SAMPLED, replace=False)
    return [round(float(each), 5) for each in values.ravel()[places]]


def check_against_torch(ours: ArrayLike, reference: ArrayLike) -> None:
    error = np.abs(np.subtract(ours, reference)) / np.maximum(np.abs(reference), 1)
    if not error.max() <= _TOLERANCE:
        raise ModelError(
            f"its ONNX outputs differ from torch's by {error.max():.2g}, so it would not answer "
            "faithfully. Choose another model."
        )


def total_variation(first: Outputs, second: Outputs) -> Outputs:
    """Between each two rows of log-probabilities."""
    distances: Outputs = np.abs(np.exp(first) - np.exp(second)).sum(axis=1) / 2
    return distances


def span_rows(logits: Sequence[Outputs]) -> Outputs:
    """For each probe, the log-probabilities of its answer's start, and of its end."""
    rows = np.full((len(logits), 2, max(map(len, logits))), -1e4)
    for row, each in zip(rows, logits, strict=True):
        row[:, : len(each)] = (each - np.logaddexp.reduce(each)).T
    return rows.reshape(2 * len(logits), -1)


def exchanges(folder: Path, manifest: Seq2SeqManifest) -> tuple[list[Tokens], list[Tokens]]:
    """The probes' prompts, and the start of each one's answer."""
    wording, end = prompt_format(folder, manifest), manifest.rules["end"]
    prompts = [wording.prompt(question, [(title, text)]) for question, title, text in PROBES]
    return prompts, [(*wording.tokenizer.pieces(e).ids, end)[:PROBE_TOKENS] for e in ANSWERS]


def predictions(
    generator: TokenModel, prompts: Sequence[Tokens], answers: Sequence[Tokens]
) -> NDArray[np.float32]:
    """The next-token distribution at each step of each answer."""
    queries = [
        (context, answer[:length])
        for context, answer in zip(run(call(generator.encode, prompts)), answers, strict=True)
        for length in range(len(answer))
    ]
    return np.array(generator.predict(queries), np.float32)


class Unchecked(Runtime):
    """Runs at its precision, whatever the drift."""

    def precision_of(self, folder: Path, manifest: Manifest) -> Precision:
        return self.precision


@dataclass(frozen=True)
class _Recording(Runtime):
    """Notes the largest magnitude in each channel that a product with weights is given."""

    passes: dict[str, list[dict[str, NDArray[np.float32]]]] = field(default_factory=dict)

    def ranges(self, graph: str) -> int8.Ranges:
        seen = self.passes[graph]
        return {x: np.max([each[x] for each in seen], axis=0) for x in seen[0]}

    def _session(self, folder: Path, graph: str, precision: Precision, spread: Spread) -> Session:
        path = graph_path(folder, graph, precision)
        session = _RecordedSession(path, self.device, self.cores, spread)
        self.passes[graph] = session.passes
        return session


class _RecordedSession(Session):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.passes: list[dict[str, NDArray[np.float32]]] = []

    def _model(self) -> bytes:
        model = int8.load(self.path.parent, self.path.name.partition(".")[0])
        graph, node = model.graph, helper.make_node
        graph.initializer.append(numpy_helper.from_array(np.array([0]), "range.rows"))
        for x in int8.products(graph):
            graph.node.append(node("Flatten", [x], [f"{x}.rows"], axis=-1))
            graph.node.append(node("Abs", [f"{x}.rows"], [f"{x}.abs"]))
            graph.node.append(node("ReduceMax", [f"{x}.abs", "range.rows"], [f"{x}.range"]))
            graph.output.append(helper.make_empty_tensor_value_info(f"{x}.range"))
        return bytes(model.SerializeToString())

    def _options(self, threads: int) -> ort.SessionOptions:
        options = super()._options(threads)
        # A packed copy of the weights would take longer to make than the probes do to run.
        options.add_session_config_entry("session.disable_prepacking", "1")
        return options

    def _run(self, feeds: Feeds, device: Device) -> dict[str, ort.OrtValue]:
        found = super()._run(feeds, device)
        names = [name for name in found if name.endswith(".range")]
        self.passes.append(
            {n.removesuffix(".range"): found.pop(n).numpy()[0].copy() for n in names}
        )
        return found
