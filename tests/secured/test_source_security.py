"""An index whose source's own roles decide, read with each caller's credentials."""

import json
import logging
import pickle
import secrets
from base64 import b64encode
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial

import httpx
import pytest
from opensearchpy import helpers
from typer.testing import CliRunner

from rag_opensearch import UNRESTRICTED, Acl, Chunking, Document, Principal, Rag, SourceFields
from rag_opensearch.cli import app
from rag_opensearch.errors import (
    ClusterError,
    ConflictError,
    CredentialsError,
    InputError,
    NotFoundError,
)
from rag_opensearch.server import ServiceSettings
from rag_opensearch.store import caller_reads
from rag_opensearch.store.source.documents import shard_routings
from tests.support import random_users
from tests.support.agent import call, text_of
from tests.support.secured import PASSWORD
from tests.support.service import Api
from tests.support.serving import running

pytestmark = pytest.mark.slow

FIELDS = SourceFields(
    "articles", text=["pay", "body"], title="title", metadata=["grade"], source_security=True
)
LEAVE = "Parental leave lasts 26 weeks."
ARTICLES = {
    "leave": {"team": "hr", "title": "Leave", "body": LEAVE},
    "maya": {
        "team": "hr",
        "title": "Maya Lind",
        "pay": "Her salary is 91,000 euros.",
        "body": "She leads the design team in Oslo.",
        "grade": 7,
    },
    "merger": {"team": "board", "title": "Merger", "body": "The merger closes on 3 March."},
}
HR = json.dumps({"term": {"team": "hr"}})


@pytest.fixture
def open_rag(security):
    with ExitStack() as stack:

        def open_as(account=None, **options):
            url = security.url_of(account) if account else security.url
            return stack.enter_context(Rag("handbook", url=url, profile="fast", **options))

        yield open_as


@pytest.fixture
def attach(security, open_rag):
    """Attaches these documents, and returns a reader with the least privileges."""

    def attach(documents=ARTICLES, fields=FIELDS, **options):
        put(security, documents)
        report = open_rag(**options).attach(fields)
        assert not report.without_permissions
        return open_rag("reader", **options)

    return attach


def put(security, documents, index="articles"):
    rows = ({"_id": id, **body} for id, body in documents.items())
    helpers.bulk(security.client, rows, index=index, refresh=True)


def ids(rag, who, question="leave merger design", **how):
    return {hit.doc_id for hit in rag.search(question, who, **how)}


def basic(user, password=PASSWORD):
    return {"Authorization": "Basic " + b64encode(f"{user}:{password}".encode()).decode()}


def test_document_rules_decide_and_a_change_holds_at_the_next_read(security, attach):
    rag = attach()
    security.user("ann", dls=HR)
    ann = rag.sign_in("ann", PASSWORD)
    assert ids(rag, ann) == {"leave", "maya"}
    assert (rag.status(ann).documents, rag.status(ann).passages) == (2, 3)
    assert "26 weeks" in rag.ask("How long is parental leave?", ann).text
    assert rag.ask("When does the merger close?", ann).abstained
    with pytest.raises(NotFoundError):
        rag.text("merger", ann)
    assert [rag.explain(id, ann).visible for id in ("leave", "merger")] == [True, False]

    put(security, {"leave": ARTICLES["leave"] | {"team": "board"}})
    put(security, {"merger": ARTICLES["merger"] | {"team": "hr"}})
    assert ids(rag, ann) == {"maya", "merger"}
    put(security, {"merger": ARTICLES["merger"] | {"team": "hr", "body": "It is off."}})
    assert ids(rag, ann) == {"maya"}

    security.user("ann", dls=json.dumps({"term": {"team": "board"}}))
    assert ids(rag, ann) == {"leave"}
    security.user("ann", "other")
    assert (ids(rag, ann), rag.status(ann).documents) == (set(), 0)
    security.client.security.delete_user(username="ann")
    with pytest.raises(CredentialsError, match="did not accept"):
        ids(rag, ann)


