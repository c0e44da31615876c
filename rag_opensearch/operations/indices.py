"""The indices that one `Rag` reads as one. Most often it is a single one.

Each is searched under its own permissions and with its own encoder. If one fails, the read fails.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Final, TypeVar

from rag_opensearch.acl import Asker
from rag_opensearch.calibration import Calibration
from rag_opensearch.errors import IncompatibleIndexError, InputError, NotFoundError
from rag_opensearch.models.protocols import Encoder
from rag_opensearch.models.registry import ANSWERING, Models
from rag_opensearch.operations.doctor import Diagnosis, examine
from rag_opensearch.operations.index import Index, IndexStatus
from rag_opensearch.retrieval.retriever import Retriever, some_passages
from rag_opensearch.store import Layout
from rag_opensearch.types import DocumentText, Filter, Hit, Notify, Request

MAX_INDICES: Final = 10
"""The reranker reads each one's best passages."""
_MOST_SWAPS: Final = 3
T = TypeVar("T")


def split_names(names: str) -> list[str]:
    """The names in "a, b", each once. `Index` checks them."""
    if not isinstance(names, str) or "," not in names:
        return [names]
    found = [*dict.fromkeys(name.strip() for name in names.split(","))]
    if "" in found:
        raise InputError(f"{names!r} has a comma with no name beside it. Write a list as a,b.")
    if len(found) > MAX_INDICES:
        raise InputError(f"That is {len(found)} indices; the limit is {MAX_INDICES}. Name fewer.")
    return found


class Indices:
    def __init__(self, members: Sequence[Index], models: Models) -> None:
        self.members, self.models = members, models
        self._named = {index.name: index for index in members}
        self.name = ",".join(self._named)

    def only(self) -> Index:
        """The index, for a write or an operator's job. Several are refused."""
        if len(self.members) > 1:
            raise InputError(
                f"{self.name!r} names several indices, which can only be read together. Do this "
                f"on one index at a time, such as {self.members[0].name!r}."
            )
        return self.members[0]

    def with_models(self, models: Models) -> "Indices":
        return Indices([index.with_models(models) for index in self.members], models)

    def prefetch(self, for_claim: bool = False) -> None:
        """Begin to fetch the models that will answer, once every index is known to exist."""
        for index in self.members:
            index.store.known()
        self.models.prefetch(("reranker", "checker") if for_claim else ANSWERING)

    def load(self, encoders: bool) -> None:
        """The cluster is asked last, so that the models load while it is away."""
        self.models.prefetch()
        if encoders:
            _ = self.members[0].store  # Starts the local node, if that is the cluster.
        self.models.reranker()
        self.models.generator()
        self.models.checker()
        if encoders:
            self.load_encoders()

    def search(
        self, request: Request, search: Callable[[Retriever, Request], T], rerank: bool = True
    ) -> T:
        """Run the search. If a name has moved to an index of another encoder, run it again."""
        stores, swaps = [index.store for index in self.members], 0
        while True:
            layouts = [store.known() for store in stores]
            try:
                encoders = [] if request.retrieval == "bm25" else self.encoders(layouts)
                reranker = self.models.reranker() if rerank else None
                return search(Retriever(stores, encoders, reranker), request)
            except IncompatibleIndexError:
                swaps += 1
                known = [store.known() for store in stores]
                if swaps > _MOST_SWAPS or known == [each.require() for each in stores] == layouts:
                    raise

    def encoders(self, layouts: Sequence[Layout]) -> list[Encoder]:
        """Each index's. One that the caller chose must fit some, and the others use their own."""
        pairs, fitting = list(zip(self.members, layouts, strict=True)), dict[Index, Encoder]()
        for index, layout in pairs:
            try:
                fitting[index] = index.encoder(layout)
            except IncompatibleIndexError:
                if not fitting and index is self.members[-1]:
                    raise
        return [fitting[i] if i in fitting else i.own_encoder(layout) for i, layout in pairs]

    def load_encoders(self) -> list[Encoder]:
        """A single index may be yet to be created. One of several must exist."""
        if len(self.members) > 1:
            return self.encoders([index.store.require() for index in self.members])
        layout = self.only().store.layout()
        return self.encoders([layout]) if layout else []

    def around(self, asker: Asker, hits: Sequence[Hit], filter: Filter | None) -> list[Hit]:
        return [
            near
            for name, index in self._named.items()
            if (own := [hit for hit in hits if hit.index == name])
            for near in index.store.around(asker, own, filter)
        ]

    def calibrations(self, hits: Sequence[Hit]) -> tuple[Calibration, ...]:
        """The best passage's index decides, as its calibration was fitted on text of that kind."""
        index = self._named[hits[0].index or ""] if hits else self.members[0]
        return self.models.calibrations(index.store.known().calibration)

    def some_passages(self, asker: Asker, count: int) -> list[Hit]:
        """A sample that `asker` may see, from each index in turn."""
        samples = [some_passages(index.store, asker, count) for index in self._distinct()]
        return [hit for hit in chain(*zip_longest(*samples)) if hit][:count]

    def text(self, doc_id: str, asker: Asker, name: str | None) -> DocumentText:
        """Only the documents that `asker` may see can make an id ambiguous."""
        if name is not None:
            if not isinstance(name, str) or name not in self._named:
                raise InputError(f"`index` must be one of: {', '.join(self._named)}.")
            return self._named[name].store.text(doc_id, asker)
        found: dict[str, DocumentText] = {}
        for index in self.members:
            try:
                text = index.store.text(doc_id, asker)
            except NotFoundError as error:
                absent = error
                index.store.known()  # Raises if it is the index that is missing.
            else:
                found.setdefault(index.store.known().records, text)
        if len(found) > 1:
            names = ", ".join(str(each.index) for each in found.values())
            raise InputError(f"Several indices have a document with that id. Name one of: {names}.")
        if not found:
            raise absent
        return found.popitem()[1]

    def status(self, asker: Asker) -> IndexStatus:
        first, *others = each = tuple(index.status(asker) for index in self.members)
        if not others:
            return first
        corpora = {one.corpus or one.index: one for one in each}.values()
        return IndexStatus(
            self.name,
            first.url,
            sum(one.documents for one in corpora),
            sum(one.passages for one in corpora),
            first.encoder,
            first.chunking,
            first.settings,
            hidden=sum(one.hidden for one in corpora),
            held=sum(one.held for one in corpora),
            indices=each,
        )

    def doctor(self, fix: bool, progress: Notify | None) -> Diagnosis:
        if fix or len(self.members) == 1:
            return examine(self.only().store, self.only().embedder, fix=fix, progress=progress)
        each = [examine(i.store, i.own_embedder, fix=fix, progress=progress) for i in self.members]
        findings = (replace(f, found=f"{d.index}: {f.found}") for d in each for f in d.findings)
        return Diagnosis(self.name, each[0].url, tuple(findings))

    def _distinct(self) -> list[Index]:
        """After a swap, two names can serve the same documents. The first stands for both."""
        found: dict[str, Index] = {}
        for index in self.members:
            found.setdefault(index.store.require().records, index)
        return list(found.values())
