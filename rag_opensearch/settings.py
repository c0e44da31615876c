"""Options, their defaults and their limits."""

import hashlib
import os
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Final, Literal, get_args

from rag_opensearch.errors import InputError

DEFAULT_INDEX: Final = "rag"
DEFAULT_SERVICE_PORT: Final = 8250
DEFAULT_SYNC_INTERVAL: Final = 5.0
MIN_SECRET_LENGTH: Final = 32
MAX_K: Final = 200
MAX_QUESTION_LENGTH: Final = 2000
MAX_TURNS: Final = 100
MAX_TURN_LENGTH: Final = 20_000
MAX_DOCUMENT_LENGTH: Final = 20_000_000
# The title is copied to every passage.
MAX_TITLE_LENGTH: Final = 4096
MAX_BEAMS: Final = 16
MAX_ANSWER_TOKENS: Final = 512
MAX_TIMEOUT: Final = 86_400
MAX_SHARDS: Final = 1024
MAX_REPLICAS: Final = 64
MAX_SLICES: Final = 1024

Profile = Literal["fast", "default", "accurate", "multilingual", "paper"]
Precision = Literal["auto", "fp32", "int8"]
Device = Literal["cpu", "cuda"]
ChunkUnit = Literal["sentences", "words"]
Length = Literal["short", "sentences"]
Rescoring = Literal["thorough", "fast"]
Engine = Literal["lucene", "faiss"]
Quantisation = Literal["none", "scalar"]


def cache_folder() -> Path:
    """Where exported models and the local node live."""
    from platformdirs import user_cache_path

    chosen = os.environ.get("RAG_OPENSEARCH_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("rag-opensearch")


def check_choice(value: object, choices: object, what: str) -> None:
    """Refuse a value that the `Literal` type `choices` does not list."""
    if value not in get_args(choices):
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(get_args(choices))}.")


def check_instance(value: object, kind: type, what: str) -> None:
    """Refuse an optional argument of another type."""
    if value is not None and not isinstance(value, kind):
        raise InputError(f"`{what}` must be a {kind.__name__}, not {type(value).__name__}.")


def check_count(value: object, what: str, most: int, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"{what} must be a whole number from {least} to {most}, not {value!r}.")


def check_share(value: object, what: str) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InputError(f"{what} must be from 0 to 1, such as 0.1 for 10%, not {value!r}.")


@dataclass(frozen=True)
class Chunking:
    """Whole sentences up to `size` tokens, or the paper's runs of `size` words."""

    unit: ChunkUnit = "sentences"
    size: int = 256

    def __post_init__(self) -> None:
        check_choice(self.unit, ChunkUnit, "chunk unit")
        check_count(self.size, "The chunk size", 8192, least=8)


PAPER_CHUNKING: Final = Chunking("words", 100)


@dataclass(frozen=True, kw_only=True)
class IndexSettings:
    """How OpenSearch holds an index. `None` keeps what the index has, or takes the default."""

    shards: int | None = None
    replicas: int | None = None
    engine: Engine | None = None
    quantisation: Quantisation | None = None

    def __post_init__(self) -> None:
        if self.shards is not None:
            check_count(self.shards, "The number of shards", MAX_SHARDS)
        if self.replicas is not None:
            check_count(self.replicas, "The number of replicas", MAX_REPLICAS, least=0)
        if self.engine is not None:
            check_choice(self.engine, Engine, "engine")
        if self.quantisation is not None:
            check_choice(self.quantisation, Quantisation, "quantisation")

    def over(self, other: "IndexSettings") -> "IndexSettings":
        """These settings, with `other`'s wherever they say nothing."""
        return replace(other, **{k: v for k, v in asdict(self).items() if v is not None})


DEFAULT_INDEX_SETTINGS: Final = IndexSettings(shards=1, engine="lucene", quantisation="none")


