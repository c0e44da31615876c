"""Exports a decoder-only chat model of the Llama kind.

Its chat template becomes plain data, so that no template engine runs later.
"""

import json
import re
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Final
from unittest.mock import patch

import numpy as np
import torch
from jinja2 import TemplateError
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModelForCausalLM, DynamicCache

from rag_opensearch.errors import ModelError
from rag_opensearch.models.batching import run, together
from rag_opensearch.models.build.probes import (
    PROBE_TOKENS,
    PROBES,
    check_against_torch,
    predictions,
    total_variation,
)
from rag_opensearch.models.export import checkpoints
from rag_opensearch.models.export.llama import write_decoder
from rag_opensearch.models.manifest import ChatManifest
from rag_opensearch.models.onnx.chat import (
    ChatFormat,
    ChatModel,
    Parts,
    Template,
    chat_format,
)
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.models.prompts import STEERS
from rag_opensearch.models.search import TokenConditional
from rag_opensearch.settings import MAX_ANSWER_TOKENS, Precision
from rag_opensearch.types import Tokens

_MARK: Final = "@@message{}@@"
_SYSTEM_BREAK: Final = "\n\n"
CHAT_MODEL_TYPES: Final = ("llama", "mistral", "qwen2", "qwen3")
# The others change their frequencies with the length of the input, so no table holds them.
_FIXED_ROTATIONS: Final = ("default", "linear", "llama3", "yarn")
# Models allow far more, but the time and the memory that a prompt takes grow with its length.
_MAX_INPUT_TOKENS: Final = 1024
_MAX_POSITIONS: Final = 4096
_CHECKED_LAYERS: Final = 2


def export_chat(folder: Path, name: str, config: Any) -> None:
    positions = min(config.max_position_embeddings, _MAX_POSITIONS)
    check_config(config, positions)
    tokenizer = checkpoints.load_tokenizer(name)
    save_chat_tokenizer(tokenizer, folder / "tokenizer.json")
    template = template_of(tokenizer)
    model = checkpoints.load_weights(AutoModelForCausalLM, name, dtype="auto")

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
    check_format(tokenizer, wording)

    # Every layer is written alike, and the whole model may not fit in memory in fp32.
    with patch.object(model.model, "layers", model.model.layers[:_CHECKED_LAYERS]):
        write_decoder(folder, model, positions)
        check_against_torch(*_ours_and_torch(folder, "fp32", model))
    write_decoder(folder, model, positions)
    drift = total_variation(*_ours_and_torch(folder, "int8", model)).mean()
    replace(manifest, int8_drift=float(drift)).write(folder)


def check_config(config: Any, positions: int) -> None:
    """Refuse the features that the graph does not implement."""
    if getattr(config, "quantization_config", None):
        raise ModelError("its weights are quantised. Choose the original checkpoint.")
    if config.hidden_act != "silu":
        raise ModelError(f"its activation is {config.hidden_act}. Choose a model that uses silu.")
    scaling = getattr(config, "rope_scaling", None) or {}
    if (kind := scaling.get("rope_type", scaling.get("type", "default"))) not in _FIXED_ROTATIONS:
        raise ModelError(
            f"it scales its rotary positions by the method {kind}. Choose a model that uses one "
            f"of these: {', '.join(_FIXED_ROTATIONS)}."
        )
    # Mistral's window holds for every layer, and Qwen's for those listed. Llama has none.
    slides = config.model_type == "mistral" or "sliding_attention" in (
        getattr(config, "layer_types", None) or []
    )
    if slides and (config.sliding_window or positions) < positions:
        raise ModelError(
            f"it attends through a sliding window of {config.sliding_window} tokens. Choose a "
            f"model with full attention, or a window of at least {positions}."
        )


def save_chat_tokenizer(tokenizer: Any, file: Path) -> None:
    """Save the tokenizer with every control token flagged, so that no text can produce one."""
    checkpoints.save_tokenizer(tokenizer, file)
    fields = json.loads(file.read_bytes())
    for token in fields["added_tokens"]:
        token["special"] = _is_control(token["content"], token["special"])
    # Text is encoded a run at a time, and only the very start of a prompt may gain a space.
    splitter = fields["pre_tokenizer"] or {}
    for step in splitter.get("pretokenizers", [splitter]):
        if step.get("prepend_scheme") == "first":
            step["prepend_scheme"] = "never"
    file.write_text(json.dumps(fields))


def template_of(tokenizer: Any) -> Template:
    """Render a conversation of marks, and keep the fixed text between them."""
    if not tokenizer.chat_template:
        raise ModelError("it has no chat template. Choose its instruction-tuned version.")
    marks = [_MARK.format(number) for number in range(4)]
    pieces = re.split(f"({'|'.join(marks)})", _rendered(tokenizer, marks))
    if pieces[1::2] != marks:
        raise _irregular()
    start, after_system, after_user, after_assistant, before_reply = (
        _parts(tokenizer, piece) for piece in pieces[::2]
    )
    return Template(
        start=start,
        after_system=after_system,
        after_user=after_user,
        after_assistant=after_assistant,
        before_reply=before_reply,
    )


