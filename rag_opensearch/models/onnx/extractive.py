"""An extractive reader: a BERT-like model that marks where its answer starts and ends."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Final

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding

from rag_opensearch.models.manifest import Manifest, Role
from rag_opensearch.models.onnx.encoders import SequenceModel, titled
from rag_opensearch.models.onnx.runtime import Runtime, TextTokenizer
from rag_opensearch.models.protocols import Prompt, Reader, Reading

Logits = NDArray[np.float32]
"""[tokens, 2]: that the answer starts, and ends, at each token."""
GRAPH: Final = "spans"


@dataclass(frozen=True, kw_only=True)
class ExtractiveManifest(Manifest):
    role: ClassVar[Role] = "generator"
    kind: ClassVar[str] = "extractive"


class ExtractiveReader(Reader):
    """p(y | x, z) is a softmax over the passage's spans, summed over those that spell y."""

    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self.manifest = ExtractiveManifest.read(folder)
        self.name = self.manifest.name
        self._model = SequenceModel(folder, self.manifest, runtime)
        self._tokenizer = TextTokenizer(folder / "tokenizer.json")

    def read(self, prompts: Sequence[Prompt]) -> list[Reading]:
        inputs = [self._input(prompt) for prompt in prompts]
        return list(map(_reading, prompts, inputs, self._model.run(GRAPH, inputs)))

    def logits(self, prompts: Sequence[Prompt]) -> list[Logits]:
        inputs = [self._input(prompt) for prompt in prompts]
        padded = self._model.run(GRAPH, inputs)
        return [rows[: len(tokens)] for rows, tokens in zip(padded, inputs, strict=True)]

    def reads(self, text: str) -> bool:
        return self._tokenizer.reads(text)

    def _input(self, prompt: Prompt) -> Encoding:
        limit = self.manifest.max_input_tokens
        return self._tokenizer.framed(limit, prompt.question, _context(prompt)[0])


def _context(prompt: Prompt) -> tuple[str, int]:
    """The passages as one text, and where the first title ends. A title cannot be quoted."""
    context = "\n\n".join(titled(title[:200], text) for title, text in prompt.passages)
    return context, len(prompt.passages[0][0][:200]) if prompt.passages else 0


def _reading(prompt: Prompt, tokens: Encoding, logits: Logits) -> Reading:
    context, first = _context(prompt)
    # A span is made of whole words of the passage.
    starts: dict[int, tuple[int, int]] = {}
    ends: dict[int, tuple[int, int]] = {}
    for at, (part, word) in enumerate(zip(tokens.sequence_ids, tokens.word_ids, strict=True)):
        if part == 1 and tokens.offsets[at][0] >= first:
            starts.setdefault(word, (at, tokens.offsets[at][0]))
            ends[word] = at, tokens.offsets[at][1]
    if not starts:
        return Reading({})
    (opening, left), (closing, right) = (np.array([*each.values()]).T for each in (starts, ends))
    spans = np.add.outer(logits[opening, 0], logits[closing, 1], dtype=np.float64)
    lengths = closing[None] - opening[:, None]
    spans[(lengths < 0) | (lengths >= prompt.max_tokens)] = -np.inf
    if (total := np.logaddexp.reduce(spans, axis=None)) == -np.inf:
        return Reading({})

    def score(answer: str) -> float:
        places = [
            spans[left == found.start()][:, right == found.end()].ravel()
            for found in re.finditer(re.escape(answer), context)
        ]
        return float(np.logaddexp.reduce(np.concatenate([[-np.inf], *places])) - total)

    start, end = np.unravel_index(spans.argmax(), spans.shape)
    answer = context[left[start] : right[end]]
    best = max(score(answer), float(spans[start, end] - total))
    # A model that was trained on SQuAD 2.0 points at the first token when there is no answer.
    return Reading({answer: best}, score, no_answer=float(logits[0].sum() - total))
