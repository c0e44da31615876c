"""`attach`, `sync`, `reindex`, `swap` and `doctor` as an operator runs them, with real models."""

import json
import shutil
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from rag_opensearch import Acl, Chunking, Document, Principal, Rag
from rag_opensearch.errors import IncompatibleIndexError, InputError
from rag_opensearch.models.folders import exported
from rag_opensearch.store import Cluster

E5, MINILM = "intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L6-v2"
LEAVE = "How long is parental leave?"
FIELDS = ("--text-field", "body", "--title-field", "title", "--allow-groups-field", "acl.groups")
HR = ("--user", "ann", "--group", "hr")
ARTICLES = {
    "leave": {"title": "Leave", "body": "Parental leave lasts 20 weeks.", "acl": {"groups": "hr"}},
    "lunch": {"title": "Lunch", "body": "The canteen opens at noon.", "acl": {"groups": ["hr"]}},
    "draft": {"title": "Draft", "body": "Parental leave lasts 99 weeks.", "acl": {"groups": []}},
}


@pytest.fixture
def client(opensearch_url):
    with closing(Cluster(opensearch_url)) as cluster:
        yield cluster.client


@pytest.fixture
def source(client, index_name):
    name = f"{index_name}-articles"
    for id, body in ARTICLES.items():
        client.index(index=name, id=id, body=body)
    return name


def test_attach_answers_from_a_source_and_sync_follows_it(cli, client, source):
    plan = cli.json("attach", source, *FIELDS, "--dry-run")
    assert (plan["documents"], plan["passages"], plan["without_permissions"]) == (3, 3, 1)
    assert plan["seconds"] > 0
    assert "acl.groups  text" in cli("attach", source, *FIELDS, "--dry-run").stdout
    assert list(client.indices.get(index=f"{cli.index}*")) == [source]

    assert "1 without permissions" in cli("attach", source, *FIELDS).stdout
    answer = cli.json("ask", LEAVE, *HR)
    assert (answer["text"], answer["citations"][0]["doc_id"]) == ("20 weeks", "leave")

    client.update(index=source, id="leave", body={"doc": {"acl": {"groups": "legal"}}})
    assert cli.json("ask", LEAVE, *HR)["abstained"]
    assert not cli.json("acl", "explain", "leave", *HR)["visible"]
    assert "1 documents to sync" in cli("status").stdout
    assert cli.json("status", *HR)["lag"] is None
    assert cli.json("sync")["acl_changed"] == 1
    assert cli.json("status")["lag"]["behind"] == 0

    client.delete(index=source, id="lunch")
    command = cli.process("sync", "--follow", "--interval", "0.1", "--json")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["deleted"] == 1
        finally:
            follower.terminate()
    assert follower.returncode == 0

    client.indices.close(index=source)
    assert "unknown. " in cli("status").stdout
    cli("drop")
    assert list(client.indices.get(index=f"{cli.index}*", expand_wildcards="all")) == [source]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--deny-groups-field", "acl.group"), "Did you mean 'acl.groups'?"),
        (("--deny-groups-field", "acl.groups.keyword"), "Name 'acl.groups'"),
        (("--tenant-field", "acl"), "is an object"),
    ],
)
def test_a_field_that_would_read_as_empty_is_refused(cli, client, source, flags, message):
    assert message in cli("attach", source, *FIELDS, *flags, status=1).stderr
    assert list(client.indices.get(index=f"{cli.index}*")) == [source]


