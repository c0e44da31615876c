"""Exports a decoder-only chat model."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from rag_opensearch.errors import ModelError
from rag_opensearch.models.chat import ChatGenerator
from rag_opensearch.models.chat_prompts import Endings, Template, chat_format
from rag_opensearch.models.export import chat_template, checkpoints, llama
from rag_opensearch.models.export.checks import (
    PROBES,
    check_against_torch,
    predictions,
    total_variation,
)
from rag_opensearch.models.export.ranges import recording
from rag_opensearch.models.manifest import ChatManifest
from rag_opensearch.models.runtime import Runtime
from rag_opensearch.settings import MAX_ANSWER_TOKENS
from rag_opensearch.types import Tokens

# Models allow far more, but the time and the memory that a prompt takes grow with its length.
_MAX_INPUT_TOKENS: Final = 1024
_MAX_POSITIONS: Final = 4096
_PROBE_TOKENS: Final = 8


def export_chat(folder: Path, name: str, config: Any) -> None:
    positions = min(config.max_position_embeddings, _MAX_POSITIONS)
    llama.check_settings(config, positions)
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    chat_template.save_tokenizer(tokenizer, folder / "tokenizer.json")
    template = chat_template.resolve(tokenizer)
    model = checkpoints.load_weights(AutoModelForCausalLM, name)

    reply_tokens = min(MAX_ANSWER_TOKENS, positions // 4)
    manifest = ChatManifest(
        name=name,
        graphs=["decoder"],
        max_input_tokens=min(_MAX_INPUT_TOKENS, positions - reply_tokens),
        max_positions=positions,
        max_reply_tokens=reply_tokens,
        end_tokens=_end_tokens(model, tokenizer, template),
        template=asdict(template),
    )
    manifest.write(folder)
    wording = chat_format(folder, manifest)
    chat_template.check_format(tokenizer, wording)

    prompts = [wording.prompt(question, [(title, text)]) for question, title, text in PROBES]
    shared, endings = len(wording.preamble("answer")), wording.endings("answer")
    with recording(model) as ranges:
        answers, reference = _torch_answers(model, prompts, shared, endings)
    llama.write_decoder(folder, model, positions, ranges)

    exact = predictions(ChatGenerator(folder, Runtime("fp32")), prompts, answers)
    check_against_torch(exact, reference)
    rounded = predictions(ChatGenerator(folder, Runtime("int8")), prompts, answers)
    replace(manifest, int8_drift=total_variation(rounded, exact)).write(folder)


def _end_tokens(model: Any, tokenizer: Any, template: Template) -> list[int]:
    """Those that the checkpoint names, and the one that closes a reply in its template."""
    stated = model.generation_config.eos_token_id
    named = [*(stated if isinstance(stated, list) else [stated]), tokenizer.eos_token_id]
    ends = [each for each in [*template.after_assistant[:1], *named] if isinstance(each, int)]
    if not ends:
        raise ModelError("it names no token that ends a reply. Choose another model.")
    return list(dict.fromkeys(ends))


@torch.no_grad()
def _torch_answers(
    model: Any, prompts: Sequence[Tokens], shared: int, endings: Endings
) -> tuple[list[Tokens], NDArray[np.float32]]:
    """The start of each greedy reply, and the distribution at every step."""
    cache, answers, rows = DynamicCache(), [], []
    for prompt in prompts:
        cache.crop(shared)  # The tokens that start every prompt are read once.
        answer: Tokens = ()
        while len(answer) < _PROBE_TOKENS and endings.tokens[0] not in answer:
            unread = torch.tensor([(prompt + answer)[cache.get_seq_length() :]])
            logits = model(unread, past_key_values=cache, use_cache=True, logits_to_keep=1).logits
            rows.append(logits[0, -1].log_softmax(-1).numpy())
            endings.pool(rows[-1], answer)
            answer += (int(rows[-1].argmax()),)
        answers.append(answer)
    return answers, np.stack(rows)
