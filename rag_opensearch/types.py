"""The values that cross the package's boundaries: documents, hits, answers and verdicts."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from typing import TYPE_CHECKING, Any, Final, Literal

from rag_opensearch.acl import Acl, Asker
from rag_opensearch.calibration import Calibration
from rag_opensearch.errors import RagError

if TYPE_CHECKING:
    from numpy.typing import NDArray

Retrieval = Literal["hybrid", "dense", "bm25"]
Mode = Literal["sequence", "token", "fusion"]
Baseline = Literal["no-retrieval", "top-passage", "one-prompt"]
Method = Literal[Mode, Baseline, "vote"]
"""`vote`: the generator gives no probabilities, so each passage's answer counts by its prior."""
Form = Literal["phrase", "verdict", "sentences", "block"]
Label = Literal["supports", "refutes", "not_enough_information"]
Rating = Literal["helpful", "wrong"]
Filter = Mapping[str, Any]
Tokens = tuple[int, ...]
DocumentKey = tuple[str, str]
"""An index and an id: two indices may use the same id."""
HEADING_SEPARATOR: Final = " > "
UNKNOWN_TEXT: Final = "\N{REPLACEMENT CHARACTER}"


@dataclass(frozen=True)
class Place:
    """It holds from the offset `start` until the next place. Numbers count from 1."""

    start: int
    page: int | None = None
    slide: int | None = None
    sheet: str | None = None
    row: int | None = None
    heading: str | None = None
    """The headings that the text stands under, from the outermost."""
    columns: str | None = None
    """A table's caption, and its column names where its rows do not repeat them."""
    field: str | None = None
    """The source's field, where its security rules may hide one field and show another."""
    attachment: str | None = None
    """The name of a mail's attachment, after those of the attached mails that hold it."""
    recognised: bool = False
    """The text was read from a picture by OCR, and may be misread."""

    @property
    def column_names(self) -> str:
        """`columns` without the caption."""
        return (self.columns or "").split(HEADING_SEPARATOR)[-1]

    @property
    def section(self) -> tuple[object, ...]:
        """No passage holds two of these. It may cross a page or a row."""
        return self.slide, self.sheet, self.heading, self.field, self.attachment

    @property
    def stored(self) -> dict[str, Any]:
        return {name: v for name, v in asdict(self).items() if v is not None and v is not False}


def stored_places(source: Mapping[str, Any]) -> tuple[Place, ...]:
    return tuple(Place(**each) for each in source.get("places", ()))


def places_within(places: Sequence[Place], start: int, end: int) -> tuple[Place, ...]:
    """The places that cover any of `start:end`."""
    first = max(bisect_right(places, start, key=_start) - 1, 0)
    return tuple(places[first : bisect_left(places, max(end, start + 1), key=_start)])


def place_at(places: Sequence[Place], offset: int) -> Place:
    return next(iter(places_within(places, offset, offset)), Place(0))


def context_of(title: str, place: Place) -> str:
    """What the models read before a passage."""
    headings = (place.heading or "").split(HEADING_SEPARATOR)
    parts = dict.fromkeys([title, place.attachment, place.sheet, *headings, place.columns])
    return HEADING_SEPARATOR.join(filter(None, parts))


def _start(place: Place) -> int:
    return place.start


def escaped(text: str) -> str:
    """On one line, so that a file's name cannot pass for a further line of our output."""
    return re.sub(r"[\n-\r\x1c-\x1e\x85\u2028\u2029]", lambda end: ascii(end[0])[1:-1], text)


@dataclass(frozen=True)
class Filing:
    """The file that a document was read from, and the options that it was read with."""

    file: str
    """Its absolute path."""
    acl: Acl
    """The ACL that the file and the options gave it."""
    shared: Acl
    """What the options or the rules say of the whole file."""
    root: str = ""
    """The path that the run named, with its links. Empty if the record does not say."""
    own_acl: bool = False
    """It is a row that says itself who is let in."""
    grant_columns: tuple[str, ...] = ()
    deny_columns: tuple[str, ...] = ()
    ruled: bool = False
    exclude: tuple[str, ...] = ()
    options: str = ""
    """A hash of the run's ACL and rules."""
    unsettled: bool = False
    """A later run gave it another ACL, and has not stored that."""
    folder: str = ""
    """The device and inode of the file's folder, which tell an emptied one from a mount point."""
    digest: str = ""
    """A hash of the text, where the id is made from the path and so changes with it."""
    stamp: str | None = None
    """While the file still gives this, it need not be read again."""