def test_callers_in_one_batch_each_keep_their_own_roles(security, attach):
    rag = attach()
    security.user("ann", dls=HR)
    security.user("bob", dls=json.dumps({"term": {"team": "board"}}))
    askers = [rag.sign_in(name, PASSWORD) for name in ("ann", "bob")] * 2
    questions = ["How long is parental leave?"] * 2 + ["When does the merger close?"] * 2
    answers = rag.ask_many(questions, askers)
    assert [each.abstained for each in answers] == [False, True, True, False]
    alone = map(rag.ask, questions, askers)
    assert [replace(e, timings={}) for e in answers] == [replace(e, timings={}) for e in alone]


@pytest.mark.parametrize(
    "rule",
    [
        {"fls": ["~pay", "~grade"]},
        {"fls": ["title", "body"]},
        {"masked_fields": ["pay", "grade"]},
        {"masked_fields": ["pay::/[0-9]/::X", "grade"]},
    ],
)
def test_a_hidden_field_reads_as_if_it_had_never_been_there(security, attach, open_rag, rule):
    def everything(rag):
        who = rag.sign_in("ann", PASSWORD)
        filters = [None, {"term": {"metadata.grade": "7"}}]
        filters.append({"bool": {"must_not": {"exists": {"field": "metadata.grade"}}}})
        found = [
            [asdict(hit) for hit in rag.search("Maya's salary in euros", who, **how)]
            for how in (
                *({"filter": each} for each in filters),
                *({"retrieval": each} for each in ("dense", "bm25")),
            )
        ]
        nearby = rag.retrieve("Which team does Maya lead?", who).nearby
        return found, nearby, rag.text("maya", who), rag.status(who).passages

    security.user("ann", **rule)
    # The plugin masks only strings.
    hidden = everything(attach(ARTICLES | {"maya": ARTICLES["maya"] | {"grade": "7"}}))
    assert hidden[2].text == ARTICLES["maya"]["body"]
    assert "maya" in {hit["doc_id"] for hit in hidden[0][0]}

    put(
        security, {"maya": {k: v for k, v in ARTICLES["maya"].items() if k not in ("pay", "grade")}}
    )
    open_rag().sync()
    assert everything(open_rag("reader")) == hidden


def test_the_fields_of_a_short_document_are_read_together(security, attach):
    rag = attach()
    security.user("ann", dls=HR)
    ann = rag.sign_in("ann", PASSWORD)
    [hit] = rag.search("salary", ann, filter={"term": {"metadata.grade": 7}})
    assert hit.text == rag.text("maya", ann).text
    assert ("91,000" in hit.text, "Oslo" in hit.text) == (True, True)


def test_quotes_are_exact_in_the_callers_own_text(security, attach):
    steps = [f"Locker {n} belongs to the team on floor {n % 9}." for n in range(50)]
    body = " ".join([*steps, LEAVE, *steps])
    long = {"pay": "Her salary is 91,000 euros. " * 100, "body": body}
    rag = attach({"long": long}, replace(FIELDS, title=None, metadata=()))
    security.user("ann", fls=["~pay"])
    ann = rag.sign_in("ann", PASSWORD)
    own = rag.text("long", ann)
    found = rag.retrieve("How long is parental leave?", ann)
    [citation] = rag.answer(found).citations
    assert own.text == body
    assert (own.text[citation.start : citation.end], citation.revision) == (LEAVE, own.revision)
    assert all(own.text[hit.start : hit.end] == hit.text for hit in [*found.hits, *found.nearby])
    assert any(hit.start > citation.end for hit in found.nearby)


def test_a_hidden_title_finds_nothing_and_is_not_shown(security, attach):
    rag = attach()
    security.user("ann", masked_fields=["title"])
    ann = rag.sign_in("ann", PASSWORD)
    assert ids(rag, ann, "Maya Lind") == set()
    assert ids(rag, ann, filter={"match": {"title": "Maya"}}) == set()
    [hit] = rag.search("Who leads design?", ann)
    assert (hit.doc_id, hit.title) == ("maya", "")


