import pytest

from rag_opensearch.generation.forms import is_personal, kind_of

KINDS = {
    "fact": [
        "How long is parental leave?",
        "who won england vs france",
        "I started in May, when is my first review?",
        "What is the capital of Peru?",
        "how do you say thanks in greek",
        "Could you tell me who runs payroll?",
        "the south west wind blows across nigeria between",
        "Wie lange dauert die Elternzeit?",
        "Was ist die Hauptstadt von Peru?",
        "Как часто менять пароль?",
        "公司是哪一年成立的呢\uff1f",
    ],
    "yes-no": [
        "Can I take a sabbatical?",
        "i make $90,000, can i still get overtime",
        "Isn't it paid?",
        "Was the war over by then?",
        "Darf ich zu Hause arbeiten?",
    ],
    "keywords": ["meal allowance", "Elternzeit", "Benefits of cycling?"],
    "explanation": [
        "Why was it closed?",
        "What is a sabbatical?",
        "What happens if I am late?",
        "My screen stays black after the update.",
        "Is it paid monthly or weekly?",
    ],
    "steps": [
        "How do I claim expenses?",
        "my laptop broke what do i do",
        "Is there a way to undo it?",
        "Wie beantrage ich Urlaub?",
        "Как оформить отпуск?",
    ],
    "list": [
        "Which take one day?",
        "What are the core values?",
        "what forms can i sign online",
        "What can't I claim?",
    ],
    "comparison": ["Basic vs Premium", "What's the difference between a trip and a visit?"],
}


@pytest.mark.parametrize(
    ("kind", "question"), [(kind, each) for kind, questions in KINDS.items() for each in questions]
)
def test_the_wording_decides_the_kind(kind, question):
    assert kind_of(question) == kind


def test_a_numeral_is_not_the_asker():
    assert is_personal("When can I leave?")
    assert not is_personal("when did the united states enter world war i")
