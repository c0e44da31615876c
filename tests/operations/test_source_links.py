"""The links and dates of an attached source."""

from rag_opensearch import UNRESTRICTED, Rag, SourceFields
from rag_opensearch.ingest.chunking import Embedder
from tests.support.operations import Attached

LINK = "https://wiki.example/leave"


def test_they_are_read_as_the_mapping_spells_them(opensearch_url, index_name, monkeypatch):
    changed = {"type": "date", "format": "MM/dd/yyyy||epoch_millis", "ignore_malformed": True}
    source = Attached(opensearch_url, index_name)
    source.create_source(mappings={"properties": {"changed": changed}})
    source.put("typed", link=LINK, changed="03/04/2025")
    source.put("epoch", link=["mailto:hr@wiki.example", LINK], changed=1741950000123)
    source.put("faulty", link="javascript:alert(1)", changed="soon")
    fields = SourceFields(
        source.source, text="body", url="link", updated="changed", all_public=True
    )
    notices = []

    def stated(rag):
        return {hit.doc_id: (hit.url, hit.updated) for hit in rag.search("leave", UNRESTRICTED)}

    with Rag(index_name, url=opensearch_url, notify=notices.append) as rag:
        rag.attach(fields)
        found = stated(rag)
    assert found == {
        "typed": (LINK, "2025-03-04"),
        "epoch": (LINK, "2025-03-14"),
        "faulty": (None, None),
    }
    assert "'link' are no http or https address" in str(notices)
    assert "'soon' is not a date" in str(notices)

    source.put("typed", link=LINK, changed="05/06/2025")
    source.put("epoch", groups=["other"], link=LINK, changed=1741950000123)
    monkeypatch.setattr(Embedder, "_encode", None)
    with Rag(index_name, url=opensearch_url) as rag:
        assert [*stated(rag)] == ["epoch", "faulty"]
        assert rag.sync().written == 1
        assert stated(rag) == found | {"typed": (LINK, "2025-05-06")}
