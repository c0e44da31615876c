"""Exports a decoder-only chat model of the Llama kind.

Its chat template becomes plain data, so that no template engine runs later. Its one graph takes
any rows of tokens, as `models/onnx/chat.py` lays them out.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch
from jinja2 import TemplateError
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from rag_opensearch.errors import ModelError
from rag_opensearch.models.export import checkpoints
from rag_opensearch.models.export.checkpoints import PROBE_TOKENS, PROBES, check_generator
from rag_opensearch.models.export.graphs import (
    Ranges,
    attention,
    recording_ranges,
    rotated,
    scatter,
    split_heads,
    write_graph,
)
from rag_opensearch.models.manifest import ChatManifest
from rag_opensearch.models.onnx.chat import (
    ChatFormat,
    ChatModel,
    Endings,
    Parts,
    Template,
    chat_format,
)
from rag_opensearch.models.prompts import STEERS
from rag_opensearch.settings import MAX_ANSWER_TOKENS
from rag_opensearch.types import Tokens

_MARK: Final = "@@message{}@@"
_SYSTEM_BREAK: Final = "\n\n"
CHAT_MODEL_TYPES: Final = ("llama", "mistral", "qwen2", "qwen3")
# The others change their frequencies with the length of the input, so no table holds them.
_FIXED_ROTATIONS: Final = ("default", "linear", "llama3", "yarn")
# Models allow far more, but the time and the memory that a prompt takes grow with its length.
_MAX_INPUT_TOKENS: Final = 1024
_MAX_POSITIONS: Final = 4096


def export_chat(folder: Path, name: str, config: Any) -> None:
    positions = min(config.max_position_embeddings, _MAX_POSITIONS)
    check_config(config, positions)
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    save_chat_tokenizer(tokenizer, folder / "tokenizer.json")
    template = template_of(tokenizer)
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
    check_format(tokenizer, wording)

    prompts = [wording.prompt(question, [(title, text)]) for question, title, text in PROBES]
    shared, endings = len(wording.preamble("answer")), wording.endings("answer")
    with recording_ranges(model) as ranges:
        answers, reference = _torch_answers(model, prompts, shared, endings)
    _write_decoder(folder, model, positions, ranges)
    check_generator(folder, manifest, ChatModel, prompts, answers, reference)


def check_config(config: Any, positions: int) -> None:
    """Refuse the features that the graph does not implement."""
    if getattr(config, "quantization_config", None):
        raise ModelError("its weights are quantised. Choose the original checkpoint.")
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


@torch.no_grad()
def _torch_answers(
    model: Any, prompts: Sequence[Tokens], shared: int, endings: Endings
) -> tuple[list[Tokens], NDArray[np.float32]]:
    """The start of each greedy reply, and the distribution at every step."""
    cache, answers, rows = DynamicCache(), [], []
    for prompt in prompts:
        cache.crop(shared)  # The tokens that start every prompt are read once.
        answer: Tokens = ()
        while len(answer) < PROBE_TOKENS and endings.tokens[0] not in answer:
            unread = torch.tensor([(prompt + answer)[cache.get_seq_length() :]])
            logits = model(unread, past_key_values=cache, use_cache=True, logits_to_keep=1).logits
            rows.append(logits[0, -1].log_softmax(-1).numpy())
            endings.pool(rows[-1], answer)
            answer += (int(rows[-1].argmax()),)
        answers.append(answer)
    return answers, np.stack(rows)


def _write_decoder(folder: Path, model: Any, positions: int, ranges: Ranges) -> None:
    decoder, rows, capacity = _Decoder(model, positions), 3, 7
    held = range(2 * model.config.num_hidden_layers)
    example: dict[str, Tensor | list[Tensor]] = {
        "tokens": torch.ones(1, rows, dtype=torch.int64),
        "positions": torch.zeros(1, rows, dtype=torch.int64),
        "bias": torch.zeros(1, 1, rows, capacity),
        "slots": torch.zeros(1, decoder.heads, rows, 3, dtype=torch.int64),
        "wanted": torch.arange(2),
        "cache": [torch.zeros(1, decoder.heads, capacity, decoder.head_size) for _ in held],
    }
    inputs = {
        "tokens": {1: "rows"},
        "positions": {1: "rows"},
        "bias": {2: "rows", 3: "capacity"},
        "slots": {2: "rows"},
        "wanted": {0: "wanted"},
        **{f"cache.{index}": {2: "capacity"} for index in held},
    }
    outputs = {"log_probs": {0: "wanted"}, **{f"updated.{i}": {2: "capacity"} for i in held}}
    write_graph(folder, "decoder", decoder, ranges, example, inputs, outputs)


class _Decoder(nn.Module):
    def __init__(self, model: Any, positions: int) -> None:
        super().__init__()
        self.model: Any = model
        config = model.config
        self.heads = config.num_key_value_heads
        self.head_size = model.model.layers[0].self_attn.head_dim
        self.group = config.num_attention_heads // self.heads
        tables = model.model.rotary_emb(torch.zeros(1), torch.arange(positions)[None])
        # As parameters they are stored once, and not as a constant in every layer.
        self.cos, self.sin = (
            nn.Parameter(table[0, :, : self.head_size // 2].clone()) for table in tables
        )

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        bias: Tensor,
        slots: Tensor,
        wanted: Tensor,
        cache: list[Tensor],
    ) -> list[Tensor]:
        body, updated = self.model.model, []
        bias = torch.cat([bias] * self.group, 2)
        states = body.embed_tokens(tokens)
        for index, layer in enumerate(body.layers):
            own, normed = layer.self_attn, _normed(layer.input_layernorm, states)
            query, key = own.q_proj(normed), own.k_proj(normed)
            if hasattr(own, "q_norm"):  # Qwen3
                query, key = self._by_head(own.q_norm, query), self._by_head(own.k_norm, key)
            query, key = (rotated(rows, positions, self.cos, self.sin) for rows in (query, key))
            keys, values = (
                scatter(held, slots, split_heads(rows, self.heads, self.head_size))
                for held, rows in zip(cache[2 * index :], (key, own.v_proj(normed)), strict=False)
            )
            updated += [keys, values]
            states = states + own.o_proj(self._attend(query, keys, values, bias, own.scaling))
            states = states + layer.mlp(_normed(layer.post_attention_layernorm, states))
        logits = self.model.lm_head(_normed(body.norm, states.index_select(1, wanted)))
        return [logits.log_softmax(-1).squeeze(0), *updated]

    def _attend(
        self, query: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float
    ) -> Tensor:
        """Query heads that share their keys become further rows, so the cache is never repeated."""
        heads, group, size = self.heads, self.group, self.head_size
        query = query.reshape(-1, heads, group, size).permute(2, 0, 1, 3)
        mixed = attention(query.reshape(1, -1, heads * size), keys, values, bias, heads, scale)
        mixed = mixed.reshape(group, -1, heads, size).permute(1, 2, 0, 3)
        return mixed.reshape(1, -1, heads * group * size)

    def _by_head(self, norm: Any, rows: Tensor) -> Tensor:
        return _normed(norm, rows.reshape(-1, self.head_size)).reshape(1, -1, int(rows.shape[2]))


def _normed(norm: Any, rows: Tensor) -> Tensor:
    """RMSNorm, in the form that ONNX Runtime fuses into one operator."""
    spread = (rows.pow(2).mean(-1, keepdim=True) + norm.variance_epsilon).sqrt()
    result: Tensor = rows / spread * norm.weight
    return result
