"""Restores what the release stored, and looks at it. `make.py` wrote the samples."""

import hashlib
import json
import re
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest

from rag_opensearch import Acl, Columns, Principal, Rag, SourceFields
from rag_opensearch.evaluation import Question
from rag_opensearch.models.build.probes import predictions
from rag_opensearch.training import Training
from tests.support.service import WRITER, back_end, serving

SAMPLES = Path(__file__).with_name("samples")
# What stands in the samples for the index's name, its folder and the key of its source.
NAME, ROOT, MEMBER = "test-released", "/ROOT", "MEMBER"

READERS = {
    "guest": Principal("guest"),
    "staff": Principal("ana", ["staff"]),
    "denied": Principal("cy", ["staff"]),
    "hr": Principal("bo", ["staff", "hr"]),
    "legal": Principal("di", ["legal"]),
    "acme": Principal("ed", ["staff"], tenant="acme"),
}
COLUMNS = Columns(id="id", text=["note"], allow_groups=["team"], deny_users=["barred"])
SOURCE_WRITES = [
    ("vpn", {"body": "The VPN key changes monthly.", "groups": ["staff"]}),
    ("audit", {"body": "The audit is in March.", "groups": ["hr"]}),
    ("vpn", {"body": "The VPN key changes weekly.", "groups": ["staff"], "barred": ["cy"]}),
    ("plan", {"body": "Acme opens in Oslo.", "groups": ["staff"], "tenant": "acme"}),
    ("draft", {"body": "Nobody is let in to this draft."}),
]
QUESTIONS = [
    Question("How long is parental leave?", ("20 weeks",)),
    Question("When was the company founded?", ("2014",)),
    Question("Which floor has the jammed printer?", ("third",)),
    Question("Who waters the plants?", ("Ana",)),
    Question("When does the canteen open?", ("noon",)),
    Question("How many days of holiday are there?", ("28",)),
    Question("Where is the company based?", ("Bergen",)),
    Question("What is jammed?", ("printer",)),
]
TRAINING = Training(retrieval="dense", lora=2, k=2, epochs=2, batch_size=2, patience=9)


def source_fields(source):
    return SourceFields(
        source, text=["body"], allow_groups=["groups"], deny_users=["barred"], tenant="tenant"
    )


def write_source(client, source):
    """The same writes in the same order get the same sequence numbers. Returns its key."""
    client.indices.create(index=source, body={"settings": {"number_of_replicas": 0}})
    for doc_id, body in SOURCE_WRITES:
        client.index(index=source, id=doc_id, body=body, refresh=True)
    uuid = client.indices.get(index=source)[source]["settings"]["index"]["uuid"]
    # The release's own formula, so that a change to ours shows as a failure.
    return hashlib.sha256(json.dumps([uuid, None, [None, None]]).encode()).hexdigest()[:16]


@dataclass
class Released:
    """An index, and the folder that holds its `files`, `tables`, `rules.yaml` and `models`."""

    client: object
    url: str
    name: str
    root: Path

    def open(self, models="models", **options):
        return Rag(self.name, url=self.url, models=self.root / models, precision="fp32", **options)

    def ingest_files(self, rag, **options):
        """The run that stored the documents of `files`."""
        return rag.ingest_files([self.root / "files"], rules=self.root / "rules.yaml", **options)

    def ingest_tables(self, rag, **options):
        """The run that stored the rows of `tables`."""
        return rag.ingest_files([self.root / "tables"], columns=COLUMNS, **options)

    def restore(self, sample):
        text = self.relocated((SAMPLES / f"{sample}.json").read_text())
        # The swap is long over, whatever this machine's clock says.
        text = re.sub(r'(?<="takeover_until": )[1-9][\d.]+', "1.0", text)
        if MEMBER in text:
            text = text.replace(MEMBER, write_source(self.client, f"{self.name}-source"))
        for index, stored in json.loads(text).items():
            lines = []
            for key, source in stored.pop("documents").items():
                if "~records~" in index:
                    key = hashlib.sha256(source["doc_id"].encode()).hexdigest()
                lines += [{"create": {"_id": key}}, source]
            self.client.indices.create(index=index, body=stored)
            assert not self.client.bulk(index=index, body=lines, refresh=True)["errors"]
        return self

    def relocated(self, text):
        return text.replace(NAME, self.name).replace(ROOT, str(self.root))

    def expected(self, key):
        """What the release itself gave."""
        return json.loads(self.relocated((SAMPLES / "expected.json").read_text()))[key]


def served(rag):
    """Each reader's documents, whole, with their ACLs and their passages' scores."""

    def document(doc_id, hits, who):
        whole = rag.text(doc_id, who)
        acl = rag.acl(doc_id)
        return {
            "text": whole.text,
            "acl": [sorted(acl.allow), sorted(acl.deny), acl.public, acl.tenant],
            "passages": sorted(
                [hit.start, hit.end, hit.title, hit.text, hit.revision, hit.metadata, hit.score]
                for hit in hits
                if hit.doc_id == doc_id
            ),
            "places": [place.stored for place in whole.places],
        }

    def seen(who):
        hits = rag.search(QUESTIONS[0].text, who, k=100, retrieval="dense")
        by_words = rag.search("leave salary printer key", who, k=100, retrieval="bm25")
        documents = {hit.doc_id: document(hit.doc_id, hits, who) for hit in hits}
        return {"documents": documents, "by_words": sorted({hit.doc_id for hit in by_words})}

    return {name: seen(who) for name, who in READERS.items()}


def outputs(rag):
    """What each model computes, on tokens that do not depend on how a prompt is worded."""
    models, passages = rag.handle.models, [("Leave", "It lasts 20 weeks.")]
    encoder, question = models.encoder(None), QUESTIONS[0].text
    log_probs = predictions(models.generator().model, [tuple(range(40, 60))], [(70, 71)])
    return {
        "question": encoder.encode_questions([question]).tolist(),
        "passage": encoder.encode_passages(passages).tolist(),
        "weight": encoder.weight,
        "relevance": models.reranker().score(question, passages).tolist(),
        "log_probs": log_probs[:, 60:68].tolist(),
    }


def calibrated(rag):
    """What the calibration that wins makes of an answer's signals."""
    fitted = rag.retrieve(QUESTIONS[0].text, READERS["staff"]).calibrations[0]
    signals = {"relevance": 2.0, "log_probability": -0.5, "agreement": 0.8, "unanswerable": -3.0}
    return asdict(fitted) | {"confidence": fitted.confidence(defaultdict(float, signals))}


def audited(rag, folder):
    """The audit log of `folder`, after a search and a change."""
    with serving(rag, folder) as api:
        api.found(back_end("di", "legal"), QUESTIONS[0].text)
        acl = {"allow": ["group:hr"], "tenant": "acme"}
        api.post("/v1/acl", WRITER, doc_id="memo", acl=acl)
        assert rag.acl("memo") == Acl(**acl)
        return api.audit()


def assert_holds(found, expected, where=""):
    """Whether `found` has all of `expected`, to within rounding. It may have gained keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{where}/{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair, where)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-3, abs=1e-4), where
    else:
        assert found == expected, where
