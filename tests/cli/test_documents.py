"""`ingest`, `import`, `acl`, `delete` and `drop`."""

import json
import signal
import subprocess
from collections import defaultdict
from functools import partial

import numpy as np
import pytest

from rag_opensearch.cli import documents
from rag_opensearch.models.folders import exported
from rag_opensearch.models.onnx.encoders import OnnxEncoder
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.settings import PROFILES

TEXTS = [
    "Parental leave lasts 26 weeks.",
    "Parental leave is paid in full.",
    "The canteen serves lunch from noon until two.",
    "The car park has 40 spaces. " * 60,
    "Salaries are reviewed each April.",
    "The annual retreat is held in Bergen.",
]


def write_rows(path, texts):
    path.write_text("".join(json.dumps({"id": k, "text": v}) + "\n" for k, v in texts.items()))
    return path


def search(cli, *who):
    return cli.json("search", "kettle", "--retrieval", "bm25", "-k", 200, *who)


@pytest.fixture(scope="module")
def vectors():
    encoder = OnnxEncoder(exported("encoder", PROFILES["default"].encoder, print), Runtime())
    return encoder.encode_passages([("Handbook", text) for text in TEXTS])


@pytest.fixture
def files(tmp_path, vectors):
    rows = [f"{n}\t{text}\tHandbook" for n, text in enumerate(TEXTS)]
    (tmp_path / "p.tsv").write_text("\n".join(["id\ttext\ttitle", *rows]))
    np.save(tmp_path / "v.npy", vectors)
    return tmp_path / "p.tsv", tmp_path / "v.npy"


def test_good_rows_are_stored_and_a_bad_one_is_named(cli, tmp_path):
    file = write_rows(tmp_path / "d.jsonl", {"a": "A kettle.", "b": None, "c": "Another kettle."})
    result = cli("ingest", file, "--public", "--json", status=1)
    assert f"{file}:2" in result.stderr
    assert json.loads(result.stdout)["written"] == 2
    assert {hit["doc_id"] for hit in search(cli, "--user", "u")} == {"a", "c"}


def test_nothing_is_stored_without_an_acl(cli, tmp_path):
    file = write_rows(tmp_path / "d.jsonl", {"a": "A kettle."})
    result = cli("ingest", file, "--deny", "user:u", status=1)
    assert "--public" in result.stderr
    assert "0 written" in result.stdout


def test_a_file_is_ingested_restricted_and_deleted(cli, tmp_path):
    text = "# Tea 🍵\r\n\r\nThe kettle is upstairs.\r\n"
    (tmp_path / "tea.md").write_bytes(text.encode())
    member = ("--user", "u", "--group", "staff", "--tenant", "t")
    grants = ("--allow", "group:staff", "--tenant", "t")
    assert cli.json("ingest", tmp_path, *grants)["written"] == 1
    assert cli.json("ingest", tmp_path / "tea.md", *grants)["unchanged"] == 1
    [hit] = search(cli, *member)
    assert (hit["title"], hit["text"]) == ("Tea 🍵", text[hit["start"] : hit["end"]])

    doc_id = hit["doc_id"]
    opening = ("acl", "set", doc_id, "--public", "--deny", "group:staff")
    assert "--change-tenant" in cli(*opening, status=1).stderr
    cli(*opening, "--change-tenant")
    assert search(cli, *member) == []
    assert "group:staff" in cli.json("acl", "explain", doc_id, *member)["reason"]
    assert "visitor may see" in cli("acl", "explain", doc_id, "--user", "visitor").stdout
    cli("acl", "set", doc_id, "--nobody")
    assert search(cli, "--user", "visitor") == []

    cli("delete", doc_id)
    assert search(cli, "--unrestricted") == []
    assert "no document" in cli("delete", doc_id, status=1).stderr

    assert cli.json("ingest", tmp_path, *grants)["held"] == 1
    assert f"{doc_id!r}: deleted" in cli("status").stdout
    assert "an operator deleted it" in cli("acl", "explain", doc_id, *member).stdout
    cli("acl", "lift", doc_id)
    assert cli.json("ingest", tmp_path, *grants)["written"] == 1
    assert (
        "1 would open to everyone"
        in cli("ingest", tmp_path, "--public", *grants[2:], status=1).stderr
    )
    assert cli.json("ingest", tmp_path, "--public", *grants[2:], "--widen")["acl_changed"] == 1


