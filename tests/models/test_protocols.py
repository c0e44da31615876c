"""A user's own models, passed to `Rag`."""

import math
import re
import zlib
from pathlib import Path

import numpy as np
import pytest

from rag_opensearch import UNRESTRICTED, Acl, Chunking, Decoding, Document, Principal, Rag
from rag_opensearch.errors import (
    IncompatibleIndexError,
    InputError,
    ModelError,
    UnsuitedGeneratorError,
)
from rag_opensearch.generation.pending import Pending
from rag_opensearch.models import (
    Checker,
    Encoder,
    Reader,
    Reading,
    Reranker,
    TokenModel,
    TokenRules,
)
from tests.support.endpoint import LEAVE, TWELVE, TWENTY, passages

MANUAL = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
STAFF = Principal("s", ["staff"])
DOCUMENTS = [
    Document("leave", f"{TWENTY} It is paid in full.", acl=Acl(["group:staff"])),
    Document("lunch", "Lunch is at noon.", acl=Acl(["group:staff"])),
    Document("secret", "Parental leave for the board lasts 52 weeks.", acl=Acl(["group:board"])),
]


class Words(Encoder):
    name, dimension = "hashed words", 64

    def encode_questions(self, questions):
        vectors = np.full((len(questions), self.dimension), 1e-3, np.float32)
        for vector, text in zip(vectors, questions, strict=True):
            vector[[zlib.crc32(word.encode()) % 64 for word in re.findall(r"\w+", text)]] = 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def encode_passages(self, passages):
        return self.encode_questions([text for _, text in passages])


class Overlap(Reranker):
    name = "overlap"

    def score(self, question, passages):
        return [9.0 if "leave" in question and "leave" in text else -9.0 for _, text in passages]


class Verbatim(Checker):
    def check(self, claim, passages):
        claim = claim.replace("leave is", "leave lasts")  # As an answer is put to it.
        return [(0.9, 0.05, 0.05) if claim in text else (0, 0, 1) for _, text in passages]


class Scripted(Reader):
    name = "scripted"

    def __init__(self, reading):
        self.reading = reading

    def read(self, prompts):
        return [self.reading(prompt.passages[0][1]) for prompt in prompts]


@pytest.fixture
def durations():
    """The manual's example."""
    (code,) = re.findall(r"(?s)```python\n(.*?)```", MANUAL.partition("## Your own model")[2])
    exec(code, made := {})
    return made["Durations"]()


@pytest.fixture
def own(opensearch_url, index_name, durations):
    models = {"encoder": Words(), "reranker": Overlap(), "checker": Verbatim()}
    with Rag(index_name, url=opensearch_url, generator=durations, **models) as rag:
        rag.ingest(DOCUMENTS)
        yield rag


def test_own_models_alone_answer_cite_decline_and_verify_within_permissions(own):
    answer = own.ask(LEAVE, STAFF)
    assert (answer.text, [each.quote for each in answer.citations]) == ("20 weeks", [TWENTY])
    assert answer.confidence == pytest.approx(0.9)
    assert {each.hit.doc_id for each in answer.passages} == {"leave", "lunch"}
    assert own.ask(LEAVE, STAFF, decoding=Decoding(length="sentences")).text == DOCUMENTS[0].text
    assert own.ask("When is lunch?", STAFF).abstained
    assert own.search("at noon", STAFF, retrieval="dense")[0].doc_id == "lunch"
    assert own.verify(TWENTY, STAFF).label == "supports"
    assert own.verify(DOCUMENTS[2].text, STAFF).label == "not_enough_information"
    assert own.doctor().healthy


def test_an_index_needs_the_encoder_object_that_built_it(own, opensearch_url):
    renamed = Words()
    renamed.name = "hashed words, version 2"
    for encoder, cause in (None, "Pass that to `Rag`"), (renamed, "version 2"):
        with (
            Rag(own.index, url=opensearch_url, encoder=encoder, reranker="none") as other,
            pytest.raises(IncompatibleIndexError, match=cause),
        ):
            other.search(LEAVE, STAFF)
    with Rag(own.index, url=opensearch_url, encoder=renamed, reranker="none") as other:
        with pytest.raises(InputError, match="force=True"):
            other.reindex()
        assert not other.status(UNRESTRICTED).spares
        other.reindex(force=True)
        assert other.search(LEAVE, STAFF)[0].doc_id == "leave"


def test_an_own_encoder_measures_chunks_in_words_and_can_be_reindexed(own):
    own.reindex(chunking=Chunking(size=8), force=True)
    assert (
        own.search("It is paid in full", STAFF, retrieval="dense")[0].text == "It is paid in full."
    )


def test_a_reader_that_scores_the_others_answers_is_marginalised_over_them():
    tables = {
        TWENTY: {"20 weeks": 0.5, "12 weeks": 0.4},
        TWELVE: {"12 weeks": 0.9, "20 weeks": 0.1},
    }

    def reading(text):
        logs = {answer: math.log(p) for answer, p in tables[text].items()}
        return Reading({(best := max(logs, key=logs.get)): logs[best]}, logs.get)

    rag, found = Rag(generator=Scripted(reading)), passages((TWENTY, 0.7), (TWELVE, 0.3))
    assert rag.answer(found).probability == pytest.approx(0.7 * 0.4 + 0.3 * 0.9)
    assert rag.answer(found, decoding=Decoding(rescoring="fast")).text == "20 weeks"


def test_a_passage_without_an_answer_gives_way_to_a_less_likely_one(durations):
    rag, silent = Rag(generator=durations), "Parental leave is paid."
    answer = rag.answer(passages((silent, 0.9), (TWELVE, 0.1)))
    assert (answer.text, answer.alternatives) == ("12 weeks", [])
    assert rag.answer(passages((silent, 1))).abstained


