"""Tables whose columns are alike, from a file to an answer or a verdict."""

import uuid

import pytest

from rag_opensearch import Acl, Decoding, Principal, Rag

ANN = Principal("ann", ["staff"])
FILES = {
    "limits.md": "# Travel limits\n\n| Item | Paris | Rest of France | Abroad |\n"
    "|---|---|---|---|\n| Hotel, per night | €170 | €110 | €230 |\n| Dinner | €35 | €25 | €48 |\n",
    "pumps.md": "# Pumps\n\nThe P20 is portable. The P80 is bolted down.\n\n## Specifications\n\n"
    "| | P20 | P80 |\n|---|---|---|\n| Weight | 14 kg | 96 kg |\n| Noise | 52 dB | 71 dB |\n",
    "rota.md": "# On-call rota\n\n| Day | Payments | Search |\n|---|---|---|\n"
    "| Monday | Ana Ruiz | Ben Cole |\n| Tuesday | Dev Shah | Eli Roth |\n",
    "tiers.md": "# Tiers\n\n| Feature | Basic | Pro | Enterprise |\n|---|---|---|---|\n"
    "| Single sign-on | No | No | Yes |\n| Email support | Yes | Yes | No |\n",
    "plans.csv": 'Plan,Monthly,Yearly\nTeam,$40,$400\nBusiness,"$1,100","$11,000"\n',
}


@pytest.fixture(scope="module")
def rag(opensearch_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    with Rag(f"test-{uuid.uuid4().hex[:12]}", url=opensearch_url) as rag:
        rag.ingest_files([folder], Acl(allow=["group:staff"]))
        yield rag
        rag.drop()


@pytest.mark.parametrize("length", ["auto", "short"])
@pytest.mark.parametrize(
    ("question", "cell"),
    [
        ("What is the hotel limit abroad?", "€230"),
        ("What is the dinner limit in the rest of France?", "€25"),
        ("What is the weight of the P20?", "14 kg"),
        ("What is the weight of the P80?", "96 kg"),
        ("Who is on call for search on Tuesday?", "Eli Roth"),
        ("How much is Business yearly?", "$11,000"),
    ],
)
def test_the_named_column_gives_the_cell(rag, question, cell, length):
    assert rag.ask(question, ANN, decoding=Decoding(length=length)).text == cell


def test_a_question_that_names_no_column_gets_the_row(rag):
    lines = rag.ask("What is the hotel limit?", ANN).text.splitlines()
    assert lines == FILES["limits.md"].splitlines()[2:5:2]


@pytest.mark.parametrize(
    ("question", "wrong"),
    [("Does Enterprise have email support?", "Yes"), ("Does Pro have email support?", "No")],
)
def test_another_column_gives_no_verdict(rag, question, wrong):
    text = rag.ask(question, ANN).text
    assert "| Email support | Yes | Yes | No |" in text
    assert not text.startswith(wrong)


@pytest.mark.parametrize(
    ("true", "false"),
    [
        ("The hotel limit abroad is €230.", "The hotel limit abroad is €170."),
        ("The P80 weighs 96 kg.", "The P80 weighs 14 kg."),
        ("Enterprise has single sign-on.", "Basic has single sign-on."),
        ("Basic has email support.", "Enterprise has email support."),
    ],
)
def test_another_column_supports_no_claim(rag, true, false):
    assert rag.verify(true, ANN).label == "supports"
    assert rag.verify(false, ANN).label != "supports"
