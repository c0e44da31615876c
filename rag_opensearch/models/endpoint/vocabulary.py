"""Ids for a generator whose tokenizer is elsewhere. An id never changes its meaning.

They are the 256 bytes, the end of a reply, the words that a reply may open with, and then the
server's own tokens in the order in which they were met.
"""

from threading import Lock
from typing import Final

from rag_opensearch.errors import EndpointError
from rag_opensearch.models.wording import WAY_OUT
from rag_opensearch.types import Tokens

END: Final = 256
OPENINGS: Final = {word: END + n for n, word in enumerate((WAY_OUT, "Yes", "No", "It"), 1)}
FIRST_TOKEN: Final = END + 1 + len(OPENINGS)
SIZE: Final = FIRST_TOKEN + 2**18


class Vocabulary:
    def __init__(self) -> None:
        self._pieces = {byte: bytes([byte]) for byte in range(END)} | {END: b""}
        self._pieces |= {token: word.encode() for word, token in OPENINGS.items()}
        self._tokens: dict[bytes, int] = {}
        self._lock = Lock()

    def token(self, piece: bytes) -> int:
        if not piece:
            return END
        with self._lock:
            if piece not in self._tokens:
                if (new := FIRST_TOKEN + len(self._tokens)) == SIZE:
                    raise EndpointError("The endpoint has too many tokens. Turn prefill off.")
                self._tokens[piece], self._pieces[new] = new, piece
            return self._tokens[piece]

    def text(self, tokens: Tokens) -> str:
        return b"".join(self._pieces[token] for token in tokens).decode(errors="replace")
