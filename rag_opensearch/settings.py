"""Options, their defaults and their limits. They live here so that `--help` loads no model."""

import hashlib
import ipaddress
import math
import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from pathlib import Path
from typing import Final, Literal
from urllib.parse import urlsplit

from rag_opensearch.acl import check_name
from rag_opensearch.errors import InputError, check_choice, check_count, check_share
from rag_opensearch.types import Mode, Retrieval

DEFAULT_INDEX: Final = "rag"
DEFAULT_SERVICE_PORT: Final = 8250
DEFAULT_SYNC_INTERVAL: Final = 5.0
DEFAULT_RETENTION_DAYS: Final = 90
MAX_RETENTION_DAYS: Final = 3650
MIN_SECRET_LENGTH: Final = 32
MAX_K: Final = 200
MAX_QUESTION_LENGTH: Final = 2000
MAX_TURNS: Final = 100
MAX_TURN_LENGTH: Final = 20_000
MAX_DOCUMENT_LENGTH: Final = 20_000_000
# The title is copied to every passage.
MAX_TITLE_LENGTH: Final = 4096
MAX_BEAMS: Final = 16
MAX_HOPS: Final = 8
MAX_SEARCHES: Final = 8
MAX_ANSWER_TOKENS: Final = 512
MAX_TIMEOUT: Final = 86_400
MAX_SHARDS: Final = 1024
MAX_REPLICAS: Final = 64
MAX_SLICES: Final = 1024
MAX_READ: Final = 50

Profile = Literal["fast", "default", "accurate", "multilingual", "paper"]
Precision = Literal["auto", "fp32", "fp16", "int8"]
Device = Literal["cpu", "cuda"]
ChunkUnit = Literal["sentences", "words"]
Length = Literal["auto", "short", "sentences"]
Rescoring = Literal["thorough", "fast"]
Engine = Literal["lucene", "faiss"]
Quantisation = Literal["none", "scalar"]
Learner = Literal["both", "encoder", "generator"]
Objective = Literal["marginal", "distil"]

NO_LANGUAGE: Final = "none"
"""No word is stemmed, and none is a stop word."""
_LANGUAGES: Final = (
    "ar:arabic hy:armenian eu:basque bn:bengali bg:bulgarian ca:catalan zh:chinese cs:czech "
    "da:danish nl:dutch en:english et:estonian fi:finnish fr:french gl:galician de:german el:greek "
    "hi:hindi hu:hungarian id:indonesian it:italian ja:japanese ko:korean lv:latvian lt:lithuanian "
    "no:norwegian pt:portuguese ro:romanian ru:russian es:spanish sv:swedish th:thai tr:turkish"
)
LANGUAGES: Final = dict(pair.split(":") for pair in _LANGUAGES.split())
"""Each language that an index can name, by its code in ISO 639-1."""

# The roles that the fields of an attached index can have.
ALLOW_ROLES: Final = ("allow", "allow_users", "allow_groups")
_DENY_ROLES: Final = ("deny", "deny_users", "deny_groups")
# If one of these is not found, documents become visible. Any other only hides them.
HIDING_ROLES: Final = (*_DENY_ROLES, "tenant")
_LIST_ROLES: Final = ("text", "metadata", *ALLOW_ROLES, *_DENY_ROLES)
_SINGLE_ROLES: Final = ("title", "url", "updated", "vector", "public", "tenant")
MAX_FIELDS: Final = 256
# What OpenSearch allows in a name, which rules out patterns, lists and remote clusters.
_SOURCE_NAME: Final = re.compile(r'[^-_+\\/*?"<>|\s,#:][^\\/*?"<>|\s,#:]{0,254}')

_MAX_CONCURRENCY: Final = 64
_MAX_DIMENSIONS: Final = 16_000
_HARMLESS_QUERY: Final = re.compile(r"|api-version=(?:\d{4}-\d\d-\d\d(?:-preview)?|preview|v\d)")
_VISIBLE_ASCII: Final = re.compile("[!-~]+")
# It never quotes the URL, which may hold a key.
_MALFORMED: Final = (
    "The endpoint's URL is not valid. Write http(s)://HOST[:PORT][/PATH], such as "
    "http://127.0.0.1:8080/v1, with no user or password, and no query but Azure's api-version."
)

NO_RERANKER: Final = "none"
NO_CHECKER: Final = "none"
"""The generator checks in its place, if it can."""


