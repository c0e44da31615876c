"""Seeded documents, before and after a round of changes."""

import random
from dataclasses import replace

from rag_opensearch import Acl, Document

Corpus = dict[str, Document]

WORDS = "leave pay travel office badge desk laptop visa bonus audit lunch train".split()  # noqa: SIM905


def _text(chance: random.Random) -> str:
    return " ".join(chance.choices(WORDS, k=chance.randint(4, 24)))


def _acl(chance: random.Random) -> Acl:
    return Acl(allow=[f"group:team{chance.randrange(1000)}"])


def original(size: int) -> Corpus:
    chance = random.Random(size)
    documents = (Document(id=f"d{n}", text=_text(chance), acl=_acl(chance)) for n in range(size))
    return {document.id: document for document in documents}


def changed(size: int) -> Corpus:
    """A fifth each is kept, edited, given another ACL, both, or replaced by a new id."""
    chance = random.Random(-size - 1)
    result = {}
    for number, document in enumerate(original(size).values()):
        text, acl = _text(chance), _acl(chance)
        changes = [{}, {"text": text}, {"acl": acl}, {"text": text, "acl": acl}]
        changes.append({"id": f"new{number}", "text": text})
        document = replace(document, **changes[number % 5])
        result[document.id] = document
    return result