def check_format(tokenizer: Any, ours: ChatFormat) -> None:
    """Refuse a model unless our prompts match transformers' token for token."""
    question, title, text = PROBES[0]
    for task, steer in STEERS.items():
        shown = [said for ask, reply in steer.examples for said in (ask, steer.reply(reply))]
        messages = [steer.system, *shown, ours.render(question, [(title, text)], task)]
        theirs = tokenizer.encode(
            _rendered(tokenizer, messages) + steer.started, add_special_tokens=False
        )
        if list(ours.tokens(question, [(title, text)], task)) != theirs:
            raise _irregular()


def _rendered(tokenizer: Any, messages: list[str]) -> str:
    """Apply the chat template to a system message, then the user's and assistant's in turn."""
    system, first, *rest = messages

    def render(opening: list[dict[str, str]], turns: list[str]) -> str:
        roles = ("user", "assistant")
        chat = [{"role": roles[i % 2], "content": said} for i, said in enumerate(turns)]
        text: str = tokenizer.apply_chat_template(
            opening + chat, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return text

    with suppress(TemplateError):
        text = render([{"role": "system", "content": system}], [first, *rest])
        if 0 <= text.find(system) < text.find(first):
            return text
    # Some templates refuse a system message, drop it, or move it to the last turn.
    return render([], [system + _SYSTEM_BREAK + first, *rest])


def _parts(tokenizer: Any, text: str) -> Parts:
    control = {
        token.content: id_
        for id_, token in tokenizer.added_tokens_decoder.items()
        if _is_control(token.content, token.special)
    }
    encoding = tokenizer.backend_tokenizer.encode(text, add_special_tokens=False)
    parts: list[int | str] = []
    done = 0
    # A token's offsets take in the spaces that it swallows.
    for id_, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
        if control.get(text[start:end].strip()) == id_:
            parts += [text[done:start], id_]
            done = end
    return [part for part in [*parts, text[done:]] if part != ""]


def _is_control(content: str, special: bool) -> bool:
    """Many markers, such as <think>, are not flagged. Added letters and spaces are only text."""
    return special or len(content.strip()) > 1


def _irregular() -> ModelError:
    return ModelError(
        "its chat template does more than put fixed text between the messages, so it cannot be "
        "stored. Choose another model."
    )


def _end_tokens(model: Any, tokenizer: Any, template: Template) -> list[int]:
    """The tokens that end a reply: the template's, then those that the checkpoint names."""
    stated = model.generation_config.eos_token_id
    named = [*(stated if isinstance(stated, list) else [stated]), tokenizer.eos_token_id]
    ends = [each for each in [*template.after_assistant[:1], *named] if isinstance(each, int)]
    if not ends:
        raise ModelError("it names no token that ends a reply. Choose another model.")
    return list(dict.fromkeys(ends))


def _ours_and_torch(
    folder: Path, precision: Precision, model: Any
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Both distributions at each step of our greedy answers to the probes."""
    ours = ChatModel(folder, Runtime(precision))
    wording, rules = ours.format, replace(ours.rules, max_tokens=PROBE_TOKENS)
    prompts = [wording.prompt(question, [(title, text)]) for question, title, text in PROBES]
    searches = [TokenConditional(ours, prompt, rules).propose() for prompt in prompts]
    answers = [best for best, *_ in run(together(searches))]
    predicted = predictions(ours, prompts, answers)

    cache, rows = DynamicCache(), []
    for prompt, answer in zip(prompts, answers, strict=True):
        cache.crop(len(wording.preamble("answer")))  # What starts every prompt is read once.
        unread = (prompt + answer[:-1])[cache.get_seq_length() :]
        for length, row in enumerate(_torch_rows(model, cache, unread, len(answer))):
            wording.endings("answer").pool(row, answer[:length])
            rows.append(row)
    return predicted, np.stack(rows)


@torch.no_grad()
def _torch_rows(model: Any, cache: Any, tokens: Tokens, last: int) -> NDArray[np.float32]:
    """It computes in fp32, widening one matrix at a time."""

    def widened(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return rows @ weight.float().T + (0 if bias is None else bias)

    states = model.model.embed_tokens(torch.tensor([tokens])).float()
    with patch("torch.nn.functional.linear", widened):
        output = model(
            inputs_embeds=states, past_key_values=cache, use_cache=True, logits_to_keep=last
        )
    rows: NDArray[np.float32] = output.logits[0].log_softmax(-1).numpy()
    return rows