@dataclass(frozen=True)
class Document:
    """What `ingest` stores. It is checked there, and refused if it has no ACL."""

    id: str
    text: str
    title: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    acl: Acl | None = None
    source: str | None = field(default=None, compare=False)
    """Where it was read, such as `docs.jsonl:12`. Used in error messages, never stored."""
    places: Sequence[Place] = field(default=(), kw_only=True)
    """Its pages, rows and headings, in order. Citations name them."""
    url: str | None = field(default=None, kw_only=True)
    """Where people can open it. Only an `http` or `https` address is kept."""
    updated: str | date | None = field(default=None, kw_only=True)
    """The date that its source states, or a `datetime`. It is stored as `YYYY-MM-DD`."""
    filing: Filing | None = field(default=None, kw_only=True, compare=False, repr=False)
    """Set by `read_documents`, so that a rerun cannot widen access or undo an operator's change."""


@dataclass(frozen=True)
class DocumentText:
    """A stored document. The offsets of its hits and citations refer to `text`."""

    doc_id: str
    revision: str
    title: str
    text: str
    places: tuple[Place, ...]
    url: str | None = None
    updated: str | None = None
    index: str | None = None


@dataclass(frozen=True, kw_only=True)
class EncodedDocument(Document):
    """One passage with the vector that the index's encoder gives it. It is not cut or encoded."""

    vector: "Sequence[float] | NDArray[Any]" = field(compare=False, repr=False)


@dataclass(frozen=True)
class Failure:
    """A row, file or document that was not stored."""

    source: str
    message: str

    def __str__(self) -> str:
        return escaped(f"{self.source}: {self.message}")


@dataclass(frozen=True)
class IngestReport:
    """Counts of documents, except `passages`. `failures` holds the first ones of `failed`."""

    written: int = 0
    acl_changed: int = 0
    unchanged: int = 0
    failed: int = 0
    passages: int = 0
    failures: tuple[Failure, ...] = ()
    removed: int = 0
    """Pruned, as their files or rows are gone."""
    hidden: int = 0
    """Kept but no longer served, as their files or rows are gone or cannot be read."""
    held: int = 0
    """Those on which an operator's `set_acl` or `delete` overrules the file."""
    openings: dict[str, int] = field(default_factory=dict, hash=False)
    """Of those refused as they would widen access, how many would open to whom."""
    new_files: dict[str, int] = field(default_factory=dict, hash=False)
    """How many files of each ending, such as ".eml", were stored for the first time."""


class IngestError(RagError):
    """Some documents were refused. The others were stored, as `report` counts."""

    def __init__(self, report: IngestReport) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        report = self.report
        stored = report.written + report.acl_changed + report.unchanged
        summary = f"{report.failed} not stored, {stored} stored. Mend these and ingest again:"
        opened = [f"{count:,} would open to {whom}." for whom, count in report.openings.items()]
        return "\n".join([summary, *map(str, report.failures), *map(escaped, opened)])


IngestProgress = Callable[[IngestReport], None]
Notify = Callable[[str], None]
"""Hears of slow one-off work, such as a download or an export."""


@dataclass(frozen=True)
class EncoderIdentity:
    """Which encoder made an index's vectors. Only the fingerprint decides sameness."""

    name: str = field(compare=False)
    fingerprint: str
    dimension: int
    query_encoder: str | None = field(default=None, compare=False)
    query_prefix: str | None = field(default=None, compare=False)
    passage_prefix: str | None = field(default=None, compare=False)
    """Each is None where it is the model's own. Any other adds a suffix to the fingerprint."""
    signs: str | None = field(default=None, compare=False, repr=False)
    """In hex, of a server's vector for a fixed text: it may give a name to another model."""

    @property
    def model(self) -> str:
        """The fingerprint, whatever the prefixes."""
        return self.fingerprint.partition(".")[0]

    def encodes_passages_as(self, other: "EncoderIdentity") -> bool:
        ours, theirs = ((each.model, each.dimension, each.passage_prefix) for each in (self, other))
        return ours == theirs


