"""Programs that follow the docs of release 0.1.0, whose code blocks are in `examples.txt`.

Only released names are imported. An example is given a test's indices in place of its own.
"""

import base64
import json
import os
import pickle
import re
import shlex
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import ExitStack, closing, suppress
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import get_args, get_type_hints
from unittest.mock import create_autospec

import httpx
import jwt
import numpy as np
import pytest
from opensearchpy import OpenSearch
from typer.main import get_command
from typer.testing import CliRunner

import rag_opensearch
from rag_opensearch import (
    UNRESTRICTED,
    Acl,
    Chunking,
    Decoding,
    Document,
    EncodedDocument,
    IngestError,
    Principal,
    Rag,
    RagError,
    SourceFields,
    errors,
    evaluation,
    local,
    training,
)
from rag_opensearch.cli import app
from rag_opensearch.generation.pending import Pending
from rag_opensearch.store.permissions import permission_clause

EXAMPLES = Path(__file__).with_name("examples.txt").read_text(encoding="utf-8")
_PARTS = re.split(r"^==> (\S+) <==\n", EXAMPLES, flags=re.M)
BLOCKS = dict(zip(_PARTS[1::2], _PARTS[2::2], strict=True))

WHO = Principal("u42", groups=["staff", "hr"])
STRANGER = Principal("u7", groups=["guests"])
STAFF = Acl(allow=["group:staff"])
QUESTION = "How long is parental leave?"
LEAVE = "Parental leave lasts 20 weeks on full pay."
HANDBOOK = [
    Document("leave", LEAVE, title="Leave", acl=STAFF),
    Document("payroll", "The head of payroll is Ingrid Solheim.", acl=STAFF),
    Document("ingrid", "Ingrid Solheim was born in Bergen.", acl=STAFF),
]
ROW = {"question": QUESTION, "answers": ["20 weeks"], "gold": ["leave"]}

HIT = "doc_id revision title text start end score metadata places"
CITATION = "doc_id revision title quote start end posterior page slide sheet row heading"
ANSWER = """text abstained reason confidence probability signals citations alternatives passages
    spans method sentences rewritten hops unread_mass timings"""
VERDICT = "label probabilities citations opposing passages timings"
WRITTEN = "text citations passages spans method"
TEXT = "revision title text places"
INGESTED = "written acl_changed unchanged removed failed passages failures"
SYNCED = """written acl_changed unchanged deleted passages duplicates without_permissions
    without_text refused examples"""
STATUS = "documents passages encoder chunking settings spares source lag"


def lacks(result, names):
    """Those of the names that an object has no attribute for, or a JSON object no key."""
    has = result.__contains__ if isinstance(result, dict) else lambda name: hasattr(result, name)
    return [name for name in names.split() if not has(name)]


def run(name, **given):
    """Run a block, and return its variables."""
    scope = {"who": WHO, **given}
    exec(compile(BLOCKS[name], name, "exec"), scope)
    return scope


class Watched:
    """A `Rag` that keeps what its calls return, as many examples do not."""

    def __init__(self, rag):
        self.rag, self.results = rag, []

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            self.results.append(getattr(self.rag, name)(*arguments, **keywords))
            return self.results[-1]

        return call


def write(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)


def write_rows(path, rows):
    write(path, "".join(json.dumps(row) + "\n" for row in rows))


def found(rag, who):
    return [hit.doc_id for hit in rag.search("parental leave", who, retrieval="bm25")]


@pytest.fixture(scope="module")
def index():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="module")
def shared(opensearch_url, index):
    """One for all the examples, so that the default models are loaded once."""
    with Rag(index, url=opensearch_url) as rag:
        yield rag