@pytest.mark.parametrize(("listed", "most"), [(2000, 60), (0, 60), (0, 12)])
def test_the_few_visible_documents_are_found_behind_many_nearer_ones(
    security, attach, monkeypatch, listed, most
):
    monkeypatch.setattr(caller_reads, "_ALWAYS_LISTED", listed)
    monkeypatch.setattr(caller_reads, "_IDS_A_HIT", 0)
    monkeypatch.setattr(caller_reads, "MAX_SIZE", most)
    monkeypatch.setattr(caller_reads, "_FIRST_RANKED", 0)
    settings = {"number_of_shards": 3, "max_result_window": 7}
    security.client.indices.create(index="articles", body={"settings": settings})
    near = {f"n{n}": {"team": "board", "body": f"Parental leave {n}"} for n in range(200)}
    far = {f"f{n}": {"team": "hr", "body": f"Boilers leave soot in flue {n}"} for n in range(20)}
    rag = attach(near | far, replace(FIELDS, text="body", title=None, metadata=()))
    security.user("ann", dls=HR)
    ann = rag.sign_in("ann", PASSWORD)
    for retrieval in ("dense", "bm25"):
        assert ids(rag, ann, "parental leave", retrieval=retrieval, k=30) == far.keys()
        assert len(ids(rag, ann, "parental leave", retrieval=retrieval, k=3)) == 3


def test_words_of_hidden_documents_do_not_move_the_order(security, attach, open_rag):
    names = ["Abel", "Berit", "Cato", "Dagny"]
    people = {name: {"team": "hr", "body": f"{name} has a desk."} for name in names}
    rag = attach(people, replace(FIELDS, text="body", title=None, metadata=()))
    security.user("ann", dls=HR)
    ann = rag.sign_in("ann", PASSWORD)
    before = rag.search(" ".join(names), ann, retrieval="bm25")
    put(security, {f"memo{n}": {"team": "board", "body": "Abel and Cato go."} for n in range(5)})
    open_rag().sync()
    assert len(before) == 4
    assert rag.search(" ".join(names), ann, retrieval="bm25") == before


def test_index_rules_lookups_and_a_default_pipeline_hold(security, open_rag):
    client = security.client
    put(security, {"leave": ARTICLES["leave"], "maya": ARTICLES["maya"]}, "articles-hr")
    put(security, {"merger": ARTICLES["merger"]}, "articles-board")
    put(security, {"ann": {"teams": ["board"]}}, "other-teams")
    client.indices.put_alias(index="articles-*", name="articles")
    open_rag().attach(FIELDS)
    rag = open_rag()
    security.user("ann", "articles-hr")
    ann = rag.sign_in("ann", PASSWORD)
    assert ids(rag, ann) == {"leave", "maya"}

    drafts = {"filter_query": {"query": {"ids": {"values": ["maya"]}}}}
    client.search_pipeline.put(id="drafts", body={"request_processors": [drafts]})
    client.indices.put_settings(index="articles-hr", body={"search.default_pipeline": "drafts"})
    assert ids(rag, ann) == {"maya"}
    client.indices.put_settings(index="articles-hr", body={"search.default_pipeline": None})

    lookup = {"terms": {"team": {"index": "other-teams", "id": "${user.name}", "path": "teams"}}}
    security.user("ann", "articles*", dls=json.dumps(lookup))
    assert ids(rag, ann) == {"merger"}


