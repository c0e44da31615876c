"""Turns a chat template into plain data, and saves a tokenizer that knows its control tokens."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from jinja2 import TemplateError

from rag_opensearch.errors import ModelError
from rag_opensearch.models.chat_prompts import ChatFormat, Parts, Template
from rag_opensearch.models.chat_wording import STEERS
from rag_opensearch.models.export import checkpoints
from rag_opensearch.models.export.checks import PROBES

_MARK: Final = "@@message{}@@"
_SYSTEM_BREAK: Final = "\n\n"


def save_tokenizer(tokenizer: Any, file: Path) -> None:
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


def resolve(tokenizer: Any) -> Template:
    """Renders a conversation of marks, and keeps what stands between them."""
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
    """Our prompts must be, token for token, what transformers makes of the same messages."""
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
    """The first is the system's. The user and the assistant then take turns."""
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
