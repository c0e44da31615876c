"""Options that several commands share, and their conversion to the library's values.

A command takes a group as one dataclass parameter, which `terminal.command` expands.
"""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final

from typer import Argument, Option

from rag_opensearch.acl import UNRESTRICTED, Acl, Asker, Principal
from rag_opensearch.cli.terminal import notify
from rag_opensearch.errors import InputError
from rag_opensearch.settings import (
    DEFAULT_INDEX,
    PAPER_CHUNKING,
    Chunking,
    ChunkUnit,
    Decoding,
    Device,
    Endpoint,
    Engine,
    IndexSettings,
    Length,
    Precision,
    Profile,
    Quantisation,
    Rescoring,
    Slice,
)
from rag_opensearch.types import Filter, Retrieval, Turn

if TYPE_CHECKING:
    from rag_opensearch.rag import Rag

_ENDPOINT: Final = "RAG_OPENSEARCH_ENDPOINT"
_ENCODER_ENDPOINT: Final = "RAG_OPENSEARCH_ENCODER_ENDPOINT"
_USER_PASSWORD: Final = "RAG_OPENSEARCH_USER_PASSWORD"

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
K = Annotated[int, Option("-k", "--k", help="How many passages to retrieve.")]
Encoding = Annotated[
    str | None,
    Option(help="The encoding of text that is not UTF-8, such as cp1252. By default, a guess."),
]
Url = Annotated[
    str | None, Option(help="The cluster. Default: RAG_OPENSEARCH_URL, else the local node.")
]
Beams = Annotated[int | None, Option(help="Beams to search with; 1 is greedy.")]
_Model = Annotated[str | None, Option(metavar="MODEL", help="A model's name or folder.")]
DocId = Annotated[str, Argument(metavar="DOC_ID", help="A document's id, as `search` shows it.")]
Widen = Annotated[bool, Option("--widen", help="Let stored documents open to more readers.")]
ChangeTenant = Annotated[
    bool, Option("--change-tenant", help="Let a stored document lose or change its tenant.")
]


def _endpoint_option(name: str, meaning: str, **more: Any) -> Any:
    return Option(envvar=f"{_ENDPOINT}_{name}", help=meaning, **more)


def _encoder_option(name: str, meaning: str, **more: Any) -> Any:
    return Option(envvar=f"{_ENCODER_ENDPOINT}_{name}", help=meaning, **more)


def _endpoint(
    variable: str, url: str | None, model: str | None, local: str | None, **settings: Any
) -> Endpoint | None:
    option = variable.replace("RAG_OPENSEARCH_", "--").replace("_", "-").lower()
    if not (url := url or (None if local else os.environ.get(variable))):
        if model and not local:
            raise InputError(f"An endpoint's model is named without its URL. Pass {option}.")
        return None
    if not model:
        raise InputError(f"The endpoint needs a model. Pass {option}-model NAME.")
    key = os.environ.get(f"{variable}_KEY", "").strip() or None
    return Endpoint(url, model, api_key=key, **settings)


@dataclass(frozen=True, kw_only=True)
class _EncoderOptions:
    """A model that encodes, or an OpenAI-compatible embeddings server in its place."""

    encoder: _Model = None
    query_encoder: _Model = None
    query_prefix: Annotated[
        str | None, Option(metavar="TEXT", help="What the encoder reads before a question.")
    ] = None
    passage_prefix: Annotated[
        str | None, Option(metavar="TEXT", help="And before a passage. The index remembers both.")
    ] = None
    encoder_endpoint: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="Send questions and passages to this OpenAI-compatible API to encode. "
            f"Default: {_ENCODER_ENDPOINT}. Its key is read from {_ENCODER_ENDPOINT}_KEY.",
        ),
    ] = None
    encoder_endpoint_model: Annotated[
        str | None, _encoder_option("MODEL", "That server's model.", metavar="NAME")
    ] = None
    encoder_endpoint_dimensions: Annotated[
        int | None, _encoder_option("DIMENSIONS", "Ask it to shorten its vectors to this.")
    ] = None
    encoder_endpoint_timeout: Annotated[
        float, _encoder_option("TIMEOUT", "Seconds for each request to it.")
    ] = Endpoint.timeout
    encoder_endpoint_ca_file: Annotated[
        Path | None, _encoder_option("CA_FILE", "The CA of its certificate.", metavar="FILE")
    ] = None
    encoder_endpoint_concurrency: Annotated[
        int, _encoder_option("CONCURRENCY", "Requests to it at a time.")
    ] = Endpoint.concurrency

    def chosen_encoder(self) -> str | Endpoint | None:
        """`--encoder` wins over the environment's endpoint."""
        if self.encoder and self.encoder_endpoint:
            raise InputError(
                "--encoder-endpoint takes the place of --encoder. Name its model with "
                "--encoder-endpoint-model."
            )
        return self.encoder or _endpoint(
            _ENCODER_ENDPOINT,
            self.encoder_endpoint,
            self.encoder_endpoint_model,
            None,
            dimensions=self.encoder_endpoint_dimensions,
            timeout=self.encoder_endpoint_timeout,
            ca_file=self.encoder_endpoint_ca_file,
            concurrency=self.encoder_endpoint_concurrency,
        )