def test_a_readers_failure_reaches_only_the_asker_whose_passage_it_quotes():
    def reading(text):
        if text == TWELVE:
            raise InputError(text)
        return Reading({"20 weeks": 0.0})

    batch = [Pending(passages((text, 1))) for text in (TWENTY, TWELVE, TWENTY)]
    Rag(generator=Scripted(reading)).settle(batch)
    assert [batch[n].answer.result(0).text for n in (0, 2)] == ["20 weeks"] * 2
    assert str(batch[1].answer.exception(0)) == TWELVE


@pytest.mark.parametrize(
    "reading",
    [
        lambda text: text,
        lambda text: Reading({text: 0.9}),
        lambda text: Reading({text: math.nan}),
        lambda text: Reading({text: -1}, no_answer=math.nan),
        *(lambda text, v=v: Reading({text: -1}, lambda _: v) for v in (0.01, math.nan, None)),
    ],
)
def test_a_malformed_reading_is_named(reading):
    with pytest.raises(ModelError, match="Reading"):
        Rag(generator=Scripted(reading)).answer(passages((TWENTY, 0.5), (TWELVE, 0.5)))


@pytest.mark.parametrize("scores", [[], [math.nan], [[1.0, 2.0]], [[0.3, 0.5, 0.9]]])
def test_malformed_scores_are_named(scores):
    reranker, checker = Overlap(), Verbatim()
    reranker.score = checker.check = lambda *_: scores
    with pytest.raises(ModelError, match="one finite score"):
        Rag(reranker=reranker).rank(LEAVE, [DOCUMENTS[:1]])
    with pytest.raises(ModelError, match="three probabilities"):
        Rag(checker=checker).judge(passages((TWENTY, 1)))


def test_what_a_reader_cannot_do_is_refused(durations, tmp_path):
    rag, found = Rag(generator=durations), passages((TWENTY, 1))
    for mode, cause in ("token", "RAG-Token needs"), ("fusion", "Fusion-in-Decoder needs"):
        with pytest.raises(InputError, match=cause):
            rag.answer(found, mode=mode)
    with pytest.raises(UnsuitedGeneratorError):
        rag.judge(found)
    with pytest.raises(InputError, match="cannot be exported"):
        rag.export(tmp_path / "models")


@pytest.mark.parametrize("role", ["encoder", "reranker", "generator", "checker"])
def test_an_object_of_another_kind_is_refused_at_once(role):
    with pytest.raises(InputError, match=rf"`{role}` must be .* has no `"):
        Rag(**{role: Verbatim() if role != "checker" else Overlap()})


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda vectors: vectors[:, 1:], "64 finite numbers"),
        (lambda vectors: vectors[1:], "64 finite numbers"),
        (lambda vectors: vectors * np.nan, "64 finite numbers"),
        (lambda vectors: vectors * 7, "not of length 1"),
    ],
)
def test_an_encoders_wrong_vectors_are_named_and_not_stored(
    opensearch_url, index_name, spoil, cause
):
    encoder = Words()
    encoder.encode_passages = lambda texts: spoil(Words().encode_passages(texts))
    with Rag(index_name, url=opensearch_url, encoder=encoder) as rag:
        with pytest.raises(ModelError, match=cause):
            rag.ingest(DOCUMENTS)
        assert rag.status(STAFF).documents == 0
        encoder.encode_passages = lambda texts: Words().encode_passages(texts).tolist()
        assert rag.ingest(DOCUMENTS).written == 3


class Counting(TokenModel):
    """Says "20" and ends. Its start token can never be generated."""

    name, rules, shift = "counting", TokenRules(start=0, end=1), 0

    def prepare(self, prompt):
        return prompt

    def encode(self, inputs):
        return inputs

    def predict(self, queries):
        rows = [[-math.inf, *((0, -9) if prefix else (-9, 0))] for _, prefix in queries]
        return [[float(each + self.shift) for each in row] for row in rows]

    def text(self, tokens):
        return "20" * tokens.count(2)


@pytest.mark.parametrize("mode", ["sequence", "token"])
def test_a_token_model_runs_in_both_modes_and_logits_are_refused(mode):
    model, found = Counting(), passages((TWENTY, 0.5), (TWELVE, 0.5))
    for length, text in ("short", "20"), ("auto", "20 weeks"):
        decoding = Decoding(beams=2, length=length)
        assert Rag(generator=model).answer(found, mode=mode, decoding=decoding).text == text
    model.shift = 5
    with pytest.raises(ModelError, match="not logits"):
        Rag(generator=model).answer(found, mode=mode)


@pytest.mark.parametrize("method", ["prepare", "encode", "predict"])
def test_a_token_models_failure_reaches_only_the_asker_whose_passage_it_quotes(method):
    model = Counting()
    work = getattr(model, method)

    def failing(given):
        if TWELVE in repr(given):
            raise InputError(TWELVE)
        return work(given)

    setattr(model, method, failing)
    batch = [Pending(passages((text, 1))) for text in (TWENTY, TWELVE, TWENTY)]
    Rag(generator=model).settle(batch)
    assert [batch[n].answer.result(0).text for n in (0, 2)] == ["20 weeks"] * 2
    assert str(batch[1].answer.exception(0)) == TWELVE


def test_too_few_results_are_named(durations):
    durations.read, durations.trained = lambda _: [], True
    with pytest.raises(ModelError, match="0 results for 1"):
        Rag(generator=durations).answer(passages((TWENTY, 1)))
