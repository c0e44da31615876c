import pytest

from rag_opensearch.acl import Acl, StoredAcl
from rag_opensearch.store import Counts
from tests.support.store import ANN, BOB, doc

pytestmark = pytest.mark.usefixtures("fewer_checks")


def test_entries_that_were_stored_as_typed_are_rewritten_or_named(blank):
    blank.create().ingest(
        doc("list", acl=StoredAcl(deny=["user:cy, ann"], public=True)),
        doc("wildcard", acl=StoredAcl(["group:legal"], ["group:temp-*"])),
        doc("sound", acl=Acl(["group:legal"], ["group:Sales, North"])),
    )
    before = blank.state()
    typed, doubtful = blank.doctor().all("deny_entries")
    assert ("('list')" in typed.found, "('wildcard')" in doubtful.found) == (True, True)
    assert blank.state() == before

    assert [each.fixed for each in blank.doctor(fix=True).all("deny_entries")] == [True, False]
    assert (blank.store.counts(ANN), blank.ids(BOB)) == (Counts(0, 0), {"list", "sound"})
    [passage] = [each for each in blank.stored() if each["doc_id"] == "list"]
    assert passage["acl"]["deny"] == ["user:ann", "user:cy", "user:cy, ann"]
    blank.store.set_acl("wildcard", Acl(["group:legal"]))
    assert blank.doctor().faults == {}
