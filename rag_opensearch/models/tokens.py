"""Turns users' text into tokens, and never into control tokens."""

from collections.abc import Sequence
from pathlib import Path

from tokenizers import Encoding, Tokenizer

from rag_opensearch.models.manifest import damaged
from rag_opensearch.types import UNKNOWN_TEXT


class TextTokenizer:
    def __init__(self, path: Path) -> None:
        try:
            self.raw = Tokenizer.from_file(str(path))
        except Exception as error:  # tokenizers raises the bare class.
            raise damaged(path.parent, error) from None
        self.raw.no_truncation()
        self.raw.no_padding()
        self.raw.encode_special_tokens = True
        added = self.raw.get_added_tokens_decoder()
        self.special = {id_: token.content for id_, token in added.items() if token.special}

    def pieces(self, text: str, limit: int | None = None) -> Encoding:
        """The first `limit` tokens of the text, with no control tokens around them."""
        encoding = self.raw.encode(text, add_special_tokens=False)
        # A Unigram vocabulary lists "</s>" among its pieces, and matches it in plain text.
        for id_ in self.special.keys() & set(encoding.ids):
            plain = self.raw.normalizer.normalize_str(text) if self.raw.normalizer else text
            if (marker := self.special[id_]) in plain:
                text = plain.replace(marker, f"{marker[0]} {marker[1:]}")
                encoding = self.raw.encode(text, add_special_tokens=False)
        if limit is not None:
            encoding.truncate(max(limit, 0))
        return encoding

    def framed(self, limit: int, first: str, second: str | None = None) -> Encoding:
        """A model input of at most `limit` tokens. Of a pair, the first gets at most half."""
        room = limit - self.raw.num_special_tokens_to_add(second is not None)
        if second is None:
            return self.raw.post_process(self.pieces(first, room))
        head = self.pieces(first, room // 2)
        return self.raw.post_process(head, self.pieces(second, room - len(head)))

    def clipped(self, text: str, limit: int) -> str:
        """The start of the text that has at most `limit` tokens."""
        offsets = self.raw.encode(text, add_special_tokens=False).offsets
        return text if len(offsets) <= limit else text[: offsets[max(limit, 0)][0]].rstrip()

    def text(self, ids: Sequence[int], unknown: int | None = None) -> str:
        """The text without control tokens, and with `UNKNOWN_TEXT` for each `unknown` token."""
        kept = [id_ for id_ in ids if id_ == unknown or id_ not in self.special]
        text: str = self.raw.decode(kept, skip_special_tokens=False)
        return (
            text.replace(self.raw.id_to_token(unknown), UNKNOWN_TEXT) if unknown in kept else text
        )
