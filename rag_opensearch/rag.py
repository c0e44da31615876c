"""The facade. It wires the store, the models, retrieval and generation together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Final, Literal, Self, TypeVar

from rag_opensearch.acl import Access, Acl, Asker, Principal
from rag_opensearch.calibration import SHIPPED, Calibration
from rag_opensearch.errors import (
    IncompatibleIndexError,
    InputError,
    check_choice,
    check_count,
    check_instance,
)
from rag_opensearch.generation.answers import answer_all
from rag_opensearch.generation.claims import check_claim, judge
from rag_opensearch.generation.claims_prompt import ClaimReader
from rag_opensearch.generation.claims_verdict import Verdict
from rag_opensearch.generation.follow_up import check_history, standalone
from rag_opensearch.generation.pending import Pending, settle
from rag_opensearch.generation.questions import question_for, write_questions
from rag_opensearch.ingest.pipeline import share_of
from rag_opensearch.models.manifest import Role
from rag_opensearch.models.onnx.runtime import Runtime, usable_cores
from rag_opensearch.models.registry import Library, Name
from rag_opensearch.operations.index import Index, open_cluster, status
from rag_opensearch.operations.index import IndexStatus as IndexStatus
from rag_opensearch.operations.operator import Operator
from rag_opensearch.retrieval.ranking import Timings, stage
from rag_opensearch.retrieval.retriever import (
    Request,
    Retriever,
    check_question,
    rank,
    some_passages,
)
from rag_opensearch.settings import (
    DEFAULT_INDEX,
    Chunking,
    Connection,
    Decoding,
    Device,
    Endpoint,
    IndexSettings,
    Precision,
    Profile,
    Slice,
)
from rag_opensearch.store import Cluster, Store
from rag_opensearch.store.guard import Consent, explain
from rag_opensearch.store.layout import check_index_name
from rag_opensearch.types import (
    Answer,
    Baseline,
    Document,
    DocumentText,
    Failure,
    Filter,
    Hit,
    IngestProgress,
    IngestReport,
    Mode,
    Notify,
    Retrieval,
    Retrieved,
    Turn,
    WrittenQuestion,
)

# Each passage read holds its keys and values until its batch is answered.
_BATCH_PASSAGES: Final = 40
_MOST_SWAPS: Final = 3
_MOST_WRITTEN: Final = 5000
_WRITTEN_TOGETHER: Final = 8

T = TypeVar("T")


class Rag(Operator):
    """Answers from one index. It is safe to share between threads.

    Nothing is contacted or loaded until a call needs it. `url` defaults to RAG_OPENSEARCH_URL,
    and then to the local node. A model is a name on the Hugging Face Hub or a folder, and
    `models` is a folder that `export` or `train` wrote. An `endpoint` generates in place of a
    local model. `share_with` says who else a generator trained on restricted passages may answer.
    """

    def __init__(
        self,
        index: str = DEFAULT_INDEX,
        *,
        url: str | None = None,
        connection: Connection | None = None,
        encoder: Name = None,
        query_encoder: Name = None,
        reranker: Name = None,
        generator: Name = None,
        endpoint: Endpoint | None = None,
        models: Name = None,
        share_with: Acl | None = None,
        profile: Profile | None = None,
        precision: Precision = "auto",
        device: Device = "cpu",
        threads: int | None = None,
        chunking: Chunking | None = None,
        index_settings: IndexSettings | None = None,
        notify: Notify | None = None,
    ) -> None:
        check_index_name(index)
        check_instance(connection, Connection, "connection")
        check_instance(chunking, Chunking, "chunking")
        check_instance(index_settings, IndexSettings, "index_settings")
        self.index, self._chunking, self._index_settings = index, chunking, index_settings
        self._url = url
        self._connection = connection
        self._notify: Notify = notify or (lambda _message: None)
        threads = usable_cores() if threads is None else threads
        self._models = Library(
            Runtime(precision, device, threads, self._notify),
            profile,
            models,
            endpoint,
            share_with,
            encoder=encoder,
            query_encoder=query_encoder,
            reranker=reranker,
            generator=generator,
        )
        self._fulfilled: set[str] = set()
        self._lock = Lock()
        self._opened: tuple[Cluster, Store] | None = None

    def ingest(
        self,
        documents: Iterable[Document | Failure],
        *,
        widen: bool = False,
        change_tenant: bool = False,
        take_over: bool = False,
        progress: IngestProgress | None = None,
        part: Slice | None = None,
    ) -> IngestReport:
        """Store the documents, replacing those with the same ids and skipping unchanged ones.

        If any is refused, the others are stored and then `IngestError` is raised.
        """
        if isinstance(documents, str | bytes | dict) or not isinstance(documents, Iterable):
            raise InputError("`ingest` takes a list, or any other iterable, of Documents.")
        if progress is not None and not callable(progress):
            raise InputError("`progress` must be a function that takes the report so far.")
        check_instance(part, Slice, "part")
        consent = Consent(widen, change_tenant, take_over)
        return self._bench.ingestion().guarded(consent).store(share_of(documents, part), progress)

    def search(
        self,
        question: str,
        who: Asker,
        *,
        k: int = 10,
        retrieval: Retrieval | None = None,
        filter: Filter | None = None,
    ) -> list[Hit]:
        """The best passages that `who` may see. `filter` is query DSL, and can only narrow."""
        request = self._request(question, who, k, retrieval, filter)
        return self._read(Retriever.search, request, request.retrieval == "hybrid")

    def ask(
        self,
        question: str,
        who: Asker,
        *,
        mode: Mode | None = None,
        k: int = 5,
        retrieval: Retrieval | None = None,
        filter: Filter | None = None,
        decoding: Decoding | None = None,
        history: Sequence[Turn] = (),
        second_hop: bool = False,
    ) -> Answer:
        """A cited answer from the passages that `who` may see, or an abstention."""
        _check_generating(mode, Mode, decoding)
        request = self._request(question, who, k, retrieval, filter)
        return self._generate([self._retrieve(request, history, second_hop)], mode, decoding)[0]

    def ask_many(
        self,
        questions: Sequence[str],
        who: Asker | Sequence[Asker],
        *,
        mode: Mode | None = None,
        k: int = 5,
        retrieval: Retrieval | None = None,
        filter: Filter | None = None,
        decoding: Decoding | None = None,
        second_hop: bool = False,
    ) -> list[Answer]:
        """`ask` for each question, in batches. `who` is one reader, or one for each question."""
        if isinstance(questions, str) or not isinstance(questions, Sequence):
            raise InputError("`ask_many` takes a list of questions.")
        readers = (
            who
            if isinstance(who, Sequence) and not isinstance(who, str)
            else [who] * len(questions)
        )
        if len(readers) != len(questions):
            raise InputError("Give one principal for all the questions, or one for each.")
        _check_generating(mode, Mode, decoding)
        requests = [
            self._request(question, reader, k, retrieval, filter)
            for question, reader in zip(questions, readers, strict=True)
        ]
        answers: list[Answer] = []
        while len(answers) < len(requests):
            batch = requests[len(answers) : len(answers) + max(_BATCH_PASSAGES // k, 1)]
            retrieved = [self._retrieve(request, (), second_hop) for request in batch]
            answers += self._generate(retrieved, mode, decoding)
        return answers

    def retrieve(
        self,
        question: str,
        who: Asker,
        *,
        k: int = 5,
        retrieval: Retrieval | None = None,
        filter: Filter | None = None,
        history: Sequence[Turn] = (),
        second_hop: bool = False,
    ) -> Retrieved:
        """The first half of `ask`: the passages and their prior."""
        request = self._request(question, who, k, retrieval, filter)
        return self._retrieve(request, history, second_hop)

    def answer(
        self,
        retrieved: Retrieved,
        *,
        mode: Mode | Baseline | None = None,
        decoding: Decoding | None = None,
    ) -> Answer:
        """The second half of `ask`. It does not check permissions again."""
        if not isinstance(retrieved, Retrieved):
            raise InputError("`answer` takes what `retrieve` returned. For a question, call `ask`.")
        _check_generating(mode, Literal[Mode, Baseline], decoding)
        return self._generate([retrieved], mode, decoding)[0]

    def verify(
        self,
        claim: str,
        who: Asker,
        *,
        k: int = 5,
        retrieval: Retrieval | None = None,
        filter: Filter | None = None,
    ) -> Verdict:
        """Whether the passages that `who` may see support the claim, refute it or do neither."""
        check_claim(claim)
        return self.judge(self.retrieve(claim, who, k=k, retrieval=retrieval, filter=filter))

    def judge(
        self, retrieved: Retrieved, *, cancelled: Callable[[], bool] = lambda: False
    ) -> Verdict:
        """The second half of `verify`. It does not check permissions again."""
        if not isinstance(retrieved, Retrieved):
            raise InputError("`judge` takes what `retrieve` returned. For a claim, call `verify`.")
        generator = self._models.generator_for(retrieved.reader)
        return judge(ClaimReader(generator, cancelled), retrieved)

    def rank(
        self, question: str, results: Sequence[Sequence[Document]], *, k: int = 5
    ) -> Retrieved:
        """Like `retrieve`, from what a search of your own found. No index is read, and no ACL.

        `results` is in that search's order. Each lists its fields, as Documents with unique ids.
        """
        return self._calibrated(rank(question, results, k, self._models.reranker()), None)

    def question_for(
        self,
        answer: str,
        who: Asker,
        *,
        mode: Mode | None = None,
        k: int = 5,
        retrieval: Retrieval | None = None,
        filter: Filter | None = None,
        decoding: Decoding | None = None,
    ) -> WrittenQuestion:
        """A question that has this answer, written from the passages that `who` may see."""
        _check_generating(mode, Mode, decoding)
        check_question(answer, "answer")
        found = self.retrieve(answer, who, k=k, retrieval=retrieval, filter=filter)
        generator = self._models.generator_for(who)
        return question_for(generator, found, mode or generator.mode, decoding or Decoding())

    def write_questions(
        self, who: Asker, count: int, *, progress: Notify | None = None
    ) -> list[tuple[Hit, str, str]]:
        """Up to `count` passages that `who` may see, each with a question and its answer."""
        check_count(count, "The number of questions", _MOST_WRITTEN)
        hits, written = some_passages(self._store, who, 2 * count), []
        for start in range(0, len(hits), _WRITTEN_TOGETHER):
            some = hits[start : start + _WRITTEN_TOGETHER]
            written += write_questions(self._models.generator_for(who), some)
            if len(written) >= count:
                break
            if progress:
                progress(f"Wrote {len(written):,} of up to {count:,} questions")
        return written[:count]

    def model_names(self) -> tuple[str, str | None]:
        """The generator's and the reranker's, as a calibration names them."""
        return self._models.generator().name, self._reranker_name()

    def settle(self, batch: Sequence[Pending]) -> None:
        """`answer` for a server: each question's future gets its own answer or failure."""
        generator = self._models.generator()
        settle(generator, batch, generator.mode, self._models.generator_for)

    def encode(self, question: str, fingerprint: str) -> list[float]:
        """The question's vector, for an index whose `_meta` has this encoder's fingerprint."""
        check_question(question)
        loaded = self._models.loaded_encoder(fingerprint)
        encoder = loaded or self._bench.encoder(self._store.layout())
        if encoder.identity.fingerprint != fingerprint:
            raise IncompatibleIndexError(
                f"That index was not built with the encoder {encoder.identity.name!r}. "
                "Use the encoder that built it."
            )
        with stage({}, "encode"):
            vector: list[float] = encoder.encode_questions([question])[0].tolist()
        return vector

    def text(self, doc_id: str, who: Asker) -> DocumentText:
        """The whole text that offsets refer to, if `who` may see it."""
        return self._store.text(doc_id, who)

    def set_acl(self, doc_id: str, acl: Acl, *, change_tenant: bool = False) -> None:
        """Replace a document's ACL. Grants and revocations hold when this returns."""
        self._store.set_acl(doc_id, acl, change_tenant)

    def lift(self, doc_id: str) -> bool:
        """Undo `set_acl` or `delete` on a file's document. Returns whether there was either."""
        return self._store.lift(doc_id)

    def acl(self, doc_id: str) -> Acl:
        """A document's ACL. Like the writes, this is for operators and takes no principal."""
        return self._store.acl(doc_id)

    def explain(self, doc_id: str, who: Principal) -> Access:
        """For operators: whether `who` may see the document, and the rule that decides it."""
        if not isinstance(who, Principal):
            raise InputError("`explain` needs a Principal.")
        return explain(self._store.record(doc_id), who)

    def delete(self, doc_id: str) -> bool:
        """Remove a document. Returns whether it existed."""
        return self._store.delete(doc_id)

    def drop(self) -> bool:
        """Remove everything that this index name created. Returns whether there was anything."""
        return self._store.drop()

    def status(self, who: Asker) -> IndexStatus:
        """How the index was built, and how much of it `who` may see."""
        return status(self._store, who)

    def export(self, out: str | Path) -> Path:
        """Write the models to a folder that `models=` loads without a network."""
        folder = Path(out).expanduser().resolve()
        self._models.export(folder)
        return folder

    def load(self, *, encoder: bool = True) -> None:
        """Load the models now, so that the first question does not wait for them.

        The encoder is the index's, so it is left for later while there is no index.
        """
        self._models.reranker()
        self._models.generator()
        if encoder and (layout := self._store.layout()):
            self._bench.encoder(layout)

    def close(self) -> None:
        """Close the connections. A later call opens them again."""
        with self._lock:
            if self._opened is not None:
                self._opened[0].close()
                self._opened = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    @property
    def _store(self) -> Store:
        return self._open()[1]

    def _open(self) -> tuple[Cluster, Store]:
        with self._lock:
            if self._opened is None:
                cluster = open_cluster(self._url, self._connection, self._notify)
                self._opened = cluster, Store(cluster, self.index)
            return self._opened

    @property
    def _bench(self) -> Index:
        return Index(
            self._store, self._models, self._chunking, self._index_settings, self._fulfilled
        )

    def _request(
        self, question: str, who: Asker, k: int, retrieval: Retrieval | None, filter: Filter | None
    ) -> Request:
        chosen = self._models.defaults.retrieval if retrieval is None else retrieval
        return Request(question, who, k, chosen, filter)

    def _retrieve(self, request: Request, history: Sequence[Turn], second_hop: bool) -> Retrieved:
        check_history(history)
        if not isinstance(second_hop, bool):
            raise InputError("`second_hop` must be True or False.")
        asked, timings = request.question, Timings()
        if history:
            with stage(timings, "rewrite"):
                alone = standalone(self._models.generator_for(request.reader), asked, history)
            request = replace(request, question=alone)
        first = self._read(Retriever.retrieve, request, True)
        again = partial(self._read, partial(Retriever.hop, first=first), request, True)
        retrieved = replace(
            first,
            timings=timings | first.timings,
            rewritten=request.question != asked,
            again=again if second_hop else None,
            reader=request.reader,
        )
        return self._calibrated(retrieved, self._store.known().calibration)

    def _calibrated(self, retrieved: Retrieved, own: Calibration | None) -> Retrieved:
        reranker = self._reranker_name()
        known = own, self._models.bundle.calibration, *SHIPPED
        suited = (each for each in known if each and each.reranker == reranker)
        return replace(retrieved, calibrations=tuple(suited))

    def _reranker_name(self) -> str | None:
        reranker = self._models.reranker()
        return reranker.manifest.name if reranker else None

    def _read(self, read: Callable[[Retriever, Request], T], request: Request, rerank: bool) -> T:
        """If the name has moved to an index of another encoder, read again with that one."""
        bench, swaps = self._bench, 0
        while True:
            layout = bench.store.known()
            try:
                encoder = None if request.retrieval == "bm25" else bench.encoder(layout)
                reranker = self._models.reranker() if rerank else None
                return read(Retriever(bench.store, encoder, reranker), request)
            except IncompatibleIndexError:
                swaps += 1
                if swaps > _MOST_SWAPS or bench.store.known() == bench.store.require() == layout:
                    raise

    def _generate(
        self, batch: list[Retrieved], mode: Mode | Baseline | None, decoding: Decoding | None
    ) -> list[Answer]:
        for retrieved in batch:
            generator = self._models.generator_for(retrieved.reader)
        return answer_all(generator, batch, mode or generator.mode, decoding or Decoding())


def workbench_of(rag: Rag) -> Index:
    """For training, which works beneath the facade."""
    return rag._bench


def with_models(
    rag: Rag, folders: Mapping[Role, Path], calibration: Calibration | None = None
) -> Rag:
    """The same index on the same connection, with these exported models in place of `rag`'s."""
    rag._open()
    other = copy(rag)
    other._models = rag._models.replaced(folders, calibration)
    return other


def _check_generating(mode: str | None, modes: object, decoding: Decoding | None) -> None:
    if mode is not None:
        check_choice(mode, modes, "mode")
    check_instance(decoding, Decoding, "decoding")
