"""The facade: it checks a call's arguments, and passes it to the driver or the index."""

from collections.abc import Callable, Generator, Iterable, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Final, Literal, Self, cast

from rag_opensearch.acl import Access, Acl, Asker, Principal
from rag_opensearch.calibration import Calibration
from rag_opensearch.driver import Driver, OnSearch
from rag_opensearch.errors import (
    IncompatibleIndexError,
    InputError,
    check_choice,
    check_count,
    check_instance,
)
from rag_opensearch.formats.options import Columns, Limits
from rag_opensearch.generation.pending import Pending
from rag_opensearch.generation.questions import question_for, write_questions
from rag_opensearch.generation.verify import check_claim
from rag_opensearch.ingest.files import Files
from rag_opensearch.ingest.pipeline import share_of
from rag_opensearch.ingest.vectors import EncodedFiles
from rag_opensearch.models.onnx.runtime import Runtime, usable_cores
from rag_opensearch.models.own import Name
from rag_opensearch.models.protocols import Checker, Encoder, Reader, Reranker, TokenModel
from rag_opensearch.models.registry import Models
from rag_opensearch.operations import feedback, folders, reindex
from rag_opensearch.operations.attach import Preview, attach, preview
from rag_opensearch.operations.doctor import Diagnosis
from rag_opensearch.operations.index import Index, IndexStatus
from rag_opensearch.operations.indices import Indices, split_names
from rag_opensearch.operations.reindex import (
    CopyProgress,
    Question,
    ReindexReport,
    check_questions,
)
from rag_opensearch.operations.sync import Lag, Sync, SyncProgress, SyncReport, lag
from rag_opensearch.retrieval.external_hits import rank
from rag_opensearch.retrieval.retriever import (
    Retriever,
    check_question,
    check_request,
)
from rag_opensearch.settings import (
    DEFAULT_INDEX,
    DEFAULT_RETENTION_DAYS,
    DEFAULT_SYNC_INTERVAL,
    Chunking,
    Connection,
    Decoding,
    Device,
    Endpoint,
    IndexSettings,
    Precision,
    Profile,
    Slice,
    SourceFields,
)
from rag_opensearch.store.guard import Consent
from rag_opensearch.store.sign_in import basic_authorization, sign_in
from rag_opensearch.store.source.suggestions import Suggestion, suggest_fields
from rag_opensearch.tracing import stage
from rag_opensearch.types import (
    Answer,
    AnswerPart,
    Baseline,
    Citation,
    Cited,
    Document,
    DocumentText,
    Failure,
    Filter,
    Hit,
    IngestProgress,
    IngestReport,
    Mode,
    Notify,
    Rating,
    Request,
    Retrieval,
    Retrieved,
    Turn,
    Verdict,
    WrittenQuestion,
)

# Each passage read holds its keys and values until its batch is answered.
_BATCH_PASSAGES: Final = 40
_MOST_WRITTEN: Final = 5000
_WRITTEN_TOGETHER: Final = 8


