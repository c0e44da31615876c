"""Writes the samples with the code of the release, whose module names c9ee1fe's copy of this has:

    git checkout c9ee1fe
    git worktree add ../release 2aeb131
    PYTHONPATH=../release:. python -P -m tests.released.make URL

A later release adds samples of its own. These stay as they are.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir, closing, suppress
from dataclasses import asdict, replace
from pathlib import Path

import openpyxl
import torch
import transformers as hf

from rag_opensearch import Acl, Chunking, Document, Rag
from rag_opensearch.calibration import Calibration, Logistic
from rag_opensearch.evaluation import evaluate, write_json
from rag_opensearch.models.export.classifiers import export_reranker
from rag_opensearch.models.export.encoders import export_encoder
from rag_opensearch.models.export.generator import export_generator
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.training import train
from tests.released import support
from tests.released.support import MEMBER, NAME, QUESTIONS, READERS, ROOT, SAMPLES, TRAINING
from tests.support import chat_checkpoints, checkpoints

FILES = {
    "rules.yaml": (
        "root: files\nrules:\n- {path: public, public: true}\n- {path: hr, allow: [group:hr]}\n"
        "- {path: staff, allow: [group:staff], deny: [user:cy]}\n"
    ),
    "files/public/welcome.md": "# Welcome\n\nThe company was founded in 2014. It is in Bergen.\n",
    "files/staff/leave.md": (
        "# Leave\n\n## Parents\n\nParental leave lasts 20 weeks.\n\n"
        "## Holiday\n\nEveryone has 28 days of holiday.\n"
    ),
    "files/staff/canteen.md": "The canteen opens at noon. <!-- It closes for good in May. -->\n",
    "files/staff/dispute.txt": "The dispute with the landlord is about a key.\n",
    "files/staff/withdrawn.txt": "This notice about leave was withdrawn.\n",
    "files/staff/tickets.jsonl": (
        '{"id": "t1", "text": "The printer on the third floor is jammed.", "year": 2026}\n'
        '{"id": "t2", "text": "A salary was paid twice.", "acl": {"allow": ["group:hr"]}}\n'
    ),
    "files/hr/pay.html": "<title>Pay</title><p>The top salary is 90,000 euros.</p>",
    "tables/duties.csv": (
        "id,note,team,barred\nd1,Ana waters the plants.,staff,cy\nd2,Bo keeps the safe's key.,hr,\n"
    ),
}
ROOMS = [
    ["id", "note", "team", "barred"],
    ["r1", "Room 1 has a projector.", "staff", None],
    ["r2", "Room 2 is to be given up.", "staff", None],
]
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
WEIGHTS = {"relevance": 0.2, "log_probability": 0.7, "agreement": 0.4, "unanswerable": -0.3}
FIRST = Calibration(
    generator="checkpoints/generator",
    reranker="checkpoints/reranker",
    weights=WEIGHTS,
    bias=-1.0,
    threshold=0.25,
    temperature=1.5,
)
SECOND = replace(
    FIRST, bias=0.5, one_pass=True, answerable=Logistic(weights=WEIGHTS, bias=0.1, threshold=0.4)
)


def write_files():
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    book = openpyxl.Workbook()
    for row in ROOMS:
        book.active.append(row)
    book.active.row_dimensions[3].hidden = True
    book.save("tables/rooms.xlsx")
    for file in Path().rglob("*"):
        os.utime(file, (1e9, 1e9))  # A file that has just changed is given no stamp.


def write_models():
    """Under relative names, which hold wherever the archive is unpacked."""
    torch.manual_seed(0)
    bert = hf.BertConfig(
        vocab_size=109, num_attention_heads=2, initializer_range=0.2, num_labels=1, **SIZES
    )
    t5 = checkpoints.t5().config
    t5.update({"d_model": 16, "d_ff": 16, "num_layers": 1, "num_decoder_layers": 1})
    letters = checkpoints.letter_tokenizer(Path("scratch/letters"))
    for name, export, model, tokenizer in [
        ("encoder", export_encoder, hf.BertModel(bert), letters),
        ("reranker", export_reranker, hf.BertForSequenceClassification(bert), letters),
        (
            "generator",
            export_generator,
            hf.T5ForConditionalGeneration(t5),
            checkpoints.byte_tokenizer(Path("scratch/bytes")),
        ),
        (
            "chat",
            export_generator,
            chat_checkpoints.model("llama", num_attention_heads=2, **SIZES),
            chat_checkpoints.byte_tokenizer(),
        ),
    ]:
        for weights in model.parameters():
            weights.data = (weights.data * 8).round() / 8  # Few values compress well.
        saved = checkpoints.saved(Path("checkpoints", name), model, tokenizer)
        checkpoints.exported(export, Path("scratch", name), saved)
    Rag(**{role: f"scratch/{role}" for role in ("encoder", "reranker", "generator")}).export(
        "models"
    )
    Path("scratch/chat").rename("chat")


def save(name, value, place, member=MEMBER):
    text = json.dumps(value, indent=1).replace(str(place.root), ROOT).replace(member, MEMBER)
    (SAMPLES / f"{name}.json").write_text(text + "\n")


def dump(place):
    indices = place.client.indices.get(index=f"{NAME}~*")
    for index, stored in indices.items():
        for own in ("uuid", "creation_date", "provided_name", "version"):
            del stored["settings"]["index"][own]
        place.client.indices.refresh(index=index)
        hits = place.client.search(index=index, body={"size": 1000})["hits"]["hits"]
        stored["documents"] = {hit["_id"]: hit["_source"] for hit in hits}
    return indices


def ingested(place, rag):
    place.ingest_files(rag)
    place.ingest_tables(rag)
    acme = Acl(allow=["group:staff"], tenant="acme")
    rag.ingest([Document("memo", "Acme has its own key.", "Memo", {"year": 2025}, acl=acme)])
    rag.set_acl(str(place.root / "files/staff/dispute.txt"), Acl(allow=["group:legal"]))
    rag.delete(str(place.root / "files/staff/withdrawn.txt"))
    rag.set_calibration(FIRST)
    save("ingested", dump(place), place)
    report = evaluate(rag, QUESTIONS, READERS["staff"], ["sequence"], retrieval="bm25")
    write_json(report, "scratch/report.json")
    save("report", json.loads(Path("scratch/report.json").read_text()), place)
    return {"ingested": support.served(rag), "calibration 1": support.calibrated(rag)}


def trained(place, rag):
    def kill(message):
        if message.startswith("Epoch 2"):
            raise KeyboardInterrupt

    asked = rag, QUESTIONS[:4], READERS["staff"]
    with suppress(KeyboardInterrupt):
        train(*asked, "trained", TRAINING, validation=QUESTIONS[4:], progress=kill)
    shutil.copytree("trained.training", "resumed.training")
    report = train(*asked, "trained", TRAINING, validation=QUESTIONS[4:])
    rag.set_calibration(None)
    found = {
        "checks": [*map(asdict, report.checks)],
        "trained calibration": support.calibrated(place.open("trained")),
        "trained": support.outputs(place.open("trained")),
        "models": support.outputs(rag),
        "chat": support.outputs(place.open(generator=place.root / "chat")),
    }
    rag.set_calibration(FIRST)
    return found


def reindexed(place, rag):
    audit = support.audited(rag, place.root / "scratch")
    rag.reindex(chunking=Chunking("words", 8), force=True)
    rag.set_acl("t1", Acl(allow=["group:legal"]))
    rag.ingest([Document("late", "Leave came after the reindex.", acl=Acl(public=True))])
    save("reindexed", dump(place), place)
    found = {"audit": audit, "reindexed": support.served(rag)}
    rag.rollback()
    return found | {"rolled back": support.served(rag)}


def attached(place, rag):
    member = support.write_source(place.client, f"{NAME}-source")
    rag.attach(support.source_fields(f"{NAME}-source"))
    rag.set_calibration(SECOND)
    save("attached", dump(place), place, member)
    return {"attached": support.served(rag), "calibration 2": support.calibrated(rag)}


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=10**9, deep=False)


def main(url):
    with tempfile.TemporaryDirectory() as folder, chdir(folder), closing(Cluster(url)) as cluster:
        place = support.Released(cluster.client, url, NAME, Path.cwd())
        write_files()
        write_models()
        try:
            rag = place.open()
            expected = ingested(place, rag) | trained(place, rag) | reindexed(place, rag)
            rag.drop()
            save("expected", expected | attached(place, place.open()), place)
        finally:
            cluster.client.indices.delete(index=f"{NAME}*")
        for unused in ("scratch", "checkpoints/reranker", "checkpoints/chat"):
            shutil.rmtree(unused)
        with tarfile.open(SAMPLES / "folder.tar.xz", "w:xz") as archive:
            archive.add(".", filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
