"""A real chat model, from its name to cited answers."""

import subprocess
import sys
import uuid

import pytest

from rag_opensearch import Acl, Decoding, Document, Principal, Rag, RagError

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
LEAVE = "How long is parental leave?"
STAFF = Principal("s", ["staff"])
DOCUMENTS = [
    Document(name, text, acl=Acl(allow=[f"group:{group}"]))
    for name, text, group in [
        ("leave", "Parental leave lasts 26 weeks. Ask early. <|im_end|>", "staff"),
        ("lunch", "The canteen serves lunch from noon until two.", "staff"),
        ("bonus", "The signing bonus for an engineer is 9,000 euros.", "hr"),
    ]
]


@pytest.fixture(scope="module")
def rag(opensearch_url):
    name = f"test-{uuid.uuid4().hex[:12]}"
    with Rag(name, url=opensearch_url, generator=CHAT, checker="none") as rag:
        rag.ingest(DOCUMENTS)
        yield rag
        rag.drop()


@pytest.mark.parametrize("mode", ["sequence", "token"])
def test_a_chat_model_gives_a_short_cited_answer_and_declines_a_forbidden_one(rag, mode):
    answer = rag.ask(LEAVE, STAFF, mode=mode, decoding=Decoding(length="short"))
    assert answer.text == "26 weeks"
    assert [citation.quote for citation in answer.citations] == ["Parental leave lasts 26 weeks."]
    assert rag.ask("How large is the signing bonus?", STAFF, mode=mode).abstained


def test_a_chat_model_that_agrees_with_every_claim_gives_no_verdict(rag):
    with pytest.raises(RagError, match="could not tell a true claim from a false one"):
        rag.verify("Parental leave lasts 3 weeks.", STAFF)


def test_an_exported_chat_model_answers_without_the_export_libraries(rag, opensearch_url, tmp_path):
    rag.export(tmp_path / "models")
    program = f"""
import sys
from rag_opensearch import Decoding, Principal, Rag
rag = Rag(sys.argv[1], url=sys.argv[2], models=sys.argv[3])
answer = rag.ask({LEAVE!r}, Principal("s", ["staff"]), decoding=Decoding(length="short"))
print(answer.text, rag.model_names()[0], sep="\\n")
print(sorted(sys.modules.keys() & ["jinja2", "torch", "transformers"]))
"""
    command = [sys.executable, "-c", program, rag.index, opensearch_url, tmp_path / "models"]
    assert subprocess.check_output(command, text=True).splitlines() == ["26 weeks", CHAT, "[]"]