class Rag:
    """Answers from one index, or from several named as "a,b". It is safe to share between threads.

    Nothing is contacted or loaded until a call needs it. `url` defaults to RAG_OPENSEARCH_URL,
    and then to the local node. A model is a name on the Hugging Face Hub, a folder, or your own
    object with a protocol of `rag_opensearch.models`. `models` is a folder that `export` or `train`
    wrote. An `endpoint` generates in place of a local model. `share_with` says who else a
    generator trained on restricted passages may answer. An `Endpoint` as the `encoder` is an
    embeddings server. The two prefixes replace the encoder's own, and the index remembers them.
    """

    def __init__(
        self,
        index: str = DEFAULT_INDEX,
        *,
        url: str | None = None,
        connection: Connection | None = None,
        encoder: Name | Encoder | Endpoint = None,
        query_encoder: Name = None,
        query_prefix: str | None = None,
        passage_prefix: str | None = None,
        reranker: Name | Reranker = None,
        generator: Name | Reader | TokenModel = None,
        checker: Name | Checker = None,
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
        threads = usable_cores() if threads is None else threads
        chosen = Models(
            Runtime(precision, device, threads, notify or (lambda _message: None)),
            profile,
            models,
            endpoint,
            share_with,
            (query_prefix, passage_prefix),
            encoder=encoder,
            query_encoder=query_encoder,
            reranker=reranker,
            generator=generator,
            checker=checker,
        )
        names = split_names(index)
        chosen.kept_encoders *= len(names)
        members = [Index(name, url, connection, chosen, chunking, index_settings) for name in names]
        self.indices = Indices(members, chosen)
        """The indices with their stores and the models, for the package's own use."""
        self.index = self.indices.name

    @property
    def handle(self) -> Index:
        """The one index. Every write goes through here, and so is refused for several."""
        return self.indices.only()

    def sign_in(
        self, username: str = "", password: str = "", *, authorization: str | None = None
    ) -> Principal:
        """The asker that the cluster knows by a password, or by an `Authorization` header.

        It holds those credentials, which an index attached with `source_security` needs.
        """
        header = basic_authorization(username, password) if authorization is None else authorization
        return sign_in(self.indices.members[0].store.cluster, header)

    # Questions.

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
        return self.indices.search(request, Retriever.search, request.retrieval == "hybrid")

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
        request = self._request(question, who, k, retrieval, filter, history, second_hop)
        return Driver(self.indices).answer_all([request], mode, decoding)[0]

    def ask_stream(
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
    ) -> Generator[AnswerPart | Answer, None, None]:
        """`ask`, with each part of the text as soon as it is checked, and then the `Answer`.

        Closing it stops the generator's work.
        """
        _check_generating(mode, Mode, decoding)
        request = self._request(question, who, k, retrieval, filter, history, second_hop)
        return Driver(self.indices).stream(request, mode, decoding)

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
        """`ask` for each question, in batches. `who` is one asker, or one for each question."""
        if isinstance(questions, str) or not isinstance(questions, Sequence):
            raise InputError("`ask_many` takes a list of questions.")
        many = isinstance(who, Sequence) and not isinstance(who, str)
        askers = cast(Sequence[Asker], who if many else [who] * len(questions))
        if len(askers) != len(questions):
            raise InputError("Give one principal for all the questions, or one for each.")
        _check_generating(mode, Mode, decoding)
        requests = [
            self._request(question, asker, k, retrieval, filter, (), second_hop)
            for question, asker in zip(questions, askers, strict=True)
        ]
        answers: list[Answer] = []
        while len(answers) < len(requests):
            batch = requests[len(answers) : len(answers) + max(_BATCH_PASSAGES // k, 1)]
            answers += Driver(self.indices).answer_all(batch, mode, decoding)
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
        request = self._request(question, who, k, retrieval, filter, history, second_hop)
        return Driver(self.indices).retrieve(request)

    def answer(
        self,
        retrieved: Retrieved,
        *,
        mode: Mode | Baseline | None = None,
        decoding: Decoding | None = None,
        on_search: OnSearch | None = None,
    ) -> Answer:
        """The second half of `ask`. It does not check permissions again.

        A nested question, `second_hop` or an unsupported sentence searches again, and `on_search`
        is told what each finds.
        """
        if not isinstance(retrieved, Retrieved):
            raise InputError("`answer` takes what `retrieve` returned. For a question, call `ask`.")
        _check_generating(mode, Literal[Mode, Baseline], decoding)
        return Driver(self.indices).answer_all([retrieved], mode, decoding, on_search)[0]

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
        return Driver(self.indices).verify(self._request(claim, who, k, retrieval, filter))

    def judge(
        self, retrieved: Retrieved, *, cancelled: Callable[[], bool] = lambda: False
    ) -> Verdict:
        """The second half of `verify`. It does not check permissions again."""
        if not isinstance(retrieved, Retrieved):
            raise InputError("`judge` takes what `retrieve` returned. For a claim, call `verify`.")
        return Driver(self.indices).verify(retrieved, cancelled)

    def rank(
        self, question: str, results: Sequence[Sequence[Document]], *, k: int = 5
    ) -> Retrieved:
        """Like `retrieve`, from what a search of your own found. No index is read, and no ACL.

        `results` is in that search's order. Each lists its fields, as Documents with unique ids.
        """
        found = rank(question, results, k, self.indices.models.reranker())
        return replace(found, calibrations=self.indices.models.calibrations())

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
        generator = self.indices.models.generator_for(who)
        return question_for(generator, found, mode, decoding or Decoding())

    def write_questions(
        self, who: Asker, count: int, *, progress: Notify | None = None
    ) -> list[tuple[Hit, str, str]]:
        """Up to `count` passages that `who` may see, each with a question and its answer."""
        check_count(count, "The number of questions", _MOST_WRITTEN)
        hits, written = self.indices.some_passages(who, 2 * count), []
        for start in range(0, len(hits), _WRITTEN_TOGETHER):
            some = hits[start : start + _WRITTEN_TOGETHER]
            written += write_questions(self.indices.models.generator_for(who), some)
            if len(written) >= count:
                break
            if progress:
                progress(f"Wrote {len(written):,} of up to {count:,} questions")
        return written[:count]

    def model_names(self) -> tuple[str, str | None]:
        """The generator's and the reranker's, as a calibration names them."""
        return self.indices.models.generator().name, self.indices.models.reranker_name()

    def settle(self, batch: Sequence[Pending]) -> None:
        """`answer` for a server: each question's future gets its own answer or failure."""
        Driver(self.indices).answer_pending(batch)

    def encode(self, question: str, fingerprint: str) -> list[float]:
        """The question's vector, for an index whose `_meta` has this encoder's fingerprint."""
        check_question(question)
        loaded = self.indices.models.loaded_encoder(fingerprint)
        known = self.indices.load_encoders() if loaded is None else [loaded]
        known = known or [self.indices.models.encoder()]
        encoder = next((e for e in known if e.identity.fingerprint == fingerprint), known[0])
        if encoder.identity.fingerprint != fingerprint:
            raise IncompatibleIndexError(
                f"That index was not built with the encoder {encoder.identity.name!r}. "
                "Use the encoder that built it."
            )
        with stage({}, "encode"):
            vector: list[float] = encoder.encode_questions([question])[0].tolist()
        return vector

    # Documents and their permissions.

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
        return self.handle.ingestion().guarded(consent).store(share_of(documents, part), progress)

    def ingest_files(
        self,
        paths: Iterable[str | Path],
        acl: Acl | None = None,
        *,
        rules: str | Path | None = None,
        columns: Columns | None = None,
        exclude: Sequence[str] = (),
        encoding: str | None = None,
        limits: Limits | None = None,
        base_url: str | None = None,
        prune: bool = False,
        widen: bool = False,
        change_tenant: bool = False,
        take_over: bool = False,
        progress: IngestProgress | None = None,
        part: Slice | None = None,
    ) -> IngestReport:
        """Like `ingest` of `read_documents`, but a file that has not changed is not read.

        Documents from these paths whose files or rows are gone are hidden, or with `prune` removed.
        """
        check_instance(part, Slice, "part")
        if not isinstance(prune, bool):
            raise InputError("`prune` must be True or False.")
        consent, notify = Consent(widen, change_tenant, take_over), self.handle.models.notify
        files = Files(paths, acl, rules, columns, exclude, encoding, limits, notify, base_url)
        return folders.ingest_files(self.handle, files, consent, prune, part, progress)

    def import_vectors(
        self,
        paths: Iterable[str | Path],
        acl: Acl | None = None,
        *,
        encoding: str | None = None,
        limit: int | None = None,
        verify: bool = True,
        widen: bool = False,
        change_tenant: bool = False,
        take_over: bool = False,
        progress: IngestProgress | None = None,
        part: Slice | None = None,
    ) -> IngestReport:
        """Like `ingest`, from files of passages that this index's encoder has already encoded."""
        check_instance(part, Slice, "part")
        files = EncodedFiles.named(paths, acl, encoding, limit)
        consent = Consent(widen, change_tenant, take_over)
        return folders.import_files(self.handle, files, verify, consent, part, progress)

    def text(self, doc_id: str, who: Asker, *, index: str | None = None) -> DocumentText:
        """The whole text that offsets refer to, if `who` may see it. `index` is the hit's."""
        return self.indices.text(doc_id, who, index)

    def set_acl(self, doc_id: str, acl: Acl, *, change_tenant: bool = False) -> None:
        """Replace a document's ACL. Grants and revocations hold when this returns."""
        self.handle.store.set_acl(doc_id, acl, change_tenant)

    def lift(self, doc_id: str) -> bool:
        """Undo `set_acl` or `delete` on a file's document. Returns whether there was either."""
        return self.handle.store.lift(doc_id)

    def acl(self, doc_id: str) -> Acl:
        """A document's ACL. Like the writes, this is for operators and takes no principal."""
        return self.handle.store.acl(doc_id)

    def explain(self, doc_id: str, who: Principal) -> Access:
        """For operators: whether `who` may see the document, and the rule that decides it."""
        if not isinstance(who, Principal):
            raise InputError("`explain` needs a Principal.")
        return self.handle.store.explain(doc_id, who)

    def delete(self, doc_id: str) -> bool:
        """Remove a document. Returns whether it existed."""
        return self.handle.store.delete(doc_id)

    # Feedback.

    def send_feedback(
        self,
        question: str,
        who: Principal,
        rating: Rating,
        *,
        answer: str | None = None,
        citations: Sequence[Citation | Cited] = (),
        comment: str | None = None,
        history: Sequence[Turn] = (),
        retention_days: int = DEFAULT_RETENTION_DAYS,
    ) -> str:
        """Store it in place of their last on this question. Returns the day that it expires.

        `history` is not stored. It only makes a follow-up stand alone.
        """
        check_choice(rating, Rating, "rating")
        if history:
            question = self.retrieve(question, who, history=history).question
        return feedback.record(
            self.indices, who, rating, question, retention_days, answer, citations, comment
        )

    def feedback(self, who: Asker) -> feedback.FeedbackReport:
        """What was marked wrong, went unanswered or helped, as far as `who` may see it now."""
        return feedback.report(self.indices, who)

    def purge_feedback(self, sender: Principal | None = None) -> int:
        """Delete the feedback that has expired, and all that is `sender`'s. Returns how much."""
        check_instance(sender, Principal, "sender")
        return feedback.purge(self.indices, sender)

    # The index.

    def attach(
        self,
        fields: SourceFields,
        *,
        allow_unknown: bool = False,
        trust_acl_fields: bool = False,
        part: Slice | None = None,
        progress: SyncProgress | None = None,
    ) -> SyncReport:
        """Build this index from one that is only read. Run it again to resume.

        `trust_acl_fields` says, once, that `fields` decide who sees what, whatever roles say.
        """
        return attach(self.handle, fields, allow_unknown, trust_acl_fields, part, progress)

    def preview(
        self, fields: SourceFields, *, allow_unknown: bool = False, trust_acl_fields: bool = False
    ) -> Preview:
        """What `attach` would read, and its time and size. Nothing is created."""
        return preview(self.handle, fields, allow_unknown, trust_acl_fields)

    def suggest(self, source: str) -> Suggestion:
        """Fields to attach, from a source's mapping and a sample. It chooses no permission."""
        return suggest_fields(self.handle.store.cluster, source)

    def sync(
        self,
        *,
        full: bool = False,
        prune: bool = False,
        change_tenant: bool = False,
        allow_unknown: bool = False,
        part: Slice | None = None,
        progress: SyncProgress | None = None,
    ) -> SyncReport:
        """Take in the source's changes. `full` reads the unchanged documents again too.

        `prune` removes the documents that have been hidden since the source was replaced.
        """
        consent = Consent(change_tenant=change_tenant)
        sync = Sync(self.handle.store, self.handle.embedder, part, progress, consent)
        return sync.once(full=full or change_tenant, prune=prune, allow_unknown=allow_unknown)

    def follow(
        self,
        stop: Event,
        *,
        interval: float = DEFAULT_SYNC_INTERVAL,
        change_tenant: bool = False,
        part: Slice | None = None,
        synced: SyncProgress | None = None,
    ) -> None:
        """`sync` until `stop` is set. `notify` is told of failures that may pass."""
        consent = Consent(change_tenant=change_tenant)
        sync = Sync(self.handle.store, self.handle.embedder, part, consent=consent)
        sync.follow(interval, stop, synced or (lambda _report: None), self.indices.models.notify)

    def lag(self) -> Lag:
        """For operators: how far an attached index is behind its source."""
        return lag(self.handle.store.cluster, self.handle.store.require())

    def reindex(
        self,
        *,
        encoder: Name = None,
        query_encoder: Name = None,
        chunking: Chunking | None = None,
        index_settings: IndexSettings | None = None,
        questions: Sequence[Question] | None = None,
        swap: bool = True,
        force: bool = False,
        part: Slice | None = None,
        progress: CopyProgress | None = None,
    ) -> ReindexReport:
        """Rebuild the passages while serving, then swap. Left out means this Rag's, or as it is.

        A result that retrieves clearly worse raises `RegressionError`, unless `force` is set.
        """
        check_questions(questions)
        spec = self.handle.spec(encoder, query_encoder, chunking, index_settings)
        return self.handle.reindex(spec, questions, swap, force, part, progress)

    def rollback(self, *, progress: CopyProgress | None = None) -> ReindexReport:
        """Serve the index from before the last reindex, with every change made since."""
        return self.handle.rollback(progress)

    def discard_spares(self) -> list[str]:
        """Remove the rollback and any unfinished reindex. Returns the indices' names."""
        return reindex.discard(self.handle.store, self.handle.own_embedder)

    def swap_to(self, other: str, *, widen: bool = False) -> None:
        """Serve the corpus of the index `other` under this name. Its own name swaps back.

        One that shows what was revoked under this name is refused, unless `widen` is set.
        """
        reindex.swap_to(self.handle.store, other, Consent(widen))

    def prepare_for_swap(self) -> None:
        """Load the encoder that a reindex under way will call for, so no question waits for it."""
        for index in self.indices.members:
            index.prepare_for_swap()

    def set_calibration(self, calibration: Calibration | None) -> None:
        """Store what `evaluation.calibrate` fitted, for everyone who asks this index."""
        check_instance(calibration, Calibration, "calibration")
        self.handle.set_calibration(calibration)

    def doctor(self, fix: bool = False, *, progress: Notify | None = None) -> Diagnosis:
        """Check the index and its cluster. With `fix`, repair what is safe to repair."""
        return self.indices.doctor(fix, progress)

    def drop(self) -> bool:
        """Remove everything that this index name created. Returns whether there was anything."""
        return self.handle.store.drop()

    def status(self, who: Asker) -> IndexStatus:
        """How the index was built, and how much of it `who` may see."""
        return self.indices.status(who)

    # The models and the connection.

    def export(self, out: str | Path) -> Path:
        """Write the models to a folder that `models=` loads without a network."""
        folder = Path(out).expanduser().resolve()
        self.indices.models.export(folder)
        return folder

    def load(self, *, encoder: bool = True) -> None:
        """Load the models now, so that the first question does not wait for them.

        The encoder is the index's, so it is left for later while there is no index.
        """
        self.indices.load(encoder)

    def close(self) -> None:
        """Close the connections. A later call opens them again."""
        for index in self.indices.members:
            index.close()

    def with_models(self, models: Models) -> Self:
        """The same index on the same connection, read with other models. Training uses it."""
        other = copy(self)
        other.indices = self.indices.with_models(models)
        return other

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _request(
        self,
        question: str,
        who: Asker,
        k: int,
        retrieval: Retrieval | None,
        filter: Filter | None,
        history: Sequence[Turn] = (),
        second_hop: bool = False,
    ) -> Request:
        chosen = self.indices.models.defaults.retrieval if retrieval is None else retrieval
        request = Request(question, who, k, chosen, filter, history, second_hop)
        check_request(request)
        return request


def _check_generating(mode: str | None, modes: object, decoding: Decoding | None) -> None:
    if mode is not None:
        check_choice(mode, modes, "mode")
    check_instance(decoding, Decoding, "decoding")