@dataclass(frozen=True)
class Slice:
    """One of `count` disjoint shares of all ids. Count from 0 or from 1: `count` means 0."""

    number: int
    count: int

    def __post_init__(self) -> None:
        check_count(self.count, "The number of slices", MAX_SLICES)
        check_count(self.number, "The slice's number", self.count, least=0)

    @classmethod
    def parse(cls, text: str) -> "Slice":
        if not (match := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)):
            raise InputError(f"{text!r} is not a slice. Write 2/4 for the second of four.")
        return cls(int(match[1]), int(match[2]))

    def holds(self, doc_id: str) -> bool:
        digest = hashlib.sha256(doc_id.encode(errors="replace")).digest()
        return int.from_bytes(digest[:8]) % self.count == self.number % self.count


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How an answer is searched for. `None` takes the generator's own setting."""

    beams: int | None = None
    max_tokens: int | None = None
    rescoring: Rescoring = "thorough"
    """RAG-Sequence scores a candidate against every passage read, or only those that gave it."""
    prior_mass: float = 0.95
    """Passages are read in order of prior, until they hold this much of it. 1 is exact."""
    stop_early: bool = True
    """Stop reading once the rest cannot change the answer."""
    abstain: bool = True
    """Decline when no passage is relevant, none supports the answer, or confidence is low."""
    calibrated: bool = True
    """Hear likely passages that lack the answer, and calibrate its confidence if the models can."""
    threshold: float | None = None
    """The lowest confidence that is answered. `None` takes the calibration's own, if any."""
    length: Length = "short"
    """A few words, or sentences that are each cited."""

    def __post_init__(self) -> None:
        if self.beams is not None:
            check_count(self.beams, "The number of beams", MAX_BEAMS)
        if self.max_tokens is not None:
            check_count(self.max_tokens, "The answer's length in tokens", MAX_ANSWER_TOKENS)
        if not all(type(flag) is bool for flag in (self.stop_early, self.abstain, self.calibrated)):
            raise InputError("`stop_early`, `abstain` and `calibrated` must be True or False.")
        if self.threshold is not None:
            check_share(self.threshold, "The threshold")
        check_choice(self.rescoring, Rescoring, "rescoring")
        check_choice(self.length, Length, "length")
        if not isinstance(self.prior_mass, int | float) or not 0 < self.prior_mass <= 1:
            raise InputError(
                f"The prior mass must be above 0 and at most 1, not {self.prior_mass!r}."
            )


@dataclass(frozen=True, kw_only=True)
class TokenRules:
    """A checkpoint's generation settings. Lengths leave out the token that starts the decoder."""

    start: int
    end: int
    begin: int | None = None
    """BART's first generated token, which RAG-Sequence does not score."""
    beams: int = 1
    max_tokens: int = 48
    min_tokens: int = 0
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    no_repeat_ngram: int = 0
    banned: list[list[int]] = field(default_factory=list)
    forced_first: int | None = None
    forced_last: int | None = None


@dataclass(frozen=True)
class Connection:
    """How to authenticate to a cluster. TLS is always verified."""

    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: str | Path | None = None
    client_cert: str | Path | None = None
    client_key: str | Path | None = None
    aws_region: str | None = None
    """Sign requests with SigV4, using the credentials that the AWS SDK finds."""
    timeout: float = 60.0
    """Seconds to wait for each reply."""

    def __post_init__(self) -> None:
        timeout = self.timeout
        if isinstance(timeout, bool) or not isinstance(timeout, int | float):
            raise InputError(f"The time-out must be a number of seconds, not {timeout!r}.")
        if not 0 < timeout <= MAX_TIMEOUT:
            raise InputError(
                f"The time-out must be above 0 and at most {MAX_TIMEOUT} seconds, not {timeout}."
            )
        if self.client_key and not self.client_cert:
            raise InputError("A client key is set without its certificate. Set both.")


def connection_from_environment() -> Connection:
    """Read `RAG_OPENSEARCH_USERNAME` and its fellows. An empty variable counts as unset."""

    def read(name: str) -> str | None:
        return os.environ.get(f"RAG_OPENSEARCH_{name}") or None

    try:
        timeout = float(read("TIMEOUT") or Connection.timeout)
    except ValueError:
        raise InputError(
            f"RAG_OPENSEARCH_TIMEOUT must be a number of seconds, not {read('TIMEOUT')!r}."
        ) from None
    return Connection(
        username=read("USERNAME"),
        password=read("PASSWORD"),
        ca_file=read("CA_FILE"),
        client_cert=read("CLIENT_CERT"),
        client_key=read("CLIENT_KEY"),
        aws_region=read("AWS_REGION"),
        timeout=timeout,
    )
