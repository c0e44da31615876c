"""A decoder-only chat model: reads each prompt once, then predicts after any prefix."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.models.chat_decoder import Cache, ChatBlock, empty_cache, extended
from rag_opensearch.models.chat_prompts import Endings, chat_format
from rag_opensearch.models.chat_wording import STEERS
from rag_opensearch.models.decoder import BLOCK_PASSAGES, Context, predict_by_block
from rag_opensearch.models.language import LanguageModel
from rag_opensearch.models.manifest import ChatManifest
from rag_opensearch.models.runtime import Runtime
from rag_opensearch.models.wording import Passages, Task
from rag_opensearch.settings import Decoding, TokenRules
from rag_opensearch.types import Tokens

_TRIAL_TEXT: Final = "The door is open."
_TRIAL: Final = {"The door is open.": "Yes", "The door is closed.": "No"}


class ChatGenerator(LanguageModel):
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self.manifest = manifest = ChatManifest.read(folder)
        self.name = manifest.name
        # No token starts the decoder. `start` is looked at only by bans, and these rules have none.
        self.rules = TokenRules(start=manifest.end_tokens[0], end=manifest.end_tokens[0])
        self._format = chat_format(folder, manifest)
        self.tokenizer = self._format.tokenizer
        sessions, self.precisions = runtime.open(folder, manifest, runtime.threads)
        self._decoder, self._device = sessions["decoder"], runtime.device
        self._endings = {self._format.preamble(task): self._format.endings(task) for task in STEERS}
        """By the preamble that tells a prompt's task."""
        self._endings[()] = Endings(manifest.end_tokens, [])
        # Only our own wording is kept between questions, so nothing passes from one to another.
        self._kept: dict[Tokens, Cache] = {}
        self._passed_trial: bool | None = None

    def rules_for(self, decoding: Decoding) -> TokenRules:
        rules = super().rules_for(decoding)
        return replace(rules, max_tokens=min(rules.max_tokens, self.manifest.max_reply_tokens))

    def judges_claims(self) -> bool:
        # A small model gives much the same reply to every claim, and that may be "Yes".
        if self._passed_trial is None:
            prompts = [self.prompt(claim, [("", _TRIAL_TEXT)], "claim") for claim in _TRIAL]
            rows = self.predict([(context, ()) for context in self.read(prompts)])
            self._passed_trial = all(
                np.exp(row[self.opening(reply)[0]]) > 0.5
                for row, reply in zip(rows, _TRIAL.values(), strict=True)
            )
        return self._passed_trial

    def prompt(self, question: str, passages: Passages, task: Task = "answer") -> Tokens:
        return self._format.prompt(question, passages, task)

    def fits(self, question: str, passages: Passages, task: Task) -> bool:
        return self._format.fits(question, passages, task)

    def opening(self, word: str) -> Tokens:
        return self._format.after_quote(word)

    def read(self, prompts: Sequence[Tokens]) -> list[Context]:
        contexts = []
        for preamble, alike in groupby(prompts, self._preamble_of):
            if preamble not in self._kept:
                self._kept[preamble] = extended(self._decoder, empty_cache(self._decoder), preamble)
            endings = self._endings[preamble]
            while some := list(islice(alike, BLOCK_PASSAGES)):
                block = ChatBlock(self._decoder, self._kept[preamble], some, endings, self._device)
                contexts += [Context(block, columns) for columns in block.columns]
        return contexts

    def predict(self, queries: Sequence[tuple[Context, Tokens]]) -> list[NDArray[np.float32]]:
        return predict_by_block(queries)

    def text(self, tokens: Tokens) -> str:
        text = self.tokenizer.text([each for each in tokens if each != self.rules.end]).strip()
        # One token can hold both the end of an answer and the quote mark that closes it.
        return text.strip('"') if text.count('"') % 2 else text

    def _preamble_of(self, prompt: Tokens) -> Tokens:
        # Each prompt needs a column of its own, and a token for the root of its tree.
        return next(each for each in self._endings if prompt[:-2][: len(each)] == each)