@pytest.mark.parametrize("rule", [{"fls": ["~pay", "~title"]}, {"masked_fields": ["pay", "title"]}])
def test_a_rule_on_one_index_of_an_alias_holds_there_alone(security, open_rag, rule):
    staff = {"title": "Staff", "body": "Has a desk.", "pay": "Earns 91,000 euros. " * 200}
    put(security, {f"s{n}": staff for n in range(9)}, "articles-hr")
    board = {f"b{n}": {"title": "Board", "body": "Has a seat."} for n in range(9)}
    put(security, board | {"b9": board["b0"] | {"pay": "The fee is 5 euros."}}, "articles-board")
    security.client.indices.put_alias(index="articles-*", name="articles")
    (rag := open_rag(reranker="none")).attach(replace(FIELDS, metadata=()))
    security.user("ann", "articles-*")
    security.limit("articles-hr", rule)
    roles = [{"op": "add", "path": "/opendistro_security_roles/-", "value": "extra"}]
    security.client.security.patch_user(username="ann", body=roles)
    ann = rag.sign_in("ann", PASSWORD)
    assert [(hit.doc_id, hit.title) for hit in rag.search("euros", ann)] == [("b9", "Board")]
    assert {(hit.title, hit.text) for hit in rag.search("desk", ann)} == {("", "Has a desk.")}
    assert (rag.status(ann).documents, rag.status(ann).passages) == (19, 20)


def test_a_filter_does_not_tell_which_documents_have_a_hidden_field(security, open_rag):
    desk = {"body": "Has a desk.", "info": {"floor": 2}}
    put(security, {"graded": desk | {"grade": 7}, "plain": desk}, "articles-hr")
    put(security, {"chair": desk | {"grade": 9}}, "articles-board")
    put(security, {"old": desk}, "articles-old")
    security.client.indices.put_alias(index="articles-*", name="articles")
    rag, fields = open_rag(reranker="none"), replace(FIELDS, text="body", title=None)
    with pytest.raises(InputError, match=r"such as 'info\.floor'"):
        rag.attach(replace(fields, metadata="info"))
    rag.attach(fields)
    security.user("ann", "articles-*")
    security.limit("articles-hr", {"fls": ["~grade"]})
    roles = [{"op": "add", "path": "/opendistro_security_roles/-", "value": "extra"}]
    security.client.security.patch_user(username="ann", body=roles)
    unlike = {"bool": {"must_not": {"term": {"metadata.grade": 1}}}}
    assert ids(rag, rag.sign_in("ann", PASSWORD), "desk", filter=unlike) == {"chair", "old"}


def test_status_counts_no_passage_of_another_copy_or_version(security, open_rag):
    secret = {"team": "board", "body": "The merger closes on 3 March. " * 200}
    security.client.indices.create(index="articles", body={"settings": {"number_of_shards": 2}})
    first, second = sorted(shard_routings(2))
    put(security, {"edited": secret, "leave": ARTICLES["leave"]})
    put(security, {"twin": secret | {"_routing": first}})
    put(security, {"twin": ARTICLES["leave"] | {"_routing": second}})
    (rag := open_rag(reranker="none")).attach(replace(FIELDS, text="body", title=None, metadata=()))
    put(security, {"edited": ARTICLES["leave"]})
    security.user("ann", dls=HR)
    status = rag.status(rag.sign_in("ann", PASSWORD))
    assert (status.documents, status.passages) == (1, 1)


def test_ids_that_a_newer_index_also_has_do_not_hide_the_others(security, open_rag):
    put(security, {str(n): {"body": f"Desk {n} is free."} for n in range(12)}, "articles-hr")
    put(security, {str(n): {"body": "It is secret."} for n in range(10)}, "articles-board")
    security.client.indices.put_alias(index="articles-*", name="articles")
    (rag := open_rag(reranker="none")).attach(replace(FIELDS, text="body", title=None, metadata=()))
    security.user("ann", "articles-hr")
    ann = rag.sign_in("ann", PASSWORD)
    assert ids(rag, ann, "secret desk") == {"10", "11"}
    security.client.delete(index="articles-board", id="0")
    rag.sync()
    assert rag.status(ann).passages == 3


def test_a_dry_run_says_that_the_roles_decide(security):
    put(security, ARTICLES)
    words = "attach articles --index handbook --text-field body --source-security --dry-run"
    shown = CliRunner().invoke(app, [*words.split(), "--url", security.url, "--profile", "fast"])
    assert ("roles decide" in shown.output, "nobody" in shown.output) == (True, False)