@pytest.fixture
def rag(shared, tmp_path, monkeypatch):
    """What `Rag(...)` gives an example, which runs in an empty folder. It has no index yet."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(rag_opensearch, "Rag", lambda _index=None: shared)
    yield shared
    shared.drop()


@pytest.fixture
def handbook(rag):
    rag.ingest(HANDBOOK)
    return rag


@pytest.fixture
def client(opensearch_url):
    with closing(OpenSearch(opensearch_url)) as client:
        yield client


@pytest.fixture
def articles(client, index_name):
    article = {"title": "Leave", "body": LEAVE, "acl": {"groups": ["hr"]}}
    client.index(index=index_name, id="leave", body=article, refresh=True)
    return index_name


def test_every_python_block_is_run():
    source = Path(__file__).read_text()
    assert [name for name in BLOCKS if name.endswith(".py") and f'run("{name}"' not in source] == []


def test_the_first_examples(rag, capsys):
    run("README-1.py")
    printed = capsys.readouterr().out
    assert printed.startswith("20 weeks")
    assert printed.endswith(" Parental leave lasts 20 weeks.\n")
    assert rag.drop()

    made = run("python-1.py")
    answer, (hit,) = made["answer"], made["hits"]
    citation = answer.citations[0]
    assert "20 weeks" in answer.text
    assert citation.quote == LEAVE[citation.start : citation.end]
    assert (hit.doc_id, hit.text, hit.metadata) == ("leave", LEAVE, {"year": 2026})
    assert lacks(answer, ANSWER) + lacks(citation, CITATION) + lacks(hit, f"{HIT} place") == []
    assert lacks(answer.passages[0], "hit prior posterior") == []
    assert lacks(answer.timings, "encode search rerank generate total") == []
    assert lacks(answer.signals, "relevance log_probability agreement unanswerable") == []
    assert not rag.drop()


def test_answers_from_your_own_search(rag):
    made = run("python-2.py", rag=rag, Document=Document)
    assert "20 weeks" in made["answer"].text
    assert made["answer"].citations[0].doc_id == "leave"
    assert "select" in made["answer"].timings
    ranked = rag.rank("Parental leave lasts 20 weeks.", made["results"])
    assert rag.judge(ranked).label == "supports"


def test_ways_to_ask(handbook, capsys):
    watched = Watched(handbook)
    run("answers-1.py", rag=watched, question=QUESTION)
    run("harder-questions-1.py", rag=watched)
    token, follow_up, hopped, fused = watched.results
    assert (token.method, fused.method) == ("token", "fusion")
    assert "20 weeks" in token.text
    assert token.spans
    assert "parental leave" in follow_up.rewritten
    assert "rewrite" in follow_up.timings
    assert "Bergen" in hopped.text

    run("writing-1.py", rag=handbook, Decoding=Decoding)
    assert capsys.readouterr().out == f"{LEAVE} {[LEAVE]}\n"

    written = handbook.question_for("Bergen", WHO)
    assert lacks(written, WRITTEN) == []
    assert "Solheim" in written.text


def test_a_second_hop_is_taken_by_either_half(handbook):
    question, options = "Where was the head of payroll born?", {"k": 1, "second_hop": True}
    pending = Pending(handbook.retrieve(question, WHO, **options))
    handbook.settle([pending])
    for answer in (
        handbook.ask(question, WHO, **options),
        handbook.answer(handbook.retrieve(question, WHO, **options)),
        pending.answer.result(0),
    ):
        assert (answer.hops, answer.passages[0].hit.doc_id) == (2, "ingrid")
        assert [citation.doc_id for citation in answer.citations] == ["ingrid", "payroll"]


def test_the_halves_of_ask(handbook):
    mine, theirs = handbook.ask_many([QUESTION, QUESTION], [WHO, STRANGER])
    assert "20 weeks" in mine.text
    assert (theirs.abstained, theirs.text, theirs.passages) == (True, None, [])
    assert theirs.reason == "No passage that you may see is relevant to this question."

    retrieved = handbook.retrieve(QUESTION, WHO)
    handbook.set_acl("leave", Acl())
    assert handbook.answer(retrieved).text == mine.text
    assert "20 weeks" in handbook.answer(retrieved, mode="top-passage").text

    # No passage fits beside this question in the generator's input.
    too_long = handbook.rank(f"{QUESTION} " + "leave? " * 280, [HANDBOOK[:1]])
    cancelled, failed, answered = Pending(retrieved), Pending(too_long), Pending(retrieved)
    assert cancelled.answer.cancel()
    handbook.settle([cancelled, failed, answered])
    assert cancelled.answer.cancelled()
    assert isinstance(failed.answer.exception(0), RagError)
    assert answered.answer.result(0).text == mine.text


def test_verify(handbook):
    verdict = run("verify-1.py", rag=handbook)["verdict"]
    assert (verdict.label, verdict.citations[0].quote) == ("refutes", LEAVE)
    assert lacks(verdict.probabilities, "supports refutes not_enough_information") == []
    assert lacks(verdict, VERDICT) == []
    assert lacks(verdict.passages[0], "hit prior posterior probabilities") == []
    assert handbook.judge(handbook.retrieve("Parental leave is unpaid.", WHO)).label == "refutes"


def test_permissions(rag, client, index):
    watched = Watched(rag)
    run("permissions-1.py", rag=watched, Document=Document, Acl=Acl, Principal=Principal)
    report, hits, _ = watched.results
    assert (report.written, lacks(report, INGESTED)) == (1, [])
    assert [hit.doc_id for hit in hits] == ["leave"]
    assert rag.acl("leave") == Acl(allow=["group:legal"])

    lawyer = Principal("u1", ["legal"])
    for who, count in ((WHO, 0), (lawyer, 1), (UNRESTRICTED, 1)):
        assert client.count(index=index, body={"query": permission_clause(who)})["count"] == count
        assert rag.status(who).documents == count
    assert lacks(rag.status(UNRESTRICTED), STATUS) == []
    assert [rag.explain("leave", who).visible for who in (WHO, lawyer)] == [False, True]
    assert lacks(rag.text("leave", lawyer), TEXT) == []
    with pytest.raises(errors.NotFoundError):
        rag.text("leave", WHO)
    with pytest.raises(errors.InputError):
        rag.search("leave", None)
    with pytest.raises(IngestError) as refused:
        rag.ingest([Document("no-acl", LEAVE), HANDBOOK[1]])
    assert isinstance(refused.value, RagError)
    assert (refused.value.report.written, len(refused.value.report.failures)) == (1, 1)
    assert [rag.delete("leave"), rag.delete("leave")] == [True, False]


def test_filters(rag):
    fits = {"team": "hr", "updated": date.today()}
    metadata = {
        "fits": fits,
        "draft-7": fits,
        "old": fits | {"updated": date(2001, 1, 1)},
        "sales": fits | {"team": "sales"},
    }
    rag.ingest(Document(name, LEAVE, metadata=each, acl=STAFF) for name, each in metadata.items())
    watched = Watched(rag)
    run("filters-1.py", rag=watched)
    assert [hit.doc_id for hit in watched.results[0]] == ["fits"]


def test_a_folder(rag):
    write("handbook/leave.md", f"# Leave\n\n{LEAVE}\n")
    run("ingest-1.py")
    assert found(rag, WHO) == [str(Path("handbook/leave.md").resolve())]
    assert rag.search("leave", WHO)[0].place.heading == "Leave"
    assert found(rag, STRANGER) == []


def test_a_folder_with_rules(rag):
    write("drive/rules.yaml", 'rules:\n  - path: "**"\n    allow: [group:staff]\n')
    for name in ("leave.txt", "gone.txt", "logo.png"):
        write(f"drive/{name}", LEAVE)
    run("files-1.py")
    assert len(found(rag, WHO)) == 2
    Path("drive/gone.txt").unlink()
    run("files-1.py")
    assert found(rag, UNRESTRICTED) == [str(Path("drive/leave.txt").resolve())]
    assert found(rag, STRANGER) == []


def test_a_table(rag):
    write("faq.csv", f"Key,Answer,Teams\nours,{LEAVE},hr\ntheirs,{LEAVE},guests\n")
    run("tables-1.py")
    assert (found(rag, WHO), found(rag, STRANGER)) == (["ours"], ["theirs"])


def test_precomputed_vectors(rag):
    vectors = np.eye(50, 384, dtype=np.float32)
    for n, vector in enumerate(vectors):
        Path(f"wiki_passages_{n}").write_bytes(pickle.dumps([(n, vector)]))
    run("scale-1.py")
    write("passages.tsv", "id\ttext\ttitle\n" + "".join(f"{n}\t{LEAVE}\t\n" for n in range(50)))
    with pytest.raises(RagError, match="--no-verify"):
        rag.import_vectors(["passages.tsv", *sorted(Path().glob("dpr-*.npy"))], STAFF)
    assert rag.ingest([EncodedDocument("leave", LEAVE, acl=STAFF, vector=vectors[0])]).written == 1
    assert found(rag, WHO) == ["leave"]


def test_attach(rag, articles):
    def fields(_source, **names):
        return SourceFields(articles, **names)

    watched = Watched(rag)
    run("attach-1.py", Rag=lambda _index: watched, SourceFields=fields)
    _, attached, synced, lag = watched.results
    assert (attached.written, synced.written, lag.behind) == (1, 0, 0)
    assert lacks(synced, SYNCED) == []
    assert (found(rag, WHO), found(rag, STRANGER)) == (["leave"], [])


def test_reindex_and_doctor(opensearch_url, index_name, capsys):
    with Rag(index_name, url=opensearch_url) as rag:
        rag.ingest(HANDBOOK)
        before, watched = rag.status(UNRESTRICTED), Watched(rag)
        run("reindex-1.py", rag=watched, Chunking=Chunking)
        after = rag.status(UNRESTRICTED)
        assert (watched.results[0].swapped, watched.results[0].chunking.size) == (True, 128)
        assert (after.encoder, after.chunking) == (before.encoder, before.chunking)
        assert not after.spares
        assert found(rag, WHO) == ["leave"]

        assert run("doctor-1.py", rag=rag)["diagnosis"].healthy
        assert "connection ok " in capsys.readouterr().out


def test_evaluation(handbook):
    asked = {"How long is parental leave?": "20 weeks", "Where was Ingrid Solheim born?": "Bergen"}
    asked |= {f"Who is {the}head of payroll?": "Ingrid Solheim" for the in ("", "the ", "our ")}
    write_rows("questions.jsonl", ({"question": q, "answers": [a]} for q, a in asked.items()))
    questions = evaluation.read_questions("questions.jsonl")
    accepted = evaluation.evaluate(handbook, questions, WHO, methods=["sequence"])
    evaluation.write_json(accepted, "accepted.json")

    report = run("evaluation-1.py")["report"]
    assert report.methods["sequence"].exact_match.n == 5
    assert "<html" in Path("report.html").read_text()
    saved = json.loads(Path("latest.json").read_text())
    assert (saved["version"], saved["questions"], saved["k"], saved["passed"]) == (1, 5, 5, True)
    assert lacks(saved, "retrieval methods differences checks comparison leak_check outcomes") == []
    assert not evaluation.Gate(maximum={"em": 0.1}, against=accepted).apply(report).passed
    methods = {"sequence", "token", "no-retrieval", "top-passage", "one-prompt"}
    assert methods <= set(evaluation.MODES + evaluation.BASELINES)


def test_calibration(opensearch_url, index_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rooms = {f"Team {letter}": str(100 + n) for n, letter in enumerate("ABCDEFGHIJKLMNOPQRST")}
    rows = [{"question": f"Which room is {team} in?", "answers": [rooms[team]]} for team in rooms]
    write_rows("questions.jsonl", rows)
    with Rag(index_name, url=opensearch_url, profile="fast") as rag:
        rag.ingest(Document(team, f"{team} is in room {rooms[team]}.", acl=STAFF) for team in rooms)
        report = run("calibration-1.py", rag=rag)["report"]
    assert 0 <= report.calibration.threshold <= 1
    assert report.coverage >= 0.5
    assert report.curve


def test_training_takes_the_arguments(rag, monkeypatch):
    """A run takes minutes, so only the file is read for real."""
    write_rows("questions.jsonl", (ROW | {"question": f"Question {n}?"} for n in range(8)))
    report = get_type_hints(get_type_hints(training.train)["return"])
    assert "worse" in report
    assert "gain" in get_type_hints(get_args(report["scores"])[1])
    train = create_autospec(training.train)
    monkeypatch.setattr(training, "train", train)
    run("training-1.py", rag=rag)
    _, examples, _, _, options = train.call_args.args
    assert (len(examples), options.lora) == (8, 16)


def test_the_local_node_takes_the_arguments(tmp_path, monkeypatch):
    """The developer's own node is left alone."""
    node = local.LocalNode(tmp_path / "node")
    assert (node.status().running, node.plugin_link()) == (False, None)
    assert lacks(node.status(), "url pid version folder") == []
    with pytest.raises(errors.InputError):
        node.start(plugin="unfit", settings="unfit")
    start = create_autospec(local.start, return_value=node.status())
    monkeypatch.setattr(local, "start", start)
    monkeypatch.setattr(local, "plugin_link", create_autospec(local.plugin_link))
    run("local-node-1.py")
    run("local-node-2.py", local=local, secret="s" * 32)
    assert start.call_args.kwargs == {"plugin": local.PluginLink("http://127.0.0.1:8250", "s" * 32)}


