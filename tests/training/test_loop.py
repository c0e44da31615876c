"""The course of a run with real models: what it reads, resuming, stopping and warning."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from rag_opensearch import Acl, Document, IndexSettings, Principal, Rag, RagError, read_documents
from rag_opensearch.cli import render
from rag_opensearch.cli.demo import HANDBOOK
from rag_opensearch.evaluation import Question
from rag_opensearch.models.folders import read_bundle
from rag_opensearch.training import Training, train
from rag_opensearch.training.data import Examples, evidence_among, split
from rag_opensearch.training.run import prepare
from rag_opensearch.training.torch.loop import Loop, torch_rag, torch_settings
from tests.support.training import EXAMPLES, MODELS, TRAINER

DISTIL = Training(objective="distil", lora=2, k=2, epochs=2)


def job_for(rag, options, examples=None, reader=TRAINER):
    examples = examples or split(EXAMPLES, None, 0.1, options.seed)
    return prepare(rag.handle, examples, reader, options, None)


def looped(rag, options, file, progress=lambda _: None):
    """The validations, the notices and the encoder's final weights."""
    job, notices = job_for(rag, options), []
    with torch_settings(options.seed, 1):
        model = torch_rag(job)
        checks = Loop(model, job.examples, file, progress, notices.append).run()
    weights = torch.cat([each.flatten() for each in model.encoder.weights().values()])
    return checks, notices, weights


def test_a_resumed_run_ends_exactly_as_an_unbroken_one(rag, tmp_path):
    def kill(message):
        if "step 3 of 4" in message and "min left" in message:
            raise KeyboardInterrupt

    checks, _, weights = looped(rag, DISTIL, tmp_path / "whole")
    assert checks[2].loss < checks[1].loss < checks[0].loss
    with pytest.raises(KeyboardInterrupt):
        looped(rag, DISTIL, tmp_path / "broken", kill)
    resumed, notices, again = looped(rag, DISTIL, tmp_path / "broken")
    assert notices[0] == "Resuming at step 2 of 4"
    assert resumed == checks
    assert torch.equal(again, weights)


def test_a_ruinous_rate_stops_early_and_is_reported_as_collapse_and_as_worse(
    index_name, opensearch_url, tmp_path
):
    filler = [f"Room {n} is on floor {n % 7}. Its key is kept in box {n * 3}." for n in range(12)]
    notices = []
    wide = Rag(index_name, url=opensearch_url, notify=notices.append, **MODELS)
    wide.ingest(read_documents([HANDBOOK]))
    wide.ingest(Document(text, text, acl=Acl(public=True)) for text in filler)
    held = [Question(f"Where is the key to room {n}?", (f"box {n * 3}",)) for n in (1, 5)]
    options = replace(DISTIL, retrieval="dense", encoder_rate=0.3, epochs=9, patience=1, lora=8)
    (out := tmp_path / "out").mkdir()
    (out / "rag-models.json").write_text("earlier models")
    report = train(wide, EXAMPLES[:7], TRAINER, out, options, validation=[*held, *EXAMPLES[9:]])
    assert (report.stopped_early, len(report.checks)) == (True, 2)
    assert report.collapsed
    assert any("collapsing" in notice for notice in notices)
    assert (report.worse, report.out.name) == (True, "out.worse")
    assert (out / "rag-models.json").read_text() == "earlier models"
    assert all(word in render.training(report) for word in ("WORSE", "COLLAPSED", "stopped early"))
    assert not report.restricted, "the generator was frozen"

    before = wide.search("leave", TRAINER, retrieval="dense")
    ruined = Rag(index_name, url=opensearch_url, precision="fp32", models=report.out)
    ruined.reindex(index_settings=IndexSettings(shards=2), force=True)
    after = Rag(index_name, url=opensearch_url, **MODELS).search(
        "leave", TRAINER, retrieval="dense"
    )
    assert after[0].score == pytest.approx(before[0].score), "others keep the index's own encoder"


def test_only_the_readers_passages_are_read_and_only_hidden_ones_restrict(rag):
    bonus = Question("How large is the signing bonus?", ("9,000 euros",))
    model = torch_rag(job_for(rag, Training(learn="generator", lora=2), reader=Principal("u")))
    found, _ = model.retrieve(bonus)
    assert [hit.doc_id for hit in found.hits] == ["welcome"]
    model.learn(bonus, np.random.default_rng(0))
    assert not model.restricted
    model.search.asker = TRAINER
    model.learn(bonus, np.random.default_rng(0))
    assert model.restricted


