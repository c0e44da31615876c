"""The paper's checkpoint layout, from ingest to answer, on tiny models of the same classes."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as hf

from rag_opensearch import Acl, Decoding, Document, Principal, Rag
from rag_opensearch.evaluation import Question
from rag_opensearch.models import folders
from rag_opensearch.models.export.generator import export_generator
from rag_opensearch.models.generator import Generator
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.models.onnx.seq2seq import Seq2SeqModel
from rag_opensearch.training import Training, train
from rag_opensearch.training.data import Examples
from rag_opensearch.training.run import prepare
from rag_opensearch.training.torch import step
from rag_opensearch.training.torch.loop import torch_rag
from tests.support import checkpoints
from tests.support.checkpoints import BEGIN, END, PAD

WHO = Principal("reader")
QUESTION = "Who's the Mayor of Oslo, today?"
DOCUMENTS = {
    '"Oslo"': "Oslo is the  capital of Norway.",
    "Bergen": "It rains in Bergen.",
    "Fjord": "A fjord is a long, narrow inlet.",
}
READ_ALL = Decoding(prior_mass=1, stop_early=False, abstain=False)


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    model = checkpoints.rag(
        hf.RagTokenForGeneration,
        checkpoints.bart(),
        n_docs=3,
        num_beams=4,
        max_length=12,
        min_length=3,
        bad_words_ids=[[BEGIN, BEGIN]],
        decoder_start_token_id=END,
        eos_token_id=END,
        pad_token_id=PAD,
    )
    tokenizer = hf.RagTokenizer(
        checkpoints.letter_tokenizer(folder / "q", hf.DPRQuestionEncoderTokenizerFast),
        checkpoints.byte_tokenizer(folder / "g"),
    )
    passages = checkpoints.dpr(hf.DPRContextEncoder, seed=2)
    passage_tokenizer = checkpoints.letter_tokenizer(
        folder / "p", hf.DPRContextEncoderTokenizerFast
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAG_OPENSEARCH_CACHE", str(folder / "cache"))
        yield SimpleNamespace(
            model=model,
            tokenizer=tokenizer,
            passages=passages,
            passage_tokenizer=passage_tokenizer,
            generator=checkpoints.saved(folder / "rag", model, tokenizer),
            encoder=checkpoints.saved(folder / "dpr", passages, passage_tokenizer),
        )


def reference_inputs(paper, titles, model=None):
    """What transformers' retriever would hand to its generator."""
    question = paper.tokenizer.question_encoder(QUESTION, return_tensors="pt").input_ids
    texts = [DOCUMENTS[title] for title in titles]
    pairs = paper.passage_tokenizer(titles, texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        vectors = paper.passages(pairs.input_ids, pairs.attention_mask).pooler_output
    scores = (model or paper.model).question_encoder(question).pooler_output @ vectors.T
    retriever = SimpleNamespace(
        config=paper.model.config, generator_tokenizer=paper.tokenizer.generator
    )
    asked = paper.tokenizer.question_encoder.batch_decode(question, skip_special_tokens=True)
    found = [{"title": titles, "text": texts}]
    ids, mask = hf.RagRetriever.postprocess_docs(retriever, found, asked, None, len(titles), "pt")
    return {"context_input_ids": ids, "context_attention_mask": mask, "doc_scores": scores}


def test_the_profile_gives_transformers_prior_and_answer_also_from_an_exported_folder(
    paper, indexed, opensearch_url, index_name, tmp_path
):
    rag, options = indexed, {"url": opensearch_url, "precision": "fp32"}
    answer = rag.ask(QUESTION, WHO, decoding=READ_ALL)

    inputs = reference_inputs(paper, [passage.hit.title for passage in answer.passages])
    expected = inputs["doc_scores"][0].softmax(0).tolist()
    assert [passage.prior for passage in answer.passages] == pytest.approx(expected, abs=1e-4)
    tokens = paper.model.generate(**inputs)[0]
    decoded = paper.tokenizer.generator.backend_tokenizer.decode(tokens.tolist())
    assert answer.text == decoded.strip()
    assert answer.spans, "a rag-token checkpoint answers with RAG-Token"
    assert rag.status(WHO).chunking.unit == "words"

    offline = Rag(index_name, models=rag.export(tmp_path / "models"), **options)
    assert offline.ask(QUESTION, WHO, decoding=READ_ALL).passages == answer.passages


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("sequence", hf.RagSequenceForGeneration), ("token", hf.RagTokenForGeneration)],
)
def test_training_from_the_live_index_has_transformers_loss_and_gradients(
    paper, indexed, monkeypatch, mode, kind
):
    monkeypatch.setattr(step, "NEGLIGIBLE", 0)
    example = Question(QUESTION, ("Anne",))
    options = Training(mode=mode, k=3, candidates=3)
    job = prepare(indexed.handle, Examples([example], [], False), WHO, options, None)
    ours = torch_rag(job)
    loss = ours.learn(example, np.random.default_rng(0))

    reference = kind.from_pretrained(paper.generator).eval()
    inputs = reference_inputs(paper, list(DOCUMENTS), reference)
    labels = torch.tensor([[END, *paper.tokenizer.generator("Anne").input_ids]])
    expected = reference(**inputs, labels=labels).loss
    expected.backward()
    assert loss == pytest.approx(expected.item(), abs=1e-3)
    checkpoints.assert_same_gradients(ours.generator.model, reference.generator)
    checkpoints.assert_same_gradients(ours.encoder.model, reference.question_encoder)