@dataclass(frozen=True)
class Hit:
    """A passage. `text` is the document's `text[start:end]`."""

    doc_id: str
    revision: str
    title: str
    text: str
    start: int
    end: int
    score: float
    metadata: dict[str, Any]
    places: tuple[Place, ...] = ()
    """The document's that hold for this passage. The first may start before it."""
    url: str | None = None
    updated: str | None = None
    index: str | None = None
    """The name of the index that holds it."""

    @property
    def document(self) -> DocumentKey:
        return self.index or "", self.doc_id

    @property
    def place(self) -> Place:
        return place_at(self.places, self.start)

    @property
    def context(self) -> str:
        """The title, and the headings that the passage stands under."""
        return context_of(self.title, self.place)

    def part(self, start: int, end: int) -> "Hit":
        """The passage's own `text[start:end]`."""
        text, start, end = self.text[start:end], self.start + start, self.start + end
        return replace(
            self, text=text, start=start, end=end, places=places_within(self.places, start, end)
        )

    def overlaps(self, other: "Hit | Citation") -> bool:
        return self.document == other.document and self.start < other.end and other.start < self.end

    def holds(self, quote: "Citation") -> bool:
        return self.document == quote.document and self.start <= quote.start < self.end

    def citation(self, posterior: float) -> "Citation":
        at = self.place
        quote = Citation(
            self.doc_id, self.revision, self.title, self.text, self.start, self.end, posterior
        )
        quote = replace(quote, url=self.url, updated=self.updated, index=self.index)
        # A quote that runs on to a scanned page is partly recognised too.
        recognised = any(place.recognised for place in self.places)
        quote = replace(quote, attachment=at.attachment, recognised=recognised)
        return replace(
            quote, page=at.page, slide=at.slide, sheet=at.sheet, row=at.row, heading=at.heading
        )


@dataclass(frozen=True)
class Turn:
    """An earlier question of the conversation, and the answer that it got, if any."""

    question: str
    answer: str | None = None


@dataclass(frozen=True)
class Request:
    """A question, who asks it, and how its passages are found."""

    question: str
    asker: Asker
    k: int
    retrieval: Retrieval
    filter: Filter | None
    history: Sequence[Turn] = ()
    second_hop: bool = False


@dataclass(frozen=True)
class Retrieved:
    """A question's passages, with log p(z|x) for each."""

    question: str
    hits: list[Hit]
    log_prior: list[float]
    relevant: bool | None = None
    """Whether the reranker finds that any passage bears on the question. None without one."""
    timings: dict[str, float] = field(default_factory=dict)
    calibrations: tuple[Calibration, ...] = ()
    """Those that suit the reranker. The first that suits the generator too is used."""
    rewritten: bool = False
    """Whether `question` is a follow-up that was made to stand alone, or had a typo."""
    bridge: Hit | None = None
    """In a second hop, the sentence of the first that led here. It is read before each hit."""
    request: Request | None = field(default=None, compare=False, repr=False)
    """What was searched for, and by whom. None if the hits come from the caller's own search."""
    as_typed: str | None = None
    """The question before a typo was corrected. It may have been none, so a verdict is on this."""
    nearby: Sequence[Hit] = field(default=(), repr=False)
    """The passages around the best hits, into which a list or a sentence may run on."""

    @property
    def asker(self) -> Asker | None:
        return self.request.asker if self.request else None