@dataclass(frozen=True, kw_only=True)
class _EndpointOptions:
    """An OpenAI-compatible endpoint in the generator's place."""

    endpoint: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="Send questions and passages to this OpenAI-compatible API to generate. "
            f"Default: {_ENDPOINT}. Its key is read from {_ENDPOINT}_KEY.",
        ),
    ] = None
    endpoint_model: Annotated[
        str | None, _endpoint_option("MODEL", "The endpoint's model.", metavar="NAME")
    ] = None
    endpoint_timeout: Annotated[
        float, _endpoint_option("TIMEOUT", "Seconds for each request to it.")
    ] = Endpoint.timeout
    endpoint_ca_file: Annotated[
        Path | None,
        _endpoint_option("CA_FILE", "The CA of the endpoint's certificate.", metavar="FILE"),
    ] = None
    endpoint_concurrency: Annotated[int, _endpoint_option("CONCURRENCY", "Requests at a time.")] = (
        Endpoint.concurrency
    )
    endpoint_logprobs: Annotated[
        bool,
        _endpoint_option("LOGPROBS", "Ask for log-probabilities; without them, passages vote."),
    ] = True
    endpoint_prefill: Annotated[
        bool,
        _endpoint_option("PREFILL", "The endpoint continues a started reply, as RAG-Token needs."),
    ] = False

    def chosen_endpoint(self, generator: str | None) -> Endpoint | None:
        """Return the endpoint, if any. `--generator` wins over the environment's."""
        return _endpoint(
            _ENDPOINT,
            self.endpoint,
            self.endpoint_model,
            generator,
            timeout=self.endpoint_timeout,
            ca_file=self.endpoint_ca_file,
            concurrency=self.endpoint_concurrency,
            logprobs=self.endpoint_logprobs,
            prefill=self.endpoint_prefill,
        )


@dataclass(frozen=True, kw_only=True)
class Setup(_EncoderOptions, _EndpointOptions):
    """The cluster and the models."""

    url: Url = None
    reranker: Annotated[
        str | None, Option(metavar="MODEL", help="A model's name or folder, or `none`.")
    ] = None
    generator: _Model = None
    checker: Annotated[
        str | None,
        Option(metavar="MODEL", help="An inference model, or `none` to check with the generator."),
    ] = None
    models: Annotated[
        Path | None, Option(metavar="DIR", help="A folder that `export` or `train` wrote.")
    ] = None
    share_with: Annotated[
        list[str] | None,
        Option(
            metavar="ENTRY",
            help="Let a generator trained on restricted passages answer user:NAME, group:NAME "
            "or everyone. Repeatable.",
        ),
    ] = None
    profile: Annotated[
        Profile | None,
        Option(help="A set of models: fast, default, accurate, multilingual, or the RAG paper's."),
    ] = None
    precision: Annotated[Precision, Option(help="The models' number format.")] = "auto"
    device: Annotated[Device, Option(help="Where the models run.")] = "cpu"
    threads: Annotated[int | None, Option(help="CPU threads for the models.")] = None

    def open_index(
        self, index: str, chunking: Chunking | None = None, settings: IndexSettings | None = None
    ) -> "Rag":
        from rag_opensearch.rag import Rag

        return Rag(
            index,
            url=self.url,
            encoder=self.chosen_encoder(),
            query_encoder=self.query_encoder,
            query_prefix=self.query_prefix,
            passage_prefix=self.passage_prefix,
            reranker=self.reranker,
            generator=self.generator,
            checker=self.checker,
            endpoint=self.chosen_endpoint(self.generator),
            models=self.models,
            share_with=self._shared_with(),
            profile=self.profile,
            precision=self.precision,
            device=self.device,
            threads=self.threads,
            chunking=chunking,
            index_settings=settings,
            notify=notify,
        )

    def _shared_with(self) -> Acl | None:
        if not self.share_with:
            return None
        named = [entry for entry in self.share_with if entry != "everyone"]
        return replace(AclOptions(allow=named).acl(), public="everyone" in self.share_with)