def test_trained_checkpoints_keep_the_papers_prompt(paper, indexed, opensearch_url, tmp_path):
    examples = [Question(f"Where is place {number}?", ("Norway",)) for number in range(8)]
    options = Training(epochs=1, encoder_rate=1e-3, generator_rate=1e-2, mode="token")
    report = train(indexed, examples, WHO, tmp_path / "out", options)
    assert report.kept.loss < report.checks[0].loss
    assert not report.restricted, "every passage is public"

    served = Rag(indexed.index, url=opensearch_url, precision="fp32", models=report.out)
    before, after = (each.retrieve(QUESTION, Principal("other")) for each in (indexed, served))
    assert after.log_prior != pytest.approx(before.log_prior, abs=1e-3)
    assert served.answer(after, decoding=READ_ALL).method == "token"
    old, new = (each.handle.models.generator().model for each in (indexed, served))
    assert new.prompt(QUESTION, [("A", "b")]) == old.prompt(QUESTION, [("A", "b")])


@pytest.fixture
def indexed(paper, opensearch_url, index_name):
    models = {"encoder": paper.encoder, "generator": paper.generator}
    rag = Rag(index_name, profile="paper", url=opensearch_url, precision="fp32", **models)
    rag.ingest(Document(name, text, name, acl=Acl(public=True)) for name, text in DOCUMENTS.items())
    return rag


@pytest.fixture(scope="module")
def generator(paper):
    return Seq2SeqModel(folders.exported("generator", paper.generator, print), Runtime("fp32"))


def test_the_prompt_is_transformers_token_for_token(paper, generator):
    inputs = reference_inputs(paper, list(DOCUMENTS))
    for passage, ids in zip(DOCUMENTS.items(), inputs["context_input_ids"], strict=True):
        assert generator.prompt(QUESTION, [passage]) == tuple(ids[ids != PAD].tolist())


def test_a_long_passage_is_cut_and_the_question_kept(generator):
    prompt = generator.prompt("Why?", [("Long", "many words " * 100)])
    assert 295 <= len(prompt) <= 300
    assert generator.text(prompt).endswith(" // why?")


def test_the_checkpoints_generation_settings_are_read(generator):
    rules = Generator(generator).rules(Decoding())
    assert (rules.beams, rules.max_tokens, rules.banned) == (4, 11, [[BEGIN, BEGIN]])
    assert Generator(generator).rules(Decoding(beams=1)).beams == 1


def test_settings_in_config_json_are_read_alike(paper, generator, tmp_path):
    old = shutil.copytree(paper.generator, tmp_path / "old")
    settings = json.loads((old / "generation_config.json").read_text())
    (old / "generation_config.json").unlink()
    config = json.loads((old / "config.json").read_text()) | settings
    config["architectures"] = ["RagSequenceForGeneration"]
    (old / "config.json").write_text(json.dumps(config))
    out = checkpoints.exported(export_generator, tmp_path / "onnx", old)
    loaded = Seq2SeqModel(out, Runtime("fp32"))
    assert (loaded.rules, loaded.manifest.mode) == (generator.rules, "sequence")