def cache_folder() -> Path:
    """Where exported models and the local node live."""
    from platformdirs import user_cache_path

    chosen = os.environ.get("RAG_OPENSEARCH_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("rag-opensearch")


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
    language: str | None = None
    """For stems and stop words: `de` or `German`. An index of release 0.1.0 has none."""

    def __post_init__(self) -> None:
        if self.language is not None:
            object.__setattr__(self, "language", _language_named(self.language))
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


def _language_named(given: object) -> str:
    name = re.sub(r"[-_].*", "", str(given).strip().lower())  # A region changes nothing.
    if (name := LANGUAGES.get(name, name)) not in (*LANGUAGES.values(), NO_LANGUAGE):
        choices = ", ".join(f"{each} ({code})" for code, each in LANGUAGES.items())
        raise InputError(
            f"Unknown language {given!r}. Choose from: {choices}. For any other, or for several, "
            f"use {NO_LANGUAGE}, which matches words as they are written."
        )
    return name


DEFAULT_INDEX_SETTINGS: Final = IndexSettings(
    shards=1, engine="lucene", quantisation="none", language="english"
)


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
    length: Length = "auto"
    """As the question needs; a few words; or sentences that are each cited."""
    max_hops: int = 4
    """The most plain questions that a nested one is split into. 1 leaves it whole."""
    group_size: int | None = None
    """How many passages share a prompt. `None` takes one for a phrase, and three for sentences."""
    max_searches: int = 2
    """The most fresh searches for sentences that the generator wrote without support."""

    def __post_init__(self) -> None:
        check_count(self.max_hops, "The number of hops", MAX_HOPS)
        check_count(self.max_searches, "The number of fresh searches", MAX_SEARCHES, least=0)
        if self.group_size is not None:
            check_count(self.group_size, "The group size", MAX_READ)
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
    """Read `RAG_OPENSEARCH_USERNAME` and the related variables. An empty one counts as unset."""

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


@dataclass(frozen=True, kw_only=True)
class Training:
    """How `train` learns."""

    learn: Learner | None = None
    """Default: both. Distillation trains the encoder alone, and BM25 and fusion the generator."""
    objective: Objective = "marginal"
    mode: Mode = "sequence"
    retrieval: Retrieval | None = None
    """Default: the profile's."""
    k: int = 5
    """How many passages the generator reads for each example."""
    candidates: int = 20
    """How many each search brings. The prior is spread over all of them."""
    lora: int | None = None
    """The rank of LoRA's adapters. Without one, every weight learns."""
    epochs: int = 3
    batch_size: int = 4
    encoder_rate: float | None = None
    generator_rate: float | None = None
    validation: float = 0.1
    """The share of examples that is held out."""
    patience: int = 2
    """Training stops after this many validations in a row without a lower loss."""
    hide: float = 0.25
    """The share of questions also shown a passage without their answer, to learn to decline.

    Claims are, twice as often."""
    bf16: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice(self.objective, Objective, "objective")
        check_choice(self.mode, Mode, "mode")
        if self.learn is not None:
            check_choice(self.learn, Learner, "model to learn")
        if self.retrieval is not None:
            check_choice(self.retrieval, Retrieval, "retrieval")
        check_count(self.k, "k", MAX_READ)
        check_count(self.candidates, "The number of candidates", MAX_K)
        if self.lora is not None:
            check_count(self.lora, "LoRA's rank", 256)
        check_count(self.epochs, "The number of epochs", 1000)
        check_count(self.batch_size, "The batch size", 4096)
        check_count(self.patience, "The patience", 1000)
        check_count(self.seed, "The seed", 2**32 - 1, least=0)
        check_share(self.hide, "The share to hide")
        check_share(self.validation, "The validation share")
        if not 0 < self.validation <= 0.5:
            raise InputError("The validation share must be above 0 and at most 0.5.")
        if not isinstance(self.bf16, bool):
            raise InputError("`bf16` must be True or False.")
        for rate in (self.encoder_rate, self.generator_rate):
            if rate is not None and (type(rate) not in (int, float) or not 0 < rate < math.inf):
                raise InputError(f"A learning rate must be above 0, such as 3e-4, not {rate!r}.")
        self._check_learners()

    @property
    def learns_encoder(self) -> bool:
        if self.learn is None:
            return self.retrieval != "bm25" and self.mode != "fusion"
        return self.learn != "generator"

    @property
    def learns_generator(self) -> bool:
        return self.learn != "encoder" and (self.learn is not None or self.objective != "distil")

    def _check_learners(self) -> None:
        if self.retrieval == "bm25" and (self.learns_encoder or self.objective == "distil"):
            raise InputError("BM25 has no encoder to train. Use dense or hybrid retrieval.")
        if self.mode == "fusion" and (self.learns_encoder or self.objective == "distil"):
            raise InputError(
                "Fusion-in-Decoder has no prior for the encoder to learn. Learn the generator "
                "alone, or use the mode sequence or token."
            )
        if self.objective == "distil" and self.learns_generator:
            raise InputError("Distillation keeps the generator frozen. Learn the encoder alone.")
        if self.objective == "distil" and self.k < 2:
            raise InputError("Distillation compares passages. Set k to 2 or more.")


@dataclass(frozen=True)
class SourceFields:
    """Which fields of an existing index hold a document's text and permissions.

    `source` is an index, alias or data stream. The rest are dotted paths in its documents.
    """

    source: str
    _: KW_ONLY
    text: Sequence[str]
    title: str | None = None
    url: str | None = None
    updated: str | None = None
    vector: str | None = None
    """The source's own vectors. No passage is then encoded."""
    metadata: Sequence[str] = ()
    allow: Sequence[str] = ()
    """Fields of whole entries, `user:NAME` and `group:NAME`. The next two hold bare names."""
    allow_users: Sequence[str] = ()
    allow_groups: Sequence[str] = ()
    deny: Sequence[str] = ()
    deny_users: Sequence[str] = ()
    deny_groups: Sequence[str] = ()
    public: str | None = None
    tenant: str | None = None
    all_public: bool = False
    source_security: bool = False
    """The security plugin's rules on the source decide who sees what, in place of ACL fields."""
    share_without_tenant: bool = False
    """Let every tenant share a document whose `tenant` field is empty. Otherwise it is hidden."""
    require_tenant: bool = field(default=False, compare=False)
    """States the default: such a document is hidden."""
    date_formats: Sequence[str] = field(default=(), compare=False)
    """The formats in the mapping of `updated`, such as `dd/MM/yyyy`. `attach` fills it in."""

    def __post_init__(self) -> None:
        check_name(self.source, "The source's name")
        if not _SOURCE_NAME.fullmatch(self.source) or self.source in (".", ".."):
            raise InputError(
                f"{self.source!r} is not the name of one index, alias or data stream. "
                "To attach several indices, give them an alias."
            )
        for role in _LIST_ROLES:
            given = getattr(self, role)
            if not isinstance(given, Sequence) or len(given) > MAX_FIELDS:
                raise InputError(f"`{role}` must be a field, or a list of up to {MAX_FIELDS}.")
            object.__setattr__(self, role, (given,) if isinstance(given, str) else tuple(given))
        for role, path in self.named:
            check_name(path, f"The `{role}` field")
            if not all(path.split(".")) or "*" in path or "," in path:
                raise InputError(
                    f"{path!r} is not one field. Name each by itself, as in `body` or `acl.groups`."
                )
        self._check_permissions()
        if not self.text:
            raise InputError("No text field is named. Pass --text-field.")

    def _check_permissions(self) -> None:
        for flag in ("all_public", "source_security", "share_without_tenant", "require_tenant"):
            if not isinstance(getattr(self, flag), bool):
                raise InputError(f"`{flag}` must be True or False.")
        roles = {role for role, _ in self.named}
        if self.source_security:
            if self.all_public or not roles.isdisjoint((*ALLOW_ROLES, *HIDING_ROLES, "public")):
                raise InputError(
                    "With --source-security, the source's rules alone decide who sees what. "
                    "Leave out --public and the permission fields."
                )
        elif self.all_public != roles.isdisjoint((*ALLOW_ROLES, "public")):
            raise InputError(
                "Say who may see the documents: name the fields that allow it, such as "
                "--allow-groups-field, or else pass --source-security for the cluster's own "
                "roles, or --public for everyone."
            )
        if self.require_tenant and self.share_without_tenant:
            raise InputError("Pass --require-tenant or --share-without-tenant, not both.")
        if (self.require_tenant or self.share_without_tenant) and self.tenant is None:
            option = "--require-tenant" if self.require_tenant else "--share-without-tenant"
            raise InputError(f"{option} needs --tenant-field.")

    @property
    def needs_tenant(self) -> bool:
        return self.tenant is not None and not self.share_without_tenant

    @property
    def hiding_paths(self) -> frozenset[str]:
        return frozenset(path for role, path in self.named if role in HIDING_ROLES)

    @property
    def named(self) -> list[tuple[str, str]]:
        """Each role with each of its paths."""
        singles = [(role, getattr(self, role)) for role in _SINGLE_ROLES]
        lists = [(role, path) for role in _LIST_ROLES for path in getattr(self, role)]
        return lists + [(role, path) for role, path in singles if path is not None]

    @property
    def paths(self) -> list[str]:
        """What a read checks. The vector is large, and changes neither the text nor who sees it."""
        return sorted({path for role, path in self.named if role != "vector"})

    @property
    def all_paths(self) -> list[str]:
        return sorted({path for _, path in self.named})


@dataclass(frozen=True)
class Endpoint:
    """A server that is sent each question, with the passages that its asker may see.

    As an `encoder`, it is sent each question, and every passage that is stored.
    """

    url: str
    """What comes before `/chat/completions` or `/embeddings`, or the whole URL."""
    model: str
    _: KW_ONLY
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 60.0
    """Seconds for one request, from connecting to the last byte, with its retries."""
    ca_file: str | Path | None = None
    concurrency: int = 4
    """How many requests one batch of questions sends at a time."""
    logprobs: bool = True
    """Ask for log-probabilities. Without them, the passages vote."""
    prefill: bool = False
    """The server continues a started reply, which RAG-Token needs."""
    dimensions: int | None = None
    """Ask an embeddings server to shorten its vectors to this."""

    def __post_init__(self) -> None:
        private = _is_private(self.url)
        if not isinstance(self.model, str) or not self.model.strip():
            raise InputError("The endpoint needs a model. Give the name that the server knows.")
        if self.api_key is not None:
            if not isinstance(self.api_key, str) or not _VISIBLE_ASCII.fullmatch(self.api_key):
                raise InputError("The endpoint's key must be ASCII text without white space.")
            if not private:
                raise InputError("The endpoint's key would cross the network in clear. Use https.")
        if type(self.timeout) not in (int, float) or not 0 < self.timeout <= MAX_TIMEOUT:
            raise InputError(
                f"The endpoint's time-out must be above 0 and at most {MAX_TIMEOUT} seconds."
            )
        if not isinstance(self.ca_file, str | Path | None):
            raise InputError("The endpoint's `ca_file` must be a path.")
        check_count(self.concurrency, "The endpoint's concurrency", _MAX_CONCURRENCY)
        if self.dimensions is not None:
            check_count(self.dimensions, "The endpoint's dimensions", _MAX_DIMENSIONS)
        if type(self.logprobs) is not bool or type(self.prefill) is not bool:
            raise InputError("`logprobs` and `prefill` must be True or False.")
        if self.prefill and not self.logprobs:
            raise InputError("An endpoint's prefill needs log-probabilities. Turn one on or off.")


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """A profile's models, with the settings that suit them."""

    encoder: str
    reranker: str
    generator: str
    checker: str = NO_CHECKER
    retrieval: Retrieval = "hybrid"
    chunking: Chunking = field(default_factory=Chunking)
    generator_encodes_questions: bool = False
    """The paper's checkpoints hold their own fine-tuned question encoder."""


_DEFAULT: Final = Defaults(
    encoder="intfloat/e5-small-v2",
    reranker="cross-encoder/ms-marco-MiniLM-L6-v2",
    generator="google/flan-t5-base",
    checker="MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
)

PROFILES: Final[dict[Profile, Defaults]] = {
    "fast": replace(_DEFAULT, generator="google/flan-t5-small"),
    "default": _DEFAULT,
    "accurate": replace(_DEFAULT, generator="google/flan-t5-large"),
    "multilingual": replace(
        _DEFAULT,
        encoder="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        reranker="cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
        checker=NO_CHECKER,  # The default one reads only English.
    ),
    "paper": Defaults(
        encoder="facebook/dpr-ctx_encoder-single-nq-base",
        reranker=NO_RERANKER,
        generator="facebook/rag-sequence-nq",
        retrieval="dense",
        chunking=PAPER_CHUNKING,
        generator_encodes_questions=True,
    ),
}


def _is_private(url: str) -> bool:
    """True if requests are encrypted or stay on this machine. Refuses a malformed URL."""
    if not isinstance(url, str) or not _VISIBLE_ASCII.fullmatch(url) or set(url) & set("@#\\"):
        raise InputError(_MALFORMED)
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not _HARMLESS_QUERY.fullmatch(parts.query):
        raise InputError(_MALFORMED)
    try:
        return parts.scheme == "https" or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"
