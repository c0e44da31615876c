"""Random users under document rules, field rules and masking, held to their own `_search`."""

import json
import random
import re
from dataclasses import asdict

from opensearchpy import helpers

from rag_opensearch import SourceFields
from rag_opensearch.errors import NotFoundError
from rag_opensearch.store import Cluster

FIELDS = SourceFields(
    "articles",
    text=["body", "notes", "hr.pay"],
    title="title",
    url="link",
    metadata=["owner", "info.year", "info.code"],
    source_security=True,
)
TEAMS = ["red", "green", "blue", "grey"]
TOPICS = ["leave", "salary", "travel", "laptop", "pension", "parking"]
PATHS = ["body", "notes", "hr.pay", "title", "link", "owner", "info.code"]
# Every value has words of its own, so any text that is shown can be traced to its field.
MARK = re.compile(r"mk\d+")


class World:
    """A source, its users, and random changes to both."""

    def __init__(self, security, seed, documents, users):
        self.security, self.random = security, random.Random(seed)
        self.ids = [f"d{n}" for n in range(documents)]
        self.users = [f"u{n}" for n in range(users)]
        self._marks = iter(range(10**5, 10**9))
        security.client.indices.create(index="articles", body={"settings": {"number_of_shards": 2}})
        rows = ({"_id": id, **self._document()} for id in self.ids)
        helpers.bulk(security.client, rows, index="articles", refresh=True)
        for user in self.users:
            self._assign(user)

    def change(self):
        """Change a role or a document. Nothing is synced."""
        client, id = self.security.client, self.random.choice(self.ids)
        match self.random.randrange(5):
            case 0 | 1:
                self._assign(self.random.choice(self.users))
            case 2:
                client.delete(index="articles", id=id, refresh=True, ignore=404)
            case 3:
                client.index(index="articles", id=id, body=self._document(), refresh=True)
            case _:
                moved = {"doc": {"team": self.random.choice(TEAMS)}}
                client.update(index="articles", id=id, body=moved, refresh=True, ignore=404)

    def read(self, rag, sign_in):
        """Make one read. Return the marks that it showed, and those that it should not have."""
        user, question = self.random.choice(self.users), self._words()
        who, kind = sign_in(user), self.random.choice(["hybrid", "dense", "bm25", "around", "text"])
        try:
            if kind == "text":
                shown = [rag.text(self.random.choice(self.ids), who)]
            elif kind == "around":
                found = rag.retrieve(question, who)
                shown = [*found.hits, *found.nearby]
            else:
                shown = rag.search(question, who, retrieval=kind)
        except NotFoundError:
            shown = []
        own = self._own(user)
        marks = [(each.doc_id, m) for each in shown for m in MARK.findall(str(asdict(each)))]
        leaks = [(user, id, mark) for id, mark in marks if mark not in own.get(id, "")]
        return len(marks), leaks + [(user, each.doc_id) for each in shown if each.doc_id not in own]

    def _own(self, user):
        cluster = Cluster(self.security.url_of(user))
        hits = cluster.client.search(index="articles", body={"size": 10_000})["hits"]["hits"]
        cluster.close()
        return {hit["_id"]: json.dumps(hit["_source"]) for hit in hits}

    def _words(self):
        return " ".join(self.random.sample(TOPICS, 2))

    def _text(self, sentences=1):
        return " ".join(f"On {self._words()} see mk{next(self._marks)}." for _ in range(sentences))

    def _document(self):
        optional = {
            "title": self._text(),
            "notes": [self._text(), self._text()],
            "hr": {"pay": self._text()},
            "link": f"https://wiki.example/mk{next(self._marks)}",
            "owner": self._text(),
            "info": {"year": 2026, "code": self._text()},
        }
        return {
            "team": self.random.choice(TEAMS),
            "level": self.random.randrange(5),
            "body": self._text(self.random.choice([1, 1, 3, 40])),
            **{key: value for key, value in optional.items() if self.random.random() < 0.7},
        }

    def _assign(self, user):
        pick = self.random
        queries = [
            {"term": {"team": "${attr.internal.team}"}},
            {"terms": {"team": pick.sample(TEAMS, 2)}},
            {"range": {"level": {"lte": pick.randrange(4)}}},
            {"bool": {"must_not": {"match": {"body": pick.choice(TOPICS)}}}},
            {"match_all": {}},
        ]
        some = pick.sample(PATHS, pick.randrange(3))
        fls = pick.choice(
            [[f"~{path}" for path in some], [*pick.sample(PATHS, 4), "team", "level"]]
        )
        # A hash of the whole value, or a pattern that changes only some values.
        masks = [path + pick.choice(["", "::/mk\\d+7\\b/::X"]) for path in pick.sample(PATHS, 2)]
        rules = {"dls": json.dumps(pick.choice(queries)), "fls": fls, "masked_fields": masks}
        chosen = {kind: rule for kind, rule in rules.items() if pick.random() < 0.7}
        self.security.user(user, attributes={"team": pick.choice(TEAMS)}, **chosen)
