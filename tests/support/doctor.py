"""A small index to break, and the doctor's findings on it."""

import pytest

from rag_opensearch.ingest.chunking import Embedder
from rag_opensearch.operations.doctor import examine
from rag_opensearch.store import layout
from rag_opensearch.store.records import record_id
from tests.support.store import HR, LEGAL, Crash, Site, doc, lines, split_lines

DOCUMENTS = [
    doc("a", lines("apple", 3), HR),
    doc("b", lines("birch", 3), LEGAL),
    doc("c", lines("cedar", 3)),
]


def is_commit(request):
    return request.is_bulk_to("records") and b"doctor-probe" not in request.body


class Report:
    def __init__(self, diagnosis):
        self.findings, self.healthy = diagnosis.findings, diagnosis.healthy

    def all(self, check):
        return [each for each in self.findings if each.check == check]

    def __getitem__(self, check):
        [finding] = self.all(check)
        return finding

    def text(self, check):
        return " ".join(f"{each.level}: {each.found} {each.remedy}" for each in self.all(check))

    @property
    def faults(self):
        """The state of each check that is not simply in order."""
        return {
            each.check: "fixed" if each.fixed else each.level
            for each in self.findings
            if each.level != "ok"
        }


class Patient(Site):
    def fill(self):
        self.create().ingest(*DOCUMENTS)
        return self

    def create_altered(self, change):
        """As an index template, or an older release, might have made it."""
        usual = layout.definition

        def altered(kind):
            change(kind, body := usual(kind))
            return body

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(layout, "definition", altered)
            return self.create()

    @property
    def layout(self):
        return self.store.require()

    @property
    def records(self):
        return self.layout.records.removesuffix("~alias")

    def embedder(self, _layout):
        return Embedder(self.encoder, split_lines)

    def doctor(self, **options):
        return Report(examine(self.store, self.embedder, **options))

    def killed(self, when, action):
        self.crash_before(when)
        with pytest.raises(Crash):
            action()

    def passage_id(self, doc_id, position=0):
        return f"{self.store.writer().records([doc_id])[doc_id].write}-{position}"

    def edit(self, doc_id, script):
        passage, body = self.passage_id(doc_id), {"script": script}
        self.client.update(index=self.name, id=passage, body=body, refresh=True)

    def lose_passage(self, doc_id):
        self.client.delete(index=self.name, id=self.passage_id(doc_id), refresh=True)

    def lose_record(self, doc_id):
        self.client.delete(index=self.records, id=record_id(doc_id), refresh=True)

    def state(self):
        """Changes with any write to a document, a mapping, a setting or an alias."""
        pattern = f"{self.name}*"
        stats = self.client.indices.stats(index=pattern, level="shards")["indices"]
        writes = {
            (index, number): copies[0]["seq_no"]["max_seq_no"]
            for index, body in stats.items()
            for number, copies in body["shards"].items()
        }
        return writes, self.client.indices.get(index=pattern)

    def rewrite_replies(self, path, change):
        """For what one shared node cannot be made to say."""

        def hook(request, send):
            reply = send()
            if request.url.startswith(path):
                change(reply)
            return reply

        self.hook = hook