@dataclass(frozen=True, kw_only=True)
class Target(Setup):
    """The cluster, the models and an index."""

    index: Annotated[str, Option(metavar="NAME", help="The index, or a,b to read several.")] = (
        DEFAULT_INDEX
    )

    def open(
        self, chunking: Chunking | None = None, settings: IndexSettings | None = None
    ) -> "Rag":
        return self.open_index(self.index, chunking, settings)


@dataclass(frozen=True, kw_only=True)
class SliceOptions:
    slice: Annotated[
        str | None, Option(metavar="I/N", help="Do the Ith of N shares, one for each machine.")
    ] = None

    def part(self) -> Slice | None:
        return None if self.slice is None else Slice.parse(self.slice)


@dataclass(frozen=True, kw_only=True)
class BuildOptions(SliceOptions):
    """How a new index is made. What is left out is the index's, or else the default."""

    chunks: Annotated[ChunkUnit | None, Option(help="How a new index cuts documents.")] = None
    chunk_size: Annotated[
        int | None, Option(help="A chunk's most tokens, or words with --chunks words.")
    ] = None
    shards: Annotated[int | None, Option(help="A new index's primary shards.")] = None
    replicas: Annotated[int | None, Option(help="Its replicas. Default: one if it fits.")] = None
    engine: Annotated[Engine | None, Option(help="Its k-NN engine.")] = None
    quantisation: Annotated[Quantisation | None, Option(help="How it compresses vectors.")] = None
    language: Annotated[
        str | None, Option(help="Its language, for stems and stop words: de, German, or none.")
    ] = None

    def chunking(self) -> Chunking | None:
        if self.chunks is None and self.chunk_size is None:
            return None
        usual = PAPER_CHUNKING if self.chunks == "words" else Chunking()
        return usual if self.chunk_size is None else Chunking(usual.unit, self.chunk_size)

    def settings(self) -> IndexSettings:
        return IndexSettings(
            shards=self.shards,
            replicas=self.replicas,
            engine=self.engine,
            quantisation=self.quantisation,
            language=self.language,
        )


@dataclass(frozen=True, kw_only=True)
class UserOptions:
    user: Annotated[str | None, Option(metavar="NAME", help="Read as this user.")] = None
    group: Annotated[
        list[str] | None, Option(metavar="NAME", help="A group of the user's. Repeatable.")
    ] = None
    tenant: Annotated[str | None, Option(metavar="NAME", help="The user's tenant.")] = None
    sign_in: Annotated[
        bool,
        Option("--sign-in", help=f"Sign in to OpenSearch as the user, with {_USER_PASSWORD}."),
    ] = False

    def principal(self, target: Target) -> Principal:
        if self.user is None:
            raise InputError("No user is named. Pass --user NAME.")
        if not self.sign_in:
            return Principal(self.user, self.group or (), self.tenant)
        if self.group or self.tenant is not None:
            raise InputError("With --sign-in, the cluster decides. Leave out --group and --tenant.")
        if not (password := os.environ.get(_USER_PASSWORD)):
            raise InputError(f"--sign-in needs the user's password. Set {_USER_PASSWORD}.")
        with target.open() as rag:
            return rag.sign_in(self.user, password)


@dataclass(frozen=True, kw_only=True)
class AskerOptions(UserOptions):
    unrestricted: Annotated[bool, Option("--unrestricted", help="Read past every ACL.")] = False

    @property
    def named(self) -> bool:
        return self.user is not None or bool(self.group) or self.tenant is not None or self.sign_in

    def asker(self, target: Target) -> Asker:
        if self.unrestricted and self.named:
            raise InputError("Pass either --unrestricted or --user, --group and --tenant.")
        if not self.unrestricted and not self.named:
            raise InputError(
                "Every read needs a reader. Pass --user NAME, or --unrestricted to ignore ACLs."
            )
        return UNRESTRICTED if self.unrestricted else self.principal(target)


