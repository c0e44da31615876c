"""Evaluations of replies that each test lays down."""

from types import SimpleNamespace

from rag_opensearch.acl import Acl, Principal
from rag_opensearch.errors import NotFoundError
from rag_opensearch.evaluation import (
    Question,
    evaluate,
)
from rag_opensearch.types import Alternative, Answer, Citation, Hit, Retrieved

WHO = Principal("u1")
LEAVE = Hit("leave", "1", "Leave", "Parental leave lasts 20 weeks on full pay.", 0, 42, 1, {})
PAY = Hit("pay", "1", "Offers", "The bonus is 9,000 euros.", 0, 25, 1, {"by": {"who": ["Zeb"]}})
DECLINED = Answer(None, True, "Nothing relevant.", 0)


def said(text, hit=None, confidence=0.9, others=()):
    cited = [Citation(hit.doc_id, "1", hit.title, hit.text, 0, hit.end, 1)] if hit else []
    return Answer(text, False, None, confidence, cited, [Alternative(o, 0.1) for o in others])


class Script:
    """Gives each question's text its (hits, reply), from an index of LEAVE and PAY."""

    def __init__(self, turns):
        self.turns, self.readers = turns, []
        self.indices = SimpleNamespace(members=[SimpleNamespace(store=self)])

    def load(self):
        pass

    def acl(self, doc_id):
        if doc_id not in ("leave", "pay"):
            raise NotFoundError(doc_id)
        return Acl()

    def search(self, text, who, **options):
        return [LEAVE, PAY]

    def retrieve(self, question, who, **options):
        self.readers.append(who)
        self.options = options
        return Retrieved(question, self.turns[question][0], [])

    def answer(self, retrieved, **options):
        return self.turns[retrieved.question][1]


def run(*turns, methods=("token",), gate=None):
    script = Script({question.text: rest for question, *rest in turns})
    return evaluate(script, [question for question, *_ in turns], WHO, methods, gate=gate)


def scoring(right, total=20, gate=None, methods=("token",)):
    """A run in which the questions numbered in `right` are answered rightly."""
    turns = [
        (Question(f"q{n}", ("20 weeks",)), [LEAVE], said("20 weeks" if n in right else "pay"))
        for n in range(total)
    ]
    return run(*turns, gate=gate, methods=methods)