def test_nested_vectors_and_rare_nested_metadata_are_searched(security, open_rag):
    vector = {"type": "knn_vector", "dimension": 384}
    vector["method"] = {"name": "hnsw", "engine": "lucene"}
    chunks = {"type": "nested", "properties": {"knn": vector}}
    body = {"mappings": {"properties": {"chunks": chunks}}, "settings": {"index.knn": True}}
    security.client.indices.create(index="articles", body=body)
    encode = (rag := open_rag(reranker="none")).handle.models.encoder().encode_passages
    chunk = {"knn": encode([("", LEAVE)])[0].tolist()}
    put(security, {f"a{n}": {"body": LEAVE, "chunks": [chunk]} for n in range(9)})
    put(security, {"tagged": {"body": LEAVE, "chunks": [chunk | {"tag": "x"}]}})
    rag.attach(replace(FIELDS, text="body", title=None, metadata="chunks.tag", vector="chunks.knn"))
    how = {"retrieval": "dense", "filter": {"term": {"metadata.chunks.tag": "x"}}}
    for hidden, found in [("body2", {"tagged"}), ("chunks.knn", set()), ("chunks.tag", set())]:
        security.user("ann", fls=[f"~{hidden}"])
        assert ids(rag, rag.sign_in("ann", PASSWORD), **how) == found


def test_a_claimed_principal_is_refused_on_every_read(security, attach):
    rag = attach()
    security.user("ann", dls=HR)
    claimed = Principal("ann", ["admin"])
    reads = [rag.search, rag.ask, rag.verify, rag.text, rag.explain, lambda _, who: rag.status(who)]
    for read in reads:
        with pytest.raises(CredentialsError, match="--sign-in"):
            read("leave", claimed)
    assert ids(rag, UNRESTRICTED) == ARTICLES.keys()


def test_beside_an_index_with_acls_each_keeps_its_own_rules(security, attach):
    attach()
    with Rag("handbook-notes", url=security.url) as notes:
        notes.ingest(Document(id, "Notes", acl=Acl([f"user:{id}"])) for id in ("ann", "merger"))
    security.user("ann", dls=HR)
    partly = Rag("handbook,handbook-notes", url=security.url_of("reader"))
    with partly, pytest.raises(ClusterError, match=r"handbook-notes.*does not permit"):
        ids(partly, UNRESTRICTED)
    with Rag("handbook-notes,handbook", url=security.url) as rag:
        ann = rag.sign_in("ann", PASSWORD)
        assert ids(rag, ann) == {"ann", "leave", "maya"}
        with pytest.raises(NotFoundError):
            rag.text("merger", ann)
        for read in rag.search, rag.text:
            with pytest.raises(CredentialsError):
                read("ann", Principal("ann"))


def test_the_sources_vectors_rank_only_for_those_who_see_them_and_their_text(security, open_rag):
    vector = {"type": "knn_vector", "dimension": 384}
    body = {"mappings": {"properties": {"vector": vector}}, "settings": {"index.knn": True}}
    vector["method"] = {"name": "hnsw", "engine": "lucene"}
    security.client.indices.create(index="articles", body=body)
    encode = (rag := open_rag()).handle.models.encoder().encode_passages
    texts = [("", each["body"]) for each in ARTICLES.values()]
    rows = zip(ARTICLES.items(), encode(texts).tolist(), strict=True)
    put(security, {id: each | {"vector": own} for (id, each), own in rows})
    rag.attach(replace(FIELDS, text=["body", "pay"], vector="vector"))
    for hidden, found in [("grade", {"leave", "maya"}), ("vector", set()), ("pay", set())]:
        security.user("ann", dls=HR, fls=[f"~{hidden}"])
        ann = rag.sign_in("ann", PASSWORD)
        assert ids(rag, ann, retrieval="dense") == found
        assert ids(rag, ann) == {"leave", "maya"}