@dataclass(frozen=True)
class Citation:
    """A quote that supports the answer. `quote` is the document's `text[start:end]`."""

    doc_id: str
    revision: str
    title: str
    quote: str
    start: int
    end: int
    posterior: float
    page: int | None = None
    """This and the rest say where the quote starts in its file."""
    slide: int | None = None
    sheet: str | None = None
    row: int | None = None
    heading: str | None = None
    url: str | None = None
    updated: str | None = None
    index: str | None = None
    attachment: str | None = None
    """The mail's attachment that has the quote. The page and the rest are then that file's."""
    recognised: bool = False
    """The quote was read from a picture by OCR, and may be misread."""

    @property
    def document(self) -> DocumentKey:
        return self.index or "", self.doc_id


@dataclass(frozen=True)
class Cited:
    """Where a `Citation` stands, without its text."""

    doc_id: str
    revision: str
    start: int
    end: int
    index: str | None = None


@dataclass(frozen=True)
class Alternative:
    """A runner-up and its marginal probability. It has citations if a passage says so."""

    text: str
    probability: float
    citations: list[Citation] = field(default_factory=list)


@dataclass(frozen=True)
class WeighedPassage:
    """A retrieved passage with p(z|x) and p(z|x,y). An unread one has no posterior."""

    hit: Hit
    prior: float
    posterior: float | None


@dataclass(frozen=True)
class Span:
    """The answer's `text[start:end]`, which RAG-Token drew mostly from `passages[passage]`."""

    start: int
    end: int
    passage: int
    posterior: float


@dataclass(frozen=True)
class Sentence:
    """The answer's `text[start:end]`, and which of its `citations` support it, by index."""

    start: int
    end: int
    citations: list[int]


@dataclass(frozen=True)
class AnswerPart:
    """More of an answer that is being written. It is checked, and is never withdrawn."""

    text: str
    """With the space or line break before it, so that the parts join into the answer's `text`."""
    citations: list[Citation]


@dataclass(frozen=True)
class Answer:
    """An answer with citations, or an abstention with its reason. Timings are in seconds."""

    text: str | None
    abstained: bool
    reason: str | None
    confidence: float
    citations: list[Citation] = field(default_factory=list)
    alternatives: list[Alternative] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)
    passages: list[WeighedPassage] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    unread_mass: float = 0.0
    """The prior mass of the passages that the generator did not read."""
    probability: float = 0.0
    """The marginal probability of the answer, in any spelling."""
    signals: dict[str, float] = field(default_factory=dict)
    """What `confidence` was made from. If empty, it is `probability` and is not calibrated."""
    method: Method | None = None
    """How the passages were combined. It is the mode, unless the generator cannot do that."""
    sentences: list[Sentence] = field(default_factory=list)
    """Those of a sentence-length answer."""
    rewritten: str | None = None
    """The question that was answered, if it was a follow-up, was nested or had a typo."""
    hops: int = 1
    """How many searches led to the answer. The last `hops - 1` citations link them."""
    form: Form | None = None
    """What `text` is. A `verdict` starts with "Yes." or "No.", and a `block` has line breaks."""
    related: list[Hit] = field(default_factory=list)
    """Up to three passages worth reading, above all after a refusal. They are no citations."""


@dataclass(frozen=True)
class WrittenQuestion:
    """A question that has a given answer. `text` is `None` if no passage yields one."""

    text: str | None
    citations: list[Citation] = field(default_factory=list)
    """Where the passages that it was written from name the answer."""
    passages: list[WeighedPassage] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    method: Method | None = None


@dataclass(frozen=True)
class Probabilities:
    """Of each label. They add up to 1."""

    supports: float
    refutes: float
    not_enough_information: float


@dataclass(frozen=True)
class JudgedPassage(WeighedPassage):
    """Its posterior is given the verdict's label."""

    probabilities: Probabilities | None
    """p(label | claim, z), or None if it was left unread."""


@dataclass(frozen=True)
class Verdict:
    """What the passages that the asker may see say about a claim. Timings are in seconds."""

    label: Label
    probabilities: Probabilities
    citations: list[Citation] = field(default_factory=list)
    opposing: list[Citation] = field(default_factory=list)
    """Quotes from passages that say the opposite of `label`."""
    passages: list[JudgedPassage] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)