def test_running_readers_and_writers_change_encoder_with_the_index(cli, tmp_path):
    documents = [Document(id, a["body"], acl=Acl(public=True)) for id, a in ARTICLES.items()]
    questions = tmp_path / "questions.jsonl"
    questions.write_text(json.dumps({"question": LEAVE, "answers": ["20 weeks"]}))
    who, opened = Principal("ann"), {"url": cli.url, "reranker": "none"}

    def best(rag):
        return rag.search("When does the canteen open?", who, retrieval="dense")[0]

    with (
        Rag(cli.index, **opened) as plain,
        Rag(cli.index, encoder=E5, chunking=Chunking(), **opened) as chosen,
    ):
        chosen.ingest(documents[:2])
        first = best(plain)
        report = cli.json(
            "reindex", "--encoder", MINILM, "--chunk-size", 64, "--questions", questions
        )
        assert report["comparison"] == {"questions": 1, "sampled": False, "before": 1, "after": 1}
        assert best(plain) == best(chosen) == replace(first, score=best(plain).score) != first
        assert chosen.ingest(documents[2:]).written == 1
        with Rag(cli.index, encoder=E5, **opened) as late, pytest.raises(IncompatibleIndexError):
            best(late)
        assert f"rollback   {cli.index}~" in cli("status").stdout

        assert E5 in cli("reindex", "--rollback").stdout
        assert best(plain) == best(chosen) == first
        assert len(plain.search(LEAVE, who, retrieval="dense")) == 3
        waiting = plain.reindex(encoder=MINILM, swap=False)
        assert (waiting.serving, waiting.comparison.after) == (False, 3)
    assert len(cli.json("reindex", "--discard")["removed"]) == 2


def test_readers_find_an_encoder_that_exists_only_as_an_exported_folder(cli, tmp_path):
    folder = tmp_path / "encoder"
    shutil.copytree(exported("encoder", MINILM, print), folder)
    manifest = json.loads((folder / "rag-model.json").read_text())
    (folder / "rag-model.json").write_text(json.dumps(manifest | {"name": str(tmp_path / "gone")}))
    with Rag(cli.index, url=cli.url) as reader, Rag(cli.index, url=cli.url, encoder=folder) as new:
        reader.ingest([Document("a", "Leave is long.", acl=Acl(public=True))])
        with pytest.raises(InputError, match="list of Questions"):
            new.reindex(questions=["Why?"])
        assert not new.reindex(swap=False).serving
        assert new.reindex().swapped
        assert len(reader.search(LEAVE, Principal("ann"), retrieval="dense")) == 1


def test_a_hot_swap_changes_the_answer_of_a_running_reader(cli):
    for year, weeks in ((2024, 16), (2026, 20)):
        with Rag(f"{cli.index}-{year}", url=cli.url) as rag:
            text = f"Parental leave lasts {weeks} weeks."
            rag.ingest([Document("leave", text, acl=Acl(public=True))])
    answers = []
    with Rag(cli.index, url=cli.url, generator="google/flan-t5-small") as reader:
        for year in (2024, 2026, 2024):
            cli("swap", "--to", f"{cli.index}-{year}")
            answers.append(reader.ask(LEAVE, Principal("ann")).text)
    assert answers == ["16 weeks", "20 weeks", "16 weeks"]
    assert cli.json("status")["corpus"] == f"{cli.index}-2024"


def test_a_healthy_index_exits_with_0_and_has_its_real_vectors_checked(handbook):
    report = handbook.json("doctor")
    assert (report["index"], report["healthy"]) == (handbook.index, True)
    assert {each["level"] for each in report["findings"]} == {"ok"}
    assert set(report["findings"][0]) == {"check", "level", "found", "remedy", "fixed"}


def test_an_error_gives_status_1_with_its_remedy_until_it_is_fixed(cli, tmp_path):
    assert "There is no index" in " ".join(cli("doctor", status=1).stdout.split())
    (file := tmp_path / "leave.txt").write_text("Parental leave lasts 26 weeks.")
    cli("ingest", file, "--public")
    with closing(Cluster(cli.url)) as cluster:
        cluster.client.indices.delete_alias(index=f"{cli.index}~records~*", name="*~alias")
    assert "Remedy: `doctor --fix` adds it." in cli("doctor", status=1).stdout
    assert "Fixed: 1" in cli("doctor", "--fix").stdout