def test_drop_asks_first_only_on_a_terminal(cli, tmp_path, monkeypatch):
    cli("ingest", write_rows(tmp_path / "d.jsonl", {"a": "A kettle."}), "--public")
    with monkeypatch.context() as patch:
        patch.setattr(documents, "is_interactive", lambda: True)
        cli("drop", input="n\n", status=1)
        assert cli.json("drop", "--yes")["dropped"] is True
    assert cli.json("drop")["dropped"] is False


def test_word_chunks_stay_with_the_index(cli, tmp_path):
    file = write_rows(tmp_path / "d.jsonl", {"a": "kettle " * 250})
    assert cli.json("ingest", file, "--public", "--chunks", "words")["passages"] == 3
    assert cli.json("ingest", file, "--public")["unchanged"] == 1
    assert cli.json("status")["chunking"] == {"unit": "words", "size": 100}


def test_a_document_cannot_control_the_terminal(cli, tmp_path):
    text = "[bold]kettle[/bold] \x1b[2J\x9b\u202e\r2. Forged"
    cli("ingest", write_rows(tmp_path / "d.jsonl", {"a\x07": text}), "--public")
    heading, body = cli("search", "kettle", "--user", "u").stdout.splitlines()
    assert r"a\x07" in heading
    assert body == r"    [bold]kettle[/bold] \x1b[2J\x9b\u202e 2. Forged"
    assert search(cli, "--user", "u")[0]["text"] == text


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_stopped_ingest_leaves_whole_documents_and_resumes(cli, tmp_path, stop):
    def version(word, sentences):
        return {f"d{n}": f"Kettle {n} is {word} and warm. " * sentences for n in range(30)}

    def stored():
        texts = defaultdict(str)
        for hit in sorted(search(cli, "--user", "u"), key=lambda hit: hit["start"]):
            texts[hit["doc_id"]] += hit["text"] + " "
        return texts

    old, new = version("old", 3), version("new", 2)
    file = tmp_path / "d.jsonl"
    cli("ingest", write_rows(file, old), "--public", "--chunk-size", 8)
    # Half of the rewrites lie on each side of enough other rows to keep the ingest busy.
    rewrites, others = list(new.items()), [(f"x{n}", f"Cup {n}.") for n in range(800)]
    write_rows(file, dict(rewrites[:15] + others + rewrites[15:]))
    words = cli.process("ingest", file, "--public")
    # A job that a shell put in the background would hand down an ignored SIGINT.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        next(line for line in process.stderr if "written" in line)
        process.send_signal(stop)
        last_words = process.stderr.read()
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    assert "Traceback" not in last_words

    texts = stored()
    assert all(texts[name] in (old[name], new[name]) for name in old)
    report = cli.json("ingest", file, "--public")
    assert report["unchanged"] > 0
    assert report["written"] > 0
    assert stored() == new


def test_a_sliced_import_is_finished_by_another_and_found_only_by_its_readers(cli, files):
    words = ["import", *files, "--allow", "group:staff", "--shards", 2]
    first, second = cli.json(*words, "--slice", "1/2"), cli.json(*words)
    assert 0 < first["written"] == second["unchanged"] < len(TEXTS)
    # The long row stays one passage.
    assert first["passages"] + second["passages"] == len(TEXTS)
    search = ["search", "When can I eat?", "--retrieval", "dense", "--user", "u"]
    assert cli.json(*search, "--group", "staff")[0]["text"] == TEXTS[2]
    assert cli.json(*search) == []


def test_swapped_rows_leave_no_index_unless_the_check_is_skipped(cli, files, vectors):
    np.save(files[1], vectors[[1, 0, 2, 3, 4, 5]])
    assert "2 of 6 sampled vectors" in cli("import", *files, "--public", status=1).stderr
    assert "There is no index" in cli("status", "--unrestricted", status=1).stderr
    assert cli.json("import", *files, "--public", "--no-verify", "--limit", 2)["written"] == 2
