"""Products whose facts are numbers, dates and booleans, among many that are alike."""

import uuid
from itertools import product

import pytest
from opensearchpy import helpers

from rag_opensearch import Principal, Rag, SourceFields

ANN = Principal("ann")
NAMES = [*map(" ".join, product(["Fjord", "Tundra", "Alpine"], ["kettle", "toaster", "blender"]))]
NAMES += ["Fjord kettle Pro"]


@pytest.fixture(scope="module")
def rag(opensearch_url):
    name = f"test-{uuid.uuid4().hex[:12]}"
    rows = (
        {
            "name": each,
            "price": 49 + 7 * n,
            "in_stock": n % 2 == 1,
            "released": 1709251200 + n * 86400,
        }
        for n, each in enumerate(NAMES)
    )
    with Rag(name, url=opensearch_url) as rag:
        client, text = rag.handle.store.cluster.client, ["price", "in_stock", "released"]
        helpers.bulk(client, rows, index=f"{name}-source")
        rag.attach(
            SourceFields(
                f"{name}-source", text=text, title="name", updated="released", all_public=True
            )
        )
        yield rag
        client.indices.delete(index=f"{name}*", expand_wildcards="all")


@pytest.mark.parametrize(
    ("question", "text"),
    [
        ("How much does the Fjord kettle cost?", "49"),
        ("When was the Tundra kettle released?", "2024-03-04"),
        ("Is the Fjord kettle in stock?", "No. in stock: no"),
        ("Is the Fjord toaster in stock?", "Yes. in stock: yes"),
        ("What is the price of the Fjord juicer?", None),
        ("What is the price of the Tundra kettle Mini?", None),
        ("Is the kettle in stock?", None),
    ],
)
def test_a_figure_answers_for_its_own_product_only(rag, question, text):
    assert rag.ask(question, ANN).text == text


@pytest.mark.parametrize(
    ("claim", "label"),
    [
        ("The Fjord kettle is in stock.", "refutes"),
        ("The Fjord kettle is out of stock.", "supports"),
    ],
)
def test_a_claim_is_judged_by_its_own_products_flag(rag, claim, label):
    verdict = rag.verify(claim, ANN)
    assert (verdict.label, {each.title for each in verdict.citations}) == (label, {"Fjord kettle"})


@pytest.mark.parametrize("state", ["not in stock", "out of stock"])
def test_a_false_flag_is_not_taken_for_a_true_one(rag, state):
    answer = rag.ask(f"Is the Fjord kettle {state}?", ANN)
    assert answer.text.startswith("in stock: no")
    assert {each.title for each in answer.citations} == {"Fjord kettle"}