def test_a_hidden_field_lends_no_heading_or_caption_even_after_a_reindex(
    security, attach, open_rag
):
    table = "<table><tr><th>Month<th>Days<tr><td>May<td>4<tr><td>June<td>5</table>"
    page = {"pay": "<h1>Dismissals</h1><p>The table lists the zebra plan:</p>", "body": table}
    rag = attach({"page": page}, replace(FIELDS, title=None, metadata=()))
    security.user("ann", fls=["~pay"])
    ann = rag.sign_in("ann", PASSWORD)
    for _ in range(2):
        assert ids(rag, ann, "zebra dismissals", retrieval="bm25") == set()
        [hit] = rag.search("days in June", ann)
        assert [word for word in ("June", "zebra", "Dismissals") if word in str(hit)] == ["June"]
        open_rag().reindex(chunking=Chunking(size=128), force=True)


def test_the_command_line_signs_in(security, attach, monkeypatch):
    attach()
    security.user("ann", dls=HR)
    words = ["text", "--index", "handbook", "--url", security.url_of("reader"), "--user", "ann"]

    def run(*more):
        result = CliRunner().invoke(app, [*words, *more])
        return result.exit_code == 0, result.output

    assert "--sign-in" in run("leave")[1]
    assert "RAG_OPENSEARCH_USER_PASSWORD" in run("leave", "--sign-in")[1]
    monkeypatch.setenv("RAG_OPENSEARCH_USER_PASSWORD", PASSWORD)
    assert LEAVE in run("leave", "--sign-in")[1]
    assert not run("merger", "--sign-in")[0]
    assert "Leave out --group" in run("leave", "--sign-in", "--group", "admin")[1]
    words[:1] = ["acl", "explain"]
    assert run("leave", "--sign-in")[1].endswith("search of the source returns it.\n")


def test_a_swap_between_acls_and_roles_needs_consent_and_is_followed(security, open_rag):
    put(security, ARTICLES)
    (rag := open_rag()).ingest([Document("merger", "The merger", acl=Acl(["user:bo"]))])
    with Rag("handbook-roles", url=security.url) as other:
        other.attach(FIELDS)
    security.user("ann", dls=HR)
    ann, reader = rag.sign_in("ann", PASSWORD), open_rag()
    assert ids(reader, ann) == set()
    with pytest.raises(ConflictError, match="--widen"):
        rag.swap_to("handbook-roles")
    rag.swap_to("handbook-roles", widen=True)
    assert ids(reader, ann) == {"leave", "maya"}
    rag.swap_to("handbook", widen=True)
    assert ids(reader, Principal("bo")) == {"merger"}


def test_attach_refuses_roles_that_could_read_the_passages_directly(security, open_rag):
    put(security, ARTICLES)
    security.user("ann", "articles", "hand*", fls=["~pay"])
    with pytest.raises(InputError, match=r"directly: 'of_ann'"):
        open_rag().attach(FIELDS)
    security.user("ann", fls=["~pay"])
    open_rag().attach(FIELDS)
    assert not [each for each in open_rag().doctor().findings if each.level == "error"]
    security.user("ann", "*", fls=["~pay"])
    errors = [each.check for each in open_rag().doctor().findings if each.level == "error"]
    assert errors == ["source_roles"]
    unable = {each.check: each.level for each in open_rag("operator").doctor().findings}
    assert unable["source_roles"] == "warning"


def test_without_the_security_plugin_nobody_signs_in(opensearch_url, index_name):
    with Rag(index_name, url=opensearch_url) as rag:
        rag.handle.store.cluster.client.index(index=f"{index_name}-source", body={"body": LEAVE})
        with pytest.raises(InputError, match="no security plugin"):
            rag.attach(SourceFields(f"{index_name}-source", text="body", source_security=True))
        with pytest.raises((ClusterError, CredentialsError)):
            rag.sign_in("ann", PASSWORD)