def test_making_a_rag_contacts_nothing(monkeypatch):
    for name in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("It used the network."))
    assert isinstance(run("connecting-1.py", password="secret")["rag"], Rag)
    assert isinstance(run("endpoint-1.py")["rag"], Rag)


def command_lines():
    for name, block in BLOCKS.items():
        lines = re.findall(r"^rag-opensearch (.*)", block.replace("\\\n", " "), re.M)
        for number, line in enumerate(lines, 1):
            words = shlex.split(re.sub(r" (&|> \S+)$", "", line), comments=True)
            yield pytest.param(words, id=f"{name}-{number}")


@pytest.mark.parametrize("words", list(command_lines()))
def test_a_command_line_parses(words):
    command, rest = get_command(app), list(words)
    while hasattr(command, "commands"):
        command = command.commands[rest.pop(0)]
    assert command.make_context(command.name, rest).args == []


@pytest.fixture
def cli(opensearch_url, index_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAG_OPENSEARCH_URL", opensearch_url)

    def cli(line, status=0, **variables):
        words = [*shlex.split(line), "--index", f"{index_name}-cli", "--profile", "fast", "--json"]
        env = {f"RAG_OPENSEARCH_{name}": value for name, value in variables.items()}
        result = CliRunner().invoke(app, words, env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else json.loads(result.stdout)

    return cli


def test_commands_print_their_keys(cli, articles):
    write_rows("rows.jsonl", [{"id": "leave", "text": LEAVE}])
    write_rows("questions.jsonl", [ROW])
    who = "--user u42 --group staff"
    printed = {
        "ingest rows.jsonl --allow group:staff": INGESTED,
        f"ask '{QUESTION}' {who} --length short": ANSWER,
        f"text leave {who}": f"doc_id {TEXT}",
        "status": f"index url corpus source_error {STATUS}",
        "doctor": "index url healthy findings",
        f"acl explain leave {who}": "doc_id visible reason acl",
        "acl set leave --nobody": "doc_id acl",
        "delete leave": "doc_id deleted",
        "drop --yes": "index dropped",
        f"attach {articles} --text-field body --public": SYNCED,
        "sync": SYNCED,
    }
    for line, keys in printed.items():
        assert lacks(cli(line), keys) == [], line
    assert lacks(cli(f"search leave {who} --retrieval bm25")[0], HIT) == []


@pytest.fixture
def refusing():
    """The URL of a server that refuses everything, and each request's credentials and body."""
    heard = []

    class Refuse(BaseHTTPRequestHandler):
        def refuse(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            heard.append((self.headers["Authorization"], body))
            self.send_error(401)

        do_GET = do_HEAD = do_POST = refuse

    with ThreadingHTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", heard
        server.shutdown()


def test_the_variables_of_a_connection(cli, refusing):
    url, heard = refusing
    cli("status", 1, URL=url, USERNAME="rag", PASSWORD="secret")
    assert heard[0][0] == f"Basic {base64.b64encode(b'rag:secret').decode()}"
    secure = url.replace("http", "https")
    assert "absent.pem" in cli("status", 1, URL=secure, CA_FILE="absent.pem")
    assert "certificate" in cli("status", 1, URL=secure, CLIENT_CERT="absent.pem")
    assert "certificate" in cli("status", 1, URL=secure, CLIENT_KEY="absent.pem")
    assert "RAG_OPENSEARCH_TIMEOUT" in cli("status", 1, URL=url, TIMEOUT="unfit")


def test_the_variables_of_an_endpoint(cli, refusing):
    url, heard = refusing
    write_rows("rows.jsonl", [{"id": "leave", "text": LEAVE}])
    cli("ingest rows.jsonl --public")
    ask = f"ask '{QUESTION}' --user u42 --retrieval bm25 --reranker none"
    cli(ask, 1, ENDPOINT=f"{url}/v1", ENDPOINT_MODEL="any", ENDPOINT_KEY="secret")
    assert (heard[0][0], json.loads(heard[0][1])["model"]) == ("Bearer secret", "any")
    for name in ("TIMEOUT", "CONCURRENCY", "LOGPROBS", "PREFILL"):
        assert f"ENDPOINT_{name}" in cli("status", 2, **{f"ENDPOINT_{name}": "unfit"})


SERVICE = {
    "API_KEY": "a" * 32,
    "WRITE_KEY": "w" * 32,
    "PLUGIN_SECRET": "p" * 32,
    "JWT_SECRET": "j" * 32,
    "JWT_ISSUER": "issuer",
    "JWT_AUDIENCE": "audience",
    "JWT_USER_CLAIM": "name",
    "JWT_GROUPS_CLAIM": "realm.roles",
    "JWT_TENANT_CLAIM": "org",
    "JWT_SCOPE_CLAIM": "scp",
    "JWT_WRITE_SCOPE": "edit",
}


@pytest.fixture
def service(opensearch_url, index_name, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    variables = SERVICE | {"URL": opensearch_url, "AUDIT_LOG": str(tmp_path / "audit.jsonl")}
    env = os.environ | {f"RAG_OPENSEARCH_{name}": value for name, value in variables.items()}
    command = f"-m rag_opensearch serve --index {index_name} --profile fast --port {port}"
    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen([sys.executable, *command.split()], env=env))
        stack.callback(process.terminate)
        http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)
        stack.enter_context(http)
        deadline = time.monotonic() + 600
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if http.get("/ready").status_code == 200:
                    break
            time.sleep(0.1)
        else:
            pytest.fail("The service did not become ready.")
        yield http


def test_the_service(service, tmp_path):
    def call(route, key, body=None, status=200):
        headers = {"Authorization": f"Bearer {SERVICE.get(key, key)}"}
        if key == "API_KEY":
            headers["X-Rag-Principal"] = '{"user": "u42", "groups": ["staff"]}'
        reply = service.request(
            "GET" if body is None else "POST", route, json=body, headers=headers
        )
        assert reply.status_code == status, (route, reply.text)
        return reply.json() if "json" in reply.headers["Content-Type"] else reply.text

    def token(**claims):
        usual = {"iss": "issuer", "aud": "audience", "exp": time.time() + 600, "name": "u42"}
        return jwt.encode(usual | {"realm": {"roles": ["staff"]}} | claims, SERVICE["JWT_SECRET"])

    row = {"id": "leave", "text": LEAVE, "acl": {"allow": ["group:staff"]}}
    assert call("/v1/ingest", "WRITE_KEY", {"documents": [row]})["written"] == 1
    me = call("/v1/me", token(org="acme"))
    assert (me["user"], me["groups"], me["tenant"]) == ("u42", ["staff"], "acme")

    narrow = {"k": 3, "retrieval": "hybrid", "filter": {"ids": {"values": ["leave"]}}}
    asked = {"question": QUESTION, "mode": "sequence", "length": "short", "threshold": 0, **narrow}
    asked |= {"history": [{"question": "Is it paid?", "answer": "yes"}], "second_hop": True}
    answer = call("/v1/ask", "API_KEY", asked)
    assert "20 weeks" in answer["text"]
    assert lacks(answer, ANSWER) + lacks(answer["citations"][0], CITATION) == []
    stream = call("/v1/ask/stream", "API_KEY", {"question": QUESTION})
    assert re.findall(r"^event: (\w+)", stream, re.M) == ["passages", "answer"]
    hits = call("/v1/search", "API_KEY", {"question": QUESTION, **narrow})["hits"]
    assert lacks(hits[0], HIT) == []
    for route, key, body, keys in (
        ("/v1/verify", "API_KEY", {"claim": LEAVE, **narrow}, VERDICT),
        ("/v1/write-question", "API_KEY", {"answer": "20 weeks", "mode": "token"}, WRITTEN),
        ("/v1/text", "API_KEY", {"doc_id": "leave"}, TEXT),
        ("/v1/acl", token(scp="edit"), {"doc_id": "leave", "acl": {"allow": []}}, "doc_id acl"),
        ("/v1/delete", "WRITE_KEY", {"doc_id": "leave"}, "doc_id deleted"),
        ("/v1/calibrate/reset", "WRITE_KEY", {}, "calibration"),
    ):
        assert lacks(call(route, key, body), keys) == [], route

    for route, key in (
        ("/v1/calibrate", "WRITE_KEY"),
        ("/v1/calibrate/cancel", "WRITE_KEY"),
        ("/v1/plugin/answer", "PLUGIN_SECRET"),
        ("/v1/plugin/encode", "PLUGIN_SECRET"),
    ):
        assert call(route, key, {}, 422)["error"]["type"] == "invalid_input"
    assert call("/v1/calibrate/status", "API_KEY", status=403)["error"]["type"] == "forbidden"
    assert "/v1/ask" in service.get("/openapi.json").json()["paths"]
    assert "rag_opensearch_requests_total" in service.get("/metrics").text
    assert [service.get(route).status_code for route in ("/", "/health")] == [200, 200]
    audited = [json.loads(line) for line in (tmp_path / "audit.jsonl").read_text().splitlines()]
    line = next(each for each in audited if each["action"] == "ask")
    assert lacks(line, "format time via principal shown request_id trace_id") == []
