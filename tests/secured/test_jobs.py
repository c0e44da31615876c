"""Each job with its roles from docs/cluster.md, and `attach` beside other people's roles."""

from contextlib import ExitStack

import pytest

from rag_opensearch import UNRESTRICTED, Chunking, Rag, SourceFields
from rag_opensearch.errors import ClusterError, InputError
from rag_opensearch.store import Cluster, pipelines
from rag_opensearch.store.security import limiting_roles
from tests.support.secured import ROLES, RULES
from tests.support.store import ANN, HR, LEGAL, doc

pytestmark = pytest.mark.slow

FIELDS = SourceFields("articles", text="body", allow_groups="acl.groups", deny_users="acl.banned")
QUESTION, TEXT = "How long is parental leave?", "Parental leave lasts 26 weeks."


@pytest.fixture
def rag(security):
    with ExitStack() as stack:

        def open_as(account=None, index="handbook"):
            url = security.url_of(account) if account else security.url
            return stack.enter_context(Rag(index, url=url, generator="google/flan-t5-small"))

        yield open_as


@pytest.fixture
def source(security):
    site = security.site().create_source()
    site.put("a", TEXT, banned=["bob"])
    site.put("b", "Lunch is at noon.")
    return site


def also_on(security, *patterns, like, cluster=()):
    """What "Other cases" in the docs adds."""
    entries = [entry for role in ROLES.values() for entry in role["index_permissions"]]
    copies = [e | {"index_patterns": patterns} for e in entries if like in e["index_patterns"]]
    security.grant(*copies, cluster=cluster)


def levels(rag):
    return {each.check: each.level for each in rag.doctor().findings if each.level != "ok"}


def test_the_roles_run_every_job_of_an_ingested_index(security, rag, tmp_path):
    operator, writer, reader = rag("operator"), rag("writer"), rag("reader")
    operator.ingest([doc("a", TEXT, HR), doc("b", "Lunch is at noon.", HR)])
    (tmp_path / "parking.txt").write_text("The car park has 40 spaces.")
    assert writer.ingest_files([tmp_path], HR, prune=True).written == 1
    writer.set_acl("b", LEGAL)
    assert "26 weeks" in reader.ask(QUESTION, ANN).text
    assert (reader.text("a", ANN).text, reader.status(ANN).documents) == (TEXT, 2)
    assert writer.delete("b")
    with pytest.raises(ClusterError, match="does not permit"):
        reader.delete("a")

    assert operator.reindex(chunking=Chunking(size=64), force=True).swapped
    assert reader.search(QUESTION, ANN)[0].doc_id == "a"
    operator.rollback()
    operator.discard_spares()
    operator.set_calibration(None)
    assert levels(operator) == {}

    installing = [f"cluster:admin/search/pipeline/{verb}" for verb in ("get", "put")]
    also_on(security, "other", "other~*", like="handbook~*", cluster=installing)
    pipelines.install(Cluster(security.url_of("operator")))
    rag(index="other").ingest([doc("c", TEXT, HR)])
    operator.swap_to("other")
    assert [hit.doc_id for hit in reader.search(QUESTION, ANN)] == ["c"]
    assert operator.drop()


def test_an_account_that_cannot_read_roles_attaches_after_one_word(rag, source):
    operator, syncer, reader = rag("operator"), rag("syncer"), rag("reader")
    for job in (operator.preview, operator.attach):
        with pytest.raises(InputError, match=r"may not read the cluster's roles.*--trust-acl"):
            job(FIELDS)
    assert source.store.layout() is None
    assert operator.attach(FIELDS, trust_acl_fields=True).written == 2
    assert operator.attach(FIELDS).written == 0

    source.remove("b")
    assert [hit.doc_id for hit in reader.search(QUESTION, ANN)] == ["a"]
    assert syncer.status(UNRESTRICTED).lag.behind == 1
    assert syncer.sync(full=True, prune=True).deleted == 1
    source.put("c", "The car park has 40 spaces.")
    assert syncer.sync().written == 1
    assert operator.reindex(chunking=Chunking(size=64), force=True).swapped
    assert levels(operator) == {}
    assert operator.drop()


def test_other_roles_with_rules_refuse_attach_and_are_reported_later(security, rag, source):
    admin = rag()
    assert admin.attach(FIELDS).written == 2
    assert (levels(admin), levels(rag("operator"))) == ({}, {"source_roles": "warning"})

    security.limit("art*", RULES["dls"])
    assert levels(admin) == {"source_roles": "error"}
    with pytest.raises(InputError, match=r"would bypass: 'extra'.*--trust-acl-fields"):
        rag(index="other").attach(FIELDS)
    admin.attach(FIELDS, trust_acl_fields=True)
    assert levels(admin) == {}

    with pytest.raises(ClusterError, match="limits this account on the source"):
        rag("operator").attach(FIELDS, trust_acl_fields=True)
    with pytest.raises(ClusterError, match="limits this account on the source"):
        rag("operator").ask(QUESTION, ANN)


def test_a_rule_is_found_under_every_name_by_which_the_plugin_applies_it(security):
    client, cluster = security.client, Cluster(security.url)
    client.indices.create(index="other-1", body={"aliases": {"articles": {}, "news": {}}})
    client.index(index="articles", body={"body": "x"}, refresh=True)
    hiding = {"dls": '{"match_none": {}}'}
    for pattern in ("articles", "other-1", "news", "n?w*", r"/other-\d/", "other", "/new/"):
        security.grant(
            {"index_patterns": ["*"], "allowed_actions": ["read"]},
            {"index_patterns": [pattern], "allowed_actions": ["read"], **hiding},
        )
        seen = Cluster(security.url_of("visitor")).client.count(index="articles")["count"]
        assert limiting_roles(cluster, "articles") == ([] if seen else ["extra"]), pattern
        assert seen == (pattern in ("other", "/new/")), pattern
    for rule in (RULES["fls"], RULES["masking"]):
        security.limit("news", rule)
        assert limiting_roles(cluster, "articles") == ["extra"]


def test_a_data_stream_is_followed_with_the_roles_and_its_rules_are_found(security):
    client, admin = security.client, security.site()
    template = {"index_patterns": ["articles"], "data_stream": {}}
    client.indices.put_index_template(name="articles", body=template)
    try:
        row = {"@timestamp": 0, "body": "leave", "acl": {"groups": ["hr"]}}
        client.create(index="articles", id="a", body=row)
        admin.attach()
        also_on(security, ".ds-articles-*", like="articles")
        assert security.site("syncer").sync().written == 1
        assert security.site("usual_reader").ids(ANN) == {"a"}

        security.limit("articles", RULES["masking"])
        for name in ("articles", ".ds-articles-000001"):
            assert limiting_roles(admin.cluster, name) == ["extra"]
        with pytest.raises(ClusterError, match="limits this account on the source"):
            security.site("syncer").sync()
    finally:
        client.indices.delete_data_stream(name="*")
        client.indices.delete_index_template(name="articles")
