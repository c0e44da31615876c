"""Loads a checkpoint in torch, and checks an export against it on a few probe texts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from transformers import AutoConfig, RagTokenForGeneration, RagTokenizer

from rag_opensearch.errors import ModelError
from rag_opensearch.models.batching import call, run
from rag_opensearch.models.manifest import Seq2SeqManifest
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.models.protocols import TokenModel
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
PROBE_TOKENS: Final = 8
"""How much of a generator's answer to each probe is compared."""
_TOLERANCE: Final = 1e-3


def load_config(name: str) -> Any:
    try:
        return AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ModelError(
            "it is no transformers checkpoint that this machine can reach. Check the name and "
            f"the network, or use a folder. ({str(error).splitlines()[0][:300]})"
        ) from None


def load_weights(model_class: Any, name: str, dtype: torch.dtype | str = torch.float32) -> Any:
    """Missing weights are refused, as transformers would fill them at random."""
    model, report = model_class.from_pretrained(name, dtype=dtype, output_loading_info=True)
    if missing := report["missing_keys"]:
        raise ModelError(
            f"it lacks weights that a {type(model).__name__} needs, such as {missing[0]}. "
            "Choose a model that was trained for this role."
        )
    return model.eval()


def load_rag(name: str) -> tuple[Any, Any]:
    """The paper's model and tokenizer. Each has a `question_encoder` and a `generator`."""
    # Both RAG classes have the same weights. This one also loads the generation settings.
    return load_weights(RagTokenForGeneration, name), RagTokenizer.from_pretrained(name)


def save_tokenizer(tokenizer: Any, file: Path) -> None:
    if not getattr(tokenizer, "is_fast", False):
        raise ModelError("it has no tokenizer that the tokenizers library runs. Choose another.")
    tokenizer.backend_tokenizer.save(str(file))


def input_limit(tokenizer: Any, positions: int | None) -> int:
    # A tokenizer without a limit reports 1e30.
    stated = tokenizer.model_max_length if tokenizer.model_max_length < 1e6 else 512
    return int(min(stated, positions or stated))


def check_against_torch(ours: ArrayLike, reference: ArrayLike) -> None:
    error = np.abs(np.subtract(ours, reference)) / np.maximum(np.abs(reference), 1)
    if not error.max() <= _TOLERANCE:
        raise ModelError(
            f"its ONNX outputs differ from torch's by {error.max():.2g}, so this architecture "
            "cannot be exported faithfully. Choose another model."
        )


def check_generator(
    folder: Path,
    manifest: Seq2SeqManifest,
    load: Callable[[Path, Runtime], TokenModel],
    prompts: Sequence[Tokens],
    answers: Sequence[Tokens],
    reference: NDArray[np.float32],
) -> None:
    """Compare fp32 with torch's log-probabilities, and record how far int8 drifts from fp32."""
    exact = predictions(load(folder, Runtime("fp32")), prompts, answers)
    check_against_torch(exact, reference)
    rounded = predictions(load(folder, Runtime("int8")), prompts, answers)
    replace(manifest, int8_drift=float(total_variation(rounded, exact).mean())).write(folder)


def total_variation(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
    """Between each two rows of log-probabilities."""
    distances: NDArray[np.float32] = np.abs(np.exp(first) - np.exp(second)).sum(axis=1) / 2
    return distances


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