def test_the_service_signs_callers_in_and_keeps_no_credentials(security, attach, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    rag, key, audit = attach(), secrets.token_hex(32), tmp_path / "audit"
    security.user("ann", dls=HR, backend_roles=["staff"])
    claim = {"X-Rag-Principal": '{"user": "admin", "groups": []}'}
    settings = ServiceSettings(auth="opensearch", api_key=key, audit_log=audit)
    with running(rag, settings) as url, httpx.Client(base_url=url, timeout=60) as client:

        def post(headers, route="search", question="leave merger design"):
            return client.post(f"/v1/{route}", json={"question": question}, headers=headers)

        me = client.get("/v1/me", headers=basic("ann"))
        assert me.json() == {"user": "ann", "groups": ["staff"], "tenant": None}
        assert {hit["doc_id"] for hit in post(basic("ann")).json()["hits"]} == {"leave", "maya"}
        replies = [post(basic("ann"), "ask/stream", "How long is parental leave?")]
        assert "26 weeks" in replies[0].text
        as_ann = partial(call, Api(client, audit), basic("ann"))
        found = as_ann("search", question="leave merger design").structured_content["hits"]
        assert {hit["doc_id"] for hit in found} == {"leave", "maya"}
        assert "26 weeks" in text_of(as_ann("read", doc_id="leave"))
        assert as_ann("read", doc_id="merger").content == as_ann("read", doc_id="absent").content
        assert client.get("/v1/count", headers=basic("ann")).json() == {"documents": 2}
        for question, shown in ("How long is parental leave?", True), ("merger", False):
            chat = {"model": "handbook", "messages": [{"role": "user", "content": question}]}
            replies.append(client.post("/v1/chat/completions", json=chat, headers=basic("ann")))
            said = replies[-1].json()["choices"][0]["message"]
            assert bool(said["rag"]["citations"]) == shown
            assert "merger" not in str(said).lower()
        refused = [
            (401, {}),
            (401, basic("ann", "wrong")),
            (401, {"Authorization": "Bearer unknown"}),
            (401, {"Authorization": "Digest x"}),
            (401, {"Authorization": f"Bearer {key}", **claim}),
            (403, basic("ann") | claim),
        ]
        for status, headers in refused:
            replies.append(post(headers))
            assert replies[-1].status_code == status
        deleting = client.post("/v1/delete", json={"doc_id": "leave"}, headers=basic("ann"))
        assert deleting.status_code == 403
        replies.append(client.get("/metrics"))

    ann = rag.sign_in("ann", PASSWORD)
    stored = security.client.search(index="handbook~*", body={"size": 100})
    kept = str([audit.read_text(), caplog.text, [r.text for r in replies], ann, vars(ann), stored])
    assert '"via": "opensearch"' in kept
    assert PASSWORD not in kept
    assert basic("ann")["Authorization"].split()[1] not in kept
    with pytest.raises((AttributeError, pickle.PicklingError)):
        pickle.dumps(ann)


def test_on_an_index_with_acls_back_end_roles_allow_and_any_role_denies(security, open_rag):
    acls = {
        "staff": Acl(["group:staff"]),
        "by_role": Acl(["group:of_ann"]),
        "denied": Acl(["group:staff"], ["group:of_ann"]),
    }
    (rag := open_rag()).ingest(Document(id, LEAVE, acl=acl) for id, acl in acls.items())
    security.user("ann", backend_roles=["staff"])
    assert ids(rag, rag.sign_in("ann", PASSWORD)) == {"staff"}


def test_random_users_are_shown_only_what_their_own_search_shows(security, open_rag):
    world = random_users.World(security, seed=0, documents=30, users=5)
    (rag := open_rag(reranker="none")).attach(random_users.FIELDS)
    shown = 0
    for turn in range(60):
        marks, leaks = world.read(rag, lambda user: rag.sign_in(user, PASSWORD))
        assert not leaks
        shown += marks
        if turn % 4 == 0:
            world.change()
    assert shown > 500