@dataclass(frozen=True, kw_only=True)
class AclOptions:
    public: Annotated[bool, Option("--public", help="Let everyone see it.")] = False
    allow: Annotated[
        list[str] | None,
        Option(metavar="ENTRY", help="Let user:NAME or group:NAME see it. Repeatable."),
    ] = None
    deny: Annotated[
        list[str] | None,
        Option(metavar="ENTRY", help="Hide it from user:NAME or group:NAME. Repeatable."),
    ] = None
    tenant: Annotated[str | None, Option(metavar="NAME", help="Keep it in this tenant.")] = None

    def acl(self) -> Acl:
        if self.public and self.allow:
            raise InputError("--public lets everyone in, whatever --allow says. Pass one of them.")
        for entry in [*(self.allow or ()), *(self.deny or ())]:
            if re.search(r"[,; ]\s*(user|group):", entry):
                raise InputError(
                    f"{entry!r} would be taken as one name. Repeat the option for each entry."
                )
        return Acl(self.allow or (), self.deny or (), self.public, self.tenant)


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    retrieval: Annotated[
        Retrieval | None, Option(help="How passages are found. Default: the profile's.")
    ] = None
    filter: Annotated[
        list[str] | None,
        Option(metavar="JSON", help="An OpenSearch query that passages must match. Repeatable."),
    ] = None

    def clause(self) -> Filter | None:
        from rag_opensearch.formats.jsonl import parse_json

        example = """Write one such as '{"term": {"metadata.year": 2026}}'."""
        try:
            clauses = [parse_json(text) for text in self.filter or ()]
        except InputError as error:
            raise InputError(f"--filter cannot be read. {error} {example}") from None
        if not all(isinstance(clause, dict) for clause in clauses):
            raise InputError(f"--filter must be a JSON object. {example}")
        if len(clauses) > 1:
            return {"bool": {"filter": clauses}}
        return clauses[0] if clauses else None

    def keywords(self) -> dict[str, Any]:
        return {"retrieval": self.retrieval, "filter": self.clause()}


@dataclass(frozen=True, kw_only=True)
class HistoryOptions:
    after: Annotated[
        list[str] | None,
        Option(metavar="QUESTION", help="Follow up this question. Repeatable, the oldest first."),
    ] = None
    answered: Annotated[
        list[str] | None, Option(metavar="ANSWER", help="The answer that each --after got.")
    ] = None

    def history(self) -> list[Turn]:
        questions = self.after or []
        answers = self.answered or [""] * len(questions)
        if len(answers) != len(questions):
            raise InputError(
                'Give one --answered for each --after, or none. Write "" where there was no answer.'
            )
        return [Turn(asked, said or None) for asked, said in zip(questions, answers, strict=True)]


@dataclass(frozen=True, kw_only=True)
class AnswerOptions:
    length: Annotated[
        Length, Option(help="What the question needs, a few words, or cited sentences.")
    ] = Decoding.length
    second_hop: Annotated[
        bool, Option("--second-hop", help="Search again if no passage has an answer.")
    ] = False
    max_hops: Annotated[
        int, Option(help="Split a nested question into at most this many. 1 leaves it whole.")
    ] = Decoding.max_hops
    group_size: Annotated[
        int | None, Option(help="Passages in one prompt. Default: 1 for a phrase, 3 for sentences.")
    ] = Decoding.group_size
    max_searches: Annotated[
        int, Option(help="The most fresh searches for written sentences that lack support.")
    ] = Decoding.max_searches
    beams: Beams = None
    max_tokens: Annotated[int | None, Option(help="The longest answer, in tokens.")] = None
    rescoring: Annotated[Rescoring, Option(help="How RAG-Sequence scores answers.")] = (
        Decoding.rescoring
    )
    prior_mass: Annotated[
        float, Option(help="Read the best passages until they hold this much of the prior.")
    ] = Decoding.prior_mass
    no_stop_early: Annotated[
        bool, Option("--no-stop-early", help="Read on when the answer can no longer change.")
    ] = False
    no_abstain: Annotated[
        bool, Option("--no-abstain", help="Answer even when the evidence is weak.")
    ] = False
    no_calibration: Annotated[
        bool, Option("--no-calibration", help="Skip the check behind a calibrated confidence.")
    ] = False
    threshold: Annotated[
        float | None, Option(help="Decline below this confidence. Default: the calibration's.")
    ] = None

    def decoding(self) -> Decoding:
        return Decoding(
            beams=self.beams,
            max_tokens=self.max_tokens,
            rescoring=self.rescoring,
            prior_mass=self.prior_mass,
            stop_early=not self.no_stop_early,
            abstain=not self.no_abstain,
            calibrated=not self.no_calibration,
            threshold=self.threshold,
            length=self.length,
            max_hops=self.max_hops,
            group_size=self.group_size,
            max_searches=self.max_searches,
        )