def test_claims_train_the_probability_that_verify_reads(rag, tmp_path):
    # Against the handbook, so that only learning can make these labels likely.
    claims = [Question(f"{each.answers[0]}.", ("REFUTES",)) for each in EXAMPLES[:8]]
    options = Training(retrieval="bm25", lora=4, k=1, candidates=1, epochs=2, batch_size=1)
    job = job_for(rag, options, Examples(claims[:4], claims[4:], True))
    model = torch_rag(job)
    loss, found = model.evaluate(claims[0])
    passage = found.hits[0].context, found.hits[0].text
    (_, refutes, _), *_ = job.tokens.generator.check(claims[0].text, [passage])
    assert math.exp(-loss) == pytest.approx(refutes, rel=1e-3)
    checks = Loop(model, job.examples, tmp_path / "state", print, print).run()
    assert checks[-1].loss < 0.8 * checks[0].loss

    resumed = torch_rag(job)
    Loop(resumed, job.examples, tmp_path / "state", print, print).run()
    assert resumed.evaluate(claims[0])[0] == model.evaluate(claims[0])[0]
    assert (resumed.restricted, resumed.denied) == (True, {"user:cy"})


@pytest.mark.parametrize("reranked", [True, False])
def test_only_a_passage_that_bears_on_a_claim_can_rise_for_its_label(rag, reranked):
    leave, owls = "Parental leave lasts 3 weeks.", "Owls can sing."
    claims = [Question(leave, ("REFUTES",))]
    job = job_for(rag, Training(learn="encoder", lora=2), Examples(claims, claims, True))
    model = torch_rag(job)
    model.reranker = model.reranker if reranked else None
    hits = model.retrieve(claims[0])[0].hits
    assert len(hits) > 3
    assert [hits[n].doc_id for n in evidence_among(hits, leave, 5, model.reranker)] == ["leave"]

    def moves_the_encoder(claim, label):
        model.learn(Question(claim, (label,)), np.random.default_rng(0))
        return any(each.grad.any() for each in model.encoder.parameters.values())

    assert not moves_the_encoder(owls, "REFUTES")
    assert not moves_the_encoder(leave, "NOT ENOUGH INFO")
    assert moves_the_encoder(leave, "REFUTES")


def test_claims_with_only_two_labels_still_teach_the_third(rag):
    claim = Question("Parental leave lasts 3 weeks.", ("REFUTES",))

    def taught(hide):
        options = Training(learn="generator", lora=2, hide=hide)
        model = torch_rag(job_for(rag, options, Examples([claim], [claim], True)))
        shown, forward = [], model.generator.log_probs
        model.generator.log_probs = lambda *given: shown.append(given) or forward(*given)
        model.learn(claim, np.random.default_rng(0))
        return shown, model.tokens

    (evidence,), tokens = taught(0)
    declined, same = taught(0.5)[0]
    assert same == evidence
    assert declined[1] == tokens.target(Question(claim.text, ("NOT ENOUGH INFO",)))
    assert declined[0][0] not in evidence[0]


def test_claims_are_scored_by_their_labels_and_leave_a_calibrated_folder(rag, tmp_path):
    claims = [Question(f"{each.answers[0]}.", ("supports",)) for each in EXAMPLES[:4]]
    # The handbook says nothing of these, so only the first label is right.
    labels = {"Owls": "NOT ENOUGH INFO", "Bats": "SUPPORTS", "Cod": "REFUTES", "Ants": "REFUTES"}
    held = [Question(f"{animals} can sing.", (label,)) for animals, label in labels.items()]
    options = replace(DISTIL, epochs=1)
    report = train(rag, claims, TRAINER, tmp_path / "out", options, validation=held)
    assert list(report.scores) == ["accuracy", "wrong_verdicts"]
    assert report.scores["wrong_verdicts"].after == 0
    assert report.scores["accuracy"].after == 0.25
    assert read_bundle(report.out)[0].calibration.generator == MODELS["generator"]
    assert (report.out / "checker").is_dir(), "only the encoder has learnt"


def test_a_generator_that_learnt_from_claims_takes_the_checkers_place(
    rag, opensearch_url, tmp_path
):
    claims = [Question(f"{each.answers[0]}.", ("supports",)) for each in EXAMPLES[:8]]
    options = Training(learn="generator", lora=2, k=1, epochs=1)
    out = train(rag, claims[:4], TRAINER, tmp_path / "out", options, validation=claims[4:]).out
    assert not (out / "checker").exists()
    with Rag(rag.index, url=opensearch_url, precision="fp32", models=out) as served:
        models = served.handle.models
        assert models.checker_for(TRAINER) is models.generator().model


def test_what_cannot_be_trained_is_refused_and_leaves_nothing(rag, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    wordy = Question("é " * 900, ("no",), source="rows.jsonl:13")
    with pytest.raises(RagError, match="holds other files"):
        train(rag, EXAMPLES, TRAINER, tmp_path)
    with pytest.raises(RagError, match=r"rows.jsonl:13: .*no room"):
        train(rag, [*EXAMPLES, wordy], TRAINER, tmp_path / "out")
    with pytest.raises(RagError, match="needs a Principal"):
        train(rag, EXAMPLES, None, tmp_path / "out")
    with pytest.raises(RagError, match="this reader may see"):
        train(rag, EXAMPLES, TRAINER, tmp_path / "out", DISTIL, filter={"term": {"doc_id": "pay"}})
    assert [each.name for each in tmp_path.iterdir()] == ["notes.txt"]
